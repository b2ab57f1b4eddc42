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
#include "convoy/gpu/dense/sm90/halo/main_loop.cuh"
#include "convoy/gpu/dense/sm90/halo/producers.cuh"
#include "convoy/gpu/dense/sm90/halo/transform.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

struct HaloOutput {
  EpilogueArithmetic arithmetic;  ///< Its tensors have their frames as rows.
  PixelRoute route;
  StatisticsPartials statistics;  ///< It has no data unless they are wanted. A share is one warp of one block.
};

/// A warp's pixels, as PixelTile asks for them.
struct HaloPixels {
  const HaloSchedule& s;
  int first, frame_phase;
  Phase phase;

  [[nodiscard]] CONVOY_DEVICE PixelPlace place(int pixel) const {
    const int ahead = pixel / kFragmentPixels * kMmaRows + pixel % kFragmentPixels;
    const auto [n, in_image] = s.counted.counted_plane.divide(first + ahead);
    const PixelPlace at = s.pixels.output(in_image);
    const int frame = at.n * s.frame_spread + frame_phase;
    const PixelPlace in_frame{n, at.row * s.pixels.row_spread + phase.row,
                              at.column * s.pixels.column_spread + phase.column};
    const bool exists =
        ahead < s.consumer_pixels && n < s.counted.images && frame < s.output_frames && s.pixels.holds(in_frame);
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
    if (s_.keeps_filter()) halo_header().filter.wait_until_full({});
    int lead = index_ == 0 ? s_.lead : 0;
#pragma unroll 1
    for (int index = s_.first_tile(); index < s_.tiles; index += s_.walkers) {
      const HaloTile tile = s_.tile(index);
      if (output_.arithmetic.has_addends()) store_policy(tile).prefetch();
#pragma unroll
      for (int i = 0; i < kHaloAccumulators; ++i) accumulators_[i] = 0;
      const int loads = s_.loads_of(tile);
      int done = 0;
#pragma unroll 1
      do {
        const int most = lead > 0 ? lead : loads;
        const int run = min(loads - done, transform_.is_needed() ? 1 : most);
        if (transform_.is_needed()) {
          StageTransform<T>(s_, transform_, first_pixel(tile), s_.load(tile, done), main_loop_.next_stage()).run([&] {
            main_loop_.await_next_stage();
          });
        }
        if (run > 0) main_loop_.multiply(accumulators_, tile, run);
        done += run;
        if (lead > 0) arrive_at(kLeadIsTaken, kConsumersThreads);
        lead = 0;
      } while (done < loads);
      finish(tile);
      if constexpr (Traits<T>::kIs16Bit) {
        if (output_.statistics.data != nullptr) flush_after_image(index);
      }
    }
  }

 private:
  CONVOY_DEVICE void fill_factors() const {
    const HaloChannels channels = s_.own_channels();
    const int k = min(channels.first + thread_index(), channels.end - 1);
    if (thread_index() < kMostHaloChannels) {
      PairFactors& pair = halo_header().factors[thread_index() / 2];
      pair.multiplier[thread_index() % 2] = output_.arithmetic.multiplier_of(k);
      pair.bias[thread_index() % 2] = output_.arithmetic.bias_of(k);
    }
    meet_at(kLeadIsTaken, kConsumersThreads);
  }

  [[nodiscard]] CONVOY_DEVICE int first_pixel(const HaloTile& tile) const {
    return tile.first_pixel + index_ * s_.consumer_pixels;
  }

  [[nodiscard]] CONVOY_DEVICE PixelTile<T, HaloPixels> store_policy(const HaloTile& tile) const {
    const HaloChannels own = s_.own_channels();
    return {
        output_.arithmetic,
        output_.route,
        {s_, first_pixel(tile) + warp_ % kWarpgroupWarps * kFragmentPixels, tile.frame_phase, tile.phase},
        {own.first, min(s_.tile_channels, own.end - own.first), tile_bits_of(s_.tile_channels), halo_header().factors},
        shared_memory() + s_.buffer_start + warp_ * s_.buffer_bytes};
  }

  /// The second part's accumulators move into the first one's registers, so that the kernel has one copy of the code.
  CONVOY_DEVICE void finish(const HaloTile& tile) {
    PixelTile<T, HaloPixels> policy = store_policy(tile);
    const int fragments = s_.consumer_pixels / kMmaRows << tile_bits_of(s_.tile_channels);
#pragma unroll 1
    for (int first = 0;;) {
      policy.finish(accumulators_, first, functor_);
      if constexpr (Traits<T>::kIs16Bit) {
        if (output_.statistics.data != nullptr) policy.add_to(totals_);
      }
      first += kPartFragments;
      if (first >= fragments) return;
#pragma unroll
      for (int i = 0; i < kPartValues; ++i) accumulators_[i] = accumulators_[kPartValues + i];
    }
  }

  /// A warp writes its share of an image's statistics after its last tile there. The first tiles have the first shares.
  CONVOY_DEVICE void flush_after_image(int tile_index) {
    const auto [n, in_image] = s_.image_tiles.divide(tile_index);
    if (in_image + s_.walkers < s_.image_tiles.value()) return;
    const HaloChannels own = s_.own_channels();
    totals_.add_across_lanes(kFragmentLanes << tile_bits_of(s_.tile_channels));
    totals_.flush(&output_.statistics.of(n, in_image % s_.walkers * kHaloConsumerWarps + warp_, own.first),
                  min(s_.tile_channels, own.end - own.first));
  }

  const HaloSchedule& s_;
  const HaloTransform& transform_;
  const HaloOutput& output_;
  const Functor& functor_;
  int warp_, index_;
  HaloMainLoop<T> main_loop_{s_, index_};
  ChannelTotals<T, kLaneChannels> totals_;
  Accumulator<T> accumulators_[kHaloAccumulators];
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
    raise_registers_to<232>();
    HaloConsumer<T, Functor>(s, transform, output, functor, warp).run();
  } else {
    lower_registers_to<40>();
    const int producer = warp - kHaloConsumerWarps;
    if (producer > kMostConsumers || !elect_one()) return;
    producer < kMostConsumers ? load_pixels<T>(s, maps.x, producer) : load_filter<T>(s, maps.w);
  }
#endif
}

CONVOY_END_PER_FILE
