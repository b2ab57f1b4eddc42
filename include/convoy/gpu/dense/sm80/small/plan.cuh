// The small kernel's planner: how many warps split a tile, the cost and the launch.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "convoy/core/method.hpp"
#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/dense/operands.cuh"
#include "convoy/gpu/dense/sm80/small/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// A SmallTile as plain values, so that the planner is compiled once for all tiles.
struct SmallShape {
  int channels, pixels, items, chunks_at_once;
  SmallInput input;
};

template <class T>
struct SmallConfig {
  SmallShape tile;
  Operands<T> operands;
  SmallSchedule schedule;
  int warps;  ///< In a block.
};

/// A warp's trips to memory.
inline int rounds_of(const SmallShape& tile, const SmallSchedule& s) {
  return ceil_div(s.chunks, tile.chunks_at_once << s.split_bits);
}

inline double small_seconds(const Request& request, const SmallShape& tile, const SmallSchedule& s, int warps,
                            double operations) {
  const auto& c = cost_constants.small_tiles;
  constexpr double kShareOfMmaRate = 0.5;  // No loads are in flight during the MMAs.
  const auto& [problem, device, options] = request;
  const double for_windows = tile.input == SmallInput::matrix ? 0 : c.for_windows;
  const double per_chunk_row =
      tile.input == SmallInput::planes ? c.per_planar_chunk_row / size_of(problem.x.type) : c.per_chunk_row;
  const int block_tiles = warps >> s.split_bits;
  const int blocks = ceil_div(ceil_div(s.tiles, block_tiles), device.multiprocessors);
  const double latency = for_windows + c.per_round * rounds_of(tile, s) +
                         (c.per_item + (has_smooth_activation(problem) ? c.per_activated_item : 0)) *
                             ceil_div(tile.items, 1 << s.split_bits);
  const double clocks = ceil_div(blocks * warps, kMostSmallWarps) * latency + c.per_warp * blocks * warps +
                        per_chunk_row * blocks * block_tiles * s.chunks * (tile.channels + tile.pixels) - c.in_launch;
  const double mmas = operations / (kShareOfMmaRate * mma_rate(device, device.tensor_rate(problem.x.type)));
  return kLaunchSeconds +
         std::max(slowest_of(clocks / device.clock_hz, mmas), memory_seconds(problem, device, c.share_of_bandwidth));
}

template <class T>
CONVOY_COLD Status search_small(const Request& request, const SmallShape& tile, Search<SmallConfig<T>>& search) {
  constexpr std::size_t kMostBytes = 1 << 26;
  constexpr std::int64_t kMostOutside = 8;  // With kMostBytes, it keeps the padding's offsets within 32 bits.
  constexpr int kFewestWarps = 4;
  const auto& [problem, device, options] = request;
  CONVOY_TRY(check_fits_slices(problem));
  CONVOY_TRY((check_tensor_cores<T, false>(request)));
  const Geometry g = geometry_of(problem);
  if (g.c % kSmallChannelMultiple != 0)
    return unsupported("x's channels are not a multiple of ", kSmallChannelMultiple);
  const bool reads_planes = tile.input == SmallInput::planes;
  if (reads_planes && (problem.x.lanes > 1 || problem.x.strides.c() == 1)) return unsupported("it is for NCHW");
  const Operands<T> operands(problem, device, reads_planes ? InputReading::planes : InputReading::pixels, kSignedBytes);
  const MemoryNeeds memory = operands.memory();
  if (std::max({problem.x.span_bytes(), problem.w.span_bytes(), problem.y.span_bytes(), memory.scratch,
                memory.packed_filter}) > kMostBytes ||
      g.rows.padded(g.h) > kMostOutside * g.h || g.columns.padded(g.w) > kMostOutside * g.w) {
    return unsupported("it is for tensors of up to 64 MB that are not mostly padding");
  }
  if (tile.input == SmallInput::matrix && (!is_pointwise(g) || operands.x_pitch_bytes() == 0)) {
    return unsupported("it is for a plain 1 x 1 filter");
  }

  const auto i = [](std::int64_t value) { return static_cast<int>(value); };
  SmallSchedule s{};
  s.channel_tiles = Divisor(ceil_div(round_up(g.k, problem.y.lanes), tile.channels));
  s.channels = operands.channels();
  s.tap_chunks = Divisor(ceil_div(s.channels * int{sizeof(T)}, kSmallChunkBytes));
  s.row_taps = Divisor(g.s);
  s.tiles = i(s.channel_tiles.value() * ceil_div(g.n * g.p * g.q, tile.pixels));
  s.chunks = i(g.r * g.s * s.tap_chunks.value());
  s.last_channel = i(g.k - 1);
  s.last_pixel = i(g.n * g.p * g.q - 1);
  s.height = static_cast<unsigned>(g.h);
  s.width = static_cast<unsigned>(g.w);
  s.row_dilation = i(g.rows.dilation);
  s.column_dilation = i(g.columns.dilation);
  s.x_channel = i(problem.x.strides.c() * std::int64_t{sizeof(T)});
  s.flip = problem.x.type == DataType::uint8 ? 0x80808080U : 0;
  const double operations = 2.0 * s.tiles * tile.channels * tile.pixels * s.chunks * kSmallChunkBytes / sizeof(T);
  // A warp that has no chunk still takes its share of the epilogue.
  const int most_splits = std::min(kMostSmallWarps, std::max(rounds_of(tile, s), tile.items));
  for (; (1 << s.split_bits) <= most_splits; ++s.split_bits) {
    const int warps = std::max(1 << s.split_bits, kFewestWarps);
    const std::int64_t mmas = std::int64_t{rounds_of(tile, s)} * tile.chunks_at_once * kSmallChunkBytes / kMmaBytes;
    search.offer({tile, operands, s, warps},
                 {operands.repack_seconds(device) + small_seconds(request, tile, s, warps, operations),
                  operations,
                  {reduction_length(problem), mmas, 1 << s.split_bits},
                  memory});
  }
  return {};
}

