// The filter gradient on tensor cores (planes.cuh). Summed over rows, a k-block of x times a block of dy is a 16 x 8
// matrix, and a tap's gradient is the sum of one of its diagonals. A block keeps a few channels and goes through tiles.
// A warp takes one channel and a few filter rows through a whole tile, and adds their diagonals to the totals.
//
//   warps           8, all alike: fill, then MMAs
//   barriers        two of the whole block for each tile, after the fill and after the MMAs
//   shared memory   a row of zeros, the planes of x and of dy, the totals, each warp's matrices
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/direct_sum.hpp"
#include "convoy/gpu/depthwise/banded/planes.cuh"
#include "convoy/gpu/depthwise/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

struct BandedGradientPlan {
  static constexpr int kJobRows = 4;  ///< A job has this many rows of the filter.

  // A matrix lies there by columns of dy. These distances, in words, avoid bank conflicts.
  static constexpr int kColumnPitch = kBandDepth + 4;
  static constexpr int kMatrixPitch = kBlockColumns * kColumnPitch + kWarpSize / kJobRows;

  BandTiling tiling;
  Planes gradient;
  Divisor channels;
  int jobs;
  int total_pitch;  ///< Words for a filter's taps and its bias.
  int gradient_start, totals_start, matrices_start;

  BandedGradientPlan(const BandTiling& t, const TensorDesc& dy, bool /*has_quads*/)
      : tiling(t),
        gradient(Pieces(dy, t.channels), t.images, t.rows, t.channels, t.blocks(),
                 {0, std::min(t.columns(), t.shape.columns.outputs)}),
        channels(t.channels),
        jobs(t.channels * ceil_div(t.shape.rows.taps, kJobRows)),
        total_pitch((t.shape.taps() + 1) | 1),
        gradient_start(kZeroRowBytes + t.input.bytes()),
        totals_start(gradient_start + gradient.bytes()),
        matrices_start(totals_start + round_up(4 * t.channels * total_pitch, 16)) {}

  [[nodiscard]] int shared_bytes() const { return matrices_start + 4 * kBandWarps * kJobRows * kMatrixPitch; }

  [[nodiscard]] CONVOY_DEVICE float* totals_of(int channel) const {
    return reinterpret_cast<float*>(shared_memory() + totals_start) + channel * total_pitch;
  }
};

template <class T>
struct BandedGradientParams : BandedGradientPlan {
  using Plan = BandedGradientPlan;

  PlaneSource<T> x, dy;
  GradientSink sink;

  BandedGradientParams(const BandedGradientPlan& plan, const Problem& problem, const Arguments& args)
      : BandedGradientPlan(plan),
        x(problem.x, args.x, tiling.input, kZeroRowBytes, tiling.shape),
        dy(problem.y, args.dy, gradient, gradient_start, tiling.shape),
        sink(problem, args, tiling.splits) {}
};

template <class T>
class BandGradientJob {
  using Params = BandedGradientParams<T>;
  using Matrices = float[Params::kJobRows][4];

 public:
  CONVOY_DEVICE BandGradientJob(const Params& p, const BandTiling::Place& tile, int index) : p_(p), tile_(tile) {
    const Axis& rows = p.tiling.shape.rows;
    const auto [row_group, channel] = p.channels.divide(index);
    channel_ = channel;
    first_tap_ = row_group * Params::kJobRows;
    taps_ = min(rows.taps - first_tap_, Params::kJobRows);
    top_ = tile.row * rows.down - rows.pad + first_tap_ * rows.dilation - tile.input_row;
  }

  CONVOY_DEVICE void compute(int warp) const {
#pragma unroll 1
    for (int k_block = 0; k_block < p_.tiling.k_blocks; ++k_block) {
      Matrices matrices = {};
      with_run(p_.tiling.run, [&](auto run) { multiply<decltype(run)::value>(k_block, matrices); });
      add_diagonals(k_block, matrices, warp);
    }
  }

 private:
  template <int Run>
  CONVOY_DEVICE void multiply(int k_block, Matrices& matrices) const {
    const BandTiling& t = p_.tiling;
    const int lane_block = lane_index() / kBlockRows;
    const int x_plane =
        p_.x.start + t.input.offset_of(t.fan_out.divide(channel_).quotient) + (2 * k_block + lane_block) * kBlockBytes;
    const int dy_plane = p_.dy.start + p_.gradient.offset_of(channel_) + lane_block * kBlockBytes;
#pragma unroll 1
    for (int first_row = 0; first_row < t.stacked_rows(); first_row += kBlockRows) {
      const int stacked = first_row + lane_index() % kBlockRows;
      const bool exists = stacked < t.stacked_rows();
      const auto [image, row] = t.phase_rows.divide(stacked);
      PlaneRow input{x_plane + image * t.input.rows * t.input.pitch,
                     exists ? top_ + row * t.shape.rows.down : t.input.rows};
      int gradient = dy_plane + stacked * p_.gradient.pitch;
#pragma unroll 1
      for (int run = 0; run < t.runs; ++run) {
        const Blocks<Run, true> dy(exists ? gradient : 0);
#pragma unroll
        for (int r = 0; r < Params::kJobRows; ++r) {
          if (r >= taps_) break;
          const Blocks<Run + 1, true> x(input.address(t.input, r * t.shape.rows.dilation));
          float (&acc)[4] = matrices[r];
#pragma unroll
          for (int i = 0; i < Run; ++i) mma<T>(x.pair(i), dy.block[i], acc[0], acc[1], acc[2], acc[3]);
        }
        input.offset += Run * t.shape.columns.down * kBlockBytes;
        gradient += Run * kBlockBytes;
      }
    }
  }

