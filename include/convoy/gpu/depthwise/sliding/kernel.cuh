// The forward pass and the data gradient for common filters. A thread slides its window down a strip (loader.cuh), with
// the weights in registers. Each input row is read once and added to all the output rows that it touches, which wait
// in slots. The slots move up as part of the multiply-adds, so one copy of the step's code serves every row.
//
//   warps           4, all alike: every thread loads, multiplies and stores for itself
//   barriers        two of the whole block at the start, round the weights' way through shared memory
//   shared memory   3 to 6 stages of the window's rows; the weights pass through the last, which is still empty then
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/line_epilogue.cuh"
#include "convoy/gpu/common/indexing/frames.cuh"
#include "convoy/gpu/depthwise/sliding/loader.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

template <class Window>
struct SlidingParams {
  using Plan = Walk;
  using T = typename Window::Element;
  static constexpr int kOutputs = Window::kChannels / Window::kMerge;
  static constexpr bool kMayBeContiguous =
      !Window::kChannelsLast || (Traits<T>::kIsInteger && Window::kColumns * kOutputs == 16);
  static constexpr int kStageBytes = Window::kDown * Window::kFrames * RowSource<Window>::kRowBytes;
  static constexpr int kStages = stages_for<Window>(kStageBytes);
  using Epilogue =
      LineEpilogue<T, Window::kColumns, kOutputs, kMayBeContiguous ? Outputs::native_and_contiguous : Outputs::native>;

  Walk walk;
  RowSource<Window> x;
  FilterReader<T> filter;
  Epilogue epilogue;
  std::int64_t row_step_bytes;  ///< From one output row of a strip to the next.

  SlidingParams(const Walk& planned, const Problem& problem, const Arguments& args)
      : SlidingParams(with_frames_as_rows(problem), args, planned) {}

  SlidingParams(const Problem& problem, const Arguments& args, const Walk& planned)
      : walk(planned),
        x(problem.x, args.x, walk.shape, walk.shape.fan_out),
        filter(problem, args),
        epilogue(problem, args, line_step(walk.shape)),
        row_step_bytes(walk.shape.rows.dilation * walk.shape.addressing_for(problem.y).row * size_of(problem.y.type)) {}

  static LineStep line_step(const Correlation& shape) {
    return {0, 0, Window::kChannelsLast ? shape.columns.dilation : 1};
  }

  static int shared_bytes(const Walk& walk) {
    const int weights = walk.block_vectors * (Window::kChannels * Window::kWeights + 1) * 4;
    return (kStages - 1) * kStageBytes + std::max(kStageBytes, weights);
  }
};

template <class Window>
class SlidingAccumulators {
 public:
  static constexpr int kTaps = Window::kTaps, kChannels = Window::kChannels, kColumns = Window::kColumns;
  static constexpr int kRows = Window::kFrames * Window::kFilterRows;  ///< They count through all the filter's frames.

  /// The weights come through shared memory, because each thread's own loads would lie a whole filter apart.
  CONVOY_DEVICE SlidingAccumulators(const SlidingParams<Window>& p, const Assignment& own) {
    constexpr int kPitch = kChannels * Window::kWeights + 1;
    auto* const staged = reinterpret_cast<float*>(shared_memory() + (p.kStages - 1) * p.kStageBytes);
    p.filter.read(
        own.first_vector * kChannels, p.walk.block_vectors * kChannels, kSlidingThreads,
        [&](int i, int r, int s, float weight) { staged[i / kChannels + (i * kRows + r) * kTaps + s] = weight; });
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPitch - 1; ++i)
      weights_[i / Window::kWeights][i / kTaps % kRows][i % kTaps] = staged[own.vector * kPitch + i];
    __syncthreads();
  }

  CONVOY_DEVICE void clear() {
#pragma unroll
    for (auto& slot : accumulators_) {
#pragma unroll
      for (float& accumulator : slot) accumulator = 0;
    }
  }

  /// Each slot takes over the accumulators that were further down, as it adds the first filter column of the step's
  /// first row.
  CONVOY_DEVICE void move_up(const float (&inputs)[Window::kValues]) {
#pragma unroll
    for (int slot = 0; slot < Window::kSlots; ++slot) {
#pragma unroll
      for (int i = 0; i < kColumns * kChannels; ++i) {
        accumulators_[slot][i] = slot + Window::kUp < Window::kSlots ? accumulators_[slot + Window::kUp][i] : 0;
      }
      add<0, 1>(slot, 0, 0, inputs);
    }
  }

  /// Adds filter columns First to End - 1 for the step's input row `row`.
  template <int First, int End = kTaps>
  CONVOY_DEVICE void add(int slot, int frame, int row, const float (&inputs)[Window::kValues]) {
    const int r = Window::filter_row(row, slot);
    if (r < 0) return;
#pragma unroll
    for (int s = First; s < End; ++s) {
#pragma unroll
      for (int j = 0; j < kColumns * kChannels; ++j) {
        const int i = j % kColumns * kChannels + j / kColumns;  // In this order a weight stays in the operand cache.
        const int index = Window::value_index(i / kChannels, s);
        if (index >= 0)
          accumulators_[slot][i] =
              fmaf(inputs[index + i % kChannels], weights_[i % kChannels][frame * Window::kFilterRows + r][s],
                   accumulators_[slot][i]);
      }
    }
  }

  CONVOY_DEVICE void read(int slot, float (&outputs)[kColumns * kChannels / Window::kMerge]) const {
#pragma unroll
    for (int i = 0; i < kColumns * kChannels; ++i) {
      outputs[i / Window::kMerge] =
          i % Window::kMerge == 0 ? accumulators_[slot][i] : outputs[i / Window::kMerge] + accumulators_[slot][i];
    }
  }

 private:
  float weights_[kChannels][kRows][kTaps];
  float accumulators_[Window::kSlots][kColumns * kChannels];
};

