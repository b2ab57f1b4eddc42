// The filter gradient for common filters. It walks as the forward kernel does, with the roles exchanged: the slots hold
// rows of dy, and the registers that held the weights accumulate their gradients. At the end a block adds up its
// workers' accumulators.
//
//   warps           4, all alike: every thread loads and multiplies for itself
//   barriers        two of the whole block at the end, round the accumulators' way through shared memory
//   shared memory   3 to 6 stages, each a row of dy and the window's rows of x; at the end, the accumulators
#pragma once

#include <algorithm>

#include "convoy/core/direct_sum.hpp"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/depthwise/launch.cuh"
#include "convoy/gpu/depthwise/sliding/loader.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

template <class Window>
struct SlidingGradientParams {
  using Plan = Walk;
  using Gradient = RowSource<typename Window::GradientWindow>;
  static constexpr int kBias = Window::kWeights * Window::kChannels;  ///< The biases' accumulators follow the taps'.
  static constexpr int kAccumulators = kBias + Window::kChannels;
  static constexpr int kStageBytes = Gradient::kRowBytes + Window::kDown * RowSource<Window>::kRowBytes;
  static constexpr int kStages = stages_for<Window>(kStageBytes);
  static constexpr int kStagedPitch = kSlidingThreads + 1;

  Walk walk;
  RowSource<Window> x;
  Gradient dy;
  GradientSink sink;
  Divisor block_filters;

  SlidingGradientParams(const Walk& planned, const Problem& problem, const Arguments& args)
      : walk(planned),
        x(problem.x, args.x, walk.shape, walk.shape.fan_out),
        dy(problem.y, args.dy, walk.shape, 1),
        sink(problem, args, walk.splits),
        block_filters(walk.block_vectors * Window::kChannels) {}

  static int shared_bytes(const Walk& /*walk*/) {
    return std::max(kStages * kStageBytes, kAccumulators * kStagedPitch * 4);
  }
};

/// A multiply-add under a predicate, which costs no instruction of its own, as an `if` round a run of them would.
CONVOY_DEVICE void multiply_add_if(unsigned condition, float a, float b, float& accumulator) {
  asm("{.reg .pred p; setp.ne.b32 p, %3, 0; @p fma.rn.f32 %0, %1, %2, %0;}"
      : "+f"(accumulator)
      : "f"(a), "f"(b), "r"(condition));
}

template <class Window>
struct GradientAccumulators {
  using Params = SlidingGradientParams<Window>;
  static constexpr int kChannels = Window::kChannels;
  static constexpr int kRowValues = Window::kColumns * kChannels;

  /// Zeros stand for the rows and columns that dy lacks, and would carry an infinity or a NaN in x to taps that never
  /// meet it. A small window masks those products. A large one is bound by its instructions, so it takes them, and
  /// afterwards computes again whatever is not finite.
  static constexpr bool kMasks = Window::kTaps < 7;

  float values[Params::kAccumulators] = {};
  float dy[Window::kSlots][kRowValues] = {};

  CONVOY_DEVICE void take_row(const Params& p, typename Params::Gradient::Row& words) {
#pragma unroll
    for (int i = 0; i < (Window::kSlots - 1) * kRowValues; ++i)
      dy[i / kRowValues][i % kRowValues] = dy[i / kRowValues + 1][i % kRowValues];
    p.dy.unpack(words, {}, 0, dy[Window::kSlots - 1]);
    if (!p.sink.has_bias()) return;
#pragma unroll
    for (int i = 0; i < kRowValues; ++i) values[Params::kBias + i % kChannels] += dy[Window::kSlots - 1][i];
  }

  /// Multiplies the step's input row `row` with the `rows` and `columns` of dy that the strip has.
  CONVOY_DEVICE void add(int step, int row, const float (&inputs)[Window::kValues], int rows, unsigned columns) {
#pragma unroll
    for (int slot = 0; slot < Window::kSlots; ++slot) {
      const int r = Window::filter_row(row, slot);
      if (r < 0 || static_cast<unsigned>(step + slot - (Window::kSlots - 1)) >= static_cast<unsigned>(rows)) continue;
#pragma unroll
      for (int i = 0; i < kRowValues * Window::kTaps; ++i) {
        const int b = i / Window::kTaps / kChannels, c = i / Window::kTaps % kChannels, s = i % Window::kTaps;
        const float input = inputs[Window::value_index(b, s) + c];
        float& value = values[(r * Window::kTaps + s) * kChannels + c];
        if constexpr (kMasks) {
          multiply_add_if(Window::kChannelsLast && b > 0 ? columns & 1U << b : 1, input, dy[slot][b * kChannels + c],
                          value);
        } else {
          value = fmaf(input, dy[slot][b * kChannels + c], value);
        }
      }
    }
  }

