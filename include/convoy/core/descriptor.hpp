// Tensors and filters described by values, without their address: what a plan is made from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "convoy/core/convert.hpp"
#include "convoy/core/data_type.hpp"
#include "convoy/core/layout.hpp"
#include "convoy/core/shape.hpp"

namespace convoy {

/// What tensors and filters have in common: where each element lies.
struct ArrayDesc {
  DataType type = DataType::fp32;
  Shape2d shape;
  Strides2d strides;
  int lanes = 1;                           ///< 4 or 32 for VECT_C. Set by the layout.
  int alignment = detail::kFullAlignment;  ///< Of the address, in bytes. A plan refuses less.

  [[nodiscard]] bool empty() const { return shape.elements() == 0; }

  /// Elements from the first to the last, gaps and spare lanes included: the size of a buffer that holds the array.
  [[nodiscard]] std::size_t span() const {
    if (empty()) return 0;
    const Shape2d extents = detail::strided_extents(shape, lanes);
    std::int64_t elements = lanes;
    for (int axis = 0; axis < Shape2d::kAxes; ++axis) {
      elements = detail::saturating_add(elements, detail::saturating_mul(extents[axis] - 1, strides[axis]));
    }
    return static_cast<std::size_t>(elements);
  }

  [[nodiscard]] std::size_t span_bytes() const { return span() * static_cast<std::size_t>(size_of(type)); }

 protected:
  ArrayDesc() = default;
  ArrayDesc(DataType element, const detail::LayoutTraits& layout, const Shape2d& extents,
            const std::optional<Strides2d>& given)
      : type(element),
        shape(extents),
        strides(given ? *given : detail::packed_strides(extents, layout)),
        lanes(layout.lanes) {}
};

struct TensorDesc : ArrayDesc {
  Layout layout = Layout::nchw;
  Quantization quantization;     ///< For integer types only.
  const char* defect = nullptr;  ///< Set by a slice that does not exist, so that the call it is passed to can refuse.

  TensorDesc() = default;

  /// The array is packed, unless strides are given.
  TensorDesc(DataType element, Layout order, const Shape2d& extents, const std::optional<Strides2d>& given = {})
      : ArrayDesc(element, detail::traits_of(order), extents, given), layout(order) {}
};

struct FilterDesc : ArrayDesc {
  FilterLayout layout = FilterLayout::kcrs;
  std::int32_t zero_point = 0;                      ///< For integer types only.
  std::optional<std::int64_t> channel_zero_points;  ///< The length of an array that replaces zero_point.

  FilterDesc() = default;

  /// The array is packed, unless strides are given.
  FilterDesc(DataType element, FilterLayout order, const Shape2d& extents, const std::optional<Strides2d>& given = {})
      : ArrayDesc(element, detail::traits_of(order), extents, given), layout(order) {}

  [[nodiscard]] bool has_zero_point() const { return zero_point != 0 || channel_zero_points.has_value(); }
};

}  // namespace convoy
