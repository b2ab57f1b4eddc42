// Dense convolution on Hopper, as a product of the filter (rows) with the output pixels (columns).
//
// One warpgroup asks TMA for each tap's share of the input and of the filter, into a ring of slots. One or
// two others multiply from there, each 64 channels by N pixels. With the pixels as the columns, N can be chosen so that
// the tiles fill whole waves, and a thread needs the scale and bias of just two channels. Blocks are persistent, so the
// ring refills during an epilogue. A problem with too few tiles splits each reduction over the blocks of a cluster,
// which add their sums through shared memory in a fixed order.
//
// The same kernel runs groups and data gradients, whose tiles differ only in where they read and write (slices.cuh).
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/cluster.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/dense/sm90/buffered_epilogue.cuh"
#include "convoy/gpu/dense/sm90/hopper_producer.cuh"
#include "convoy/gpu/dense/sm90/hopper_products.cuh"
#include "convoy/gpu/dense/sm90/hopper_storer.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

using HopperEpilogue = StagedEpilogue<2>;

/// One warpgroup that multiplies.
template <class T, int N, Feed F>
class Consumer {
 public:
  using Sum = Accumulator<T>;

  CONVOY_DEVICE Consumer(const HopperWork& work, HopperShared& shared, int index)
      : s_(work.s),
        work_(work),
        shared_(shared),
        products_(work, shared, index),
        index_(index),
        room_(shared_memory() + s_.room_of(index)) {}

  template <class Functor>
  CONVOY_DEVICE void run(const HopperEpilogue& staged, const Functor& functor, int warp) {
    const bool is_buffered = s_.output.route != Route::staged;
    BufferedEpilogue<T, N> buffered(staged.bound(), work_, staged.pixels(), shared_, index_, warp);
    if (is_buffered) buffered.use_channels_from(window_of(work_.first_tile).first_channel);
    products_.give_lead();
    int tile = work_.first_tile;
    do {
      if (!is_buffered) prepare_staged(window_of(tile), staged);
      products_.start(sums_, work_.steps_of(tile));
      StageWindow window{};
      if (tile != work_.first_tile || s_.output.route != Route::tma) {
        window = window_of(tile);
        if (is_buffered) buffered.use_channels_from(window.first_channel);
      }
      products_.finish(sums_);
      if (is_buffered) {
        buffered.store(sums_, window);
      } else {
        finish_staged(window, staged, functor, warp);
      }
      tile += s_.blocks;
    } while (tile < s_.tiles);
  }

 private:
  static constexpr int kStageSums = kStageChannels * kStagePixels / kStageThreads;
  static constexpr int kStages = ceil_div(N, kStagePixels);

  static CONVOY_DEVICE int member() { return static_cast<int>(threadIdx.x % kWarpgroupThreads); }
  [[nodiscard]] CONVOY_DEVICE int barrier() const { return kConsumerBarrier + index_; }

  [[nodiscard]] CONVOY_DEVICE bool is_split() const { return N <= kMostSplitPixels && s_.splits > 1; }
  [[nodiscard]] CONVOY_DEVICE StageTables& tables() const {
    return *reinterpret_cast<StageTables*>(room_ + kStageBytes);
  }
  [[nodiscard]] CONVOY_DEVICE StageWindow window_of(int tile) const {
    return work_.share_of(s_.slices[tile].window, index_);
  }

  /// With a split, each block of the cluster finishes a share of the pixels, from all the blocks' sums.
  [[nodiscard]] CONVOY_DEVICE StageWindow part_of(const StageWindow& window, int part) const {
    if (is_split()) return work_.part_of(window, work_.rank * (N >> s_.split_bits), N >> s_.split_bits);
    return work_.part_of(window, part * kStagePixels, min(kStagePixels, N - part * kStagePixels));
  }

