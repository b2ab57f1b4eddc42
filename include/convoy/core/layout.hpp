// The orders in which tensors and filters lie in memory.
#pragma once

#include <array>
#include <cstdint>

#include "convoy/core/integer_math.hpp"
#include "convoy/core/shape.hpp"

namespace convoy {

enum class Layout : std::uint8_t { nchw, nhwc, nchw_vect4, nchw_vect32 };
enum class FilterLayout : std::uint8_t { kcrs, krsc, rsck, kcrs_vect4, kcrs_vect32 };

// NOLINTBEGIN(readability-identifier-naming): the names by which the field knows them
inline constexpr Layout NCHW = Layout::nchw;
inline constexpr Layout NHWC = Layout::nhwc;
inline constexpr Layout NCHW_VECT_C4 = Layout::nchw_vect4;
inline constexpr Layout NCHW_VECT_C32 = Layout::nchw_vect32;

inline constexpr FilterLayout KCRS = FilterLayout::kcrs;  ///< PyTorch and ONNX.
inline constexpr FilterLayout KRSC = FilterLayout::krsc;  ///< cuDNN's channels-last.
inline constexpr FilterLayout RSCK = FilterLayout::rsck;  ///< TensorFlow.
inline constexpr FilterLayout KCRS_VECT_C4 = FilterLayout::kcrs_vect4;
inline constexpr FilterLayout KCRS_VECT_C32 = FilterLayout::kcrs_vect32;
// NOLINTEND(readability-identifier-naming)

namespace detail {

struct LayoutTraits {
  const char* name;
  std::array<int, 4> inner_to_outer;
  int lanes;  ///< Channels stored together, inside all four axes.
};

constexpr LayoutTraits traits_of(Layout layout) {
  switch (layout) {
    case Layout::nhwc: return {"nhwc", {1, 3, 2, 0}, 1};
    case Layout::nchw_vect4: return {"nchw_vect4", {3, 2, 1, 0}, 4};
    case Layout::nchw_vect32: return {"nchw_vect32", {3, 2, 1, 0}, 32};
    default: return {"nchw", {3, 2, 1, 0}, 1};
  }
}

constexpr LayoutTraits traits_of(FilterLayout layout) {
  switch (layout) {
    case FilterLayout::krsc: return {"krsc", {1, 3, 2, 0}, 1};
    case FilterLayout::rsck: return {"rsck", {0, 1, 3, 2}, 1};
    case FilterLayout::kcrs_vect4: return {"kcrs_vect4", {3, 2, 1, 0}, 4};
    case FilterLayout::kcrs_vect32: return {"kcrs_vect32", {3, 2, 1, 0}, 32};
    default: return {"kcrs", {3, 2, 1, 0}, 1};
  }
}

/// The extents that the strides count: with lanes, axis 1 counts groups of channels.
constexpr Shape2d strided_extents(Shape2d shape, int lanes) {
  if (lanes > 1) shape[1] = ceil_div(clamp_size(shape[1]), lanes);
  return shape;
}

constexpr Strides2d packed_strides(const Shape2d& shape, const LayoutTraits& layout) {
  const Shape2d extents = strided_extents(shape, layout.lanes);
  Strides2d strides;
  std::int64_t stride = layout.lanes;
  for (const int axis : layout.inner_to_outer) {
    strides[axis] = stride;
    stride = saturating_mul(stride, extents[axis]);
  }
  return strides;
}

}  // namespace detail

constexpr const char* to_string(Layout layout) { return detail::traits_of(layout).name; }
constexpr const char* to_string(FilterLayout layout) { return detail::traits_of(layout).name; }

}  // namespace convoy
