// The halo kernel: dense convolution on Hopper in any rank, with the pixels as the MMA's rows and the output channels
// as its columns. So few channels waste little, and the taps of a filter's row can share one load (schedule.cuh).
//
// Warps     0 to 7   Two consumer warpgroups, each with half of a tile's pixels. A warp stores its own results.
//           8, 9     The producer of each consumer's pixels.
//           10       The producer of the filter.
// Barriers  pixels[c], filter     A full and an empty barrier for each stage.
//           kConsumerBarrier + c  Consumer c has rewritten its stage (transform.cuh).
//           kLeadIsTaken          First for the channels' factors, and then for the second consumer's start.
// Shared    HaloHeader | each consumer's stages | the filter's stages | each consumer warp's buffer
//
// Blocks are persistent. The tile's shape is a run-time choice of main loop, so all shapes share one epilogue.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/common/reduce/statistics.cuh"
#include "convoy/gpu/dense/sm90/halo/producers.cuh"
#include "convoy/gpu/dense/sm90/halo/transform.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

struct HaloOutput {
  EpilogueArithmetic arithmetic;  ///< Its tensors have their frames as rows.
  PixelRoute route;
  StatisticsPartials statistics;  ///< It has no data unless they are wanted. A share is one warp of one block.
};

/// A warp's 32 pixels, as PixelTile asks for them. With one MMA tile, only every other 8 exist.
struct HaloPixels {
  const HaloSchedule& s;
  int first, frame_phase;
  Phase phase;

  [[nodiscard]] CONVOY_DEVICE PixelPlace place(int pixel) const {
    const bool has_all = s.consumer_pixels > kMmaRows;
    const auto [n, in_image] = s.counted.counted_plane.divide(first + (has_all ? pixel : pixel / 16 * 8 + pixel % 8));
    const PixelPlace at = s.pixels.output(in_image);
    const int frame = at.n * s.frame_spread + frame_phase;
    const PixelPlace in_frame{n, at.row * s.pixels.row_spread + phase.row,
                              at.column * s.pixels.column_spread + phase.column};
    const bool exists =
        (has_all || pixel / 8 % 2 == 0) && n < s.counted.images && frame < s.output_frames && s.pixels.holds(in_frame);
    return {exists ? n : -1, frame * s.pixels.height + in_frame.row, in_frame.column};
  }

  [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int pixel, int channel) const {
    const PixelPlace at = place(pixel);
    return {at.n, channel, at.row % s.pixels.height, at.column, at.row / s.pixels.height};
  }
};

/// One warpgroup that multiplies.
template <class T, class Functor>
class HaloConsumer {
 public:
  CONVOY_DEVICE HaloConsumer(const HaloSchedule& s, const HaloTransform& transform, const HaloOutput& output,
                             const Functor& functor, int warp)
      : s_(s), transform_(transform), output_(output), functor_(functor), warp_(warp), index_(warp / kWarpgroupWarps) {}

  CONVOY_DEVICE void run() {
    fill_factors();
    if (s_.lead > 0 && index_ == 1) meet_at(kLeadIsTaken, kConsumersThreads);
    if (s_.keeps_filter) halo_header().filter.wait_until_full({});
    int loads_to_lead = index_ == 0 ? s_.lead : 0;
#pragma unroll 1
    for (int index = s_.first_tile(); index < s_.tiles; index += s_.walkers) {
      const HaloTile tile = s_.tile(index);
      const int first_pixel = tile.first_pixel + index_ * s_.consumer_pixels;
      const HaloPixels pixels{s_, first_pixel + warp_ % kWarpgroupWarps * (s_.consumer_pixels / kWarpgroupWarps),
                              tile.frame_phase, tile.phase};
      if (output_.arithmetic.has_addends()) store_policy(pixels).prefetch(s_.own_channels().first, s_.tile_channels);
#pragma unroll
      for (int i = 0; i < kAccumulators; ++i) accumulators_[i] = 0;
      s_.for_each_load(tile, [&](const HaloLoad& load) {
        await_pixels(first_pixel, load);
        multiply_in_own_shape(tile, load);
        halo_header().pixels[index_].release(pixel_state_.stage);
        pixel_state_.advance(s_.pixel_stages);
        if (loads_to_lead > 0 && --loads_to_lead == 0) arrive_at(kLeadIsTaken, kConsumersThreads);
      });
      if (loads_to_lead > 0) arrive_at(kLeadIsTaken, kConsumersThreads);
      loads_to_lead = 0;
      finish(pixels, tile.first_pixel, index);
    }
  }

