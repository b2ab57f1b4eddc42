// Winograd's algorithm as dispatch sees it, for the forward pass and the data gradient.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/winograd/kernel.cuh"

namespace convoy::detail::CONVOY_GPU::winograd {

inline Status check_fits_family(const Request& request) {
  const Problem& problem = request.problem;
  const Geometry g = geometry_of(problem);
  if (!allows(request.options.math, Math::standard)) return unsupported("the math mode allows direct sums only");
  if (g.r != 3 || g.s != 3 || g.groups != 1 ||
      std::max({g.rows.stride, g.columns.stride, g.rows.dilation, g.columns.dilation}) != 1) {
    return unsupported("it takes 3x3 filters in one group, without stride or dilation");
  }
  // A short direct sum has next to no error, and the bound is a multiple of that.
  const Shape2d& x = problem.x.shape;
  if (x.c() < kDepth || std::min(x.h(), x.w()) < 3) return unsupported("sums this short would miss the error bound");
  if (std::max({g.c, g.k, g.rows.padded(g.h), g.columns.padded(g.w),
                problem.y.shape.elements() / problem.y.shape.c()}) > (1 << 30) ||
      !has_short_strides(problem.x)) {
    return unsupported("an extent, a stride or the count of pixels is over 2^30");
  }
  if (FilterShape(problem).bytes() > workspace_allowance(problem)) {
    return unsupported("its transformed filter would be over twice the size of the operands");
  }
  return request.device.shared_memory_per_block >= kSharedBytes ? Status{}
                                                                : unsupported("it needs 64 KiB of shared memory");
}

template <class Products, class Functor>
class CONVOY_LOCAL Run final : public Kernel {
 public:
  Run(const Problem& problem, int most_shares)
      : filter_(problem),
        blocks_(filter_.channel_blocks * ceil_div(TileIndex(problem.y.shape).count(), kTiles)),
        steps_per_share_(ceil_div(filter_.steps, most_shares)),
        shares_(ceil_div(filter_.steps, steps_per_share_)),
        scratch_(shares_ > 1 ? static_cast<std::size_t>(shares_) * OutputPartials::bytes(problem.y) : 0) {}

  [[nodiscard]] std::int64_t blocks() const { return blocks_; }

  /// Without the kernel.
  [[nodiscard]] Estimate estimate(const Problem& problem, const Device& device) const {
    constexpr double kStepOperations = 2.0 * kPositions * kChannels * kTiles * kDepth;
    constexpr double kClocksAtEnds = 7500;  // Of a block, before its first step and after its last.
    const double step = kStepOperations * device.multiprocessors / Products::operations_per_second(device);
    const auto waves = static_cast<double>(ceil_div(blocks_ * shares_, device.multiprocessors));
    const double products = waves * (steps_per_share_ * step + kClocksAtEnds / device.clock_hz);
    const double filter = static_cast<double>(filter_.bytes()) / device.bytes_per_second;
    double seconds = kLaunchSeconds + std::max(products, nominal_bytes(problem) / device.bytes_per_second + filter);
    if (shares_ > 1) seconds += OutputPartials::seconds(problem.y, shares_, device);
    // A forward filter is usually prepared ahead, but in training it changes with every step.
    if (problem.pass == Pass::backward_data) seconds += kLaunchSeconds + 3 * filter;
    return {seconds, static_cast<double>(blocks_) * filter_.steps * kStepOperations * Products::kProductsEach, nullptr,
            Products::kUnit};
  }

  Status load(const Device& device) const override {
    CONVOY_TRY(load_kernel(transform_, device));
    if (shares_ > 1) CONVOY_TRY(adder_.load(device));
    return load_kernel(convolve_, device);
  }

  [[nodiscard]] MemoryNeeds memory() const override { return {filter_.bytes(), scratch_}; }

  Status pack_filter(const Call& call, void* packed) const override {
    return launch_kernel(transform_, grid_stride_shape(filter_.pairs()), call.stream, filter_,
                         {call.problem, call.args}, call.problem.pass == Pass::backward_data,
                         static_cast<float*>(packed));
  }

  Status launch(const Call& call) const override {
    const Problem& problem = call.problem;
    const OutputPartials split(problem.y, shares_, call.args.workspace);
    const dim3 grid(static_cast<unsigned>(blocks_), static_cast<unsigned>(shares_));
    CONVOY_TRY(launch_kernel(convolve_, {grid, kThreads, kSharedBytes}, call.stream,
                             {filter_, Divisor(filter_.channel_blocks), steps_per_share_},
                             static_cast<const float*>(call.args.w), {problem, call.args}, {problem, call.args, split},
                             functor_of<Functor>(problem)));
    return adder_.launch(split.partials(), {split, call}, call.stream);
  }

 private:
  FilterShape filter_;
  std::int64_t blocks_;
  int steps_per_share_, shares_;
  std::size_t scratch_;
  decltype(&filter_kernel<Products>) transform_ = filter_kernel<Products>;
  decltype(&winograd_kernel<Products, Functor>) convolve_ = winograd_kernel<Products, Functor>;
  SplitKReduction<EpilogueSink<float, Functor>> adder_;
};

template <class Products, class Functor, Pass P = Pass::forward>
class CONVOY_LOCAL Winograd final : public Algorithm {
  using Loaded = Run<Products, Functor>;

 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<float, Functor>(Products::kName, Role::tuned, P);
  }

  Result<Estimate> estimate(const Request& request) const override {
    CONVOY_TRY(check_fits_family(request));
    CONVOY_TRY(Products::check(request));
    const Loaded run = fastest_run(request);
    if (run.blocks() > INT32_MAX) return unsupported("it has too many tiles");
    Estimate result = run.estimate(request.problem, request.device);
    result.kernel = make_kernel<Loaded>(run);
    return result;
  }

 private:
  static Loaded fastest_run(const Request& request) {
    const auto& [problem, device, options] = request;
    const std::size_t limit = std::min(options.workspace_limit, workspace_allowance(problem));
    Loaded best(problem, 1);
    for (int shares = 2; shares <= OutputPartials::most_splits(problem.y); ++shares) {
      const Loaded run(problem, shares);
      if (run.memory().workspace(options.filter_is_prepared) > limit) break;
      if (run.estimate(problem, device).seconds < best.estimate(problem, device).seconds) best = run;
    }
    return best;
  }
};

}  // namespace convoy::detail::CONVOY_GPU::winograd
