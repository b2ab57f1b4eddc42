// Reads the pixels of a patch from UINT8 images, and crops, mirrors and normalises them on the way. They get the same
// bits as crop-mirror-normalize would have stored, and the convolution's padding is real zero.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/crop.hpp"
#include "convoy/core/image_input.hpp"
#include "convoy/gpu/few_channel/patch.cuh"
#include "convoy/gpu/primitives/async_copy.cuh"
#include "convoy/gpu/primitives/image_table.cuh"
#include "convoy/gpu/primitives/image_window.cuh"
#include "convoy/gpu/primitives/pack.cuh"

namespace convoy::detail::CONVOY_GPU::few_channel {

template <class T>
class ImageSource {
 public:
  static Status check(const Problem& /*problem*/) { return {}; }

  ImageSource(const Problem& problem, const Arguments& args)
      : ImageSource(problem.x, *static_cast<const ImageInput*>(args.x)) {}

  /// That of the signed bytes which load_column() gives.
  [[nodiscard]] CONVOY_DEVICE int zero_point() const { return zero_point_; }

  struct Reader {
    const ImageSource& source;
    ImageWindow window;

    /// Asks for a rectangle ahead of time. The whole team calls it.
    CONVOY_DEVICE void prefetch(int top, int rows, int left, int columns, int member) const {
      constexpr int kLineBytes = 128;
      constexpr int kRowMembers = 4;
      const int first = max(left, 0);
      const int last = min(left + columns, source.width_) - 1;
      if (last < first || !window.has_column(first) || !window.has_column(last)) return;
      const unsigned lowest = min(window.image_column(first), window.image_column(last));
      const int last_byte = (last - first + 1) * source.pixel_bytes_ - 1;
      for (int row = top + member / kRowMembers; row < top + rows; row += kTeamThreads / kRowMembers) {
        if (!window.has_row(row)) continue;
        const std::uint8_t* const line = window.address(window.image_row(row), lowest, source.pixel_bytes_);
#pragma unroll 1
        for (int byte = member % kRowMembers * kLineBytes; byte < last_byte + kLineBytes;
             byte += kRowMembers * kLineBytes) {
          prefetch_to_l2(line + min(byte, last_byte));
        }
      }
    }

    /// Pixels (top + i, column) for i < count.
    CONVOY_DEVICE void load_column(Pixel<T> (&pixels)[kRowsPerLoad], int top, int count, int column) const {
      const bool column_inside = static_cast<unsigned>(column) < static_cast<unsigned>(source.width_);
      const std::uint32_t in_x = column_inside ? rows_inside(top, count, source.height_) : 0;
      const std::uint32_t in_image = window.has_column(column) ? in_x & rows_in_image(top, count) : 0;
      const std::uint8_t* const from = window.address(0, window.image_column(column), source.pixel_bytes_) +
                                       static_cast<int>(window.image_row(top)) * window.pitch;
      if (source.order_ == Order::rgb) {
        source.template load<Order::rgb>(pixels, from, window.pitch, in_image);
      } else if (source.order_ == Order::bgr) {
        source.template load<Order::bgr>(pixels, from, window.pitch, in_image);
      } else {
        source.template load<Order::any>(pixels, from, window.pitch, in_image);
      }
      if (in_image + 1 == 1U << count) return;
#pragma unroll
      for (int i = 0; i < kRowsPerLoad; ++i) {
        if ((in_image >> i & 1) == 0) pixels[i] = (in_x >> i & 1) != 0 ? source.fill_ : source.padding_;
      }
    }

   private:
    [[nodiscard]] CONVOY_DEVICE std::uint32_t rows_in_image(int top, int count) const {
      const std::int64_t first = std::int64_t{static_cast<int>(window.top)} + top;
      const int below =
          min(clamp_to(window.image_height - first, 0, count), clamp_to(std::int64_t{window.height} - top, 0, count));
      return ((1U << below) - 1) & (~0U << clamp_to(-first, 0, count));
    }
  };

  [[nodiscard]] CONVOY_DEVICE Reader image(int n) const {
    return {*this, ImageWindow(images_[n], policy_, pixel_bytes_)};
  }

 private:
  /// For the usual orders, the channels' offsets fold into the instructions.
  enum class Order : std::uint8_t { rgb, bgr, any };

  ImageSource(const TensorDesc& x, const ImageInput& input)
      : height_(static_cast<int>(x.shape.h())),
        width_(static_cast<int>(x.shape.w())),
        pixel_bytes_(input.batch.channels),
        taken_(static_cast<int>(taken_channels(input.how, pixel_bytes_))),
        zero_point_(x.quantization.zero_point - (x.type == DataType::uint8 ? 128 : 0)),
        policy_(input.how.out_of_bounds),
        images_(input.batch, 0, input.batch.count) {
    for (int c = 0; c < kMaxChannels; ++c) {
      rules_[c] = rule_of(input.how, pixel_bytes_, PixelType::uint8, x.quantization.scale, c);
      store_real(&fill_, c, data_type_of<T>, {1, zero_point_}, rules_[c].fill);
      store_real(&padding_, c, data_type_of<T>, {1, zero_point_}, 0);
    }
    if (taken_ == 3 && rules_[1].source == 1) {
      if (rules_[0].source == 0 && rules_[2].source == 2) order_ = Order::rgb;
      if (rules_[0].source == 2 && rules_[2].source == 0) order_ = Order::bgr;
    }
  }

  template <Order Known>
  CONVOY_DEVICE void load(Pixel<T> (&pixels)[kRowsPerLoad], const std::uint8_t* from, std::int64_t pitch,
                          std::uint32_t exists) const {
    constexpr int kRead = Known == Order::any ? kMaxChannels : 3;
    // Nothing is converted until everything has been requested, so the loads overlap.
    std::uint32_t bytes[kRowsPerLoad][kRead];
#pragma unroll
    for (int i = 0; i < kRowsPerLoad; ++i, from += pitch) {
#pragma unroll
      for (int c = 0; c < kRead; ++c) {
        const int known_offset = Known == Order::rgb ? c : 2 - c;
        const bool reads = (exists >> i & 1) != 0 && (Known != Order::any || c < taken_);
        bytes[i][c] = reads ? load_constant_bits<1>(from + (Known == Order::any ? rules_[c].source : known_offset)) : 0;
      }
    }
    const auto convert = [&](const auto& packer) {
#pragma unroll
      for (int i = 0; i < kRowsPerLoad; ++i) {
        float values[kMaxChannels] = {0, 0, 0, rules_[3].fill};
#pragma unroll
        for (int c = 0; c < kRead; ++c) values[c] = rules_[c](static_cast<float>(bytes[i][c]));
        pixels[i] = pack(packer, values);
      }
    };
    if constexpr (std::is_same_v<T, Half>) {
      convert(PackFp16{});
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      convert(PackBf16{});
    } else if constexpr (std::is_same_v<T, float>) {
      convert(PackFp32{});
    } else if (zero_point_ == 0) {
      convert(PackInt8{});
    } else {
      convert(PackShiftedInt8(DataType::int8, zero_point_));
    }
  }

  ChannelRule rules_[kMaxChannels]{};
  Pixel<T> fill_{}, padding_{};
  int height_, width_, pixel_bytes_, taken_, zero_point_;
  OutOfBounds policy_;
  Order order_ = Order::any;
  ImageTable<kImagesPerLaunch> images_;
};

}  // namespace convoy::detail::CONVOY_GPU::few_channel
