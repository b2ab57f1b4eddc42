// Extents and strides. Their order is logical and never depends on the layout.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "convoy/core/integer_math.hpp"

namespace convoy {

/// One number for each axis of a tensor with `Rank` spatial axes: n, c, h, w, or for a filter k, c/groups, r, s.
template <int Rank>
class Shape {
 public:
  static constexpr int kAxes = Rank + 2;

  constexpr Shape() = default;

  template <class... Ints, std::enable_if_t<sizeof...(Ints) == kAxes && (std::is_integral_v<Ints> && ...), int> = 0>
  constexpr Shape(Ints... values) : values_{static_cast<std::int64_t>(values)...} {}

  constexpr std::int64_t& operator[](int axis) { return values_[static_cast<std::size_t>(axis)]; }
  constexpr std::int64_t operator[](int axis) const { return values_[static_cast<std::size_t>(axis)]; }

  [[nodiscard]] constexpr std::int64_t n() const { return values_[0]; }
  [[nodiscard]] constexpr std::int64_t c() const { return values_[1]; }
  [[nodiscard]] constexpr std::int64_t h() const { return values_[kAxes - 2]; }
  [[nodiscard]] constexpr std::int64_t w() const { return values_[kAxes - 1]; }

  [[nodiscard]] constexpr std::int64_t k() const { return n(); }
  [[nodiscard]] constexpr std::int64_t r() const { return h(); }
  [[nodiscard]] constexpr std::int64_t s() const { return w(); }

  /// The product of the extents. To size a buffer use the view's span(), which counts gaps and spare lanes too.
  [[nodiscard]] constexpr std::int64_t elements() const {
    std::int64_t product = 1;
    for (const std::int64_t extent : values_) product = detail::saturating_mul(product, extent);
    return product;
  }

  friend bool operator==(const Shape& a, const Shape& b) { return a.values_ == b.values_; }
  friend bool operator!=(const Shape& a, const Shape& b) { return !(a == b); }

 private:
  std::array<std::int64_t, kAxes> values_{};
};

using Shape2d = Shape<2>;

/// Distances in elements, in the order of the extents. With VECT_C, c is the distance between groups of lanes.
using Strides2d = Shape<2>;

template <int Rank>
std::string to_string(const Shape<Rank>& shape) {
  std::string out = "{";
  for (int axis = 0; axis < Shape<Rank>::kAxes; ++axis) out += (axis > 0 ? ", " : "") + std::to_string(shape[axis]);
  return out + "}";
}

}  // namespace convoy
