// Resizing and NV12 by their definition. Each row of the window is filtered across, and then the columns of that result
// are filtered down. Bytes are rounded to bytes after each step, as Pillow does. Positions and weights are integers, so
// every kernel on either processor gives the same bits.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "convoy/core/crop.hpp"

namespace convoy::detail {

/// The pixels along one axis that make an output, and their weights, which sum to 2^bits.
struct Taps {
  int first, count;    ///< In the image's coordinates.
  int distance, step;  ///< From the output's centre to the first pixel's, and from there to the next pixel's.
  float unit;          ///< Turns a distance into the filter's argument.
  bool is_cubic;
  int bits;

  /// Calls use(tap, weight). Running totals are rounded in place of the weights, so a flat image stays exactly flat.
  template <class Use>
  CONVOY_HOST_DEVICE void for_each(Use use) const {
    float total = 0;
    CONVOY_ROLLED for (int tap = 0; tap < count; ++tap) total += curve(tap);
    const float scale = divide(static_cast<float>(1 << bits), total);
    total = 0;
    CONVOY_ROLLED for (int tap = 0, given = 0; tap < count; ++tap) {
      total += curve(tap);
      const int weight = static_cast<int>(rintf(total * scale)) - given;
      given += weight;
      use(tap, weight);
    }
  }

  /// The quotient is rounded correctly under --use_fast_math too.
  CONVOY_HOST_DEVICE static float divide(float a, float b) {
#if defined(__CUDA_ARCH__)
    return __fdiv_rn(a, b);
#else
    return a / b;
#endif
  }

 private:
  /// A triangle, or Keys's cubic with a = -0.5. Every sum is an fmaf(), which leaves compilers nothing to contract.
  [[nodiscard]] CONVOY_HOST_DEVICE float curve(int tap) const {
    const float away = fabsf(static_cast<float>(distance + tap * step));
    if (!is_cubic) return fmaf(-away, unit, 1);
    const float t = away * unit;
    return t < 1 ? fmaf(fmaf(1.5F, t, -2.5F) * t, t, 1) : fmaf(fmaf(fmaf(-0.5F, t, 2.5F), t, -4), t, 2);
  }
};

/// A weighted sum of samples. `Sample` is std::uint8_t, or float for all other pixel types, which are not rounded.
template <class Sample>
struct WeightedSum {
  static constexpr int kFineBits = 22;
  std::conditional_t<std::is_integral_v<Sample>, int, float> sum = 0;

  CONVOY_HOST_DEVICE void add(Sample sample, int weight) {
    if constexpr (std::is_integral_v<Sample>) {
      sum += sample * weight;
    } else if (weight != 0) {
      sum = fmaf(sample, static_cast<float>(weight) * (1.0F / (1 << kFineBits)), sum);
    }
  }

  [[nodiscard]] CONVOY_HOST_DEVICE Sample result([[maybe_unused]] int bits) const {
    if constexpr (std::is_integral_v<Sample>) {
      return static_cast<Sample>(clamp_to((sum + (1 << (bits - 1))) >> bits, 0, 255));
    } else {
      return sum;
    }
  }
};

/// What a call asks of all its images.
struct ResizeRule {
  Interpolation filter;
  OutOfBounds policy;
  PixelType type;
  int pixel_bytes;  ///< Of the Y plane, for NV12.
  bool is_nv12;
  int black = 0, y_gain = 0, u_gains[3] = {}, v_gains[3] = {};  ///< The gains of R, G and B are in 256ths.

