// How a CPU kernel spreads its work.
#pragma once

#include <cstdint>

namespace convoy::detail {

class Threads {
 public:
  /// Calls body(task) for each task from 0 to count - 1, in any order, and returns when all are done.
  template <class Body>
  void for_each(std::int64_t count, const Body& body) const {
    for (std::int64_t task = 0; task < count; ++task) body(task);
  }
};

}  // namespace convoy::detail
