// Plans Winograd's kernel, for the forward pass and the data gradient.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "convoy/core/method.hpp"
#include "convoy/gpu/winograd/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::winograd)

/// Fitted on an H200.
struct Costs {
  static constexpr double kShareOfMmaRate = 0.44, kShareOfFmaRate = 0.51;
  static constexpr double kClocksAtEnds = 7500;  ///< A block spends these before its first step and after its last.
};

inline Status check_fits_family(const Request& request) {
  const Problem& problem = request.problem;
  const Geometry g = geometry_of(problem);
  if (!allows(request.options.math, Math::winograd))
    return unsupported("its transforms can overflow, so it needs Math::winograd");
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

struct Config {
  std::int64_t blocks;
  int steps_per_split, splits;
  MemoryNeeds memory;
};

template <class Mma, class Functor>
class LoadedKernel final : public Kernel {
 public:
  LoadedKernel(const Problem& problem, const Config& config) : filter_(problem), config_(config) {}

  Status load(const Device& device) const override {
    CONVOY_TRY(load_kernel(transform_, device));
    if (config_.splits > 1) CONVOY_TRY(reduction_.load(device));
    return load_kernel(convolve_, device);
  }

  [[nodiscard]] MemoryNeeds memory() const override { return config_.memory; }

  Status pack_filter(const Call& call, void* packed) const override {
    return launch_kernel(transform_, grid_stride_shape(filter_.pairs()), call.stream, filter_,
                         {call.problem, call.args}, call.problem.pass == Pass::backward_data,
                         static_cast<float*>(packed));
  }

  Status launch(const Call& call) const override {
    const Problem& problem = call.problem;
    const OutputPartials partials(problem.y, config_.splits, call.args.workspace);
    const dim3 grid(static_cast<unsigned>(config_.blocks), static_cast<unsigned>(config_.splits));
    CONVOY_TRY(launch_kernel(convolve_, {grid, kThreads, kSharedBytes}, call.stream,
                             {filter_, Divisor(filter_.channel_blocks), config_.steps_per_split},
                             static_cast<const float*>(call.args.w), {problem, call.args},
                             {problem, call.args, partials}, functor_of<Functor>(problem)));
    return reduction_.launch(partials.partials(), {partials, call}, call.stream);
  }

 private:
  FilterShape filter_;
  Config config_;
  decltype(&filter_kernel<Mma>) transform_ = filter_kernel<Mma>;
  decltype(&winograd_kernel<Mma, Functor>) convolve_ = winograd_kernel<Mma, Functor>;
  SplitKReduction<EpilogueSink<float, Functor>> reduction_;
};

template <class Mma, class Functor, Pass P = Pass::forward>
struct Winograd : Method<float, Functor, P> {
  using Config = winograd::Config;
  static constexpr Unit kUnit = Mma::kUnit;

  static std::string name() { return text("winograd_", Mma::kName); }

  static Status search(const Request& request, Search<Config>& search) {
    constexpr double kStepOperations = 2.0 * kPositions * kChannels * kTiles * kDepth;
    constexpr int kTransformAdditions = 6;  // The patch takes two in a row, and the output four.
    const auto& [problem, device, options] = request;
    CONVOY_TRY(check_fits_family(request));
    CONVOY_TRY(Mma::check(request));
    const FilterShape filter(problem);
    const std::int64_t blocks = filter.channel_blocks * ceil_div(TileIndex(problem.y.shape).count(), kTiles);
    if (blocks > INT32_MAX) return unsupported("it has too many tiles");
    const double step_seconds = Mma::clocks(device, kStepOperations / 2) / device.clock_hz /
                                (Mma::kIsCompensated ? Costs::kShareOfMmaRate : Costs::kShareOfFmaRate);
    const double filter_seconds = static_cast<double>(filter.bytes()) / device.bytes_per_second;
    for (int most = 1; most <= OutputPartials::most_splits(problem.y); ++most) {
      const int steps = ceil_div(filter.steps, most);
      const int splits = ceil_div(filter.steps, steps);
      const MemoryNeeds memory{filter.bytes(),
                               splits > 1 ? static_cast<std::size_t>(splits) * OutputPartials::bytes(problem.y) : 0};
      if (splits > 1 && memory.workspace(options.filter_is_prepared) > workspace_allowance(problem)) break;
      const auto waves = static_cast<double>(ceil_div(blocks * splits, device.multiprocessors));
      double seconds =
          kLaunchSeconds + std::max(waves * (steps * step_seconds + Costs::kClocksAtEnds / device.clock_hz),
                                    nominal_bytes(problem) / device.bytes_per_second + filter_seconds);
      if (splits > 1) seconds += OutputPartials::seconds(problem.y, splits, device);
      // A forward filter is usually prepared ahead, but in training it changes with every step.
      if (P == Pass::backward_data) seconds += kLaunchSeconds + 3 * filter_seconds;
      Accumulation chain = Mma::accumulation(std::int64_t{steps} * kDepth);
      chain.additions += kTransformAdditions;
      search.offer(
          {blocks, steps, splits, memory},
          {seconds, static_cast<double>(blocks) * filter.steps * kStepOperations * Mma::kMmasEach, chain, memory});
    }
    return {};
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return make_kernel<LoadedKernel<Mma, Functor>>(request.problem, config);
  }
};

CONVOY_END_PER_FILE
