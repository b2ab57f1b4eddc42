// What the dense filter gradients share as dispatch sees them: repack the inputs, multiply, add the parts.
//
// A Method is one kernel, planned for one problem. It has:
//   Element, kUnit and name()
//   check(request)           whether the device, the math mode and the geometry allow it
//   needs(request)           what it asks of the inputs' layouts
//   cuts(request)            the ways to arrange its work, each of which makes a Method with (request, inputs, cut)
//   work(request)            that cut's Work
//   load(device) and launch(call, pixels, sums)
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/gpu/dense/wgrad/inputs.cuh"
#include "convoy/gpu/dense/wgrad/split_sums.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

/// What the time depends on, for any number of parts. Clocks are a multiprocessor's.
struct Work {
  std::int64_t tiles, steps;
  double operations;
  double step_clocks;   ///< That a step keeps the multiprocessor busy.
  double step_latency;  ///< The least that one block takes for it.
  double block_clocks;  ///< To fill the ring, and to pass on the sums.
  int resident_blocks;

  [[nodiscard]] double seconds(const Request& request, int parts) const {
    constexpr double kShareOfBandwidth = 0.9;
    const Device& device = request.device;
    const std::int64_t blocks = ceil_div(tiles * parts, device.multiprocessors);
    const auto block_steps = static_cast<double>(ceil_div(steps, parts));
    const auto waves = static_cast<double>(ceil_div(blocks, resident_blocks));
    const double busy =
        block_steps * std::max(static_cast<double>(blocks) * step_clocks, waves * step_latency) / device.clock_hz;
    const double memory = nominal_bytes(request.problem) / (kShareOfBandwidth * device.bytes_per_second);
    const double both = std::sqrt(std::sqrt(std::hypot(std::pow(busy, 4), std::pow(memory, 4))));  // A rounded maximum.
    return kLaunchSeconds + both + waves * block_clocks / device.clock_hz;
  }
};

template <class Method>
class CONVOY_LOCAL LoadedGradient final : public Kernel {
  using T = typename Method::Element;

 public:
  LoadedGradient(const Request& request, const Inputs<T>& inputs, const Method& method, int parts)
      : inputs_(inputs), split_(request, inputs.bytes(), parts), method_(method) {}

  [[nodiscard]] MemoryNeeds memory() const override { return {0, inputs_.bytes() + split_.bytes()}; }

  Status load(const Device& device) const override {
    CONVOY_TRY(inputs_.load(device));
    CONVOY_TRY(adder_.load(device));
    return method_.load(device);
  }

  Status launch(const Call& call) const override {
    const Result<InputPixels> pixels = inputs_.prepare(call);
    CONVOY_TRY(pixels.status());
    const SplitSums<T> sums(call.problem, call.args, split_, static_cast<char*>(call.args.workspace) + inputs_.bytes());
    CONVOY_TRY(method_.launch(call, *pixels, sums));
    return adder_.launch(call.problem, sums, call.stream);
  }

 private:
  Inputs<T> inputs_;
  Split split_;
  Method method_;
  PartsAdder<T> adder_;
};

template <class Method>
class CONVOY_LOCAL DenseGradient final : public Algorithm {
  using T = typename Method::Element;

 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, NoFunctor>(name_.c_str(), Role::tuned, Pass::backward_filter);
  }

  Result<Estimate> estimate(const Request& request) const override {
    constexpr int kMostWaves = 4;
    const Device& device = request.device;
    CONVOY_TRY(check_is_dense(request.problem));
    CONVOY_TRY(Method::check(request));
    const Inputs<T> inputs(request, Method::needs(request));
    CONVOY_TRY(inputs.check(request.problem));
    const std::int64_t parts_that_fit = std::max(1, Split::parts_that_fit(request, inputs.bytes()));
    const double copying = inputs.seconds(request);
    Estimate best{HUGE_VAL, 0, nullptr};
    for (const auto& cut : Method::cuts(request)) {
      const Method method(request, inputs, cut);
      const Work work = method.work(request);
      // The best split fills some number of blocks on every multiprocessor, or is shorter to spare the adding.
      for (std::int64_t blocks = std::int64_t{kMostWaves} * device.multiprocessors; blocks > 0;
           blocks = blocks > device.multiprocessors ? blocks - device.multiprocessors : blocks / 2) {
        const auto parts =
            static_cast<int>(std::clamp<std::int64_t>(blocks / work.tiles, 1, std::min(parts_that_fit, work.steps)));
        const double seconds =
            copying + work.seconds(request, parts) + Split(request, inputs.bytes(), parts).seconds(device);
        if (seconds < best.seconds) {
          best = {seconds, work.operations, make_kernel<LoadedGradient<Method>>(request, inputs, method, parts),
                  Method::kUnit};
        }
        if (parts == 1) break;
      }
    }
    if (!best.kernel) return unsupported("its tiles do not fit in shared memory");
    return best;
  }

 private:
  std::string name_ = Method::name();
};

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
