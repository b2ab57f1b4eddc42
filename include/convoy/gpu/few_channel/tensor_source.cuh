// Reads the pixels of a patch from a tensor in place, in any layout and at any alignment.
#pragma once

#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/core/status.hpp"
#include "convoy/gpu/few_channel/patch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

template <class T>
class TensorSource {
 public:
  static Status check(const Problem& problem) {
    if (has_short_strides(problem.x)) return {};
    return unsupported("x's rows are over 2^31 bytes apart");
  }

  TensorSource(const Problem& problem, const Arguments& args)
      : data_(static_cast<const char*>(args.x)),
        height_(static_cast<int>(problem.x.shape.h())),
        width_(static_cast<int>(problem.x.shape.w())),
        channels_(static_cast<int>(problem.x.shape.c())) {
    const TensorDesc& x = problem.x;
    const Addressing at = addressing_of(x);
    image_bytes_ = at.outer * kBytes;
    row_bytes_ = static_cast<int>(at.row * kBytes);
    column_bytes_ = static_cast<int>(at.column * kBytes);
    channel_bytes_ = at.channel_offset(1) * kBytes;
    // Without lanes, a fourth element after three channels may lie outside the allocation.
    const bool has_four = x.lanes > 1 || (channels_ == kMaxChannels && channel_bytes_ == kBytes);
    const int alignment =
        alignment_of(static_cast<std::uint64_t>(x.alignment | image_bytes_ | row_bytes_ | column_bytes_));
    whole_pixels_ = has_four && alignment >= kMaxChannels * kBytes;
    if constexpr (Traits<T>::kIsInteger) {
      padding_ = 0x01010101U * static_cast<std::uint8_t>(x.quantization.zero_point);
      flip_ = x.type == DataType::uint8 ? 0x80808080U : 0;
    }
  }

  /// The zero point of the signed bytes which load_column() gives.
  [[nodiscard]] CONVOY_DEVICE int zero_point() const { return static_cast<std::int8_t>(padding_ ^ flip_); }

  struct Image {
    static constexpr bool kLoadsSquares = false;

    const TensorSource& source;
    const char* data;

    /// Asks for a rectangle ahead of time. The whole team calls it.
    CONVOY_DEVICE void prefetch(int top, int rows, int left, int columns, int member) const {
      const int first = max(left, 0);
      const int last = min(left + columns, source.width_) - 1;
      if (source.column_bytes_ > kMaxChannels * kBytes || last < first) return;
      const int last_byte = (last - first) * source.column_bytes_;
      const int planes = source.channel_bytes_ == kBytes ? 1 : source.channels_;
      prefetch_rows(max(top, 0), min(top + rows, source.height_), member, [&](int row, auto ask) {
        const char* line = advance(advance(data, row, source.row_bytes_), first, source.column_bytes_);
#pragma unroll 1
        for (int plane = 0; plane < planes; ++plane, line += source.channel_bytes_) ask(line, last_byte);
      });
    }

    /// Pixels (top + i, column) for i < count. Those outside the image are real zero.
    CONVOY_DEVICE void load_column(Pixel<T> (&pixels)[kRowsPerLoad], int top, int count, int column) const {
      const bool column_inside = static_cast<unsigned>(column) < static_cast<unsigned>(source.width_);
      source.load(pixels, advance(advance(data, top, source.row_bytes_), column, source.column_bytes_),
                  column_inside ? rows_inside(top, count, source.height_) : 0);
    }
  };

  [[nodiscard]] CONVOY_DEVICE Image image(int n) const { return {*this, data_ + n * image_bytes_}; }

 private:
  static constexpr int kBytes = Traits<T>::kBytes;

  CONVOY_DEVICE void load(Pixel<T> (&pixels)[kRowsPerLoad], const char* from, std::uint32_t inside) const {
    if (whole_pixels_) {
      load_whole(pixels, from, inside);
    } else if (channels_ == 3 && channel_bytes_ == kBytes) {
      load_elements<3, true>(pixels, from, inside);  // RGB: the channels' offsets fold into the instructions.
    } else if (channels_ == 3) {
      load_elements<3>(pixels, from, inside);
    } else if (channels_ == 1) {
      load_elements<1>(pixels, from, inside);
    } else if (channels_ == 2) {
      load_elements<2>(pixels, from, inside);
    } else {
      load_elements<4>(pixels, from, inside);
    }
    if constexpr (Traits<T>::kIsInteger) {
#pragma unroll
      for (Pixel<T>& pixel : pixels) pixel[0] ^= flip_;
    }
  }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t padding() const { return Traits<T>::kIsInteger ? padding_ : 0; }

  CONVOY_DEVICE void load_whole(Pixel<T> (&pixels)[kRowsPerLoad], const char* from, std::uint32_t inside) const {
#pragma unroll
    for (int i = 0; i < kRowsPerLoad; ++i) {
      pixels[i] = {{padding()}};
      if ((inside >> i & 1) != 0) pixels[i] = load_constant_words<kBytes>(advance(from, i, row_bytes_));
    }
    if constexpr (Traits<T>::kIs16Bit) {  // Spare lanes may hold NaN, which a zero weight would not remove.
      const std::uint64_t kept = ~std::uint64_t{0} >> (16 * (kMaxChannels - channels_));
#pragma unroll
      for (Pixel<T>& pixel : pixels)
        pixel = {{pixel[0] & static_cast<std::uint32_t>(kept), pixel[1] & static_cast<std::uint32_t>(kept >> 32)}};
    } else if constexpr (Traits<T>::kIsFp8) {
#pragma unroll
      for (Pixel<T>& pixel : pixels) pixel[0] &= ~0U >> (8 * (kMaxChannels - channels_));
    }
  }

  template <int Channels, bool Adjacent = false>
  CONVOY_DEVICE void load_elements(Pixel<T> (&pixels)[kRowsPerLoad], const char* from, std::uint32_t inside) const {
    // Nothing is packed until everything has been requested, so the loads overlap.
    std::uint32_t bits[kRowsPerLoad][kMaxChannels] = {};
#pragma unroll
    for (int i = 0; i < kRowsPerLoad; ++i) {
      const char* const row = advance(from, i, row_bytes_);
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
        const char* const element = Adjacent ? row + c * kBytes : advance(from + c * channel_bytes_, i, row_bytes_);
        bits[i][c] = (inside >> i & 1) != 0 ? load_constant_bits<kBytes>(element) : padding();
      }
    }
#pragma unroll
    for (int i = 0; i < kRowsPerLoad; ++i) {
      const std::uint32_t (&c)[kMaxChannels] = bits[i];
      if constexpr (Traits<T>::kIsFp32) {
        pixels[i] = {{c[0], c[1], c[2], c[3]}};
      } else if constexpr (Traits<T>::kIs16Bit) {
        pixels[i] = {{__byte_perm(c[0], c[1], 0x5410), Channels == 4 ? __byte_perm(c[2], c[3], 0x5410) : c[2]}};
      } else {
        const std::uint32_t low = __byte_perm(c[0], c[1], 0x40);
        pixels[i] = {{__byte_perm(low, Channels == 4 ? __byte_perm(c[2], c[3], 0x40) : c[2], 0x5410)}};
      }
    }
  }

  const char* data_;
  std::int64_t image_bytes_, channel_bytes_;
  int row_bytes_, column_bytes_;
  int height_, width_, channels_;
  std::uint32_t padding_ = 0;  ///< The zero point in each byte.
  std::uint32_t flip_ = 0;     ///< Turns UINT8 into INT8 with 128 less.
  bool whole_pixels_;
};

CONVOY_END_PER_FILE