/// One step's arithmetic. `row` is its first input row, and `inside` its pieces that are not padding.
template <class Window, class Pipeline>
CONVOY_DEVICE void slide(const SlidingParams<Window>& p, SlidingAccumulators<Window>& accumulators, Pipeline& pipeline,
                         int step, const typename RowSource<Window>::Channels& channels, int row, unsigned inside) {
  const Stage stage = pipeline.wait_until_full();
  constexpr int kStageRows = Window::kDown * Window::kFrames;
  typename RowSource<Window>::Row words[kStageRows];
#pragma unroll
  for (int i = 0; i < kStageRows; ++i) p.x.read(stage, i * p.x.kRowBytes, words[i]);
  pipeline.refill();
#pragma unroll
  for (int i = 0; i < kStageRows; ++i) {
    const int frame = i % Window::kFrames, down = i / Window::kFrames;
    float inputs[Window::kValues];
    p.x.unpack(words[i], channels, p.x.has_row(row + down) ? inside : 0, inputs);
    if (i == 0) accumulators.move_up(inputs);
    if (i == 0 && Window::kDown == 1 && Window::kTaps != 5 && is_padding_for_warp(p.x, row)) return;
#pragma unroll
    for (int slot = 0; slot < Window::kSlots; ++slot) {
      if (i > 0) accumulators.template add<0, 1>(slot, frame, down, inputs);
      if (p.walk.template is_live<Window>(step, slot)) accumulators.template add<1>(slot, frame, down, inputs);
    }
  }
}

template <class Window, class Functor>
__global__ void __launch_bounds__(kSlidingThreads, kResidentBlocks<Window>)
    sliding_kernel(const __grid_constant__ SlidingParams<Window> p, const Functor functor) {
  const Walk& walk = p.walk;
  const Axis& rows = walk.shape.rows;
  const Assignment own = walk.assignment<Window>();
  const int first_filter = (own.first_vector + own.vector) * Window::kChannels;
  const auto channels = p.x.channels_for(first_filter);
  const int skipped_rows = walk.first_step * Window::kDown * rows.dilation;

  typename RowSource<Window>::Cursor cursor{};
  auto pipeline = start_pipeline<Window, SlidingParams<Window>>(
      walk, own.worker,
      [&](const Item& item) { cursor = p.x.seek(channels, item, item.input_row + skipped_rows, item.input_column); },
      [&](const Stage& stage, int /*step*/) {
#pragma unroll
        for (int i = 0; i < Window::kDown; ++i) p.x.copy(cursor, stage, i * Window::kFrames * p.x.kRowBytes);
      });
  const int channel = first_filter / Window::kMerge;
  const auto affine = p.epilogue.affine_of(channel);
  SlidingAccumulators<Window> accumulators(p, own);

  for (int round = 0; round < walk.rounds; ++round) {
    const Item item = walk.item<Window>(own.worker + round * walk.workers);
    const unsigned inside = p.x.pieces_inside(item.input_column);
    OutputLine line{item.image, channel, 0, item.column, 0, nullptr};
    int& row = Window::kIsLine ? line.image : line.row;
    const int frame_start = item.frame * rows.outputs;
    row = frame_start + item.row;
    line.address = p.epilogue.address_of(line.image, channel, line.row, item.column);
    const bool writes = item.exists && channel < p.epilogue.stored_channels();
    const unsigned present = writes ? walk.columns_present<Window>(item.column) : 0;

    accumulators.clear();
    int input_row = item.input_row + skipped_rows;
#pragma unroll 1
    for (int step = walk.first_step; step < walk.end_step; ++step, input_row += Window::kDown * rows.dilation) {
      slide(p, accumulators, pipeline, step, channels, input_row, inside);
      if (step < Window::kWarmUp) continue;
#pragma unroll
      for (int slot = 0; slot < Window::kUp; ++slot, row += rows.dilation, line.address += p.row_step_bytes) {
        line.present = static_cast<unsigned>(row - frame_start) < static_cast<unsigned>(rows.outputs) ? present : 0;
        float outputs[SlidingParams<Window>::Epilogue::kValues];
        accumulators.read(slot, outputs);
        p.epilogue.finish(outputs, affine, line, functor);
      }
    }
  }
  wait_for_copies<0>();
}

CONVOY_END_PER_FILE
