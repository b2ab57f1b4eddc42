// Reads the pixels of a patch from UINT8 images, and crops, mirrors and normalises them on the way. They get the same
// bits as crop-mirror-normalize would have stored, and the convolution's padding is real zero.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/crop.hpp"
#include "convoy/core/image_input.hpp"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/operands/image_table.cuh"
#include "convoy/gpu/common/operands/image_window.cuh"
#include "convoy/gpu/few_channel/patch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

template <class T>
class ImageSource {
 public:
  static Status check(const Problem& /*problem*/) { return {}; }

  ImageSource(const Problem& problem, const Arguments& args)
      : ImageSource(problem.x, *static_cast<const ImageInput*>(args.x)) {}

  /// That of the signed bytes which load_column() gives.
  [[nodiscard]] CONVOY_DEVICE int zero_point() const { return zero_point_; }

  /// A rectangle of 3-byte pixels that is read in aligned words. Its columns count in the image's order.
  struct Squares {
    static constexpr int kPixelBytes = 3;

    const ImageSource& source;
    const std::uint8_t* base;  ///< The word with its first byte.
    unsigned lead, pitch;
    bool is_mirrored;

    [[nodiscard]] CONVOY_DEVICE bool exist() const { return base != nullptr; }

    /// Calls use(i, j, pixel) with pixel (rows[i], column + j), in rising order.
    template <class Use>
    CONVOY_DEVICE void load(const int (&rows)[kSquare], int column, Use use) const {
      std::uint32_t words[kSquare][kPixelBytes + 1] = {};
      unsigned offsets[kSquare];
#pragma unroll
      for (int i = 0; i < kSquare; ++i) {
        offsets[i] = lead + rows[i] * pitch + column * kPixelBytes;
        const std::uint8_t* const from = base + (offsets[i] & ~3U);
#pragma unroll
        for (int word = 0; word <= kPixelBytes; ++word) {
          if (word < kPixelBytes || offsets[i] % 4 != 0) words[i][word] = load_constant_bits<4>(from + 4 * word);
        }
      }
      source.with_packer([&](const auto& packer) {
#pragma unroll
        for (int i = 0; i < kSquare; ++i) {
          std::uint32_t bytes[kPixelBytes + 1] = {};
#pragma unroll
          for (int word = 0; word < kPixelBytes; ++word)
            bytes[word] = __funnelshift_r(words[i][word], words[i][word + 1], 8 * offsets[i]);
#pragma unroll
          for (int j = 0; j < kSquare; ++j) {
            const int byte = j * kPixelBytes;
            const std::uint32_t selector = source.sources_ + 0x111U * (byte % 4);
            use(i, j, source.convert(__byte_perm(bytes[byte / 4], bytes[byte / 4 + 1], selector), packer));
          }
        }
      });
    }
  };

  struct Reader {
    static constexpr bool kLoadsSquares = true;

    const ImageSource& source;
    ImageWindow window;

    /// Asks for a rectangle ahead of time. The whole team calls it.
    CONVOY_DEVICE void prefetch(int top, int rows, int left, int columns, int member) const {
      const int first = max(left, 0);
      const int last = min(left + columns, source.width_) - 1;
      if (last < first || !window.has_column(first) || !window.has_column(last)) return;
      const unsigned lowest = min(window.image_column(first), window.image_column(last));
      const int last_byte = (last - first + 1) * source.pixel_bytes_ - 1;
      prefetch_rows(top, top + rows, member, [&](int row, auto ask) {
        if (window.has_row(row)) ask(window.address(window.image_row(row), lowest, source.pixel_bytes_), last_byte);
      });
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

    [[nodiscard]] CONVOY_DEVICE Pixel<T> padding() const { return source.padding_; }

    /// What is not the convolution's padding.
    [[nodiscard]] CONVOY_DEVICE Rectangle part_inside(const Rectangle& r) const {
      return {max(r.top, 0), min(r.bottom, source.height_), max(r.left, 0), min(r.right, source.width_)};
    }

    /// They exist if the image has all of the rectangle, and the aligned words around it.
    [[nodiscard]] CONVOY_DEVICE Squares squares_in(const Rectangle& r) const {
      const bool is_mirrored = window.direction < 0;
      const bool is_inside = r.bottom > r.top && r.right - r.left >= kSquare && window.has_row(r.top) &&
                             window.has_row(r.bottom - 1) && window.has_column(r.left) &&
                             window.has_column(r.right - 1);
      const auto address = [&](unsigned row, unsigned column) {
        return reinterpret_cast<std::uintptr_t>(window.address(row, column, Squares::kPixelBytes));
      };
      const unsigned lowest = window.image_column(is_mirrored ? r.right - 1 : r.left);
      const std::uintptr_t first = address(window.image_row(r.top), lowest);
      const std::uintptr_t end = address(window.image_row(r.bottom - 1), lowest + (r.right - r.left));
      const bool exist = source.pixel_bytes_ == Squares::kPixelBytes && source.taken_ < kMaxChannels && is_inside &&
                         first / 4 * 4 >= address(0, 0) && end - first <= INT32_MAX &&
                         end <= address(window.image_height - 1, window.image_width) / 4 * 4;
      const auto lead = static_cast<unsigned>(first % 4);
      return {source, exist ? window.address(window.image_row(r.top), lowest, Squares::kPixelBytes) - lead : nullptr,
              lead, static_cast<unsigned>(window.pitch), is_mirrored};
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
      sources_ |= static_cast<std::uint32_t>(rules_[c].source) << (4 * c);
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
    with_packer([&](const auto& packer) {
#pragma unroll
      for (int i = 0; i < kRowsPerLoad; ++i) {
        float values[kMaxChannels] = {0, 0, 0, rules_[3].fill};
#pragma unroll
        for (int c = 0; c < kRead; ++c) values[c] = rules_[c](static_cast<float>(bytes[i][c]));
        pixels[i] = pack(packer, values);
      }
    });
  }

  /// A pixel from the three low bytes of a word, which are in the channels' order.
  template <class Packer>
  [[nodiscard]] CONVOY_DEVICE Pixel<T> convert(std::uint32_t word, const Packer& packer) const {
    float values[kMaxChannels] = {0, 0, 0, rules_[3].fill};
#pragma unroll
    for (int c = 0; c < Squares::kPixelBytes; ++c) values[c] = rules_[c](float_of_byte(word, byte_selector(c)));
    return pack(packer, values);
  }

  template <class Use>
  CONVOY_DEVICE void with_packer(Use use) const {
    gpu::with_packer<T>(data_type_of<T>, zero_point_, use);
  }

  ChannelRule rules_[kMaxChannels]{};
  std::uint32_t sources_ = 0;  ///< Each channel's byte in a pixel, as __byte_perm() selects it.
  Pixel<T> fill_{}, padding_{};
  int height_, width_, pixel_bytes_, taken_, zero_point_;
  OutOfBounds policy_;
  Order order_ = Order::any;
  ImageTable<kImagesPerLaunch> images_;
};

CONVOY_END_PER_FILE
