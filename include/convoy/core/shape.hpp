// Extents and strides. Their order is logical and never depends on the layout.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "convoy/core/integer_math.hpp"

namespace convoy {

/// One number for each axis of a tensor: n, c, then d, h, w. For a filter they are k, c/groups, then t, r, s. With two
/// spatial axes there is no d, and with one no h either. An axis that is not there reads as 1.
class AnyShape {
 public:
  static constexpr int kMostAxes = 5;

  constexpr AnyShape() = default;

  template <class... Ints,
            std::enable_if_t<sizeof...(Ints) >= 3 && sizeof...(Ints) <= kMostAxes && (std::is_integral_v<Ints> && ...),
                             int> = 0>
  constexpr AnyShape(Ints... values) : values_{static_cast<std::int64_t>(values)...}, axes_(sizeof...(Ints)) {}

  /// The number of spatial axes.
  [[nodiscard]] constexpr int rank() const { return axes() - 2; }
  [[nodiscard]] constexpr int axes() const { return static_cast<int>(axes_); }

  constexpr std::int64_t& operator[](int axis) { return values_[static_cast<std::size_t>(axis)]; }
  constexpr std::int64_t operator[](int axis) const { return values_[static_cast<std::size_t>(axis)]; }

  [[nodiscard]] constexpr std::int64_t n() const { return values_[0]; }
  [[nodiscard]] constexpr std::int64_t c() const { return values_[1]; }
  [[nodiscard]] constexpr std::int64_t d() const { return rank() == 3 ? values_[2] : 1; }
  [[nodiscard]] constexpr std::int64_t h() const { return rank() >= 2 ? values_[axes_ - 2] : 1; }
  [[nodiscard]] constexpr std::int64_t w() const { return values_[axes_ - 1]; }

  [[nodiscard]] constexpr std::int64_t k() const { return n(); }
  [[nodiscard]] constexpr std::int64_t t() const { return d(); }
  [[nodiscard]] constexpr std::int64_t r() const { return h(); }
  [[nodiscard]] constexpr std::int64_t s() const { return w(); }

  /// The product of the extents. To size a buffer use the view's span(), which counts gaps and spare lanes too.
  [[nodiscard]] CONVOY_OUT_OF_LINE constexpr std::int64_t elements() const {
    std::int64_t product = 1;
    for (int axis = 0; axis < axes(); ++axis) product = detail::saturating_mul(product, (*this)[axis]);
    return product;
  }

  /// Drops outer spatial axes, or adds them as 1.
  [[nodiscard]] constexpr AnyShape with_rank(int wanted) const {
    if (wanted == 1) return {n(), c(), w()};
    return wanted == 2 ? AnyShape{n(), c(), h(), w()} : AnyShape{n(), c(), d(), h(), w()};
  }

  friend bool operator==(const AnyShape& a, const AnyShape& b) { return a.axes_ == b.axes_ && a.values_ == b.values_; }
  friend bool operator!=(const AnyShape& a, const AnyShape& b) { return !(a == b); }

 private:
  std::array<std::int64_t, kMostAxes> values_{};
  std::size_t axes_ = 4;
};

/// A shape whose rank the compiler checks.
template <int Rank>
class Shape : public AnyShape {
 public:
  static constexpr int kAxes = Rank + 2;

  constexpr Shape() : AnyShape(AnyShape{0, 0, 0, 0, 0}.with_rank(Rank)) {}

  template <class... Ints, std::enable_if_t<sizeof...(Ints) == kAxes && (std::is_integral_v<Ints> && ...), int> = 0>
  constexpr Shape(Ints... values) : AnyShape(values...) {}

  /// Takes a descriptor's shape, but not a Shape of another rank.
  template <class Any, std::enable_if_t<std::is_same_v<Any, AnyShape>, int> = 0>
  constexpr Shape(const Any& shape) : AnyShape(shape.with_rank(Rank)) {}
};

using Shape1d = Shape<1>;
using Shape2d = Shape<2>;
using Shape3d = Shape<3>;

// Distances in elements, in the order of the extents. With VECT_C, c is the distance between groups of lanes.
using Strides1d = Shape<1>;
using Strides2d = Shape<2>;
using Strides3d = Shape<3>;

inline std::string to_string(const AnyShape& shape) {
  std::string out = "{";
  for (int axis = 0; axis < shape.axes(); ++axis) out += (axis > 0 ? ", " : "") + std::to_string(shape[axis]);
  return out + "}";
}

}  // namespace convoy