  ResizeRule(const NormalizeDesc& how, const ImageBatch& batch)
      : filter(how.interpolation),
        policy(how.out_of_bounds),
        type(batch.type),
        pixel_bytes(how.is_nv12 ? 1 : batch.channels * size_of(type)),
        is_nv12(how.is_nv12) {
    // The customary gains of V in R, of U and V in G, and of U in B, by matrix and range.
    constexpr double kGains[2][2][4] = {{{1.596, -0.391, -0.813, 2.018}, {1.402, -0.344, -0.714, 1.772}},
                                        {{1.793, -0.213, -0.533, 2.112}, {1.575, -0.187, -0.468, 1.856}}};
    const bool is_full = how.yuv_range == YuvRange::full;
    const double* gain = kGains[how.yuv_matrix == YuvMatrix::bt709 ? 1 : 0][is_full ? 1 : 0];
    for (int* const to : {v_gains, u_gains + 1, v_gains + 1, u_gains + 2})
      *to = static_cast<int>(std::lround(*gain++ * 256));
    black = is_full ? 0 : 16;
    y_gain = is_full ? 256 : 256 * 255 / 219;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int rgb(int channel, int y, int u, int v) const {
    const int luma = y > black ? y_gain * (y - black) : 0;
    return clamp_to((luma + u_gains[channel] * (u - 128) + v_gains[channel] * (v - 128) + 128) >> 8, 0, 255);
  }
};

struct Span {
  int first, extent;
};

/// One axis of a window on its way to its target. Distances count 2 * target to a pixel of the window, which makes the
/// centres of the window's pixels and of the target's whole numbers.
struct ResizeAxis {
  /// Weights of 14 bits fit the GPU's 16-bit dot products. They are too coarse for more taps than this.
  static constexpr int kCoarseBits = 14, kMostCoarseTaps = 128;

  int source = 0, target = 0;   ///< The extents of the window and of the target.
  int origin = 0, offset = 0;   ///< Where they start, in the image and in the output.
  int lowest = 0, highest = 0;  ///< The window's pixels that are inside the image, counted from `origin`.
  int first = 0, end = 0;       ///< The outputs whose centres lie on those. All others hold the fill values.
  int radius = 0, most_taps = 0, bits = 0;
  float unit = 0;
  double per_step = 0;
  bool is_mirrored = false;

  ResizeAxis() = default;

