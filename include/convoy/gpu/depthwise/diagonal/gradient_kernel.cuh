// The filter gradient on tensor cores, over the same walk. One MMA multiplies 4 input pixels by dy's 2, over 16 lines
// and for every pair of a chunk's channels. The gradients lie on the diagonals of its blocks, and the rest is dropped.
//
//   warps           up to 16, all alike
//   barriers        one of the whole block in each step, and one once the diagonals are in shared memory
//   shared memory   3 stages, each with a step's rows of x and of dy, which in the end hold the diagonals
#pragma once

#include <cstdint>

#include "convoy/core/direct_sum.hpp"
#include "convoy/gpu/arch/mma.cuh"
#include "convoy/gpu/depthwise/diagonal/rows.cuh"
#include "convoy/gpu/depthwise/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

template <class Window>
struct DiagonalGradientParams {
  using Plan = DiagonalWalk;
  using Input = StagedInput<Window>;
  using Gradient = StagedRows<typename Window::Element, 1, 1, Window::kOutputRows>;

  /// In a block, and for their registers on a multiprocessor too. A spilled register costs a trip to the L2 cache.
  static constexpr int kMostWarps = Window::kPairs > 4 ? 12 : 16;

  DiagonalWalk walk;
  Input x;
  Gradient dy;
  int stage_bytes;
  Divisor band_channels;
  GradientSink sink;

  DiagonalGradientParams(const DiagonalWalk& planned, const Problem& problem, const Arguments& args)
      : walk(planned),
        x(walk, problem.x, args.x, walk.shape.columns.pad),
        dy(walk, problem.y, args.dy, 0, Input::stage_bytes(walk)),
        stage_bytes(shared_bytes(walk) / kDiagonalStages),
        band_channels(walk.band_channels()),
        sink(problem, args, walk.splits.value()) {}

  static int shared_bytes(const DiagonalWalk& walk) {
    return kDiagonalStages * (Input::stage_bytes(walk) + Gradient::stage_bytes(walk));
  }
};

/// A warp's accumulators, and dy's rows in their slots.
template <class Window>
class DiagonalGradients {
  using T = typename Window::Element;

 public:
  /// Drops the topmost slots.
  CONVOY_DEVICE void move_up(int slots) {
#pragma unroll
    for (int slot = 0; slot < Window::kSlots; ++slot)
      dy_[slot] = slot + slots < Window::kSlots ? dy_[slot + slots] : Words<2>{};
  }

  /// Fills one of the slots that have just come free.
  CONVOY_DEVICE void take(int row, const Words<4>& dy) { dy_[kFirstNewSlot + row] = {{dy[0], dy[1]}}; }

  CONVOY_DEVICE void add_to_bias() {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4 * Window::kOutputRows; ++i) sum += float_of<T>(dy_[kFirstNewSlot + i / 4], i % 4);
    bias_ += sum;
  }

  /// Adds `pair` and the next of one of a step's input rows.
  CONVOY_DEVICE void add(int row, int pair, const Words<4>& x) {
#pragma unroll
    for (int slot = 0; slot < Window::kSlots; ++slot) {
      const int r = Window::filter_row(row, slot);
      if (r < 0) continue;
      auto& [top_left, top_right, bottom_left, bottom_right] = sums_[r][pair / 2];
      mma<T>(x, dy_[slot], top_left, top_right, bottom_left, bottom_right);
    }
  }

  /// Writes the chunk's totals for each of a line's pixels. The bias counts as one more tap.
  // NOLINTNEXTLINE(readability-non-const-parameter): clang-tidy misses stores whose index depends on the template.
  CONVOY_DEVICE void write(float* to, int pixel_pitch, int tap_pitch) {
    const int g = lane_index() / 4, t = lane_index() % 4, channel = g % kChunkChannels;
    bias_ += __shfl_xor_sync(kAllLanes, bias_, 1);
    bias_ += __shfl_xor_sync(kAllLanes, bias_, 2);
    if (t == 0) to[Window::kTaps * tap_pitch + g / kChunkChannels * pixel_pitch + channel] = bias_;
#pragma unroll
    for (int pair = 0; pair < Window::kPairs; ++pair) {
      const int s = Window::filter_column(2 * pair + g / kChunkChannels, t / 2);
      if (s < 0 || channel / 2 != t % 2) continue;
#pragma unroll
      for (int r = 0; r < Window::kSide; ++r) {
        const float left = sums_[r][pair / 2][pair % 2 * 2], right = sums_[r][pair / 2][pair % 2 * 2 + 1];
        to[(r * Window::kSide + s) * tap_pitch + t / 2 * pixel_pitch + channel] = channel % 2 == 0 ? left : right;
      }
    }
  }

 private:
  static constexpr int kFirstNewSlot = Window::kSlots - Window::kOutputRows;

  Words<2> dy_[Window::kSlots] = {};
  float sums_[Window::kSide][ceil_div(Window::kPairs, 2)][4] = {};
  float bias_ = 0;
};

