// What dispatch needs from the machine under a list of algorithms. Above this interface, dispatch is plain C++.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/stopwatch.hpp"

namespace convoy {

/// Where the one-call form gets its scratch memory. Threads may call it at once.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// Memory that work on `stream` may use, aligned to 16 bytes, or null if there is none.
  virtual void* allocate(std::size_t bytes, Stream stream) = 0;

  /// convoy calls this as soon as the work is queued, so the memory is free only once `stream` has reached this point.
  virtual void deallocate(void* memory, std::size_t bytes, Stream stream) = 0;
};

namespace detail {

/// Where work goes. Loaded kernels, streams and cuDNN handles belong to one context of the CUDA driver, and
/// cudaDeviceReset() replaces that with another.
struct Site {
  int ordinal = -1;
  std::uint64_t driver_context = 0;  ///< An identifier that no later context gets. It is 0 on the CPU.
};

class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual bool is_gpu() const = 0;
  virtual Result<int> current_device() const = 0;
  virtual Result<Device> describe(int ordinal) const = 0;
  virtual Status check_reachable(const char* name, const void* data, int ordinal) const = 0;
  virtual Status copy(void* to, const void* from, std::size_t bytes, Stream stream) const = 0;
  virtual Status clear(void* data, std::size_t bytes, Stream stream) const = 0;
  virtual Result<std::shared_ptr<Allocator>> make_allocator(int ordinal) const = 0;

  virtual Result<Site> current_site() const {
    const Result<int> ordinal = current_device();
    CONVOY_TRY(ordinal.status());
    return Site{*ordinal};
  }

  virtual Result<std::shared_ptr<const Kernel>> load(const Algorithm& algorithm, const Request& request,
                                                     const Estimate& estimate, Resources& resources) const {
    return algorithm.load(request, estimate, resources);
  }

  /// The stopwatch is for the current device, and for the calling thread alone.
  virtual Result<std::shared_ptr<Stopwatch>> make_stopwatch(int /*ordinal*/) const {
    return std::shared_ptr<Stopwatch>(std::make_shared<HostStopwatch>());
  }
};

}  // namespace detail
}  // namespace convoy
