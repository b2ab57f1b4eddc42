// TMA can address a plane only if it starts at a multiple of 16 bytes, which those of 14 x 14 or 7 x 7 pixels do not.
// So warps move such NCHW themselves, in the widest units that its alignment allows. They count pixels straight across
// images, and shared memory holds them as TMA would have left them: in swizzled boxes of 64 pixels, whose rows are
// channels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/gpu/common/epilogue/wgmma_tile.cuh"
#include "convoy/gpu/dense/sm90/lean/schedule.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// Each warp of a warpgroup moves a quarter of a box's channels, 16 at a time, with its lanes along the pixels.
class RaggedPlanes {
 public:
  RaggedPlanes() = default;

  RaggedPlanes(const TensorDesc& tensor, const void* data)
      : data_(static_cast<char*>(const_cast<void*>(data))),
        image_bytes_(addressing_of(tensor).outer * size_of(tensor.type)),
        channel_bytes_(static_cast<int>(addressing_of(tensor).channel * size_of(tensor.type))),
        channels_(static_cast<int>(tensor.shape.c())),
        unit_bytes_(unit_bytes(tensor)) {}

  /// What one lane moves at once, or 0 if the tensor does not lie in planes without gaps.
  static int unit_bytes(const TensorDesc& tensor) {
    const Addressing at = addressing_of(tensor);
    const int size = size_of(tensor.type);
    if (tensor.lanes > 1 || at.column != 1 || !has_gapless_rows(tensor) || at.channel > INT32_MAX / size) return 0;
    const std::int64_t elements = tensor.shape.h() * tensor.shape.w() | at.channel | at.outer;
    return std::min(alignment_of(static_cast<std::uint64_t>(tensor.alignment | elements * size)),
                    kMostUnitPixels * size);
  }

  /// cp.async has no smaller copy.
  static bool can_load(const TensorDesc& tensor) { return unit_bytes(tensor) >= 4; }

  /// Starts the copies of one k-block. What lies past the last channel or image becomes zero.
  template <int Size>
  CONVOY_DEVICE void load(char* boxes, const CountedImages& counted, TileCorner corner, int pixels, int warp) const {
    with_unit<Size, 4>([&](auto unit) {
      constexpr int kBytes = sizeof(unit);
      for_each_column<Size, kBytes, kKBlockBytes / Size>(counted, corner, pixels, warp, [&](const auto& column) {
#pragma unroll
        for (int i = 0; i < kRows; ++i)
          copy_async<kBytes>(boxes + column.shared(i), column.global(i), i < column.channels ? 1 : 0);
      });
    });
  }

  /// A warp reads only the channels that it wrote itself, so it waits for no other.
  template <int Size>
  CONVOY_DEVICE void store(const char* boxes, const CountedImages& counted, TileCorner corner, int pixels,
                           int warp) const {
    __syncwarp();
    with_unit<Size, Size>([&](auto unit) {
      using Unit = decltype(unit);
      for_each_column<Size, sizeof(Unit), kSubtileChannels>(counted, corner, pixels, warp, [&](const auto& column) {
        Unit units[kRows];
#pragma unroll
        for (int i = 0; i < kRows; ++i) units[i] = *reinterpret_cast<const Unit*>(boxes + column.shared(i));
#pragma unroll
        for (int i = 0; i < kRows; ++i) store_if(i < column.channels, column.global(i), units[i]);
      });
    });
  }

 private:
  static constexpr int kMostUnitPixels = 4;
  static constexpr int kRows = kSubtileChannels / kWarpgroupWarps;

  /// One unit of pixels in each of kRows channels, of which the first `channels` exist.
  template <int Size>
  struct Column {
    char* first;
    int channel_bytes, channels;
    unsigned offset;

    [[nodiscard]] CONVOY_DEVICE char* global(int i) const { return advance(first, i, channel_bytes); }

    [[nodiscard]] CONVOY_DEVICE unsigned shared(int i) const {
      constexpr int kRowBytes = kSubtilePixels * Size;
      return (offset ^ (i % 8 * kRowBytes / kKBlockBytes * 16)) + i * kRowBytes;
    }
  };

  /// Calls use() with a value of the unit's size, for elements of `Size` bytes.
  template <int Size, int Least, int Bytes = kMostUnitPixels * Size, class Use>
  CONVOY_DEVICE void with_unit(Use use) const {
    if constexpr (Bytes > Least) {
      if (unit_bytes_ < Bytes) return with_unit<Size, Least, Bytes / 2>(use);
    }
    use(std::conditional_t<(Bytes >= 4), Words<ceil_div(Bytes, 4)>, BitsOf<Bytes>>{});
  }

  template <int Size, int UnitBytes, int BoxChannels, class Move>
  CONVOY_DEVICE void for_each_column(const CountedImages& counted, TileCorner corner, int pixels, int warp,
                                     Move move) const {
    constexpr int kPixels = UnitBytes / Size;
#pragma unroll 1
    for (int pixel = lane_index() * kPixels; pixel < pixels; pixel += kWarpSize * kPixels) {
      const Quotient at = counted.counted_plane.divide(corner.pixel + pixel);
      char* const image = advance(data_ + at.quotient * image_bytes_, at.remainder, Size);
#pragma unroll
      for (int first = 0; first < BoxChannels; first += kSubtileChannels) {
        const int row = first + warp * kRows, channel = corner.channel + row;
        move(Column<Size>{advance(image, channel, channel_bytes_), channel_bytes_,
                          at.quotient < counted.images ? channels_ - channel : 0,
                          buffer_offset(Size, BoxChannels, row, pixel * Size)});
      }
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
