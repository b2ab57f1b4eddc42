// A plain 2-D convolution by its definition, one output at a time. The GPU's general kernels run this, and
// core/definition.hpp builds on it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/accessors.hpp"
#include "convoy/core/problem.hpp"

namespace convoy::detail {

/// A sum of any length that neither drifts nor wraps. Short runs of products are added in 32 bits, because most GPUs
/// are slow in FP64, and the runs are added in 64.
template <class T>
class LongSum {
 public:
  using Wide = typename Traits<T>::WideAccumulator;

  CONVOY_HOST_DEVICE void add(Accumulator<T> a, Accumulator<T> b) {
    run_ += a * b;
    if (++count_ < kRunProducts) return;
    total_ += run_;
    run_ = 0;
    count_ = 0;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE Wide total() const { return total_ + run_; }

 private:
  static constexpr int kRunProducts = 64;

  Wide total_ = 0;
  Accumulator<T> run_ = 0;
  int count_ = 0;
};

template <class T>
struct DirectSum {
  Geometry g;
  InputAccessor x;
  FilterAccessor w;
  std::int64_t inputs_per_group;
  std::int64_t outputs_per_group;

  DirectSum(const Problem& problem, const Arguments& args)
      : g(geometry_of(problem)),
        x(problem.x, args.x),
        w(problem, args),
        inputs_per_group(g.c / g.groups),
        outputs_per_group(g.k / g.groups) {}

  /// The sum for the output at `at`, or 0 for a spare lane.
  CONVOY_HOST_DEVICE typename LongSum<T>::Wide operator()(const Coordinates& at) const {
    LongSum<T> sum;
    if (at.c >= g.k) return 0;
    const std::int64_t first_channel = g.groups == 1 ? 0 : at.c / outputs_per_group * inputs_per_group;
    const std::int32_t filter_zero = w.zero_point_of(at.c);
    for (std::int64_t r = 0; r < g.r; ++r) {
      const std::int64_t row = at.h * g.rows.stride - g.rows.pad_before + r * g.rows.dilation;
      if (row < 0 || row >= g.h) continue;
      for (std::int64_t s = 0; s < g.s; ++s) {
        const std::int64_t column = at.w * g.columns.stride - g.columns.pad_before + s * g.columns.dilation;
        if (column < 0 || column >= g.w) continue;
        const std::int64_t pixel = x.addressing.offset({at.n, 0, row, column});
        const std::int64_t tap = w.offset({at.c, 0, r, s});
        for (std::int64_t c = 0; c < inputs_per_group; ++c) {
          const auto input = load_factor<T>(x.data, pixel + x.addressing.channel_offset(first_channel + c), x.type,
                                            x.quantization.zero_point);
          const auto weight = load_factor<T>(w.data, tap + w.addressing.channel_offset(c), w.type, filter_zero);
          sum.add(input, weight);
        }
      }
    }
    return sum.total();
  }
};

/// The window whose `tap` lies on `position`. Negative if there is none.
CONVOY_HOST_DEVICE inline std::int64_t window_with(const ConvAxis& axis, std::int64_t position, std::int64_t tap) {
  const std::int64_t start = position + axis.pad_before - tap * axis.dilation;
  if (axis.stride == 1) return start;
  return start % axis.stride == 0 ? start / axis.stride : -1;
}

/// The same for the data gradient and the transposed convolution: each output gathers from the windows that hold it.
template <class T>
struct TransposedSum : DirectSum<T> {
  using DirectSum<T>::DirectSum;

  CONVOY_HOST_DEVICE typename LongSum<T>::Wide operator()(const Coordinates& at) const {
    const Geometry& g = this->g;
    const InputAccessor& x = this->x;
    const FilterAccessor& w = this->w;
    LongSum<T> sum;
    if (at.c >= g.c) return 0;
    const std::int64_t first_channel = at.c / this->inputs_per_group * this->outputs_per_group;
    const std::int64_t channel_in_group = at.c % this->inputs_per_group;
    for (std::int64_t r = 0; r < g.r; ++r) {
      const std::int64_t row = window_with(g.rows, at.h, r);
      if (row < 0 || row >= g.p) continue;
      for (std::int64_t s = 0; s < g.s; ++s) {
        const std::int64_t column = window_with(g.columns, at.w, s);
        if (column < 0 || column >= g.q) continue;
        const std::int64_t pixel = x.addressing.offset({at.n, 0, row, column});
        const std::int64_t tap = w.offset({0, channel_in_group, r, s});
        for (std::int64_t k = first_channel; k < first_channel + this->outputs_per_group; ++k) {
          const auto input =
              load_factor<T>(x.data, pixel + x.addressing.channel_offset(k), x.type, x.quantization.zero_point);
          sum.add(input, load_factor<T>(w.data, tap + k * w.addressing.outer, w.type, w.zero_point));
        }
      }
    }
    return sum.total();
  }
};

template <class T, Pass P>
using OutputSum = std::conditional_t<P == Pass::forward, DirectSum<T>, TransposedSum<T>>;

/// The sums of a filter gradient: one for each weight, then one for each bias. They are numbered with the channels
/// innermost, so that neighbours in the count read side by side in NHWC.
template <class T>
struct GradientSums {
  static_assert(!is_quantized(Traits<T>::kType), "convoy: a filter gradient needs FP32, FP16 or BF16");