 private:
  using Acc = Accumulator<T>;
  static constexpr int kAccumulators = kMostHaloChannels / 2;
  static constexpr int kSecondTile = kAccumulators / 2;  ///< Where the second MMA tile's accumulators start.

  CONVOY_DEVICE void fill_factors() const {
    const HaloChannels channels = s_.own_channels();
    const int k = min(channels.first + thread_index(), channels.end - 1);
    PairFactors& pair = halo_header().factors[thread_index() / 2];
    pair.multiplier[thread_index() % 2] = output_.arithmetic.multiplier_of(k);
    pair.bias[thread_index() % 2] = output_.arithmetic.bias_of(k);
    meet_at(kLeadIsTaken, kConsumersThreads);
  }

  [[nodiscard]] CONVOY_DEVICE char* pixel_stage() const {
    return shared_memory() + s_.pixel_stage_start(index_, pixel_state_.stage);
  }

  CONVOY_DEVICE void await_pixels(int first_pixel, const HaloLoad& load) const {
    const auto await = [&] { halo_header().pixels[index_].wait_until_full(pixel_state_); };
    if (!transform_.is_needed()) return await();
    StageTransform<T>(s_, transform_, first_pixel, s_.own_channels().input, load).run(pixel_stage(), await);
    async_proxy_fence();
    sync_threads(kConsumerBarrier + index_, kWarpgroupThreads);
  }

  template <int Shape = 0>
  CONVOY_DEVICE void multiply_in_own_shape(const HaloTile& tile, const HaloLoad& load) {
    if constexpr (Shape + 1 < kHaloShapeCount) {
      if (s_.shape != Shape) return multiply_in_own_shape<Shape + 1>(tile, load);
    }
    multiply<kShapeChannels<Shape>, kShapeMmaTiles<Shape>>(tile, load);
  }

  template <int N>
  CONVOY_DEVICE auto& accumulators_of(int mma_tile) {
    return reinterpret_cast<Acc(&)[N / 2]>(accumulators_[mma_tile * kSecondTile]);
  }

