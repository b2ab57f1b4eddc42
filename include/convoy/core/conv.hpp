// The geometry of a convolution: how the filter moves over the input.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "convoy/core/integer_math.hpp"
#include "convoy/core/shape.hpp"

namespace convoy {

/// Padding that follows from the extents. SAME gives ceil(input / stride) outputs, and names where an odd pixel goes.
enum class Padding : std::uint8_t {
  valid,
  same_upper,  ///< After the input, as in TensorFlow.
  same_lower,  ///< Before it.
};

/// What the padding holds, here for two pixels before the row `a b c d`. The names are PyTorch's.
enum class PaddingMode : std::uint8_t {
  zeros,
  reflect,    ///< c b
  replicate,  ///< a a
  circular,   ///< c d
};

constexpr const char* to_string(PaddingMode mode) {
  switch (mode) {
    case PaddingMode::zeros: return "zeros";
    case PaddingMode::reflect: return "reflect";
    case PaddingMode::replicate: return "replicate";
    case PaddingMode::circular: return "circular";
  }
  return "an unknown mode";
}

/// The filter's movement along one spatial axis, with the padding resolved.
struct ConvAxis {
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_before = 0;
  std::int64_t pad_after = 0;
  std::int64_t output_padding = 0;  ///< For a transposed convolution only.

  /// The input pixels from the first tap to the last.
  [[nodiscard]] constexpr std::int64_t window(std::int64_t taps) const {
    return detail::saturating_add(detail::saturating_mul(detail::clamp_size(taps) - 1, dilation), 1);
  }

  [[nodiscard]] constexpr std::int64_t padded(std::int64_t input) const {
    return detail::saturating_add(input, detail::saturating_add(pad_before, pad_after));
  }

  [[nodiscard]] constexpr std::int64_t outputs(std::int64_t input, std::int64_t taps) const {
    return stride <= 0 || padded(input) < window(taps) ? 0 : (padded(input) - window(taps)) / stride + 1;
  }

  [[nodiscard]] constexpr std::int64_t transposed_outputs(std::int64_t input, std::int64_t taps) const {
    if (input <= 0 || stride <= 0) return 0;
    const std::int64_t last_start = detail::saturating_mul(input - 1, stride);
    const std::int64_t spread = detail::saturating_add(last_start, window(taps));
    return detail::clamp_size(detail::saturating_add(spread, output_padding) - padded(0));
  }
};

/// What surrounds the filter's movement along one axis, in the forward pass.
struct Resampling {
  std::int64_t upsampling = 1;
  std::int64_t shuffle = 1;
  PaddingMode padding_mode = PaddingMode::zeros;

  [[nodiscard]] constexpr bool is_none() const {
    return upsampling == 1 && shuffle == 1 && padding_mode == PaddingMode::zeros;
  }
};

/// The spatial axes of any rank, as indices. 2-D lacks the first of them, and 1-D the first two.
inline constexpr int kDepth = 0, kHeight = 1, kWidth = 2;

/// A Conv of any rank, as a Problem holds it.
class AnyConv {
 public:
  /// This is 0 for the default, which suits tensors of any rank.
  [[nodiscard]] constexpr int rank() const { return rank_; }
  [[nodiscard]] constexpr std::int64_t group_count() const { return groups_; }
  [[nodiscard]] constexpr Padding padding_rule() const { return rule_; }
  [[nodiscard]] constexpr bool flips_filter() const { return flips_filter_; }

  /// `along` is kDepth, kHeight or kWidth.
  [[nodiscard]] constexpr const Resampling& resampling(int along) const {
    return resamplings_[static_cast<std::size_t>(along)];
  }