  Geometry g;
  InputAccessor x, dy;
  GradientAccessor output;
  std::int64_t inputs_per_group;
  std::int64_t weights, count;

  GradientSums(const Problem& problem, const Arguments& args)
      : g(geometry_of(problem)),
        x(problem.x, args.x),
        dy(problem.y, args.dy),
        output(problem, args),
        inputs_per_group(g.c / g.groups),
        weights(problem.w.shape.with_rank(2).elements()),
        count(weights + (problem.filter_gradient.bias ? g.k : 0)) {}

  /// Every `step`-th term of a sum, along dy's columns or along its rows (those of all images in one count).
  struct Share {
    std::int64_t first = 0, step = 1;
  };

  [[nodiscard]] CONVOY_HOST_DEVICE double sum(std::int64_t index, Share rows, Share columns) const {
    const bool is_bias = index >= weights;
    const Coordinates at = is_bias ? Coordinates{index - weights, 0, 0, 0} : weight_at(index);
    const std::int64_t channel = at.n / (g.k / g.groups) * inputs_per_group + at.c;
    LongSum<T> total;
    for (std::int64_t line = rows.first; line < g.n * g.p; line += rows.step) {
      const std::int64_t n = line / g.p;
      const std::int64_t p = line - n * g.p;
      const std::int64_t row = p * g.rows.stride - g.rows.pad_before + at.h * g.rows.dilation;
      if (!is_bias && (row < 0 || row >= g.h)) continue;
      const std::int64_t dy_row = dy.addressing.offset({n, at.n, p, 0});
      const std::int64_t x_row = is_bias ? 0 : x.addressing.offset({n, channel, row, 0});
      for (std::int64_t q = columns.first; q < g.q; q += columns.step) {
        const std::int64_t column = q * g.columns.stride - g.columns.pad_before + at.w * g.columns.dilation;
        if (!is_bias && (column < 0 || column >= g.w)) continue;
        const float input = is_bias ? 1 : to_float(load_element<T>(x.data, x_row + column * x.addressing.column));
        total.add(input, to_float(load_element<T>(dy.data, dy_row + q * dy.addressing.column)));
      }
    }
    return total.total();
  }

  CONVOY_HOST_DEVICE void store(std::int64_t index, double total) const {
    if (index >= weights) return output.store_bias(index - weights, static_cast<float>(total));
    output.store(weight_at(index), static_cast<float>(total));
  }

 private:
  [[nodiscard]] CONVOY_HOST_DEVICE Coordinates weight_at(std::int64_t index) const {
    const std::int64_t tap = index / inputs_per_group / g.k;
    return {index / inputs_per_group % g.k, index % inputs_per_group, tap / g.s, tap % g.s};
  }
};

/// Numbers the stored elements of y in the order in which they lie, so that neighbours in the count write side by side.
struct OutputOrder {
  std::int64_t inner_channels;  ///< Those inside a pixel: all of them for NHWC, the lanes for VECT_C, 1 for NCHW.
  std::int64_t columns, rows, outer_channels;
  std::int64_t count;

  explicit OutputOrder(const TensorDesc& y) : columns(y.shape.w()), rows(y.shape.h()) {
    const std::int64_t stored_channels = round_up(y.shape.c(), y.lanes);
    inner_channels = y.lanes == 1 && y.strides.c() < y.strides.w() ? stored_channels : y.lanes;
    outer_channels = stored_channels / inner_channels;
    count = y.shape.n() * stored_channels * rows * columns;
  }

  CONVOY_HOST_DEVICE Coordinates operator[](std::int64_t index) const {
    const std::int64_t pixel = index / inner_channels;
    const std::int64_t row = pixel / columns;
    const std::int64_t plane = row / rows;
    return {plane / outer_channels, plane % outer_channels * inner_channels + index % inner_channels, row % rows,
            pixel % columns};
  }
};

}  // namespace convoy::detail
