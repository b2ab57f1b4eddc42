// The filter gradient for common filters. It walks as the forward kernel does, with the roles exchanged: the slots hold
// rows of dy, and the registers that held the weights gather their gradients. At the end a block adds its workers'
// sums.
#pragma once

#include <algorithm>

#include "convoy/gpu/depthwise/partial_sums.cuh"
#include "convoy/gpu/depthwise/ring.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

template <class Window>
struct SlidingGradientParams {
  using Outputs = typename Window::Outputs;
  static constexpr int kTaps = Window::kWeights;
  static constexpr int kStageBytes = RowSource<Outputs>::kRowBytes + Window::kDown * RowSource<Window>::kRowBytes;
  static constexpr int kStages = stages_for<Window>(kStageBytes);
  static constexpr int kSumPitch = kSlidingThreads + 1;

  Walk walk;
  RowSource<Window> x;
  RowSource<Outputs> dy;
  PartialSums sums;
  Divisor block_filters;

  SlidingGradientParams(const Walk& planned, const Problem& problem, const Arguments& args)
      : walk(planned),
        x(problem.x, args.x, walk.shape, walk.shape.fan_out),
        dy(problem.y, args.dy, walk.shape, 1),
        sums(problem, args, walk.parts),
        block_filters(walk.lanes * Window::kChannels) {}

  static int shared_bytes(const Walk& /*walk*/) {
    return std::max(kStages * kStageBytes, (kTaps + 1) * Window::kChannels * kSumPitch * 4);
  }
};

template <class Window>
class GradientSlots {
 public:
  using Params = SlidingGradientParams<Window>;
  static constexpr int kChannels = Window::kChannels;
  static constexpr int kRowValues = Window::kColumns * kChannels;

  CONVOY_DEVICE void clear_rows() {
#pragma unroll
    for (int i = 0; i < Window::kSlots * kRowValues; ++i) dy_[i / kRowValues][i % kRowValues] = 0;
  }

  CONVOY_DEVICE void take_row(const Params& p, typename RowSource<typename Window::Outputs>::Row& words) {
#pragma unroll
    for (int i = 0; i < (Window::kSlots - 1) * kRowValues; ++i)
      dy_[i / kRowValues][i % kRowValues] = dy_[i / kRowValues + 1][i % kRowValues];
    p.dy.unpack(words, {}, 0, dy_[Window::kSlots - 1]);
    if (!p.sums.has_bias()) return;
#pragma unroll
    for (int i = 0; i < kRowValues; ++i) sums_[Params::kTaps][i % kChannels] += dy_[Window::kSlots - 1][i];
  }

  /// For input row `row` of the step.
  CONVOY_DEVICE void add(const Walk& walk, int step, int row, const float (&inputs)[Window::kValues]) {
#pragma unroll
    for (int slot = 0; slot < Window::kSlots; ++slot) {
      const int r = Window::filter_row(row, slot);
      if (r < 0 || !walk.is_live<Window>(step, slot)) continue;
#pragma unroll
      for (int i = 0; i < kRowValues; ++i) {
#pragma unroll
        for (int s = 0; s < Window::kTaps; ++s) {
          float& sum = sums_[r * Window::kTaps + s][i % kChannels];
          sum = fmaf(inputs[Window::value_index(i / kChannels, s) + i % kChannels], dy_[slot][i], sum);
        }
      }
    }
  }

  /// The whole block calls it, once the ring is done with shared memory.
  CONVOY_DEVICE void write(const Params& p, const Seat& seat) const {
    auto* const staged = reinterpret_cast<float*>(shared_memory());
#pragma unroll
    for (int i = 0; i < (Params::kTaps + 1) * kChannels; ++i)
      staged[i * Params::kSumPitch + threadIdx.x] = sums_[i / kChannels][i % kChannels];
    __syncthreads();
    const Walk& walk = p.walk;
    const int filters = walk.lanes * kChannels;
    const int count = (Params::kTaps + (p.sums.has_bias() ? 1 : 0)) * filters;
    const int lane_step = Window::kChannelsLast ? 1 : walk.block_workers;
    const int worker_step = Window::kChannelsLast ? walk.lanes : 1;
    for (int i = static_cast<int>(threadIdx.x); i < count; i += kSlidingThreads) {
      const auto [tap, filter] = p.block_filters.divide(i);
      const float* from =
          staged + (tap * kChannels + filter % kChannels) * Params::kSumPitch + filter / kChannels * lane_step;
      float total = 0;
#pragma unroll 4
      for (int worker = 0; worker < walk.block_workers; ++worker) total += from[worker * worker_step];
      p.sums.put(seat.part, seat.first_vector * kChannels + filter, tap, total);
    }
  }

 private:
  float sums_[Params::kTaps + 1][kChannels] = {};
  float dy_[Window::kSlots][kRowValues];
};

template <class Window>
__global__ void __launch_bounds__(kSlidingThreads, kResidentBlocks<Window>)
    sliding_gradient_kernel(const __grid_constant__ SlidingGradientParams<Window> p) {
  const Walk& walk = p.walk;
  const Seat seat = walk.seat<Window>();
  const int first_filter = (seat.first_vector + seat.lane) * Window::kChannels;
  const auto x_channels = p.x.channels_for(first_filter);
  const auto dy_channels = p.dy.channels_for(first_filter);
  constexpr int kFirstInput = RowSource<typename Window::Outputs>::kRowBytes;

  typename RowSource<Window>::Cursor x_cursor{};
  typename RowSource<typename Window::Outputs>::Cursor dy_cursor{};
  auto ring = start_ring<Window, SlidingGradientParams<Window>>(
      walk, seat.worker,
      [&](const Item& item) {
        x_cursor = p.x.seek(x_channels, item, item.input_row, item.input_column);
        dy_cursor = p.dy.seek(dy_channels, item, item.row, item.column);
      },
      [&](const Slots& stage, int step) {
        p.dy.copy(dy_cursor, stage, 0, step < walk.strip_steps);
#pragma unroll
        for (int i = 0; i < Window::kDown; ++i) p.x.copy(x_cursor, stage, kFirstInput + i * p.x.kRowBytes);
      });

  GradientSlots<Window> slots;
  for (int round = 0; round < walk.rounds; ++round) {
    int input_row = walk.item<Window>(seat.worker + round * walk.workers).input_row;
    slots.clear_rows();
#pragma unroll 1
    for (int step = 0; step < walk.end_step; ++step, input_row += Window::kDown * walk.shape.rows.dilation) {
      const Slots stage = ring.arrived();
      typename RowSource<typename Window::Outputs>::Row dy_words;
      typename RowSource<Window>::Row x_words[Window::kDown];
      p.dy.read(stage, 0, dy_words);
#pragma unroll
      for (int i = 0; i < Window::kDown; ++i) p.x.read(stage, kFirstInput + i * p.x.kRowBytes, x_words[i]);
      ring.refill();
      slots.take_row(p, dy_words);
      if (Window::kDown == 1 && is_padding_for_warp(p.x, input_row)) continue;
#pragma unroll
      for (int i = 0; i < Window::kDown; ++i) {
        float inputs[Window::kValues];
        p.x.unpack(x_words[i], x_channels, 0, inputs);
        slots.add(walk, step, i, inputs);
      }
    }
  }
  wait_for_copies<0>();
  __syncthreads();
  slots.write(p, seat);
}

}  // namespace convoy::detail::CONVOY_GPU::depthwise