  /// Spatial axis `index` of x, outermost first, for an input and a filter of these extents.
  [[nodiscard]] constexpr ConvAxis axis(int index, const AnyShape& x, const AnyShape& w) const {
    ConvAxis result = axes_[slot(index, x)];
    if (rule_ == Padding::valid || result.stride <= 0) return result;
    const std::int64_t input = upsampled(index, x);
    const std::int64_t last_start = detail::saturating_mul(detail::ceil_div(input, result.stride) - 1, result.stride);
    const std::int64_t total = std::max<std::int64_t>(0, last_start + result.window(w[index + 2]) - input);
    result.pad_before = rule_ == Padding::same_upper ? total / 2 : total - total / 2;
    result.pad_after = total - result.pad_before;
    return result;
  }

  /// This is safe on any input: an impossible axis gets extent 0, and the call that is given it explains what is wrong.
  [[nodiscard]] constexpr AnyShape output_shape(const AnyShape& x, const AnyShape& w) const {
    AnyShape y = x;
    y[1] = w.k();
    for (int i = 0; i < x.rank(); ++i) {
      const std::int64_t shuffle = resamplings_[slot(i, x)].shuffle;
      y[1] /= std::max<std::int64_t>(shuffle, 1);
      y[i + 2] = detail::saturating_mul(axis(i, x, w).outputs(upsampled(i, x), w[i + 2]), shuffle);
    }
    return y;
  }

  /// Gives the output's extents for a transposed convolution, whose filter is {x's channels, y's channels / groups, r,
  /// s}. SAME gives input * stride outputs.
  [[nodiscard]] constexpr AnyShape transposed_output_shape(const AnyShape& x, const AnyShape& w) const {
    AnyShape y = x;
    y[1] = detail::saturating_mul(w.c(), groups_);
    for (int i = 0; i < x.rank(); ++i) {
      const ConvAxis& along = axes_[slot(i, x)];
      y[i + 2] = rule_ == Padding::valid ? along.transposed_outputs(x[i + 2], w[i + 2])
                                         : detail::saturating_mul(x[i + 2], along.stride);
    }
    return y;
  }

 private:
  template <int>
  friend class Conv;

  static constexpr std::size_t slot(int index, const AnyShape& x) {
    return static_cast<std::size_t>(index) + 3 - static_cast<std::size_t>(x.rank());
  }

  [[nodiscard]] constexpr std::int64_t upsampled(int index, const AnyShape& x) const {
    return detail::saturating_mul(x[index + 2], resamplings_[slot(index, x)].upsampling);
  }

  // The elements are spelled out. From empty braces GCC 12 makes one shared range, which it corrupts for the rest of
  // the file when it evaluates a setter of the last axis at compile time.
  std::array<ConvAxis, 3> axes_{ConvAxis{}, ConvAxis{}, ConvAxis{}};
  std::array<Resampling, 3> resamplings_{Resampling{}, Resampling{}, Resampling{}};
  std::int64_t groups_ = 1;
  int rank_ = 0;
  Padding rule_ = Padding::valid;  ///< valid adds nothing to the padding in axes_.
  bool flips_filter_ = false;
};

/// A Conv is built by chaining, as in Conv2d{}.stride(2).padding(1). A setter takes one value for all axes, or one for
/// each.
template <int Rank>
class Conv : public AnyConv {
 public:
  constexpr Conv() { rank_ = Rank; }

  /// Takes a Problem's conv, but not a Conv of another rank. It keeps the innermost axes.
  template <class Any, std::enable_if_t<std::is_same_v<Any, AnyConv>, int> = 0>
  constexpr Conv(const Any& other) : AnyConv(other) {
    rank_ = Rank;
    for (int i = 0; i < 3 - Rank; ++i) {
      axes_[static_cast<std::size_t>(i)] = {};
      resamplings_[static_cast<std::size_t>(i)] = {};
    }
  }

  template <class... Ints>
  [[nodiscard]] constexpr Conv stride(Ints... values) const {
    return with(&ConvAxis::stride, values...);
  }

  template <class... Ints>
  [[nodiscard]] constexpr Conv dilation(Ints... values) const {
    return with(&ConvAxis::dilation, values...);
  }

