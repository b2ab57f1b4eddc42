// TMA can address a plane only if it starts at a multiple of 16 bytes, which those of 14 x 14 or 7 x 7 pixels do not.
// So warps move such NCHW themselves, in the widest units that its alignment allows. They count pixels straight across
// images, and shared memory holds them as TMA would have left them: in swizzled boxes of 64 channels by 64 pixels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/gpu/common/epilogue/wgmma_tile.cuh"
#include "convoy/gpu/dense/sm90/lean/schedule.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// A tensor of 16-bit elements. Each warp of a warpgroup moves 16 channels of it, with its lanes along the pixels.
class RaggedPlanes {
 public:
  RaggedPlanes() = default;

  RaggedPlanes(const TensorDesc& tensor, const void* data)
      : data_(static_cast<char*>(const_cast<void*>(data))),
        image_bytes_(addressing_of(tensor).outer * kElementBytes),
        channel_bytes_(static_cast<int>(addressing_of(tensor).channel * kElementBytes)),
        channels_(static_cast<int>(tensor.shape.c())),
        unit_bytes_(unit_bytes(tensor)) {}

  /// What one lane moves at once, or 0 if the tensor does not lie in planes without gaps.
  static int unit_bytes(const TensorDesc& tensor) {
    const Addressing at = addressing_of(tensor);
    if (tensor.lanes > 1 || at.column != 1 || !has_gapless_rows(tensor) || at.channel > INT32_MAX / kElementBytes)
      return 0;
    const std::int64_t elements = tensor.shape.h() * tensor.shape.w() | at.channel | at.outer;
    return std::min(alignment_of(static_cast<std::uint64_t>(tensor.alignment | elements * kElementBytes)), 8);
  }

  /// cp.async has no copy of a single element.
  static bool can_load(const TensorDesc& tensor) { return unit_bytes(tensor) > kElementBytes; }

  /// Starts the copies. What lies past the last channel or image becomes zero.
  CONVOY_DEVICE void load(char* boxes, const CountedImages& counted, TileCorner corner, int pixels, int warp) const {
    const auto in_units = [&](auto unit) {
      for_each_column<sizeof(unit)>(counted, corner, pixels, warp, [&](const Column& column) {
#pragma unroll
        for (int i = 0; i < kWarpChannels; ++i)
          copy_async<sizeof(unit)>(boxes + column.shared(i), column.global(i), i < column.channels ? 1 : 0);
      });
    };
    unit_bytes_ == 8 ? in_units(Words<2>{}) : in_units(Words<1>{});
  }

  /// A warp reads only the channels that it wrote itself, so it waits for no other.
  CONVOY_DEVICE void store(const char* boxes, const CountedImages& counted, TileCorner corner, int pixels,
                           int warp) const {
    const auto in_units = [&](auto unit) {
      using Unit = decltype(unit);
      for_each_column<sizeof(Unit)>(counted, corner, pixels, warp, [&](const Column& column) {
        Unit units[kWarpChannels];
#pragma unroll
        for (int i = 0; i < kWarpChannels; ++i) units[i] = *reinterpret_cast<const Unit*>(boxes + column.shared(i));
#pragma unroll
        for (int i = 0; i < kWarpChannels; ++i) store_if(i < column.channels, column.global(i), units[i]);
      });
    };
    __syncwarp();
    if (unit_bytes_ == 8) return in_units(Words<2>{});
    unit_bytes_ == 4 ? in_units(Words<1>{}) : in_units(std::uint16_t{});
  }

 private:
  static constexpr int kElementBytes = 2;
  static constexpr int kWarpChannels = kSubtileChannels / kWarpgroupWarps;

  /// One unit of pixels in each of a warp's channels, of which the first `channels` exist.
  struct Column {
    char* first;
    int channel_bytes, channels;
    unsigned offset;

    [[nodiscard]] CONVOY_DEVICE char* global(int i) const { return advance(first, i, channel_bytes); }
    [[nodiscard]] CONVOY_DEVICE unsigned shared(int i) const { return (offset ^ (i % 8 * 16)) + i * kKBlockBytes; }
  };

  template <int Bytes, class Move>
  CONVOY_DEVICE void for_each_column(const CountedImages& counted, TileCorner corner, int pixels, int warp,
                                     Move move) const {
    constexpr int kPixels = Bytes / kElementBytes;
    const int channel = corner.channel + warp * kWarpChannels;
    char* const planes = advance(data_, channel, channel_bytes_);
#pragma unroll 1
    for (int pixel = lane_index() * kPixels; pixel < pixels; pixel += kWarpSize * kPixels) {
      const auto [n, in_plane] = counted.counted_plane.divide(corner.pixel + pixel);
      move(Column{advance(planes + n * image_bytes_, in_plane, kElementBytes), channel_bytes_,
                  n < counted.images ? channels_ - channel : 0,
                  buffer_offset(kElementBytes, kSubtileChannels, warp * kWarpChannels, pixel * kElementBytes)});
    }
    __syncwarp();
  }

  char* data_ = nullptr;
  std::int64_t image_bytes_ = 0;
  int channel_bytes_ = 0, channels_ = 0, unit_bytes_ = 0;
};

/// What the ragged kernel has beside its tensor maps.
struct RaggedOperands {
  RaggedPlanes x, y;
};

CONVOY_END_PER_FILE
