// What the plans of the dense filter gradients share: repack the operands, multiply in splits, add the partials.
//
// Each kernel has a Plan, which is one tile configuration of it for one problem. A Plan has:
//   Multiplier, kFeatures and name()
//   check(request)                        whether the device, the math mode and the geometry allow the kernel
//   in_place(request)                     the operands that it reads in place although they are not aligned NHWC
//   configurations(request, operands)     all its Plans
//   work(device)                          what its time depends on
//   accumulation(k_blocks)                the longest chain of additions in a run of so many, dbias's included
//   load(device) and launch(call, rows, output, split_k)
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>

#include "convoy/core/method.hpp"
#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/common/operands/gradient_operands.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/dense/wgrad/tiling.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad)

struct InPlace {
  bool x = false, dy = false;
};

/// Clocks are a multiprocessor's.
struct Work {
  std::int64_t tiles, k_blocks;
  double operations;
  double k_block_clocks;   ///< For which a k-block keeps the multiprocessor busy.
  double k_block_latency;  ///< The least that one block takes for a k-block.
  double block_clocks;     ///< To fill the pipeline, and to store the accumulators.
  int resident_blocks = 1;
  double l2_clocks = 0;  ///< For a k-block's traffic, which counts only as an average over all multiprocessors.

  [[nodiscard]] double seconds(const Request& request, const SplitK& split_k, std::size_t partial_bytes) const {
    const auto& c = cost_constants.gradient;
    const Device& device = request.device;
    const auto blocks = static_cast<double>(ceil_div(tiles * split_k.splits, device.multiprocessors));
    const double waves = std::ceil(blocks / resident_blocks);
    const auto length = static_cast<double>(ceil_div(k_blocks, split_k.splits));
    const double busy = length * std::max(blocks * k_block_clocks, waves * k_block_latency);
    const double l2 = (tiles > device.multiprocessors ? c.l2_in_waves : 1) * l2_clocks *
                      static_cast<double>(tiles * k_blocks) / device.multiprocessors;
    const double memory = memory_seconds(request.problem, device, c.share_of_bandwidth) * device.clock_hz;
    const double flushes = length > split_k.run ? std::floor(length / split_k.run) : 0;
    const double partials = c.per_partial_byte * static_cast<double>(partial_bytes) / device.multiprocessors;
    const double clocks = slowest_of(busy, l2, memory) + waves * (block_clocks + flushes * c.per_flush) +
                          (partial_bytes > 0 ? c.per_second_pass + partials : 0);
    return kLaunchSeconds + clocks / device.clock_hz;
  }
};

template <class Plan>
struct DenseGradient : Method<typename Plan::Multiplier::Element, NoFunctor, Pass::backward_filter> {
  using T = typename Plan::Multiplier::Element;
  static constexpr Unit kUnit = Plan::Multiplier::kUnit;
  static constexpr bool kRoundsToTf32 = Plan::Multiplier::kRoundsToTf32;
  static constexpr Features kFeatures = Plan::kFeatures;

  struct Config {
    Plan plan;
    SplitK split_k;
    int partials;
    std::size_t workspace;
  };

  static std::string name() { return Plan::name(); }

