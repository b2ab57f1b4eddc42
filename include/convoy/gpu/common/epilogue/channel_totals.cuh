// The running sums behind an output's statistics, for a lane that follows a few 16-bit channels through many tiles.
// FP64 holds their squares exactly and has 31 bits to spare, so the sums need no origin near the mean.
#pragma once

#include "convoy/core/passes.hpp"
#include "convoy/gpu/arch/vector.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Lane i has the channels from i * Channels on.
template <class T, int Channels>
class ChannelTotals {
 public:
  using Pixel = Words<Channels / 2>;

  CONVOY_DEVICE void add(const Pixel& pixel) {
#pragma unroll
    for (int c = 0; c < Channels; ++c) {
      const double value = to_float(element_of<T>(pixel, c));
      totals_[c].add({value, value * value});
    }
  }

  /// Where lanes `apart` apart have the same channels, gives each the sum of them all. The whole warp calls it.
  CONVOY_DEVICE void add_across_lanes(int apart) {
#pragma unroll 1
    for (; apart < kWarpSize; apart *= 2) {
#pragma unroll
      for (Deviations& total : totals_)
        total.add({__shfl_xor_sync(kAllLanes, total.plain, apart), __shfl_xor_sync(kAllLanes, total.squared, apart)});
    }
  }

  /// Writes the warp's first `channels`, and starts anew.
  CONVOY_DEVICE void flush(Deviations* to, int channels) {
#pragma unroll
    for (int c = 0; c < Channels; ++c) {
      if (lane_index() * Channels + c < channels) to[lane_index() * Channels + c] = totals_[c];
      totals_[c] = {};
    }
  }

 private:
  Deviations totals_[Channels];
};

CONVOY_END_PER_FILE
