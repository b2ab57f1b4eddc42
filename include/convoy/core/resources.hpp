// Objects that a context keeps for one device, such as its memory pool and its cuDNN handle.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "convoy/core/status.hpp"

namespace convoy::detail {

/// Holds at most one object of each type, so a context needs to know none of the types.
class Resources {
 public:
  /// Returns the object, and on first use gets it from `make()`, which returns a Result<std::shared_ptr<T>>.
  template <class T, class Make>
  Result<std::shared_ptr<T>> get(Make make) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<void>& slot = objects_[&type_id<T>];
    if (!slot) {
      const Result<std::shared_ptr<T>> made = make();
      CONVOY_TRY(made.status());
      slot = *made;
    }
    return std::static_pointer_cast<T>(slot);
  }

 private:
  template <class T>
  static inline char type_id = 0;

  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<void>> objects_;
};

}  // namespace convoy::detail
