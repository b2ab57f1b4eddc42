// The orders in which tensors and filters lie in memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "convoy/core/integer_math.hpp"
#include "convoy/core/shape.hpp"

namespace convoy {

enum class Layout : std::uint8_t { nchw, nhwc, nchw_vect4, nchw_vect32, ncw, nwc, ncdhw, ndhwc };

enum class FilterLayout : std::uint8_t {
  kcrs,
  krsc,
  rsck,
  kcrs_vect4,
  kcrs_vect32,
  kcs,
  ksc,
  sck,
  kctrs,
  ktrsc,
  trsck
};

// NOLINTBEGIN(readability-identifier-naming): the names by which the field knows them
inline constexpr Layout NCHW = Layout::nchw;
inline constexpr Layout NHWC = Layout::nhwc;
inline constexpr Layout NCHW_VECT_C4 = Layout::nchw_vect4;
inline constexpr Layout NCHW_VECT_C32 = Layout::nchw_vect32;
inline constexpr Layout NCW = Layout::ncw;
inline constexpr Layout NWC = Layout::nwc;
inline constexpr Layout NCDHW = Layout::ncdhw;
inline constexpr Layout NDHWC = Layout::ndhwc;

inline constexpr FilterLayout KCRS = FilterLayout::kcrs;  ///< PyTorch and ONNX.
inline constexpr FilterLayout KRSC = FilterLayout::krsc;  ///< cuDNN's channels-last.
inline constexpr FilterLayout RSCK = FilterLayout::rsck;  ///< TensorFlow.
inline constexpr FilterLayout KCRS_VECT_C4 = FilterLayout::kcrs_vect4;
inline constexpr FilterLayout KCRS_VECT_C32 = FilterLayout::kcrs_vect32;
inline constexpr FilterLayout KCS = FilterLayout::kcs;
inline constexpr FilterLayout KSC = FilterLayout::ksc;
inline constexpr FilterLayout SCK = FilterLayout::sck;
inline constexpr FilterLayout KCTRS = FilterLayout::kctrs;
inline constexpr FilterLayout KTRSC = FilterLayout::ktrsc;
inline constexpr FilterLayout TRSCK = FilterLayout::trsck;
// NOLINTEND(readability-identifier-naming)

namespace detail {

enum class AxisOrder : std::uint8_t { channels_first, channels_last, filters_last };

struct LayoutTraits {
  const char* name;
  int rank;
  AxisOrder order;
  int lanes = 1;  ///< Channels stored together, inside all the axes.

  /// The axis at this place, counted from the innermost.
  [[nodiscard]] constexpr int axis_at(int place, int axes) const {
    if (order == AxisOrder::channels_first) return axes - 1 - place;
    if (order == AxisOrder::filters_last) return place < 2 ? place : axes + 1 - place;
    if (place == 0) return 1;
    return place == axes - 1 ? 0 : axes - place;
  }
};

// These two tables follow their enumerations.
inline constexpr std::array<LayoutTraits, 8> kTensorLayouts{{
    {"nchw", 2, AxisOrder::channels_first},
    {"nhwc", 2, AxisOrder::channels_last},
    {"nchw_vect4", 2, AxisOrder::channels_first, 4},
    {"nchw_vect32", 2, AxisOrder::channels_first, 32},
    {"ncw", 1, AxisOrder::channels_first},
    {"nwc", 1, AxisOrder::channels_last},
    {"ncdhw", 3, AxisOrder::channels_first},
    {"ndhwc", 3, AxisOrder::channels_last},
}};

inline constexpr std::array<LayoutTraits, 11> kFilterLayouts{{
    {"kcrs", 2, AxisOrder::channels_first},
    {"krsc", 2, AxisOrder::channels_last},
    {"rsck", 2, AxisOrder::filters_last},
    {"kcrs_vect4", 2, AxisOrder::channels_first, 4},
    {"kcrs_vect32", 2, AxisOrder::channels_first, 32},
    {"kcs", 1, AxisOrder::channels_first},
    {"ksc", 1, AxisOrder::channels_last},
    {"sck", 1, AxisOrder::filters_last},
    {"kctrs", 3, AxisOrder::channels_first},
    {"ktrsc", 3, AxisOrder::channels_last},
    {"trsck", 3, AxisOrder::filters_last},
}};

constexpr LayoutTraits traits_of(Layout layout) {
  return kTensorLayouts[static_cast<std::size_t>(layout) % kTensorLayouts.size()];
}

constexpr LayoutTraits traits_of(FilterLayout layout) {
  return kFilterLayouts[static_cast<std::size_t>(layout) % kFilterLayouts.size()];
}

/// The extents that the strides count: with lanes, axis 1 counts groups of channels.
constexpr AnyShape strided_extents(AnyShape shape, int lanes) {
  if (lanes > 1) shape[1] = ceil_div(clamp_size(shape[1]), lanes);
  return shape;
}

CONVOY_OUT_OF_LINE constexpr AnyShape packed_strides(const AnyShape& shape, const LayoutTraits& layout) {
  const AnyShape extents = strided_extents(shape, layout.lanes);
  AnyShape strides = shape;
  std::int64_t stride = layout.lanes;
  for (int place = 0; place < shape.axes(); ++place) {
    const int axis = layout.axis_at(place, shape.axes());
    strides[axis] = stride;
    stride = saturating_mul(stride, extents[axis]);
  }
  return strides;
}

template <auto AnyLayout>
inline constexpr int kRankOf = traits_of(AnyLayout).rank;

}  // namespace detail

/// The layout of that rank with the same order, such as NDHWC for NHWC and 3. The VECT_C layouts exist only in 2-D, and
/// stay as they are.
template <class AnyLayout, std::enable_if_t<std::is_enum_v<AnyLayout>, int> = 0>
constexpr AnyLayout with_rank(AnyLayout layout, int rank) {
  const detail::LayoutTraits given = detail::traits_of(layout);
  for (std::size_t index = 0; index < detail::kFilterLayouts.size(); ++index) {
    const detail::LayoutTraits other = detail::traits_of(static_cast<AnyLayout>(index));
    if (other.rank == rank && other.order == given.order && other.lanes == given.lanes)
      return static_cast<AnyLayout>(index);
  }
  return layout;
}

constexpr const char* to_string(Layout layout) { return detail::traits_of(layout).name; }
constexpr const char* to_string(FilterLayout layout) { return detail::traits_of(layout).name; }

}  // namespace convoy
