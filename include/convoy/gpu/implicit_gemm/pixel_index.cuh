// The product's columns are the output pixels of all images, counted in order.
#pragma once

#include <cstdint>

#include "convoy/core/problem.hpp"
#include "convoy/gpu/primitives/divisor.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

/// In elements. A tensor map's strides end at 2^40 bytes.
inline constexpr std::int64_t kLongestMappedStride = std::int64_t{1} << 37;

struct PixelPlace {
  int n, row, column;
};

struct PixelIndex {
  Divisor columns, rows;
  int count;
  int row_stride, column_stride, pad_top, pad_left;

  explicit PixelIndex(const Geometry& g)
      : columns(g.q),
        rows(g.p),
        count(static_cast<int>(g.n * g.p * g.q)),
        row_stride(static_cast<int>(g.rows.stride)),
        column_stride(static_cast<int>(g.columns.stride)),
        pad_top(static_cast<int>(g.rows.pad_before)),
        pad_left(static_cast<int>(g.columns.pad_before)) {}

  [[nodiscard]] CONVOY_DEVICE PixelPlace output(int pixel) const {
    const Quotient across = columns.divide(pixel);
    const Quotient down = rows.divide(across.quotient);
    return {down.quotient, down.remainder, across.remainder};
  }

  /// The corner of the pixel's window in the input, negative within the padding.
  [[nodiscard]] CONVOY_DEVICE PixelPlace window(int pixel) const {
    const PixelPlace at = output(pixel);
    return {at.n, at.row * row_stride - pad_top, at.column * column_stride - pad_left};
  }
};

/// The elements from one pixel to the next, if that is the same across rows and images. Otherwise 0.
inline std::int64_t pixel_pitch(const ArrayDesc& a) {
  std::int64_t pitch = 0;
  std::int64_t pixels = 1;
  for (const int axis : {3, 2, 0}) {
    if (a.shape[axis] == 1) continue;
    if (pixels == 1) pitch = a.strides[axis];
    if (a.strides[axis] != saturating_mul(pitch, pixels)) return 0;
    pixels *= a.shape[axis];
  }
  return pixels == 1 ? round_up(a.shape.c(), kFullAlignment) : pitch;
}

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
