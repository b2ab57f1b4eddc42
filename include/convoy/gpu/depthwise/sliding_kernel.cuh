// The forward pass and the data gradient for common filters. A thread slides its window down a strip (walk.cuh), with
// the weights in registers. Each input row is read once and added to all the output rows that it touches, which wait
// in slots. The slots move up as part of the multiply-adds, so one copy of the step's code serves every row.
#pragma once

#include <cstdint>

#include "convoy/gpu/depthwise/line_epilogue.cuh"
#include "convoy/gpu/depthwise/ring.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

template <class Window>
struct SlidingParams {
  using T = typename Window::Element;
  static constexpr int kOutputs = Window::kChannels / Window::kMerge;
  static constexpr bool kMayBeContiguous =
      !Window::kChannelsLast || (sizeof(T) == 1 && Window::kColumns * kOutputs == 16);
  static constexpr int kStageBytes = Window::kDown * RowSource<Window>::kRowBytes;
  static constexpr int kStages = stages_for<Window>(kStageBytes);
  using Epilogue = LineEpilogue<T, Window::kColumns, kOutputs, kMayBeContiguous>;

  Walk walk;
  RowSource<Window> x;
  FilterReader<T> filter;
  Epilogue epilogue;
  std::int64_t row_step_bytes;  ///< In the output.

  SlidingParams(const Walk& planned, const Problem& problem, const Arguments& args)
      : walk(planned),
        x(problem.x, args.x, walk.shape, walk.shape.fan_out),
        filter(problem, args),
        epilogue(problem, args, line_step(walk.shape)),
        row_step_bytes(walk.shape.rows.dilation * walk.shape.addressing_for(problem.y).row * size_of(problem.y.type)) {}

  static LineStep line_step(const Correlation& shape) {
    return {0, 0, Window::kChannelsLast ? shape.columns.dilation : 1};
  }

  /// The weights pass through the last stage, which is still empty then.
  static int shared_bytes(const Walk& walk) {
    const int weights = walk.lanes * (Window::kChannels * walk.shape.taps() + 1) * 4;
    return (kStages - 1) * kStageBytes + std::max(kStageBytes, weights);
  }
};

template <class Window>
class SlidingSums {
 public:
  static constexpr int kTaps = Window::kTaps, kChannels = Window::kChannels, kColumns = Window::kColumns;

  /// Through shared memory, because each thread's own loads would lie a whole filter apart.
  CONVOY_DEVICE SlidingSums(const SlidingParams<Window>& p, const Seat& seat) {
    constexpr int kPitch = kChannels * Window::kWeights + 1;
    auto* const staged = reinterpret_cast<float*>(shared_memory() + (p.kStages - 1) * p.kStageBytes);
    p.filter.read(seat.first_vector * kChannels, p.walk.lanes * kChannels, kSlidingThreads,
                  [&](int i, int r, int s, float weight) {
                    staged[i / kChannels + (i * Window::kFilterRows + r) * kTaps + s] = weight;
                  });
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPitch - 1; ++i)
      weights_[i / Window::kWeights][i / kTaps % Window::kFilterRows][i % kTaps] = staged[seat.lane * kPitch + i];
    __syncthreads();
  }

  CONVOY_DEVICE void clear() {
#pragma unroll
    for (auto& slot : sums_) {
#pragma unroll
      for (float& sum : slot) sum = 0;
    }
  }

  /// Each slot takes over the sums that were further down, as it adds the first filter column of the step's first row.
  CONVOY_DEVICE void move_up(const float (&inputs)[Window::kValues]) {
#pragma unroll
    for (int slot = 0; slot < Window::kSlots; ++slot) {
#pragma unroll
      for (int i = 0; i < kColumns * kChannels; ++i) {
        sums_[slot][i] = slot + Window::kUp < Window::kSlots ? sums_[slot + Window::kUp][i] : 0;
      }
      add<0, 1>(slot, 0, inputs);
    }
  }

  /// Adds filter columns First to End - 1 for the step's input row `row`.
  template <int First, int End = kTaps>
  CONVOY_DEVICE void add(int slot, int row, const float (&inputs)[Window::kValues]) {
    const int r = Window::filter_row(row, slot);
    if (r < 0) return;
#pragma unroll
    for (int s = First; s < End; ++s) {
#pragma unroll
      for (int j = 0; j < kColumns * kChannels; ++j) {
        const int i = j % kColumns * kChannels + j / kColumns;  // In this order a weight stays in the operand cache.
        const int index = Window::value_index(i / kChannels, s);
        if (index >= 0)
          sums_[slot][i] = fmaf(inputs[index + i % kChannels], weights_[i % kChannels][r][s], sums_[slot][i]);
      }
    }
  }

  CONVOY_DEVICE void read(int slot, float (&outputs)[kColumns * kChannels / Window::kMerge]) const {
#pragma unroll
    for (int i = 0; i < kColumns * kChannels; ++i) {
      outputs[i / Window::kMerge] =
          i % Window::kMerge == 0 ? sums_[slot][i] : outputs[i / Window::kMerge] + sums_[slot][i];
    }
  }

 private:
  float weights_[kChannels][Window::kFilterRows][kTaps];
  float sums_[Window::kSlots][kColumns * kChannels];
};