template <class T, class Functor>
class SmallPlan final : public DenseKernel<T> {
 public:
  using Function = void (*)(SmallSchedule, SubtileEpilogue<1>, Functor);

  SmallPlan(Function kernel, const Request& request, const SmallConfig<T>& config)
      : DenseKernel<T>(request, config.operands),
        kernel_(kernel),
        tile_(config.tile),
        schedule_(config.schedule),
        warps_(config.warps) {}

  Status load(const Device& device) const override {
    CONVOY_TRY(operands_.load(device));
    return load_kernel(kernel_, device);
  }

  Status launch(const Call& call) const override {
    const Result<OperandAddresses> at = operands_.prepare(call);
    CONVOY_TRY(at.status());
    const auto i = [](std::int64_t value) { return static_cast<int>(value); };
    SmallSchedule s = schedule_;
    s.x = at->x.data;
    s.x_outer = i(at->x.outer);
    s.x_row = i(at->x.row);
    s.x_column = i(tile_.input == SmallInput::matrix ? operands_.x_pitch_bytes() : at->x.column);
    const int direction = call.problem.conv.flips_filter() ? -1 : 1;
    const Shape2d& w = call.problem.w.shape;
    s.w = at->w.data;
    s.w_outer = i(at->w.outer);
    s.w_first = direction > 0 ? 0 : i((w.r() - 1) * at->w.row + (w.s() - 1) * at->w.column);
    s.w_row = direction * i(at->w.row);
    s.w_column = direction * i(at->w.column);
    const LaunchShape shape{dim3(static_cast<unsigned>(ceil_div(s.tiles, warps_ >> s.split_bits))), warps_ * kWarpSize,
                            warps_ * tile_.items * sizeof(Words<4>[kWarpSize]), 1, this->is_dependent()};
    return launch_kernel(kernel_, shape, call.stream, s,
                         {call.problem, call.args, at->correction, ItemChannels::consecutive},
                         functor_of<Functor>(call.problem));
  }

 private:
  using DenseKernel<T>::operands_;
  Function kernel_;
  SmallShape tile_;
  SmallSchedule schedule_;
  int warps_;
};

template <class T, class Tile, class Functor>
struct SmallMethod : Method<T, Functor, Pass::forward> {
  using Config = SmallConfig<T>;
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr Features kFeatures = Feature::input_zero_point;

  static std::string name() {
    constexpr std::array kInputs{"matrix_", "", "planes_"};
    return text("gemm_small_", kInputs[static_cast<std::size_t>(Tile::kInput)], Tile::kChannels, "x", Tile::kPixels);
  }

  static Status search(const Request& request, Search<Config>& search) {
    return search_small<T>(request, {Tile::kChannels, Tile::kPixels, Tile::kItems, Tile::kChunksAtOnce, Tile::kInput},
                           search);
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return make_kernel<SmallPlan<T, Functor>>(small_kernel<T, Tile, Functor>, request, config);
  }
};

CONVOY_END_PER_FILE
