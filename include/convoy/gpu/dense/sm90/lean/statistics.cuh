// The lean kernel's statistics. While TMA stores a consumer's buffer, each warp sums every fourth pixel of it. A warp
// keeps its sums from tile to tile, and writes them as its share of an image after its last pixels there.
#pragma once

#include "convoy/gpu/common/epilogue/channel_totals.cuh"
#include "convoy/gpu/dense/sm90/lean/schedule.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

template <class T>
class LeanStatistics {
 public:
  /// `corner` is the consumer's, and `warp` counts within it.
  CONVOY_DEVICE void add(const LeanSchedule& s, const char* buffer, TileCorner corner, int warp, int channels) {
    auto [n, past_start] = s.counted.counted_plane.divide(corner.pixel);
#pragma unroll 1
    for (; past_start > -s.width && n < s.counted.images; ++n, past_start -= s.counted.plane) {
      const int end = s.counted.plane - past_start;
#pragma unroll 8
      for (int pixel = max(-past_start, 0) + warp; pixel < min(end, s.width); pixel += kWarpgroupWarps)
        totals_.add(load_words<1>(buffer + swizzled_chunk(pixel, lane_index() / 4) + lane_index() % 4 * 4));
      if (end > s.run_step * s.width) continue;

      const int run = max(past_start + s.width - 1, 0) / s.width;
      const auto flush = [&, image = n](int walker) {
        totals_.flush(&s.statistics.of(image, walker * kWarpgroupWarps + warp, corner.channel),
                      channels - corner.channel);
      };
      flush(run % s.run_step);
      // An image may lie in one run fewer than another. Its last share is then zero.
      if (end <= s.width && (run + 1) * kWarpgroupWarps < s.statistics.shares) flush(run + 1);
    }
  }

 private:
  ChannelTotals<T, kSubtileChannels / kWarpSize> totals_;
};

CONVOY_END_PER_FILE