/// One step's arithmetic. `row` is its first input row, and `inside` its pieces that are not padding.
template <class Window, class AnyRing>
CONVOY_DEVICE void slide(const SlidingParams<Window>& p, SlidingSums<Window>& sums, AnyRing& ring, int step,
                         const typename RowSource<Window>::Channels& channels, int row, unsigned inside) {
  const Slots slots = ring.arrived();
  typename RowSource<Window>::Row words[Window::kDown];
#pragma unroll
  for (int i = 0; i < Window::kDown; ++i) p.x.read(slots, i * p.x.kRowBytes, words[i]);
  ring.refill();
#pragma unroll
  for (int i = 0; i < Window::kDown; ++i) {
    float inputs[Window::kValues];
    p.x.unpack(words[i], channels, p.x.has_row(row + i) ? inside : 0, inputs);
    if (i == 0) sums.move_up(inputs);
    if (Window::kDown == 1 && Window::kTaps != 5 && is_padding_for_warp(p.x, row)) return;
#pragma unroll
    for (int slot = 0; slot < Window::kSlots; ++slot) {
      if (i > 0) sums.template add<0, 1>(slot, i, inputs);
      if (p.walk.template is_live<Window>(step, slot)) sums.template add<1>(slot, i, inputs);
    }
  }
}

template <class Window>
CONVOY_DEVICE unsigned columns_present(const Axis& columns, int first) {
  if (!Window::kChannelsLast) return (1U << min(columns.outputs - first, Window::kColumns)) - 1;
  unsigned present = 0;
#pragma unroll
  for (int b = 0; b < Window::kColumns; ++b) {
    if (static_cast<unsigned>(first + b * columns.dilation) < static_cast<unsigned>(columns.outputs))
      present |= 1U << b;
  }
  return present;
}

template <class Window, class Functor>
__global__ void __launch_bounds__(kSlidingThreads, kResidentBlocks<Window>)
    sliding_kernel(const __grid_constant__ SlidingParams<Window> p, const Functor functor) {
  const Walk& walk = p.walk;
  const Axis& rows = walk.shape.rows;
  const Seat seat = walk.seat<Window>();
  const int first_filter = (seat.first_vector + seat.lane) * Window::kChannels;
  const auto channels = p.x.channels_for(first_filter);
  const int skipped_rows = walk.first_step * Window::kDown * rows.dilation;

  typename RowSource<Window>::Cursor cursor{};
  auto ring = start_ring<Window, SlidingParams<Window>>(
      walk, seat.worker,
      [&](const Item& item) { cursor = p.x.seek(channels, item, item.input_row + skipped_rows, item.input_column); },
      [&](const Slots& slots, int /*step*/) {
#pragma unroll
        for (int i = 0; i < Window::kDown; ++i) p.x.copy(cursor, slots, i * p.x.kRowBytes);
      });
  const int channel = first_filter / Window::kMerge;
  const auto affine = p.epilogue.affine_of(channel);
  SlidingSums<Window> sums(p, seat);

  for (int round = 0; round < walk.rounds; ++round) {
    const Item item = walk.item<Window>(seat.worker + round * walk.workers);
    const unsigned inside = p.x.pieces_inside(item.input_column);
    Line line{item.image, channel, 0, item.column, 0, nullptr};
    int& row = Window::kIsLine ? line.image : line.row;
    row = item.row;
    line.address = p.epilogue.address_of(line.image, channel, line.row, item.column);
    const bool writes = item.exists && channel < p.epilogue.stored_channels();
    const unsigned present = writes ? columns_present<Window>(walk.shape.columns, item.column) : 0;

    sums.clear();
    int input_row = item.input_row + skipped_rows;
#pragma unroll 1
    for (int step = walk.first_step; step < walk.end_step; ++step, input_row += Window::kDown * rows.dilation) {
      slide(p, sums, ring, step, channels, input_row, inside);
      if (step < Window::kWarmUp) continue;
#pragma unroll
      for (int slot = 0; slot < Window::kUp; ++slot, row += rows.dilation, line.address += p.row_step_bytes) {
        line.present = static_cast<unsigned>(row) < static_cast<unsigned>(rows.outputs) ? present : 0;
        float outputs[SlidingParams<Window>::Epilogue::kValues];
        sums.read(slot, outputs);
        p.epilogue.finish(outputs, affine, line, functor);
      }
    }
  }
  wait_for_copies<0>();
}

}  // namespace convoy::detail::CONVOY_GPU::depthwise