  /// Pads both sides of each axis equally.
  template <class... Ints>
  [[nodiscard]] constexpr Conv padding(Ints... values) const {
    return padding_before(values...).padding_after(values...);
  }

  /// Pads the front, the top and the left.
  template <class... Ints>
  [[nodiscard]] constexpr Conv padding_before(Ints... values) const {
    return explicitly_padded().with(&ConvAxis::pad_before, values...);
  }

  /// Pads the back, the bottom and the right.
  template <class... Ints>
  [[nodiscard]] constexpr Conv padding_after(Ints... values) const {
    return explicitly_padded().with(&ConvAxis::pad_after, values...);
  }

  [[nodiscard]] constexpr Conv padding(Padding rule) const {
    Conv conv = padding(0);
    conv.rule_ = rule;
    return conv;
  }

  template <class... Modes>
  [[nodiscard]] constexpr Conv padding_mode(Modes... modes) const {
    return with(&Resampling::padding_mode, modes...);
  }

  /// Repeats each pixel of the input so many times, before the padding is added.
  template <class... Ints>
  [[nodiscard]] constexpr Conv upsample(Ints... factors) const {
    return with(&Resampling::upsampling, factors...);
  }

  /// Spreads consecutive output channels over blocks of so many pixels, as PyTorch's PixelShuffle does.
  template <class... Ints>
  [[nodiscard]] constexpr Conv pixel_shuffle(Ints... factors) const {
    return with(&Resampling::shuffle, factors...);
  }

  /// Pixels added at the end of a transposed convolution's output. The other calls ignore it, so one Conv serves a
  /// transposed layer and its gradients.
  template <class... Ints>
  [[nodiscard]] constexpr Conv output_padding(Ints... values) const {
    return with(&ConvAxis::output_padding, values...);
  }

  [[nodiscard]] constexpr Conv groups(std::int64_t count) const {
    Conv conv = *this;
    conv.groups_ = count;
    return conv;
  }

  /// True convolution, which walks the filter backwards. The default is cross-correlation, as in every framework.
  [[nodiscard]] constexpr Conv flip_filter(bool flip = true) const {
    Conv conv = *this;
    conv.flips_filter_ = flip;
    return conv;
  }

  [[nodiscard]] constexpr Shape<Rank> output_shape(const Shape<Rank>& x, const Shape<Rank>& w) const {
    return AnyConv::output_shape(x, w);
  }

  [[nodiscard]] constexpr Shape<Rank> transposed_output_shape(const Shape<Rank>& x, const Shape<Rank>& w) const {
    return AnyConv::transposed_output_shape(x, w);
  }

 private:
  template <class Field, class Part, class... Values>
  [[nodiscard]] constexpr Conv with(Field Part::* field, Values... values) const {
    static_assert(((std::is_integral_v<Field> ? std::is_integral_v<Values> : std::is_same_v<Values, Field>) && ...) &&
                      (sizeof...(Values) == 1 || sizeof...(Values) == Rank),
                  "convoy: give one integer (or PaddingMode) for all spatial axes, or one for each, the width last");
    const std::array<Field, sizeof...(Values)> given{static_cast<Field>(values)...};
    Conv conv = *this;
    for (std::size_t i = 0; i < Rank; ++i) {
      if constexpr (std::is_same_v<Part, ConvAxis>) {
        conv.axes_[3 - Rank + i].*field = given[i % given.size()];
      } else {
        conv.resamplings_[3 - Rank + i].*field = given[i % given.size()];
      }
    }
    return conv;
  }

  [[nodiscard]] constexpr Conv explicitly_padded() const {
    Conv conv = *this;
    conv.rule_ = Padding::valid;
    return conv;
  }
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

namespace detail {

/// Keeps the innermost axes.
constexpr AnyConv conv_in_rank(const AnyConv& conv, std::int64_t rank) {
  if (rank == 1) return Conv1d(conv);
  if (rank == 2) return Conv2d(conv);
  return Conv3d(conv);
}

}  // namespace detail

}  // namespace convoy
