// Dense convolution on Hopper, as a product of the filter (rows) with the output pixels (columns).
//
// One warpgroup asks the copy engine for each tap's share of the input and of the filter, into a ring of slots. One or
// two others multiply from there, each 64 channels by N pixels. With the pixels as the columns, N can be chosen so that
// the tiles fill whole waves, and a thread needs the scale and bias of just two channels. Blocks are persistent, so the
// ring refills during an epilogue. A problem with too few tiles splits each reduction over the blocks of a cluster,
// which add their sums through shared memory in a fixed order.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/implicit_gemm/buffered_epilogue.cuh"
#include "convoy/gpu/implicit_gemm/hopper_producer.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

template <int N>
using HopperEpilogue = StagedEpilogue<(N > 128 ? 2 : 4)>;

/// One warpgroup that multiplies.
template <class T, int N>
class Consumer {
 public:
  using Sum = Accumulator<T>;

  CONVOY_DEVICE Consumer(const HopperWork& work, HopperShared& shared, int index)
      : s_(work.s),
        work_(work),
        shared_(shared),
        index_(index),
        room_(shared_memory() + s_.ring_bytes + index * s_.epilogue_bytes) {}

  template <class Functor>
  CONVOY_DEVICE void run(const HopperMaps& maps, const HopperEpilogue<N>& staged, const Functor& functor, int warp) {
    if (s_.output.route != Route::staged && has_normal_reciprocal(staged.bound().y.quantization.scale)) {
      BufferedEpilogue<N> buffered(staged.bound(), work_, staged.pixels(), maps.y, room_, barrier(), warp);
      for (int tile = work_.first_tile; tile < s_.tiles; tile += s_.blocks) {
        const StageWindow window = work_.window(tile, index_);
        buffered.begin_tile(window.first_channel);
        multiply();
        buffered.store(sums_, window);
      }
      buffered.end();
      return;
    }
    for (int tile = work_.first_tile; tile < s_.tiles; tile += s_.blocks) {
      const StageWindow window = work_.window(tile, index_);
#pragma unroll 1
      for (int i = member(); i < N; i += kWarpgroupThreads)
        staged.prefetch(window.first_channel, work_.part_of(window, i, 1).first_pixel);
      multiply();
      finish_staged(window, staged, functor, warp);
    }
  }

 private:
  static constexpr int kStageSums = kStageChannels * kStagePixels / kStageThreads;
  static constexpr int kStages = ceil_div(N, kStagePixels);

  static CONVOY_DEVICE int member() { return static_cast<int>(threadIdx.x % kWarpgroupThreads); }
  [[nodiscard]] CONVOY_DEVICE int barrier() const { return 1 + index_; }

  CONVOY_DEVICE void multiply() {
    if constexpr (std::is_integral_v<T>) {
      if (s_.x_is_unsigned) return multiply_by<std::uint8_t>();
    } else if constexpr (sizeof(T) == 2 && N % kStagePixels == 0) {
      if (s_.form == InputForm::planes) return multiply_by<Transposed<T>>();
    }
    multiply_by<T>();
  }