  CONVOY_DEVICE void prepare_staged(const StageWindow& window, const HopperEpilogue& epilogue) const {
#pragma unroll 1
    for (int i = member(); i < N; i += kWarpgroupThreads) {
      epilogue.prefetch(window.first_channel, work_.part_of(window, i, 1).first_pixel, window.phase);
    }
    epilogue.fill(tables(), part_of(window, 0), member());
  }

  /// Stages 64 of the pixels. The loop over them stays rolled, so the epilogue is compiled once whatever N is.
  CONVOY_DEVICE void stage_part(int part, const HopperEpilogue& epilogue, Sum* stage, int warp) {
    Sum sums[kStageSums];
#pragma unroll
    for (int i = 0; i < kStages; ++i) {
      if (i != part) continue;
#pragma unroll
      for (int j = 0; j < kStageSums; ++j) sums[j] = sums_[(i * kStageSums + j) % (N / 2)];
      pin_registers(sums);
    }
    epilogue.template stage<kStagePixels>(sums, stage, 16 * warp);
  }

  /// The tables of the first part have been filled.
  template <class Functor>
  CONVOY_DEVICE void finish_staged(const StageWindow& window, const HopperEpilogue& epilogue, const Functor& functor,
                                   int warp) {
#pragma unroll 1
    for (int part = 0; part < (is_split() ? 1 : kStages); ++part) {
      const StageWindow share = part_of(window, part);
      auto* stage = reinterpret_cast<Sum*>(room_);
      if (is_split()) {
        stage = reinterpret_cast<Sum*>(shared_memory()) + index_ * N * kStagePitch;
        sync_threads(kRingIsDrained, s_.consumers * kWarpgroupThreads);
        epilogue.template stage<N>(sums_, stage, 16 * warp);
        stage += work_.rank * (N >> s_.split_bits) * kStagePitch;
        arrive_in_cluster();
        wait_for_cluster();
      } else {
        if (part > 0) epilogue.fill(tables(), share, member());
        stage_part(part, epilogue, stage, warp);
        sync_threads(barrier(), kWarpgroupThreads);
      }
      const auto read = [&](int word) {
        return is_split() ? sum_over_cluster(stage + word) : load_words<4>(stage + word);
      };
      epilogue.template drain<Sum>(tables(), share, member(), read, functor);
      if (is_split()) {
        arrive_in_cluster_relaxed();
        wait_for_cluster();  // No block may leave while another reads from it.
      } else {
        sync_threads(barrier(), kWarpgroupThreads);
      }
    }
  }

  [[nodiscard]] CONVOY_DEVICE Words<4> sum_over_cluster(const Sum* own) const {
    Words<4> parts[kMostSplits];
#pragma unroll
    for (int rank = 0; rank < kMostSplits; ++rank)
      parts[rank] = rank < s_.splits ? load_from_cluster(own, rank) : Words<4>{};
#pragma unroll
    for (int rank = 1; rank < kMostSplits; ++rank) add_sums<Sum>(parts[0], parts[rank]);
    return parts[0];
  }

  const HopperSchedule& s_;
  const HopperWork& work_;
  HopperShared& shared_;
  HopperProducts<T, N, F> products_;
  int index_;
  char* room_;
  Sum sums_[N / 2];
};

/// Wide tiles need the registers that the other warpgroups do not use.
CONVOY_HOST_DEVICE constexpr bool moves_registers(int consumer_pixels, Feed feed) {
  return is_wide(consumer_pixels) || feed != Feed::direct;
}