  template <int N, int MmaTiles>
  CONVOY_DEVICE void multiply(const HaloTile& tile, const HaloLoad& load) {
    auto& filter_pipeline = halo_header().filter;
    const std::uint32_t row = static_cast<std::uint32_t>(s_.row_bytes) / 16, start = matrix_address(shared_memory());
    const int mmas = load.k_block + 1 < s_.k_blocks ? s_.k_block_mmas : s_.last_mmas;
    MatrixDescriptor pixels = s_.pixel_matrix.moved(start +
                                                    (index_ * s_.pixel_stages + pixel_state_.stage) *
                                                        (static_cast<std::uint32_t>(s_.pixel_stage_bytes) / 16) +
                                                    s_.first_shift(tile) * row);
    int tap = load.first_tap, previous = -1;
#pragma unroll 1
    do {
      const MatrixDescriptor filter = s_.filter_matrix.moved(
          start + filter_state_.stage * (static_cast<std::uint32_t>(s_.filter_stage_bytes) / 16));
      if (!s_.keeps_filter) filter_pipeline.wait_until_full(filter_state_);
      int mma = 0;
#pragma unroll 1
      do {
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < MmaTiles; ++i)
          wgmma<T>(accumulators_of<N>(i), pixels.moved(8 * i * row + 2 * mma), filter.moved(2 * mma));
        commit_wgmma();
        if (mma == 0 && previous >= 0) {
          wait_for_wgmma<1>();
          filter_pipeline.release(previous);
        }
      } while (++mma < mmas);
      if (!s_.keeps_filter) previous = filter_state_.stage;
      filter_state_.advance(s_.filter_stages);
      pixels = pixels.moved(s_.shift_step * row);
    } while ((tap += s_.period) < tile.columns.count);
    wait_for_wgmma<0>();
#pragma unroll
    for (int i = 0; i < MmaTiles; ++i) pin_registers(accumulators_of<N>(i));
    if (previous >= 0) filter_pipeline.release(previous);
  }

  [[nodiscard]] CONVOY_DEVICE PixelTile<T, HaloPixels> store_policy(const HaloPixels& pixels) const {
    return {output_.arithmetic, output_.route, pixels, shared_memory() + s_.buffer_start + warp_ * s_.buffer_bytes,
            s_.own_channels().end};
  }

  /// The loop stays rolled, and branches to the accumulators of each 32 channels.
  CONVOY_DEVICE void finish(const HaloPixels& pixels, int tile_start, int tile_index) const {
    const HaloChannels channels = s_.own_channels();
    PixelTile<T, HaloPixels> tile = store_policy(pixels);
#pragma unroll 1
    for (int c = 0; c < min(s_.tile_channels, channels.end - channels.first); c += kPixelTileSide) {
      Acc part[kPixelTileValues];
      take_part<0, kMostHaloChannels>(c, part);
      tile.finish(part, channels.first + c, halo_header().factors + c / 2, functor_);
      if constexpr (Traits<T>::kIs16Bit) {
        if (output_.statistics.data != nullptr)
          add_to_statistics(tile.sum_channel(), channels.first + c + lane_index(), tile_start, tile_index);
      }
    }
  }

  /// Finds the channels from `c` on among those from First to End.
  template <int First, int End>
  CONVOY_DEVICE void take_part(int c, Acc (&part)[kPixelTileValues]) const {
    if constexpr (End - First > kPixelTileSide) {
      constexpr int kMiddle = (First + End) / 2;
      return c < kMiddle ? take_part<First, kMiddle>(c, part) : take_part<kMiddle, End>(c, part);
    } else {
#pragma unroll
      for (int i = 0; i < kPixelTileValues; ++i)
        part[i] = accumulators_[(First / 2 + i / 16 * kSecondTile) % kAccumulators + i % 16];
      pin_registers(part);
    }
  }

  /// Only this thread ever touches its share of the channel, so the atomic additions come in a fixed order. They spare
  /// it the wait for a load.
  CONVOY_DEVICE void add_to_statistics(const Deviations& sums, int k, int tile_start, int tile_index) const {
    if (k >= s_.own_channels().end) return;
    const auto [n, in_image] = s_.counted.counted_plane.divide(tile_start);
    const int earlier = in_image / (kMostConsumers * kMmaRows) >> (s_.consumer_pixels > kMmaRows ? 1 : 0);
    const int first_of_image = (tile_index - earlier) % s_.walkers;
    const int block = s_.first_tile() - first_of_image + (s_.first_tile() < first_of_image ? s_.walkers : 0);
    Deviations& total = output_.statistics.of(n, block * kHaloConsumerWarps + warp_, k);
    if (earlier < s_.walkers) {
      total = sums;
    } else {
      atomicAdd(&total.plain, sums.plain);
      atomicAdd(&total.squared, sums.squared);
    }
  }

  const HaloSchedule& s_;
  const HaloTransform& transform_;
  const HaloOutput& output_;
  const Functor& functor_;
  int warp_, index_;
  PipelineState pixel_state_, filter_state_;
  Acc accumulators_[kAccumulators];
};

template <class T, class Functor>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? kHaloThreads : kWarpSize, 1)
    halo_kernel([[maybe_unused]] const HeadStart head_start, [[maybe_unused]] const __grid_constant__ HaloSchedule s,
                [[maybe_unused]] const __grid_constant__ HaloMaps maps,
                [[maybe_unused]] const __grid_constant__ HaloOutput output,
                [[maybe_unused]] const __grid_constant__ HaloTransform transform,
                [[maybe_unused]] const __grid_constant__ Functor functor) {
#if CONVOY_HAS_WARPGROUPS
  const int warp = warp_index();
  if (elect_one()) {
    if (warp >= kHaloConsumerWarps) prefetch_map(warp < kHaloConsumerWarps + kMostConsumers ? maps.x : maps.w);
    if (warp < kHaloConsumerWarps) {
#pragma unroll
      for (int i = 0; i < kMostConsumers; ++i) {
        halo_header().pixels[i].initialize(warp, 1, kWarpgroupWarps);
        halo_header().filter.initialize(warp + i * kHaloConsumerWarps, 1, kHaloConsumerWarps);
      }
      Mbarrier::publish();
    }
  }
  head_start.take();
  __syncthreads();
  dependent_launch_wait();
  if (warp < kHaloConsumerWarps) {
    raise_registers_to<224>();
    HaloConsumer<T, Functor>(s, transform, output, functor, warp).run();
  } else {
    lower_registers_to<56>();
    const int producer = warp - kHaloConsumerWarps;
    if (producer > kMostConsumers || !elect_one()) return;
    producer < kMostConsumers ? load_pixels<T>(s, maps.x, producer) : load_filter<T>(s, maps.w);
  }
#endif
}

CONVOY_END_PER_FILE
