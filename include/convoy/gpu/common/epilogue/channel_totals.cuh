// The running sums behind an output's statistics, for a lane that follows four 16-bit channels through many tiles.
//
// Converting each value to FP64 would take longer than the rest of the epilogue. So 16 pixels at a time are summed in
// FP32, as deviations from one of them, where a large mean cancels nothing. Only those sums go on in FP64.
#pragma once

#include <cstdint>

#include "convoy/core/passes.hpp"
#include "convoy/gpu/arch/vector.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

template <class T>
class ChannelTotals {
 public:
  static constexpr int kChannels = 4;
  static constexpr int kFragmentLanes = 8;  ///< These hold the 32 channels of a fragment.

  /// Adds the pixels whose bits are set. load(pixel) gives one's channels. Lanes whose pixels lie in the same banks
  /// pass a different `skew`, which changes their order.
  template <class Load>
  CONVOY_DEVICE void add(std::uint16_t pixels, int skew, Load load) {
    const Words<2> origin = pixels != 0 ? load(__ffs(pixels) - 1) : Words<2>{};
    float plain[kChannels] = {}, squared[kChannels] = {};
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      Words<2> words = origin;
      if ((pixels >> (i ^ skew) & 1) != 0) words = load(i ^ skew);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        const float deviation = value_of(words, c) - value_of(origin, c);
        plain[c] += deviation;
        squared[c] = fmaf(deviation, deviation, squared[c]);
      }
    }
    if (!isfinite(squared[0] + squared[1] + squared[2] + squared[3])) return add_in_fp64(pixels, load);
    const double count = __popc(pixels);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const double base = value_of(origin, c), sum = fma(count, base, double{plain[c]});
      totals_[c].add({sum, fma(base, sum + plain[c], double{squared[c]})});
    }
  }

  /// Hands on the first `count` channels from `to` on, and starts anew. The whole warp calls it, and lanes `lanes`
  /// apart have the same channels.
  CONVOY_DEVICE void flush(Deviations* to, int count, int lanes) {
#pragma unroll 1
    for (int apart = lanes; apart < kWarpSize; apart *= 2) {
#pragma unroll
      for (Deviations& total : totals_)
        total.add({__shfl_xor_sync(kAllLanes, total.plain, apart), __shfl_xor_sync(kAllLanes, total.squared, apart)});
    }
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      if (lane_index() * kChannels + c < count) to[lane_index() * kChannels + c] = totals_[c];
      totals_[c] = {};
    }
  }

 private:
  static constexpr int kPixels = 16;

  static CONVOY_DEVICE float value_of(const Words<2>& words, int channel) {
    return to_float(element_of<T>(words, channel));
  }

  /// A square may overflow FP32 where the variance does not.
  template <class Load>
  CONVOY_DEVICE void add_in_fp64(unsigned pixels, Load load) {
#pragma unroll 1
    for (; pixels != 0; pixels &= pixels - 1) {
      const Words<2> words = load(__ffs(static_cast<int>(pixels)) - 1);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        const double value = value_of(words, c);
        totals_[c].add({value, value * value});
      }
    }
  }

  Deviations totals_[kChannels];
};

CONVOY_END_PER_FILE
