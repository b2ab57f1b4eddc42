// Tensors and filters described by values, without their address: what a plan is made from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "convoy/core/convert.hpp"
#include "convoy/core/data_type.hpp"
#include "convoy/core/layout.hpp"
#include "convoy/core/shape.hpp"

namespace convoy {

/// What tensors and filters have in common: where each element lies.
struct ArrayDesc {
  DataType type = DataType::fp32;
  AnyShape shape;
  AnyShape strides;
  int lanes = 1;                           ///< 4 or 32 for VECT_C. Set by the layout.
  int alignment = detail::kFullAlignment;  ///< Of the address, in bytes. A plan refuses less.

  [[nodiscard]] bool empty() const { return shape.elements() == 0; }

  /// Elements from the first to the last, gaps and spare lanes included: the size of a buffer that holds the array.
  [[nodiscard]] CONVOY_OUT_OF_LINE std::size_t span() const {
    if (empty()) return 0;
    const AnyShape extents = detail::strided_extents(shape, lanes);
    std::int64_t elements = lanes;
    for (int axis = 0; axis < shape.axes(); ++axis) {
      elements = detail::saturating_add(elements, detail::saturating_mul(extents[axis] - 1, strides[axis]));
    }
    return static_cast<std::size_t>(elements);
  }

  [[nodiscard]] std::size_t span_bytes() const { return span() * static_cast<std::size_t>(size_of(type)); }

 protected:
  ArrayDesc() = default;
  ArrayDesc(DataType element, const detail::LayoutTraits& layout, const AnyShape& extents,
            const std::optional<AnyShape>& given)
      : type(element),
        shape(extents),
        strides(given ? *given : detail::packed_strides(extents, layout)),
        lanes(layout.lanes) {}
};

struct TensorDesc : ArrayDesc {
  Layout layout = Layout::nchw;
  Quantization quantization;     ///< For integer and FP8 types only.
  const char* defect = nullptr;  ///< Set by a slice that does not exist, so that the call it is passed to can refuse.

  TensorDesc() = default;

  /// The array is packed, unless strides are given.
  TensorDesc(DataType element, Layout order, const AnyShape& extents, const std::optional<AnyShape>& given = {})
      : ArrayDesc(element, detail::traits_of(order), extents, given), layout(order) {}
};

struct FilterDesc : ArrayDesc {
  FilterLayout layout = FilterLayout::kcrs;
  std::int32_t zero_point = 0;                      ///< For integer types only.
  std::optional<std::int64_t> channel_zero_points;  ///< The length of an array that replaces zero_point.

  FilterDesc() = default;

  /// The array is packed, unless strides are given.
  FilterDesc(DataType element, FilterLayout order, const AnyShape& extents, const std::optional<AnyShape>& given = {})
      : ArrayDesc(element, detail::traits_of(order), extents, given), layout(order) {}

  [[nodiscard]] bool has_zero_point() const { return zero_point != 0 || channel_zero_points.has_value(); }
};

namespace detail {

/// The same elements as an array of another rank. Lowering the rank keeps the first position of the axes that go.
template <class Desc, std::enable_if_t<std::is_base_of_v<ArrayDesc, Desc>, int> = 0>
Desc with_rank(Desc desc, int rank) {
  const int given = desc.shape.rank();
  desc.layout = with_rank(desc.layout, rank);
  desc.shape = desc.shape.with_rank(rank);
  desc.strides = desc.strides.with_rank(rank);
  for (int axis = rank + 1 - given; axis >= 2; --axis) {  // A new axis gets the stride that packing would give it.
    desc.strides[axis] = saturating_mul(desc.strides[axis + 1], desc.shape[axis + 1]);
  }
  return desc;
}

/// Whether each of the array's images, or filters, is one run of memory in this layout's order.
inline bool is_packed_as(const ArrayDesc& array, Layout layout) {
  const AnyShape packed = packed_strides(array.shape, traits_of(layout));
  for (int axis = 1; axis < array.shape.axes(); ++axis) {
    if (array.shape[axis] > 1 && array.strides[axis] != packed[axis]) return false;
  }
  return array.lanes == 1;
}

/// Whether two axes step through memory as one axis would.
inline bool can_join(const ArrayDesc& desc, int outer, int inner) {
  return desc.shape[outer] == 1 || desc.shape[inner] == 1 ||
         desc.strides[outer] == saturating_mul(desc.strides[inner], desc.shape[inner]);
}

/// Makes such a pair into the axis `kept`, which is one of the two. The other is left with extent 1.
inline void join(ArrayDesc& desc, int outer, int inner, int kept) {
  const std::int64_t extent = desc.shape[outer] * desc.shape[inner];
  desc.strides[kept] = desc.strides[desc.shape[inner] == 1 ? outer : inner];
  desc.shape[outer] = desc.shape[inner] = 1;
  desc.shape[kept] = extent;
}

/// Whether the rows of all an array's frames are evenly spaced, so that frames_as_rows() can describe it.
inline bool has_even_rows(const ArrayDesc& desc) { return desc.shape.rank() < 3 || can_join(desc, 2, 3); }

/// A 2-D array in which the frames of a 3-D one lie one below the other.
template <class Desc>
Desc frames_as_rows(Desc desc) {
  if (desc.shape.rank() == 3) join(desc, 2, 3, 3);
  return with_rank(desc, 2);
}

/// The address `bytes` further on. Null, which an empty or absent array has, stays null.
template <class Void>
CONVOY_HOST_DEVICE Void* at_byte(Void* data, std::int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
  return data == nullptr ? data : static_cast<Byte*>(data) + bytes;
}

/// The address `elements` further on.
template <class Void>
Void* advanced(Void* data, std::int64_t elements, DataType type) {
  return at_byte(data, elements * size_of(type));
}

}  // namespace detail
}  // namespace convoy