  /// The thread's accumulator `index`, from the products that exist.
  static CONVOY_DEVICE float by_definition(const Params& p, const Assignment& own, int index) {
    static_assert(Window::kChannelsLast && Window::kDown == 1);
    const Walk& walk = p.walk;
    const Axis& rows = walk.shape.rows;
    const Axis& columns = walk.shape.columns;
    const int filter = (own.first_vector + own.vector) * kChannels + index % kChannels;
    const int down = index / kChannels / Window::kTaps * rows.dilation - rows.pad;
    const int across = index / kChannels % Window::kTaps * columns.dilation - columns.pad;
    LongSum<float> sum;
#pragma unroll 1
    for (int next = own.worker; next < walk.items && !isnan(sum.total()); next += walk.workers) {
      const Item item = walk.item<Window>(next);
#pragma unroll 1
      for (int i = 0; i < walk.strip_steps * Window::kColumns; ++i) {
        const int row = item.row + i / Window::kColumns * rows.dilation;
        const int column = item.column + i % Window::kColumns * columns.dilation;
        if (row < rows.outputs && column < columns.outputs)
          sum.add(p.x.at(item.image, filter, row + down, column + across), p.dy.at(item.image, filter, row, column));
      }
    }
    return static_cast<float>(sum.total());
  }

  /// The whole block calls it, once the pipeline is done with shared memory.
  CONVOY_DEVICE void write(const Params& p, const Assignment& own) const {
    auto* const staged = reinterpret_cast<float*>(shared_memory());
#pragma unroll
    for (int i = 0; i < Params::kAccumulators; ++i) staged[i * Params::kStagedPitch + threadIdx.x] = values[i];
    if constexpr (!kMasks) {
      float probe = 0;
#pragma unroll
      for (int i = 0; i < Params::kBias; ++i) probe += values[i];
#pragma unroll 1
      for (int i = isfinite(probe) ? Params::kBias : 0; i < Params::kBias; ++i) {
        float& value = staged[i * Params::kStagedPitch + threadIdx.x];
        if (!isfinite(value)) value = by_definition(p, own, i);
      }
    }
    __syncthreads();
    const Walk& walk = p.walk;
    const int vector_step = Window::kChannelsLast ? 1 : walk.block_workers;
    const int worker_step = Window::kChannelsLast ? walk.block_vectors : 1;
    p.sink.put_each(own.split, own.first_vector * kChannels, p.block_filters, [&](int tap, int filter) {
      const float* from =
          staged + (tap * kChannels + filter % kChannels) * Params::kStagedPitch + filter / kChannels * vector_step;
      return sum_over_workers(from, walk.block_workers, worker_step);
    });
  }
};

template <class Window>
__global__ void __launch_bounds__(kSlidingThreads, kResidentBlocks<Window>)
    sliding_gradient_kernel(const __grid_constant__ SlidingGradientParams<Window> p) {
  using Params = SlidingGradientParams<Window>;
  constexpr int kFirstInput = Params::Gradient::kRowBytes;
  const Walk& walk = p.walk;
  const Axis& rows = walk.shape.rows;
  const Assignment own = walk.assignment<Window>();
  const int first_filter = (own.first_vector + own.vector) * Window::kChannels;
  const auto x_channels = p.x.channels_for(first_filter);
  const auto dy_channels = p.dy.channels_for(first_filter);

  typename RowSource<Window>::Cursor x_cursor{};
  typename Params::Gradient::Cursor dy_cursor{};
  auto pipeline = start_pipeline<Window, Params>(
      walk, own.worker,
      [&](const Item& item) {
        x_cursor = p.x.seek(x_channels, item, item.input_row, item.input_column);
        dy_cursor = p.dy.seek(dy_channels, item, item.row, item.column);
      },
      [&](const Stage& stage, int step) {
        p.dy.copy(dy_cursor, stage, 0, step < walk.strip_steps);
#pragma unroll
        for (int i = 0; i < Window::kDown; ++i) p.x.copy(x_cursor, stage, kFirstInput + i * p.x.kRowBytes);
      });

  GradientAccumulators<Window> accumulators;
  SecondLevel<Params::kAccumulators> second_level;
  AccumulationRuns runs(walk.rounds, walk.flush_rounds);
  for (int round = 0;;) {
    const Item item = walk.item<Window>(own.worker + round * walk.workers);
    const unsigned columns = walk.columns_present<Window>(item.column);
    const int rows_left = walk.row_phases.divide(max(rows.outputs - item.row + rows.dilation - 1, 0)).quotient;
    const int own_rows = (columns & 1) != 0 ? min(rows_left, walk.strip_steps) : 0;
    const int live_rows = GradientAccumulators<Window>::kMasks ? own_rows : walk.strip_steps;
    int input_row = item.input_row;
#pragma unroll 1
    for (int step = 0; step < walk.end_step; ++step, input_row += Window::kDown * rows.dilation) {
      const Stage stage = pipeline.wait_until_full();
      typename Params::Gradient::Row dy_words;
      typename RowSource<Window>::Row x_words[Window::kDown];
      p.dy.read(stage, 0, dy_words);
#pragma unroll
      for (int i = 0; i < Window::kDown; ++i) p.x.read(stage, kFirstInput + i * p.x.kRowBytes, x_words[i]);
      pipeline.refill();
      accumulators.take_row(p, dy_words);
      if (Window::kDown == 1 && is_padding_for_warp(p.x, input_row)) continue;
#pragma unroll
      for (int i = 0; i < Window::kDown; ++i) {
        float inputs[Window::kValues];
        p.x.unpack(x_words[i], x_channels, 0, inputs);
        accumulators.add(step, i, inputs, live_rows, columns);
      }
    }
    if (++round == runs.end() && !runs.flush(second_level, accumulators.values)) break;
  }
  wait_for_copies<0>();
  __syncthreads();
  accumulators.write(p, own);
}

CONVOY_END_PER_FILE