  CONVOY_DEVICE void add_diagonals(int k_block, const Matrices& matrices, int warp) const {
    constexpr int kRowLanes = kWarpSize / Params::kJobRows;
    const Axis& columns = p_.tiling.shape.columns;
    const int lane = lane_index();
    float* const staged =
        reinterpret_cast<float*>(shared_memory() + p_.matrices_start) + warp * Params::kJobRows * Params::kMatrixPitch;
#pragma unroll
    for (int i = 0; i < 4 * Params::kJobRows; ++i) {
      const int dy_column = lane % 4 * 2 + i % 2;
      const int x_column = lane / 4 + i / 2 % 2 * kBlockColumns;
      staged[i / 4 * Params::kMatrixPitch + dy_column * Params::kColumnPitch + x_column] = matrices[i / 4][i % 4];
    }
    __syncwarp();
    const int r = lane / kRowLanes;
    float* const totals = p_.totals_of(channel_) + (first_tap_ + r) * columns.taps;
#pragma unroll 1
    for (int s = lane % kRowLanes; s < columns.taps && r < taps_; s += kRowLanes) {
      const int first = s * columns.dilation - columns.pad - p_.tiling.band.first - k_block * kBandDepth;
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kBlockColumns; ++i) {
        const int x_column = first + i * columns.down;
        if (static_cast<unsigned>(x_column) < kBandDepth)
          sum += staged[r * Params::kMatrixPitch + i * Params::kColumnPitch + x_column];
      }
      totals[s] += isfinite(sum) ? sum : by_definition(r, k_block, first);
    }
    __syncwarp();
  }

  /// The zeros past the ends of dy carry an infinity or a NaN in x to taps that never meet it, so a diagonal that is
  /// not finite is added up again here. It starts at column `first` of the k-block.
  [[nodiscard]] CONVOY_DEVICE float by_definition(int r, int k_block, int first) const {
    const BandTiling& t = p_.tiling;
    const auto element = [](int offset) { return to_float(*reinterpret_cast<const T*>(shared_memory() + offset)); };
    const int x_plane = p_.x.start + t.input.offset_of(t.fan_out.divide(channel_).quotient);
    const int dy_plane = p_.dy.start + p_.gradient.offset_of(channel_);
    LongSum<T> sum;
#pragma unroll 1
    for (int stacked = 0; stacked < t.stacked_rows() && !isnan(sum.total()); ++stacked) {
      const auto [image, row] = t.phase_rows.divide(stacked);
      const int x_row =
          PlaneRow{x_plane + image * t.input.rows * t.input.pitch, top_ + row * t.shape.rows.down}.address(
              t.input, r * t.shape.rows.dilation);
      if (x_row == 0 || tile_.row + row >= t.shape.rows.outputs) continue;
#pragma unroll 1
      for (int column = 0; column < min(t.columns(), t.shape.columns.outputs - tile_.column); ++column) {
        const int x_column = k_block * kBandDepth + first + column * t.shape.columns.down;
        if (static_cast<unsigned>(first + column % kBlockColumns * t.shape.columns.down) < kBandDepth)
          sum.add(element(x_row + 2 * x_column), element(dy_plane + stacked * p_.gradient.pitch + 2 * column));
      }
    }
    return static_cast<float>(sum.total());
  }

  const Params& p_;
  const BandTiling::Place& tile_;
  int channel_;
  int first_tap_, taps_;
  int top_;  ///< The plane's row that the tile's first row meets under the first tap.
};

/// One warp adds up a plane of dy.
template <class T>
CONVOY_DEVICE void add_to_bias(const BandedGradientParams<T>& p, int channel) {
  const char* const plane = shared_memory() + p.dy.start + p.gradient.offset_of(channel);
  float sum = 0;
  for (int byte = lane_index() * kBlockBytes; byte < p.gradient.plane_bytes; byte += kWarpSize * kBlockBytes) {
    const Words<4> words = load_words<4>(plane + byte);
#pragma unroll
    for (int i = 0; i < kBlockColumns; ++i) sum += to_float(element_of<T>(words, i));
  }
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  if (lane_index() == 0) p.totals_of(channel)[p.tiling.shape.taps()] += sum;
}

template <class T>
__global__ void __launch_bounds__(kBandThreads, kMostBandBlocks)
    banded_gradient_kernel(const __grid_constant__ BandedGradientParams<T> p) {
  const BandTiling& t = p.tiling;
  const auto [split, channel_tile] = t.channel_tiles.divide(static_cast<int>(blockIdx.x));
  const int warp = warp_index();
  clear_shared_memory(p.matrices_start);
  __syncthreads();

  for (int place = split; place < t.places; place += t.splits) {
    const BandTiling::Place tile = t.place(place);
    p.x.fill(tile.image, channel_tile * t.groups, tile.input_row, tile.input_column);
    p.dy.fill(tile.image, channel_tile * t.channels, tile.row, tile.column);
    wait_for_copies<0>();
    __syncthreads();
    for (int job = warp; job < p.jobs; job += kBandWarps) BandGradientJob<T>(p, tile, job).compute(warp);
    for (int channel = warp; p.sink.has_bias() && channel < t.channels; channel += kBandWarps) add_to_bias(p, channel);
    __syncthreads();
  }

  const int count = (t.shape.taps() + (p.sink.has_bias() ? 1 : 0)) * t.channels;
  for (int i = thread_index(); i < count; i += kBandThreads) {
    const auto [tap, channel] = p.channels.divide(i);
    p.sink.put(split, channel_tile * t.channels + channel, tap, p.totals_of(channel)[tap]);
  }
}

CONVOY_END_PER_FILE
