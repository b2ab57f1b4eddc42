// What the stand-in for the CUDA runtime has seen.
#pragma once

#include <set>
#include <string>

#include "convoy/core/device.hpp"

namespace convoy::test {

/// The stand-in fails any further launch of one run. A forced algorithm in a small workspace may need millions, all
/// alike.
inline constexpr int kMostLaunches = 5000;

struct RuntimeRecord {
  Device device;  ///< Whose limits apply.
  std::set<const void*> loaded;
  int launches = 0;
  std::string broken_rule;  ///< The first.
};

RuntimeRecord& runtime_record();

}  // namespace convoy::test
