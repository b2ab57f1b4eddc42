// Plans the flat kernel, by counting a thread's instructions for a few heights of strip and sizes of block.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/depthwise/flat/kernel.cuh"
#include "convoy/gpu/depthwise/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// These are estimates, and have not been fitted. Those per something are one thread's instructions.
struct FlatCosts {
  static constexpr double kPerThread = 220, kPerWeight = 4, kPerStep = 12, kPerInput = 3, kPerOutput = 6;
  static constexpr double kPerLineOutput = 7, kPerLineTap = 3.6;
  static constexpr double kClocksPerInstruction = 4, kLatencyClocks = 1600;  ///< For a block that runs alone.
};

struct FlatConfig {
  FlatPlan plan;
  LaunchShape shape;
};

inline bool is_packed_nchw(const TensorDesc& z) {
  const Addressing at = addressing_of(z), packed = addressing_of(TensorDesc(z.type, NCHW, z.shape));
  return z.lanes == 1 && at.outer == packed.outer && at.channel == packed.channel && at.row == packed.row &&
         at.column == packed.column;
}

inline void offer_flat_tile(const Request& request, FlatPlan plan, int most_rows, int most_threads,
                            Search<FlatConfig>& search) {
  using Costs = FlatCosts;
  const Device& device = request.device;
  const Axis& rows = plan.rows;
  const int across = ceil_div(plan.columns.outputs, kFlatColumns);
  if (across > most_threads) return;
  plan.strip_rows = plan.is_1d() ? round_up(most_rows, kFlatLineOutputs) : balanced(rows.outputs, most_rows);
  const int all_strips = ceil_div(rows.outputs, plan.strip_rows);
  const int strips = balanced(all_strips, most_threads / across);
  plan.tile_planes = strips < all_strips ? 1 : std::min(most_threads / across / strips, plan.planes);
  plan.tile_rows = std::min(strips * plan.strip_rows, rows.outputs);
  const std::int64_t inputs =
      (std::int64_t{plan.tile_planes - 1} * rows.inputs + rows.inputs_under(plan.tile_rows)) * plan.columns.inputs;
  if (inputs > (1 << 20)) return;
  // Each run starts up to a vector late, and the staged one is read in whole vectors.
  plan.zero_at = round_up(static_cast<int>(inputs) * size_of(request.problem.x.type) + 15, 16);
  plan.staged_start = plan.zero_at + 16;
  plan.weights_start =
      plan.staged_start + 4 * round_up(plan.tile_planes * plan.tile_rows * plan.columns.outputs + 7, 8);
  const int bytes = plan.weights_start + (plan.is_1d() ? 4 * plan.tile_planes * rows.taps : 0);
  const auto shared = static_cast<std::size_t>(bytes);
  if (shared > device.shared_memory_per_block) return;
  plan.row_tiles = Divisor(ceil_div(rows.outputs, plan.tile_rows));
  plan.strips = Divisor(strips);
  plan.strips_across = Divisor(across);

  const int threads = round_up(plan.tile_planes * strips * across, kWarpSize);
  const int blocks = ceil_div(plan.planes, plan.tile_planes) * plan.row_tiles.value();
  const int taps = rows.taps * plan.columns.taps;
  const int outputs = plan.strip_rows * (plan.is_1d() ? 1 : kFlatColumns);
  const double per_step =
      Costs::kPerStep + Costs::kPerInput * rows.down * (rows.down + rows.taps) + kFlatColumns * taps;
  const double per_thread =
      Costs::kPerThread + Costs::kPerOutput * outputs +
      (plan.is_1d() ? outputs * (Costs::kPerLineOutput + Costs::kPerLineTap * taps)
                    : Costs::kPerWeight * taps + (plan.strip_rows + (rows.taps - 1.0) / rows.down) * per_step);
  const int resident = resident_blocks(device, shared, 4 * kMostFlatThreads / threads);
  const int turns = ceil_div(blocks, device.multiprocessors);
  const double busy =
      seconds_for(device, per_thread * threads * turns * device.multiprocessors, nominal_bytes(request.problem));
  const double alone =
      ceil_div(turns, resident) * (Costs::kLatencyClocks + Costs::kClocksPerInstruction * per_thread) / device.clock_hz;
  search.offer({plan, {dim3(static_cast<unsigned>(blocks)), threads, shared}},
               {kLaunchSeconds + std::hypot(busy, alone), 2.0 * blocks * threads * outputs * taps,
                Accumulation::on_ordinary_cores(taps)});
}

/// A user's functor would need coordinates, which a flat run of y does not have.
template <class T, Pass P>
struct Flat : DepthwiseMethod<T, NoFunctor, P> {
  using Config = FlatConfig;

  static std::string name() { return "depthwise_flat"; }

  static Status search(const Request& request, Search<Config>& search) {
    const Problem& problem = request.problem;
    CONVOY_TRY(check_fits_family(problem));
    for (const TensorDesc* z :
         {&problem.x, &problem.y, addend_of(problem, kResidualBefore), addend_of(problem, kResidualAfter)}) {
      if (z != nullptr && (!is_packed_nchw(*z) || operand_type(z->type) != data_type_of<T>))
        return unsupported("the tensors are not all packed NCHW of one type");
    }
    if (problem.y.shape.elements() > INT32_MAX - (1 << 20)) return unsupported("y has over 2^31 elements");
    const Correlation shape(problem);
    const Axis& columns = shape.columns;
    const auto is_plain = [](const Axis& axis) { return axis.up == 1 && axis.dilation == 1; };
    const bool is_common_square = (columns.taps == 3 || columns.taps == 5) && columns.down <= 2 &&
                                  shape.rows.taps == columns.taps && shape.rows.down == columns.down;
    if (shape.filters() != shape.groups || !is_plain(shape.rows) || !is_plain(columns) ||
        !(shape.images_as_rows ? columns.inputs >= columns.taps : is_common_square)) {
      return unsupported(
          "it takes 1-D filters, and 3x3 and 5x5 with a stride of 1 or 2, with no dilation, upsampling or multiplier");
    }
    if (Traits<T>::kIsInteger && shape.taps() > exact_products(problem))
      return unsupported("the filter is too long for exact sums in FP32");
    for (const int threads : {128, kMostFlatThreads}) {
      for (const int rows : {2, 4, 7, 10, 14, 20, 28})
        offer_flat_tile(request, {shape, problem.y.shape}, rows, threads, search);
    }
    return {};
  }

  static std::shared_ptr<const Kernel> kernel(const Request& /*request*/, const Config& config) {
    return make_kernel<Launcher<FlatParams<T>, NoFunctor>>(flat_kernel<T>, config.plan, config.shape);
  }
};

CONVOY_END_PER_FILE
