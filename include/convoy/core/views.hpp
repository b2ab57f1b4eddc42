// Typed views of the caller's memory. They own nothing and are cheap to copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "convoy/core/descriptor.hpp"

namespace convoy {
namespace detail {

template <class T, class Desc, int Rank>
class View {
 public:
  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] const Desc& desc() const { return desc_; }
  [[nodiscard]] Shape<Rank> shape() const { return desc_.shape; }
  [[nodiscard]] Shape<Rank> strides() const { return desc_.strides; }
  [[nodiscard]] std::size_t span() const { return desc_.span(); }

 protected:
  View(T* data, const Desc& desc) : data_(data), desc_(desc) { desc_.alignment = alignment_of(data); }

  T* data_;
  Desc desc_;
};

}  // namespace detail

/// Activations. In every layout the extents are n, c, and then w, or h, w, or d, h, w. For planning, `data` may be
/// null.
template <class T, Layout Order>
class Tensor : public detail::View<T, TensorDesc, detail::kRankOf<Order>> {
  using Base = detail::View<T, TensorDesc, detail::kRankOf<Order>>;
  using Axes = Shape<detail::kRankOf<Order>>;

 public:
  Tensor(T* data, const Axes& shape) : Base(data, {data_type_of<T>, Order, shape}) {}
  Tensor(T* data, const Axes& shape, const Axes& strides) : Base(data, {data_type_of<T>, Order, shape, strides}) {}

  template <class Mutable, std::enable_if_t<std::is_same_v<const Mutable, T>, int> = 0>
  Tensor(const Tensor<Mutable, Order>& other) : Base(other.data(), other.desc()) {}

  /// The same integers or FP8 values, standing for scale * (element - zero_point).
  [[nodiscard]] Tensor quantized(float scale, std::int32_t zero_point = 0) const {
    static_assert(is_quantized(data_type_of<T>), "convoy: only an integer or FP8 tensor has a scale");
    Tensor view = *this;
    view.desc_.quantization.scale = scale;
    view.desc_.quantization.zero_point = zero_point;
    return view;
  }

  /// The same FP8 values, times a scale that lies in the tensor's kind of memory. Each run reads it, so a graph can
  /// change it. A plan keeps its address.
  [[nodiscard]] Tensor scaled_by(const float* scale) const {
    static_assert(is_fp8(data_type_of<T>), "convoy: only an FP8 tensor has a scale in memory; use quantized()");
    if (scale == nullptr) return defective("scaled by a null pointer; pass the scale's address, to a plan too");
    Tensor view = *this;
    view.desc_.quantization.scale_data = scale;
    return view;
  }

  /// Channels [first, first + count). Writing to slices of one tensor concatenates without a copy.
  [[nodiscard]] Tensor channels(std::int64_t first, std::int64_t count) const {
    const int lanes = this->desc_.lanes;
    if (!has(1, first, count)) {
      return defective("a slice of channels that its tensor does not have; keep first + count within the tensor");
    }
    if (first % lanes != 0 || (count % lanes != 0 && first + count != this->desc_.shape.c())) {
      return defective("a slice that splits a VECT_C group; start and end it at a multiple of the lanes");
    }
    return slice(1, first / lanes, count);
  }

  /// Positions [first, first + count) of the outermost spatial axis: a window of a longer clip or signal.
  [[nodiscard]] Tensor frames(std::int64_t first, std::int64_t count) const {
    if (has(2, first, count)) return slice(2, first, count);
    return defective("a window of frames that its tensor does not have; keep first + count within the tensor");
  }

 private:
  Tensor(T* data, const TensorDesc& desc, std::nullptr_t) : Base(data, desc) {}

  [[nodiscard]] bool has(int axis, std::int64_t first, std::int64_t count) const {
    const std::int64_t total = this->desc_.shape[axis];
    return first >= 0 && count >= 0 && first <= total && count <= total - first;
  }

  [[nodiscard]] Tensor slice(int axis, std::int64_t steps, std::int64_t count) const {
    TensorDesc desc = this->desc_;
    desc.shape[axis] = count;
    T* const data = this->data_;
    return Tensor(data != nullptr ? data + detail::saturating_mul(steps, desc.strides[axis]) : data, desc, nullptr);
  }

  [[nodiscard]] Tensor defective(const char* defect) const {
    Tensor view = *this;
    view.desc_.defect = defect;
    return view;
  }
};

/// Weights. In every layout the extents are k, c/groups, and then s, or r, s, or t, r, s. For planning, `data` may be
/// null.
template <class T, FilterLayout Order>
class Filter : public detail::View<T, FilterDesc, detail::kRankOf<Order>> {
  using Base = detail::View<T, FilterDesc, detail::kRankOf<Order>>;
  using Axes = Shape<detail::kRankOf<Order>>;

 public:
  Filter(T* data, const Axes& shape) : Base(data, {data_type_of<T>, Order, shape}) {}
  Filter(T* data, const Axes& shape, const Axes& strides) : Base(data, {data_type_of<T>, Order, shape, strides}) {}

  template <class Mutable, std::enable_if_t<std::is_same_v<const Mutable, T>, int> = 0>
  Filter(const Filter<Mutable, Order>& other) : Base(other.data(), other.desc()), zero_points_(other.zero_points()) {}

  [[nodiscard]] Filter with_zero_point(std::int32_t zero_point) const {
    static_assert(std::is_integral_v<T>, "convoy: only an integer filter has a zero point");
    Filter view = *this;
    view.desc_.zero_point = zero_point;
    return view;
  }

  /// One zero point for each output channel, in the same kind of memory as the filter.
  [[nodiscard]] Filter with_zero_points(const T* zero_points, std::int64_t count) const {
    static_assert(std::is_integral_v<T>, "convoy: only an integer filter has zero points");
    Filter view = *this;
    view.desc_.channel_zero_points = count;
    view.zero_points_ = zero_points;
    return view;
  }

  [[nodiscard]] const T* zero_points() const { return zero_points_; }

 private:
  const T* zero_points_ = nullptr;
};

}  // namespace convoy