  template <class Pixel>
  CONVOY_DEVICE void multiply_by() {
    const bool same_pixels = s_.arrangement == Arrangement::same_pixels;
    const std::uint32_t ring = matrix_address(shared_memory());
    const std::uint32_t filter_rows = same_pixels ? index_ * kStageChannels * s_.piece_bytes / 16 : 0;
    const std::uint32_t pixel_rows = same_pixels ? 0 : index_ * N * s_.piece_bytes / 16;
    // A small product takes no longer than a dozen scalar instructions, so its descriptors are all but ready.
    MatrixDescriptor filter[kStepProducts];
    MatrixDescriptor pixels[kStepProducts];
#pragma unroll
    for (int i = 0; i < kStepProducts; ++i) {
      filter[i] = s_.filter[i].moved(ring + filter_rows);
      pixels[i] = s_.pixels[i].moved(ring + pixel_rows);
    }
    const int short_step = s_.products % kStepProducts != 0 ? s_.steps - 1 - work_.first_step : -1;
    const auto release = [&](int slot) {
      if (threadIdx.x % kWarpSize == 0) shared_.consumed[slot].arrive();
    };
    int previous = 0;
#pragma unroll
    for (Sum& sum : sums_) sum = 0;
    pin_registers(sums_);
    __builtin_assume(work_.steps > 0);
#pragma unroll 1
    for (int step = 0; step < work_.steps; ++step) {
      const std::uint32_t slot = ring_.slot * (static_cast<std::uint32_t>(s_.slot_bytes) / 16);
      if (step == short_step) {
        // Pieces past the end are not loaded, and zeros take their place: a branch round a product would serialise all.
#pragma unroll
        for (int i = 1; i < kStepProducts; ++i) {
          if (i >= s_.products % kStepProducts) filter[i] = pixels[i] = {matrix_address(&shared_.zeros) - slot, 0};
        }
      }
      shared_.landed[ring_.slot].wait(ring_.parity);
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < kStepProducts; ++i) wgmma<Pixel>(sums_, filter[i].moved(slot), pixels[i].moved(slot));
      commit_wgmma();
      wait_for_wgmma<1>();  // This step stays in flight, and the one before it is done with its slot.
      if (step > 0) release(previous);
      previous = ring_.slot;
      ring_.advance(s_.slots);
    }
    wait_for_wgmma<0>();
    pin_registers(sums_);
    release(previous);
  }

  /// Calls use(sums, window) for each 64 pixels. The loop stays rolled, so `use` is compiled once whatever N is.
  template <class Use>
  CONVOY_DEVICE void for_each_stage(const StageWindow& window, Use use) {
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) {
      Sum sums[kStageSums];
#pragma unroll
      for (int i = 0; i < kStages; ++i) {
        if (i != stage) continue;
#pragma unroll
        for (int j = 0; j < kStageSums; ++j) sums[j] = sums_[(i * kStageSums + j) % (N / 2)];
        pin_registers(sums);
      }
      use(sums, work_.part_of(window, stage * kStagePixels, min(kStagePixels, N - stage * kStagePixels)));
    }
  }

  template <class Functor>
  CONVOY_DEVICE void finish_staged(const StageWindow& window, const HopperEpilogue<N>& epilogue, const Functor& functor,
                                   int warp) {
    auto& tables = *reinterpret_cast<StageTables*>(room_ + kStageBytes);
    if (s_.splits == 1) {
      auto* const stage = reinterpret_cast<Sum*>(room_);
      for_each_stage(window, [&](const Sum(&sums)[kStageSums], const StageWindow& part) {
        epilogue.template stage<kStagePixels>(sums, stage, 16 * warp);
        epilogue.fill(tables, part, member());
        sync_threads(barrier(), kWarpgroupThreads);
        epilogue.template drain<Sum>(
            tables, part, member(), [&](int word) { return load_words<4>(stage + word); }, functor);
        sync_threads(barrier(), kWarpgroupThreads);
      });
    } else if constexpr (N <= kMostSplitPixels) {
      // Each block of the cluster finishes a share of the pixels, from all the blocks' sums.
      Sum* const stage = reinterpret_cast<Sum*>(shared_memory()) + index_ * N * kStagePitch;
      const int first = work_.rank * (N >> s_.split_bits);
      const StageWindow share = work_.part_of(window, first, N >> s_.split_bits);
      epilogue.fill(tables, share, member());
      sync_threads(1 + kMostConsumers, s_.consumers * kWarpgroupThreads);  // Every warp is done with the ring.
      epilogue.template stage<N>(sums_, stage, 16 * warp);
      arrive_in_cluster();
      wait_for_cluster();
      epilogue.template drain<Sum>(
          tables, share, member(), [&](int word) { return sum_over_cluster(stage + first * kStagePitch + word); },
          functor);
      arrive_in_cluster_relaxed();
      wait_for_cluster();  // No block may leave while another reads from it.
    }
  }

  [[nodiscard]] CONVOY_DEVICE Words<4> sum_over_cluster(const Sum* own) const {
    Words<4> parts[kMostSplits];
#pragma unroll
    for (int rank = 0; rank < kMostSplits; ++rank)
      parts[rank] = rank < s_.splits ? load_from_cluster(own, rank) : Words<4>{};
#pragma unroll
    for (int i = 4; i < kMostSplits * 4; ++i) {
      std::uint32_t& total = parts[0][i % 4];
      const std::uint32_t part = parts[i / 4][i % 4];
      total = std::is_integral_v<Sum> ? total + part : __float_as_uint(__uint_as_float(total) + __uint_as_float(part));
    }
    return parts[0];
  }

  const HopperSchedule& s_;
  const HopperWork& work_;
  HopperShared& shared_;
  int index_;
  char* room_;
  RingPosition ring_;
  Sum sums_[N / 2];
};

template <class T, int N, class Functor>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? kHopperThreads : kWarpSize, 1)
    hopper_kernel([[maybe_unused]] const __grid_constant__ HopperMaps maps,
                  [[maybe_unused]] const __grid_constant__ HopperSchedule schedule,
                  [[maybe_unused]] const __grid_constant__ HopperEpilogue<N> epilogue,
                  [[maybe_unused]] const Functor functor) {
#if CONVOY_HAS_WARPGROUPS
  auto& shared = *reinterpret_cast<HopperShared*>(shared_memory() + schedule.ring_bytes +
                                                  schedule.consumers * schedule.epilogue_bytes);
  const int warp =
      __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0);  // So it is known to be uniform.
  if (warp == 0 && threadIdx.x < kMostSlots) {
    shared.landed[threadIdx.x].initialize(1);
    shared.consumed[threadIdx.x].initialize(schedule.consumers * kWarpgroupThreads / kWarpSize);
    MemoryBarrier::publish();
  } else if (warp == 2) {
    shared.zeros[threadIdx.x % kWarpSize] = 0;
    release_to_copy_engine();
  } else if (warp == 1 && elect_one()) {
    prefetch_map(maps.w);
    prefetch_map(maps.x);
    if (schedule.output.route == Route::copy_engine) prefetch_map(maps.y);
  }
  __syncthreads();

  // Wide tiles need the registers that the producers do not use.
  const HopperWork work(schedule);
  if (warp < 4) {
    if constexpr (N > kStagePixels) lower_registers_to<40>();
    if (warp < schedule.producers && elect_one()) Producer(work, maps).run(epilogue.pixels(), shared, warp);
    __syncwarp();
    for (int meeting = 0; schedule.splits > 1 && meeting < 2; ++meeting) {  // The consumers' two count every thread.
      arrive_in_cluster_relaxed();
      wait_for_cluster();
    }
  } else {
    if constexpr (N > kStagePixels) raise_registers_to<232>();
    Consumer<T, N>(work, shared, warp / 4 - 1).run(maps, epilogue, functor, warp % 4);
  }
#endif
}

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
