// The correction for an input's zero point. The kernels sum stored integers, with 0 for padding, so each sum is too
// large by the zero point times the weights whose taps fall inside the image. Outputs near a border have different such
// taps, so there is a sum of weights for each class of position and each output channel.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Along one axis: each output whose window crosses a border is a class of its own, and those between them are one.
struct AxisClasses {
  int first_inside = 0, end_inside = 0, count = 0;

  AxisClasses() = default;
  AxisClasses(const ConvAxis& axis, std::int64_t input, std::int64_t taps, std::int64_t outputs) {
    const std::int64_t room = input + axis.pad_before - axis.window(taps);
    first_inside = static_cast<int>(std::min(outputs, ceil_div(axis.pad_before, axis.stride)));
    end_inside =
        static_cast<int>(std::clamp<std::int64_t>(room < 0 ? 0 : room / axis.stride + 1, first_inside, outputs));
    count = first_inside + 1 + static_cast<int>(outputs) - end_inside;
  }

  [[nodiscard]] CONVOY_DEVICE int class_of(int output) const {
    return output < end_inside ? min(output, first_inside) : first_inside + 1 + output - end_inside;
  }

  [[nodiscard]] CONVOY_DEVICE int member_of(int index) const {
    return index <= first_inside ? index : end_inside + index - first_inside - 1;
  }
};

struct BorderClasses {
  AxisClasses rows, columns;

  BorderClasses() = default;
  explicit BorderClasses(const Geometry& g) : rows(g.rows, g.h, g.r, g.p), columns(g.columns, g.w, g.s, g.q) {}

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const { return std::int64_t{rows.count} * columns.count; }

  [[nodiscard]] CONVOY_DEVICE int class_of(int row, int column) const {
    return rows.class_of(row) * columns.count + columns.class_of(column);
  }
};

/// It wraps, as the accumulators do, and a corrected sum that fits in 32 bits comes out exact.
struct ZeroPointCorrection {
  /// [class][k], and after the classes the sum of all the weights. Null if the accumulators need no correction. Under
  /// a dependent launch the kernel just ahead may be writing it, so it must not be read through the read-only cache.
  const std::int32_t* sums;
  int channels, classes;
  std::int32_t zero_point;
  std::int32_t lowered_by;  ///< What the kernel took from every input, padding included, before it multiplied.
  BorderClasses borders;

  /// What to add to an accumulator, in a kernel that lowers nothing.
  [[nodiscard]] CONVOY_DEVICE std::uint32_t for_zero_point(int border_class, int k) const {
    return static_cast<std::uint32_t>(-zero_point) * sums[border_class * channels + k];
  }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t of(int border_class, int k) const {
    return for_zero_point(border_class, k) + static_cast<std::uint32_t>(lowered_by) * sums[classes * channels + k];
  }
};

/// One warp adds up each of ZeroPointCorrection::sums.
template <int>
__global__ void border_sums_kernel(const Geometry g, const BorderClasses classes, const FilterAccessor w,
                                   std::int32_t* const sums) {
  for (std::int64_t entry = first_item() / kWarpSize; entry < (classes.count() + 1) * g.k;
       entry += item_step() / kWarpSize) {
    const auto index = static_cast<int>(entry / g.k);
    const std::int64_t top = classes.rows.member_of(index / classes.columns.count) * g.rows.stride - g.rows.pad_before;
    const std::int64_t left =
        classes.columns.member_of(index % classes.columns.count) * g.columns.stride - g.columns.pad_before;
    int sum = 0;
    for (int r = 0; r < g.r; ++r) {
      for (int s = 0; s < g.s; ++s) {
        const std::int64_t row = top + r * g.rows.dilation;
        const std::int64_t column = left + s * g.columns.dilation;
        if (index < classes.count() && (row < 0 || row >= g.h || column < 0 || column >= g.w)) continue;
        for (std::int64_t c = threadIdx.x % kWarpSize; c < g.c; c += kWarpSize) {
          sum += load_element<std::int8_t>(w.data, w.offset({entry % g.k, c, r, s}));
        }
      }
    }
    for (int step = kWarpSize / 2; step > 0; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
    if (threadIdx.x % kWarpSize == 0) sums[entry] = sum;
  }
}

CONVOY_END_PER_FILE
