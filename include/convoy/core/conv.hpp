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

/// A Conv is built by chaining, as in Conv2d{}.stride(2).padding(1). A setter takes one value for all axes, or one for
/// each.
template <int Rank>
class Conv {
 public:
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

  /// Pads the top and the left.
  template <class... Ints>
  [[nodiscard]] constexpr Conv padding_before(Ints... values) const {
    return explicitly_padded().with(&ConvAxis::pad_before, values...);
  }

  /// Pads the bottom and the right.
  template <class... Ints>
  [[nodiscard]] constexpr Conv padding_after(Ints... values) const {
    return explicitly_padded().with(&ConvAxis::pad_after, values...);
  }

  [[nodiscard]] constexpr Conv padding(Padding rule) const {
    Conv conv = padding(0);
    conv.rule_ = rule;
    return conv;
  }

  /// Rows and columns added at the end of a transposed convolution's output. The other calls ignore it, so one Conv
  /// serves a transposed layer and its gradients.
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

  [[nodiscard]] constexpr std::int64_t group_count() const { return groups_; }
  [[nodiscard]] constexpr Padding padding_rule() const { return rule_; }
  [[nodiscard]] constexpr bool flips_filter() const { return flips_filter_; }

  /// Spatial axis `index`, outermost first, for an input and a filter of these extents.
  [[nodiscard]] constexpr ConvAxis axis(int index, const Shape<Rank>& x, const Shape<Rank>& w) const {
    ConvAxis result = axes_[static_cast<std::size_t>(index)];
    if (rule_ == Padding::valid || result.stride <= 0) return result;
    const std::int64_t input = detail::clamp_size(x[index + 2]);
    const std::int64_t last_start = detail::saturating_mul(detail::ceil_div(input, result.stride) - 1, result.stride);
    const std::int64_t total = std::max<std::int64_t>(0, last_start + result.window(w[index + 2]) - input);
    result.pad_before = rule_ == Padding::same_upper ? total / 2 : total - total / 2;
    result.pad_after = total - result.pad_before;
    return result;
  }

  /// This is safe on any input: an impossible axis gets extent 0, and the call that is given it explains what is wrong.
  [[nodiscard]] constexpr Shape<Rank> output_shape(const Shape<Rank>& x, const Shape<Rank>& w) const {
    Shape<Rank> y;
    y[0] = x.n();
    y[1] = w.k();
    for (int i = 0; i < Rank; ++i) y[i + 2] = axis(i, x, w).outputs(x[i + 2], w[i + 2]);
    return y;
  }

  /// Gives the output's extents for conv_transpose2d, whose filter is {x's channels, y's channels / groups, r, s}. SAME
  /// gives input * stride outputs.
  [[nodiscard]] constexpr Shape<Rank> transposed_output_shape(const Shape<Rank>& x, const Shape<Rank>& w) const {
    Shape<Rank> y;
    y[0] = x.n();
    y[1] = detail::saturating_mul(w.c(), groups_);
    for (int i = 0; i < Rank; ++i) {
      const ConvAxis& along = axes_[static_cast<std::size_t>(i)];
      y[i + 2] = rule_ == Padding::valid ? along.transposed_outputs(x[i + 2], w[i + 2])
                                         : detail::saturating_mul(x[i + 2], along.stride);
    }
    return y;
  }

 private:
  template <class... Ints>
  [[nodiscard]] constexpr Conv with(std::int64_t ConvAxis::* field, Ints... values) const {
    static_assert((std::is_integral_v<Ints> && ...) && (sizeof...(Ints) == 1 || sizeof...(Ints) == Rank),
                  "convoy: give one integer for all spatial axes, or one for each (height, width)");
    const std::array<std::int64_t, sizeof...(Ints)> given{static_cast<std::int64_t>(values)...};
    Conv conv = *this;
    for (std::size_t i = 0; i < Rank; ++i) conv.axes_[i].*field = given[i % given.size()];
    return conv;
  }

  [[nodiscard]] constexpr Conv explicitly_padded() const {
    Conv conv = *this;
    conv.rule_ = Padding::valid;
    return conv;
  }

  std::array<ConvAxis, Rank> axes_{};
  std::int64_t groups_ = 1;
  Padding rule_ = Padding::valid;  ///< valid adds nothing to the padding in axes_.
  bool flips_filter_ = false;
};

using Conv2d = Conv<2>;

}  // namespace convoy
