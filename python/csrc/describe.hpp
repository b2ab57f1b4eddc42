// PyTorch's tensors and geometry as convoy's descriptors. Tensors are passed on with their strides, so none is copied.
#pragma once

#include <ATen/core/Tensor.h>
#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <string>

#include "processor.hpp"

namespace convoy_torch {

using at::Tensor;

template <class... Parts>
convoy::Status unsupported(const Parts&... parts) {
  return {convoy::StatusCode::unsupported, c10::str(parts...)};
}

inline convoy::Status check_type(at::ScalarType type) {
  if (type == at::kFloat || type == at::kHalf || type == at::kBFloat16) return {};
  return unsupported("the type is ", c10::getDtypeNames(type).first, ", not float32, float16 or bfloat16");
}

/// The type has passed check_type().
inline convoy::DataType type_of(at::ScalarType type) {
  if (type == at::kHalf) return convoy::DataType::fp16;
  return type == at::kBFloat16 ? convoy::DataType::bf16 : convoy::DataType::fp32;
}

/// Whether these can be described as the tensors of one convolution. The library checks the rest.
inline convoy::Status check_operands(const Tensor& x, std::initializer_list<const Tensor*> others) {
  CONVOY_TRY(check_device(x.device()));
  CONVOY_TRY(check_type(x.scalar_type()));
  if (x.dim() < 3 || x.dim() > 5) return unsupported("the input has ", x.dim(), " axes, not 3, 4 or 5");
  if (x.numel() == 0) return unsupported("the input is empty");
  for (const Tensor* other : others) {
    if (other->device() != x.device() || other->dtype() != x.dtype() || other->dim() != x.dim()) {
      return unsupported("the operands differ in their device, type or number of axes");
    }
  }
  return {};
}

/// There are 3, 4 or 5 values.
inline convoy::AnyShape shape_of(at::IntArrayRef values) {
  convoy::AnyShape shape = convoy::AnyShape{}.with_rank(static_cast<int>(values.size()) - 2);
  for (int axis = 0; axis < shape.axes(); ++axis) shape[axis] = values[axis];
  return shape;
}

inline at::DimVector sizes_of(const convoy::AnyShape& shape) {
  at::DimVector sizes;
  for (int axis = 0; axis < shape.axes(); ++axis) sizes.push_back(shape[axis]);
  return sizes;
}

/// With an extent of 1 a tensor may be packed in both layouts and have any stride there, so `usual` is tried first.
template <class Desc, class Layout>
Desc describe(const Tensor& tensor, Layout usual, Layout channels_first, Layout channels_last) {
  const convoy::AnyShape shape = shape_of(tensor.sizes()), strides = shape_of(tensor.strides());
  const auto packed = [&](Layout layout) {
    return Desc(type_of(tensor.scalar_type()), convoy::with_rank(layout, shape.rank()), shape);
  };
  const auto fits = [&](const Desc& desc) {
    for (int axis = 0; axis < shape.axes(); ++axis) {
      if (shape[axis] > 1 && desc.strides[axis] != strides[axis]) return false;
    }
    return true;
  };
  Desc desc = packed(usual);
  if (!fits(desc)) desc = packed(strides.c() == 1 && shape.c() > 1 ? channels_last : channels_first);
  if (!fits(desc)) desc.strides = strides;
  desc.alignment = static_cast<int>(std::gcd(reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()), 16U));
  return desc;
}

inline convoy::TensorDesc activations(const Tensor& tensor, bool usually_channels_last) {
  return describe<convoy::TensorDesc>(tensor, usually_channels_last ? convoy::NHWC : convoy::NCHW, convoy::NCHW,
                                      convoy::NHWC);
}

inline convoy::FilterDesc filter(const Tensor& tensor, bool usually_channels_last) {
  return describe<convoy::FilterDesc>(tensor, usually_channels_last ? convoy::KRSC : convoy::KCRS, convoy::KCRS,
                                      convoy::KRSC);
}

/// A convolution's geometry as PyTorch gives it: each list has one number for all the spatial axes, or one for each.
struct Geometry {
  at::IntArrayRef stride, padding_before, padding_after, dilation;
  bool transposed = false;
  at::IntArrayRef output_padding;
  std::int64_t groups = 1;

  convoy::Status check(std::int64_t rank) const {
    for (const at::IntArrayRef list : {stride, padding_before, padding_after, dilation, output_padding}) {
      if (list.size() != 1 && static_cast<std::int64_t>(list.size()) != rank) {
        return unsupported("the geometry has ", list, " for ", rank, " spatial axes");
      }
    }
    return {};
  }

  /// Its outer axes mean nothing for a lower rank, and conv_in_rank() drops them.
  [[nodiscard]] convoy::Conv3d conv() const {
    const auto s = axes(stride), b = axes(padding_before), a = axes(padding_after), d = axes(dilation);
    const auto o = axes(output_padding);
    return convoy::Conv3d{}
        .stride(s[0], s[1], s[2])
        .padding_before(b[0], b[1], b[2])
        .padding_after(a[0], a[1], a[2])
        .dilation(d[0], d[1], d[2])
        .output_padding(o[0], o[1], o[2])
        .groups(groups);
  }

  /// The depth, the height and the width, of a list that has passed check().
  static std::array<std::int64_t, 3> axes(at::IntArrayRef list) {
    std::array<std::int64_t, 3> values{list[0], list[0], list[0]};
    std::copy_backward(list.begin(), list.end(), values.end());
    return values;
  }
};

using convoy::detail::conv_in_rank;

}  // namespace convoy_torch
