// What the stand-in for the CUDA runtime has seen.
#pragma once

#include <set>
#include <string>

#include "convoy/core/device.hpp"

namespace convoy::test {

struct RuntimeRecord {
  Device device;  ///< Whose limits apply.
  std::set<const void*> loaded;
  int launches = 0;
  std::string broken_rule;  ///< The first.
};

RuntimeRecord& runtime_record();

}  // namespace convoy::test
