// The general GPU kernel: one thread for each output, with 64-bit indices and run-time strides. It takes every valid
// problem and needs no workspace. Threads follow the order in which y lies, so that at least the stores coalesce.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/bound_epilogue.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/direct_sum.hpp"
#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

template <class T, class Sum, class Functor>
__global__ void direct_kernel(const Sum sum, const OutputOrder outputs, const BoundEpilogue epilogue,
                              const Functor functor) {
  for (std::int64_t i = first_item(); i < outputs.count; i += item_step()) {
    const Coordinates at = outputs[i];
    epilogue.finish<Traits<T>::kIsFp8>(sum(at), at, functor);
  }
}

/// For the forward pass and the data gradient.
template <class T, class Functor, Pass P = Pass::forward>
class Direct final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override { return algorithm_info<T, Functor>("direct", Role::general, P); }

  Result<Estimate> estimate(const Request& request) const override {
    // Instructions for each multiply-add, tap and output. Nearly all of them compute addresses.
    constexpr double kPerProduct = 25;
    constexpr double kPerTap = 40;
    constexpr double kPerOutput = 250;
    constexpr double kClocksPerDependentInstruction = 4;
    constexpr double kClocksPerAwaitedTap = 400;  // A thread has one tap's loads in flight at a time.
    constexpr double kShareOfBandwidth = 0.5;
    const Shape2d& w = request.problem.w.shape;
    const double taps = static_cast<double>(w.r()) * static_cast<double>(w.s());
    const std::int64_t depth = P == Pass::forward ? w.c() : w.k() / request.problem.conv.group_count();
    const double per_thread = kPerOutput + taps * (kPerTap + kPerProduct * static_cast<double>(depth));
    const double total = per_thread * static_cast<double>(request.problem.y.shape.elements());
    const double latency = per_thread * kClocksPerDependentInstruction + taps * kClocksPerAwaitedTap;
    const double seconds = std::max({total / (request.device.fp32_rate / 2), latency / request.device.clock_hz,
                                     memory_seconds(request.problem, request.device, kShareOfBandwidth)});
    return Estimate{kLaunchSeconds + seconds, nominal_operations(request.problem), make_kernel<Loaded>()};
  }

 private:
  struct Loaded final : Kernel {
    decltype(&direct_kernel<T, OutputSum<T, P>, Functor>) kernel = direct_kernel<T, OutputSum<T, P>, Functor>;

    Status load(const Device& device) const override { return load_kernel(kernel, device); }

    Status launch(const Call& call) const override {
      const OutputOrder outputs(call.problem.y);
      return launch_kernel(kernel, grid_stride_shape(outputs.count), call.stream, {call.problem, call.args}, outputs,
                           {call.problem, call.args}, functor_of<Functor>(call.problem));
    }
  };
};

CONVOY_END_PER_FILE
