// The yardstick: the time that the card's measured ceilings allow.
#pragma once

#include <string>

namespace convoy::bench {

/// The largest of bytes over the copy bandwidth, operations over the matrix rate for `dtype`, and one empty launch.
/// Each ceiling is measured when it is first needed.
double floor_seconds(double bytes, double operations, const std::string& dtype);

}  // namespace convoy::bench