/// `warp` counts from the second warpgroup. Each does a little, since the first load waits for all of this.
template <Feed F>
CONVOY_DEVICE void set_up_barriers(HopperShared& shared, const HopperSchedule& s, int warp) {
  if (warp == 0) shared.zeros[threadIdx.x % kWarpSize] = 0;
  if (elect_one()) {
    if (warp < 2 * kMostConsumers) {
      shared.ready[warp / 2][warp % 2].initialize(1);
      shared.filled[warp / 2][warp % 2].initialize(kWarpgroupWarps);
    }
    const int warps = static_cast<int>(blockDim.x / kWarpSize) - kWarpgroupWarps;
#pragma unroll 1
    for (int slot = warps - 1 - warp; slot < s.slots; slot += warps) {
      shared.landed[slot].initialize(1);
      shared.consumed[slot].initialize(s.consumers * kWarpgroupWarps);
      if constexpr (F != Feed::direct) shared.converted[slot].initialize(kWarpgroupWarps);
    }
    Mbarrier::publish();
  }
  __syncwarp();
  if (warp == 0) async_proxy_fence();
  // The first warpgroup has more to work out before it waits, and these have no need to wait for it.
  arrive_at(kBarriersAreShown, static_cast<int>(blockDim.x));
  sync_threads(kBarriersAreSetUp, static_cast<int>(blockDim.x) - kWarpgroupThreads);
  dependent_launch_wait();
}

/// The first warpgroup: a warp for each consumer's pixels, one for the filter and one for the output.
template <class T, Feed F>
CONVOY_DEVICE void drive_copy_engine(const HopperWork& work, const HopperMaps& maps, const PixelIndex& pixels,
                                     HopperShared& shared, int warp) {
  if (warp == 0 || (warp == 1 && work.s.arrangement == Arrangement::same_channels)) {
    Producer<T, F>(work, maps, shared).load_pixels(pixels, warp);
  } else if (warp == 2) {
    Producer<T, F>(work, maps, shared).load_filter();
  } else {
    const bool stores = warp == 3 && work.s.output.route == Route::tma;
    if (stores && elect_one()) prefetch_map(maps.y[0]);
    __syncwarp();
    join_block();
    if (stores && elect_one()) Storer(work, maps, pixels, shared).run();
  }
}

template <class T, int N, Feed F, class Functor>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? hopper_threads(F) : kWarpSize, 1)
    hopper_kernel([[maybe_unused]] const HeadStart head_start,
                  [[maybe_unused]] const __grid_constant__ HopperSchedule schedule,
                  [[maybe_unused]] const __grid_constant__ HopperEpilogue epilogue,
                  [[maybe_unused]] const __grid_constant__ HopperMaps maps, [[maybe_unused]] const Functor functor) {
#if CONVOY_HAS_WARPGROUPS
  if (threadIdx.x == 3 * kWarpSize) {
    prefetch_map(maps.x);
    prefetch_map(maps.w);
  }
  head_start.take();
  auto& shared = *reinterpret_cast<HopperShared*>(shared_memory() + schedule.ring_bytes);
  const int warp = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0);  // Known to be uniform.
  const HopperWork work(schedule);
  const auto join_meetings = [&] {  // The consumers' two count every thread of the cluster.
    __syncwarp();
    for (int meeting = 0; schedule.splits > 1 && meeting < 2; ++meeting) {
      arrive_in_cluster_relaxed();
      wait_for_cluster();
    }
  };
  if (warp < kWarpgroupWarps) {
    if constexpr (moves_registers(N, F)) lower_registers_to<40>();
    drive_copy_engine<T, F>(work, maps, epilogue.pixels(), shared, warp);
    join_meetings();
    return;
  }
  set_up_barriers<F>(shared, schedule, warp - kWarpgroupWarps);
  if (const int consumer = warp / kWarpgroupWarps - feeding_warpgroups(F); consumer >= 0) {
    if constexpr (moves_registers(N, F)) raise_registers_to<F == Feed::direct ? 232 : 208>();
    Consumer<T, N, F>(work, shared, consumer).run(epilogue, functor, warp % kWarpgroupWarps);
  } else if constexpr (F != Feed::direct) {
    lower_registers_to<56>();
    Converter<F>(work).run(shared, warp % kWarpgroupWarps);
    join_meetings();
  }
#endif
}

}  // namespace convoy::detail::CONVOY_GPU::dense