  /// An extent that is empty or too large leaves no output between `first` and `end`.
  CONVOY_HOST_DEVICE ResizeAxis(const ResizeRule& rule, int image_extent, int output_extent, Span from, Span to,
                                bool mirror)
      : source(from.extent), target(to.extent), origin(from.first), offset(to.first), is_mirrored(mirror) {
    if (source < 1 || source > kMostResized || target < 1 || target > kMostResized) return;
    lowest = clamp_to(-std::int64_t{origin}, 0, source);
    highest = clamp_to(std::int64_t{image_extent} - origin, lowest, source) - 1;
    int before = 0, after = 0;
    if (lowest > 0 || highest < source - 1) {
      before = outputs_before(lowest);
      after = target - outputs_before(highest + 1);
    }
    first = clamp_to(std::int64_t{offset} + (mirror ? after : before), 0, output_extent);
    end = clamp_to(std::int64_t{offset} + target - (mirror ? before : after), 0, output_extent);

    const bool is_cubic = rule.filter == Interpolation::pillow_bicubic;
    const bool antialiases = is_cubic || rule.filter == Interpolation::pillow_bilinear;
    const bool blends = antialiases || rule.filter == Interpolation::opencv_bilinear;
    const int reach = 2 * (antialiases && source > target ? source : target);
    unit = Taps::divide(1, static_cast<float>(reach));
    radius = blends ? reach * (is_cubic ? 2 : 1) : target;
    // Under an odd whole ratio the centres coincide, so both ends of the filter fall on pixels and weigh nothing.
    per_step = 0.5 / target;
    most_taps = steps(2 * (radius + target - 1.0)) - (blends && (2 * steps(source) + 1) * target == source ? 1 : 0);
    bits = rule.type == PixelType::uint8 && most_taps <= kMostCoarseTaps ? kCoarseBits : WeightedSum<float>::kFineBits;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE bool has(int output) const { return output >= first && output < end; }

  /// For an output that it has. Pixels beyond the window or the image are left out, and the others weigh more.
  [[nodiscard]] CONVOY_HOST_DEVICE Taps taps(const ResizeRule& rule, int output) const {
    const int index = is_mirrored ? target - 1 - (output - offset) : output - offset;
    const int step = 2 * target;
    const std::int64_t centre = std::int64_t{2 * index + 1} * source;
    const auto beside = static_cast<double>(centre + target);
    const int from = clamp_to(steps(beside - radius), lowest, highest);
    const int to = clamp_to(steps(beside + (radius - 1)) - 1, from, highest);
    const auto distance = static_cast<int>(std::int64_t{2 * from + 1} * target - centre);
    return {origin + from, to + 1 - from, distance, step, unit, rule.filter == Interpolation::pillow_bicubic, bits};
  }

 private:
  /// The whole pixels in a distance. A GPU divides integers slowly, and the half keeps rounding errors from mattering.
  [[nodiscard]] CONVOY_HOST_DEVICE int steps(double distance) const {
    return static_cast<int>((distance + 0.5) * per_step);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int outputs_before(int pixel) const {
    return static_cast<int>((std::int64_t{2} * target * pixel + source - 1) / (2 * source));
  }
};

/// An image and its way into an output. It is safe to make from any descriptor: one that makes no sense has no output.
struct Resize {
  Plane pixels, chroma;
  ResizeAxis axes[2];  ///< Down and across.

  CONVOY_HOST_DEVICE static ResizeAxis axis_of(const Image& image, const ResizeRule& rule, int output_height,
                                               int output_width, bool is_across) {
    if (!pixels_of(image, rule.pixel_bytes).is_readable(size_of(rule.type))) return {};
    if (rule.is_nv12 && !chroma_of(image).is_readable(1)) return {};
    const auto along = [&](const Window& r) { return is_across ? Span{r.left, r.width} : Span{r.top, r.height}; };
    const int image_extent = is_across ? image.width : image.height;
    const int output_extent = is_across ? output_width : output_height;
    Span from = along(image.window);
    Span to = along(image.target);
    settle_axis(from.first, from.extent, image_extent, rule.policy == OutOfBounds::trim);
    settle_axis(to.first, to.extent, output_extent, false);
    if (rule.filter == Interpolation::none) to = {0, from.extent};
    return {rule, image_extent, output_extent, from, to, is_across && image.mirror};
  }

  CONVOY_HOST_DEVICE static Resize of(const Image& image, const ResizeRule& rule, int height, int width) {
    return {pixels_of(image, rule.pixel_bytes),
            chroma_of(image),
            {axis_of(image, rule, height, width, false), axis_of(image, rule, height, width, true)}};
  }

  /// The sample that lies `source` bytes into a pixel of the image. An NV12 pixel counts as the three bytes R, G and B.
  template <class Sample>
  [[nodiscard]] CONVOY_HOST_DEVICE Sample sample(const ResizeRule& rule, int row, int column, int source) const {
    const char* const pixel = pixels.data + row * pixels.pitch + std::int64_t{column} * rule.pixel_bytes;
    if constexpr (std::is_integral_v<Sample>) {
      if (!rule.is_nv12) return static_cast<Sample>(pixel[source]);
      const char* const pair = chroma.data + (row >> 1) * chroma.pitch + (column & ~1);
      return static_cast<Sample>(
          rule.rgb(source, static_cast<Sample>(*pixel), static_cast<Sample>(pair[0]), static_cast<Sample>(pair[1])));
    } else {
      return load_sample(pixel + source, rule.type);
    }
  }

  /// One channel of the output that has these taps.
  template <class Sample>
  [[nodiscard]] CONVOY_HOST_DEVICE Sample filter(const ResizeRule& rule, const Taps& down, const Taps& across,
                                                 int source) const {
    WeightedSum<Sample> sum;
    down.for_each([&](int y, int row_weight) {
      WeightedSum<Sample> line;
      across.for_each(
          [&](int x, int weight) { line.add(sample<Sample>(rule, down.first + y, across.first + x, source), weight); });
      sum.add(line.result(across.bits), row_weight);
    });
    return sum.result(down.bits);
  }
};

}  // namespace convoy::detail
