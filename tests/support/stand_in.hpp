// A machine and a kernel that a test controls. The CPU's general kernel does their arithmetic.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "convoy/cpu/backend.hpp"
#include "convoy/cpu/direct.hpp"

namespace convoy::test {

using CpuDirect = detail::cpu::Direct<float, detail::NoFunctor>;

/// Advances only when a kernel adds to `now`.
struct StandInClock final : detail::Stopwatch {
  double now = 0;

  [[nodiscard]] Stream stream() const override { return nullptr; }

  Result<double> seconds(int /*calls*/, const std::function<Status()>& work) override {
    now = 0;
    CONVOY_TRY(work());
    return now;
  }
};

/// It has any number of devices.
struct StandInMachine final : detail::Backend {
  std::string name = "stand-in";
  int current = 0;
  std::shared_ptr<StandInClock> clock = std::make_shared<StandInClock>();

  [[nodiscard]] bool is_gpu() const override { return false; }
  Result<int> current_device() const override { return current; }
  Status check_reachable(const char* /*name*/, const void* /*data*/, int /*ordinal*/) const override { return {}; }
  Result<std::shared_ptr<detail::Stopwatch>> make_stopwatch(int /*ordinal*/) const override { return {clock}; }

  Result<Device> describe(int ordinal) const override {
    Device device;
    device.name = name;
    device.ordinal = ordinal;
    return device;
  }

  Status copy(void* to, const void* from, std::size_t bytes, Stream stream) const override {
    return detail::cpu::CpuBackend{}.copy(to, from, bytes, stream);
  }

  Status clear(void* data, std::size_t bytes, Stream stream) const override {
    return detail::cpu::CpuBackend{}.clear(data, bytes, stream);
  }

  Result<std::shared_ptr<Allocator>> make_allocator(int ordinal) const override {
    return detail::cpu::CpuBackend{}.make_allocator(ordinal);
  }
};

/// An FP32 forward convolution, and then whatever the test wants.
class StandInKernel final : public detail::Kernel {
 public:
  using Afterwards = std::function<void(const detail::Call&)>;

  StandInKernel(const detail::Request& request, Afterwards afterwards, std::size_t scratch_bytes = 0)
      : direct_(CpuDirect{}.estimate(request)->kernel),
        afterwards_(std::move(afterwards)),
        scratch_bytes_(scratch_bytes) {}

  [[nodiscard]] detail::MemoryNeeds memory() const override { return {0, scratch_bytes_}; }

  Status launch(const detail::Call& call) const override {
    CONVOY_TRY(direct_->launch(call));
    afterwards_(call);
    return {};
  }

 private:
  std::shared_ptr<const detail::Kernel> direct_;
  Afterwards afterwards_;
  std::size_t scratch_bytes_;
};

}  // namespace convoy::test