  static Status search(const Request& request, Search<Config>& search) {
    constexpr int kMostWaves = 4;
    const Problem& problem = request.problem;
    const int multiprocessors = request.device.multiprocessors;
    CONVOY_TRY(check_fits_family(problem));
    CONVOY_TRY(Plan::check(request));
    const GradientOperands<T> operands = operands_of(request);
    CONVOY_TRY(operands.check());
    const double repacking = operands.repack_seconds(request.device);
    const std::int64_t quads = GradientOutput<T>::quads_of(problem);
    const std::int64_t most_partials = Partials::most_splits(request.options, operands.bytes(), quads);
    // A tile would write single elements of such a gradient, where the second pass writes runs of them.
    const bool is_scattered = problem.w.strides.c() != 1 && most_partials > 0;
    for (const Plan& plan : Plan::configurations(request, operands)) {
      const Work work = plan.work(request.device);
      const auto chain_of = [&](int k_blocks) { return plan.accumulation(k_blocks).then_added(kClosingSums); };
      const int run = std::max(longest_run(search.limit(), chain_of), 1);
      const std::int64_t most_splits = std::clamp<std::int64_t>(most_partials, 1, work.k_blocks);
      // The best split fills some number of blocks on every multiprocessor, or is shorter to spare the second pass.
      for (int blocks = kMostWaves * multiprocessors; blocks > 0;
           blocks = blocks > multiprocessors ? blocks - multiprocessors : blocks / 2) {
        const auto splits = static_cast<int>(std::clamp<std::int64_t>(blocks / work.tiles, 1, most_splits));
        const int partials = splits > 1 || is_scattered ? splits : 0;
        const std::size_t bytes = Partials::bytes(partials, quads);
        const MemoryNeeds memory{0, operands.bytes() + bytes};
        search.offer({plan, {splits, run}, partials, memory.scratch},
                     {repacking + work.seconds(request, {splits, run}, bytes), work.operations, chain_of(run), memory});
        if (splits == 1) break;
      }
    }
    return {};
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return make_kernel<Loaded>(operands_of(request), config);
  }

  /// Every group gets whole vectors of channels, and dy's pixels have to be evenly spaced too.
  static GradientOperands<T> operands_of(const Request& request) {
    const Problem& problem = request.problem;
    const TensorDesc x = frames_as_rows(problem.x), dy = frames_as_rows(problem.y);
    const auto operand = [&, groups = problem.conv.group_count()](const TensorDesc& a, bool in_place, bool copies) {
      const std::int64_t channels = round_up(a.shape.c() / groups, kVectorChannels<T>);
      return in_place ? PackedOperand(a) : PackedOperand(a, groups, channels, copies);
    };
    const InPlace in_place = Plan::in_place(request);
    return {operand(x, in_place.x, false), operand(dy, in_place.dy, pixel_pitch(dy) == 0), request.device};
  }

 private:
  static Status check_fits_family(const Problem& problem) {
    constexpr int kFewestInGroup = 8;  // Under that, repacked operands would be mostly padding.
    const Geometry g = geometry_of(problem);
    const SpatialAxis depth = spatial_axis(problem, kDepth);
    if (problem.x.empty()) return unsupported("x is empty");
    CONVOY_TRY(check_even_rows(problem));
    if (g.groups > 1 && std::max(g.c, g.k) / g.groups < kFewestInGroup) {
      return unsupported("its groups have under ", kFewestInGroup, " channels");
    }
    // Offsets into x and dy are 64-bit, but coordinates, counts of pixels and offsets into the partials are not.
    if (std::max({g.k, g.c, g.rows.padded(g.h), g.columns.padded(g.w), g.rows.stride, g.columns.stride, g.rows.dilation,
                  g.columns.dilation, reduction_length(problem) / 4, saturating_mul(depth.taps * g.r * g.s, 16),
                  depth.conv.padded(depth.inputs), depth.conv.dilation, depth.inputs * g.h,
                  problem.w.shape.elements()}) > (1 << 28)) {
      return unsupported("dy has over 2^30 pixels, or an extent or the filter's size is over 2^28");
    }
    return {};
  }

  struct Loaded final : Kernel {
    GradientOperands<T> operands;
    Config config;
    SplitKReduction<GradientOutput<T>> reduction;

    Loaded(const GradientOperands<T>& read, const Config& chosen) : operands(read), config(chosen) {}

    [[nodiscard]] MemoryNeeds memory() const override { return {0, config.workspace}; }

    Status load(const Device& device) const override {
      CONVOY_TRY(operands.load(device));
      CONVOY_TRY(reduction.load(device));
      return config.plan.load(device);
    }

    Status launch(const Call& call) const override {
      const Result<GradientRows> rows = operands.prepare(call);
      CONVOY_TRY(rows.status());
      const GradientOutput<T> output({with_frames_as_rows(call.problem), call.args}, operands.rest_of_workspace(call),
                                     config.partials);
      CONVOY_TRY(config.plan.launch(call, *rows, output, config.split_k));
      return reduction.launch(output.partials(), output, call.stream);
    }
  };
};

CONVOY_END_PER_FILE
