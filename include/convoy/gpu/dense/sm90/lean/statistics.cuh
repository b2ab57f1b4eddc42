// The lean kernel's statistics. Each warp sums every fourth pixel of its consumer's buffer, usually between the next
// tile's MMAs. It keeps its sums from tile to tile, and writes them as its share of an image after its last pixels
// there.
#pragma once

#include "convoy/gpu/common/epilogue/channel_totals.cuh"
#include "convoy/gpu/dense/sm90/lean/schedule.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

template <class T>
class LeanStatistics {
 public:
  /// `warp` counts within the consumer.
  CONVOY_DEVICE LeanStatistics(const LeanSchedule& s, const char* buffer, int warp)
      : s_(s), buffer_(buffer), warp_(warp) {}

  /// Takes the buffer, which now holds the pixels from the consumer's `corner` on. Unless an image ends for this warp,
  /// they are left to add_slice().
  CONVOY_DEVICE void take(TileCorner corner, int channels) {
    auto [n, past_start] = s_.counted.counted_plane.divide(corner.pixel);
    if (n < s_.counted.images && s_.counted.plane - past_start > s_.run_step * s_.width) {
      waiting_ = s_.width;
      return;
    }
#pragma unroll 1
    for (; past_start > -s_.width && n < s_.counted.images; ++n, past_start -= s_.counted.plane) {
      const int end = s_.counted.plane - past_start;
#pragma unroll 4
      for (int pixel = max(-past_start, 0) + warp_; pixel < min(end, s_.width); pixel += kWarpgroupWarps) add(pixel);
      if (end > s_.run_step * s_.width) continue;

      const int run = max(past_start + s_.width - 1, 0) / s_.width;
      const auto flush = [&, image = n](int walker) {
        totals_.flush(&s_.statistics.of(image, walker * kWarpgroupWarps + warp_, corner.channel),
                      channels - corner.channel);
      };
      flush(run % s_.run_step);
      // An image may lie in one run fewer than another. Its last share is then zero.
      if (end <= s_.width && (run + 1) * kWarpgroupWarps < s_.statistics.shares) flush(run + 1);
    }
  }

  /// The buffer must stay as it is while this holds.
  [[nodiscard]] CONVOY_DEVICE bool has_slices() const { return waiting_ > 0; }

  CONVOY_DEVICE void add_slice() {
    waiting_ -= kWidthStep;
#pragma unroll
    for (int i = 0; i < kWidthStep; i += kWarpgroupWarps) add(waiting_ + i + warp_);
  }

 private:
  CONVOY_DEVICE void add(int pixel) {
    totals_.add(load_words<1>(buffer_ + swizzled_chunk(pixel, lane_index() / 4) + lane_index() % 4 * 4));
  }

  const LeanSchedule& s_;
  const char* buffer_;
  int warp_;
  int waiting_ = 0;  ///< So many of the buffer's first pixels have not been added.
  ChannelTotals<T, kSubtileChannels / kWarpSize> totals_;
};

CONVOY_END_PER_FILE
