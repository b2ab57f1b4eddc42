// A convolution by its definition, one output at a time. The general kernels of the CPU and the GPU both run this.
#pragma once

#include <cmath>
#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/core/problem.hpp"

namespace convoy::detail {

/// Integer sums wrap, as tensor cores do. Signed overflow would be undefined.
CONVOY_HOST_DEVICE inline std::int32_t multiply_add(std::int32_t a, std::int32_t b, std::int32_t sum) {
  return static_cast<std::int32_t>(static_cast<std::uint32_t>(a * b) + static_cast<std::uint32_t>(sum));
}

CONVOY_HOST_DEVICE inline float multiply_add(float a, float b, float sum) { return a * b + sum; }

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
  CONVOY_HOST_DEVICE Accumulator<T> operator()(const Coordinates& at) const {
    Accumulator<T> sum = 0;
    if (at.c >= g.k) return sum;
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
          sum = multiply_add(input, weight, sum);
        }
      }
    }
    return sum;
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