/// The zeros past the ends of dy carry an infinity or a NaN in x to taps that never meet it, so a block's total that is
/// NaN is added up again here.
template <class Window>
CONVOY_DEVICE float total_by_definition(const DiagonalGradientParams<Window>& p, int split, int channel, int tap) {
  const DiagonalWalk& walk = p.walk;
  const Correlation& shape = walk.shape;
  const int down = tap / Window::kSide - shape.rows.pad, right = tap % Window::kSide - shape.columns.pad;
  LongSum<typename Window::Element> sum;
#pragma unroll 1
  for (int index = split; index < walk.items; index += walk.splits.value()) {
    const DiagonalItem item = walk.item(index);
#pragma unroll 1
    for (int pixel = 0; pixel < walk.tile_lines * kLinePixels; ++pixel) {
      const auto [image, line] = walk.row_lines.divide(item.first_line + pixel / kLinePixels);
      const int column = line * kLinePixels + pixel % kLinePixels;
      if (image >= shape.images || column >= shape.columns.outputs) continue;
#pragma unroll 1
      for (int row = item.first_row; row < item.end_row; ++row) {
        sum.add(p.x.at(image, channel, row * Window::kStride + down, column * Window::kStride + right),
                p.dy.at(image, channel, row, column));
        if (isnan(sum.total())) return static_cast<float>(sum.total());
      }
    }
  }
  return static_cast<float>(sum.total());
}

/// Adds up the lines' two pixels and the warps that have the same chunk, and hands the block's totals on.
template <class Window>
CONVOY_DEVICE void put_totals(const DiagonalGradientParams<Window>& p, const DiagonalRole& role,
                              DiagonalGradients<Window>& gradients) {
  const int band_channels = p.band_channels.value(), workers = p.walk.tile_lines / kWarpLines * kLinePixels;
  const int pitch = workers * band_channels;
  auto* const staged = reinterpret_cast<float*>(shared_memory());
  gradients.write(staged + role.first_line / kWarpLines * kLinePixels * band_channels + role.chunk * kChunkChannels,
                  band_channels, pitch);
  __syncthreads();
  p.sink.put_each(role.split, role.first_channel, p.band_channels, [&](int tap, int channel) {
    const float total = sum_over_workers(staged + tap * pitch + channel, workers, band_channels);
    if (!isnan(total) || tap == Window::kTaps) return total;
    return total_by_definition(p, role.split, role.first_channel + channel, tap);
  });
}

template <class Window>
__global__ void __launch_bounds__(DiagonalGradientParams<Window>::kMostWarps* kWarpSize, 1)
    diagonal_gradient_kernel(const __grid_constant__ DiagonalGradientParams<Window> p) {
  using Input = typename DiagonalGradientParams<Window>::Input;
  using Gradient = typename DiagonalGradientParams<Window>::Gradient;
  const DiagonalWalk& walk = p.walk;
  const DiagonalRole role = walk.role();

  StepCounter ahead(walk, role.split);
  typename Input::Copier x_copier(p.x, walk, role);
  typename Gradient::Copier dy_copier(p.dy, walk, role);
  const auto copy = [&](int /*k_block*/, int stage) {
    ahead.advance([&](const DiagonalItem& item) {
      x_copier.seek(item.first_line, item.input_row, walk.shape.rows.inputs);
      dy_copier.seek(item.first_line, item.first_row, item.end_row);
    });
    x_copier.copy(stage * p.stage_bytes);
    dy_copier.copy(stage * p.stage_bytes);
  };
  DiagonalPipeline pipeline(0, role.steps, copy);
  typename Input::template Reader<true> x(p.x, role);
  const typename Gradient::template Reader<true> dy(p.dy, role);

  DiagonalGradients<Window> gradients;
  for (int index = role.split; index < walk.items; index += walk.splits.value()) {
    const DiagonalItem item = walk.item(index);
    x.seek(walk, item.first_line + role.first_line);
    gradients.move_up(Window::kSlots);
#pragma unroll 1
    for (int step = 0; step < walk.steps; ++step, pipeline.advance()) {
      if (pipeline.has_more_to_load()) copy(pipeline.k_block_to_load(), pipeline.empty_stage());
      const int stage = pipeline.full_stage() * p.stage_bytes;
      gradients.move_up(Window::kOutputRows);
#pragma unroll
      for (int row = 0; row < Window::kOutputRows; ++row) gradients.take(row, dy.read(stage, row, 0));
      x.for_each_fragment(stage, item.input_row + step * kStepRows,
                          [&](int row, int pair, const Words<4>& fragment) { gradients.add(row, pair, fragment); });
      if (p.sink.has_bias()) gradients.add_to_bias();
    }
  }
  put_totals(p, role, gradients);
}

CONVOY_END_PER_FILE
