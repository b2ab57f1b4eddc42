// What the stand-in for the CUDA runtime has seen.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "convoy/core/device.hpp"

namespace convoy::test {

/// A problem of extreme size may need millions of launches, all alike, so a run of it is abridged.
enum class Runs : std::uint8_t { whole, abridged };

struct RuntimeRecord {
  Device device;  ///< Whose limits apply.
  std::set<const void*> loaded;
  int launches = 0;
  std::string broken_rule;  ///< The first.
  Runs runs = Runs::whole;

  /// From here on the stand-in fails each launch, which ends the run.
  [[nodiscard]] bool is_cut_short() const { return runs == Runs::abridged && launches > 5000; }
};

RuntimeRecord& runtime_record();

}  // namespace convoy::test
