// A first layer as a matrix product, which another family's kernel computes as a 1 x 1 layer. That suits layers whose
// windows overlap little, such as patch embeddings, and gradients, where 1 to 4 channels would fill no MMA.
//
//   forward           matrix = unfold(x), then y = epilogue(matrix * unfold(w))
//   data gradient     matrix = dy * unfold(w), then dx = epilogue(fold(matrix))
//   filter gradient   matrix = unfold(x), then dw = fold(transpose(dy) * matrix)
//
// Where a gradient's matrix would pass the workspace's cap, it is made for one part of the batch at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/gpu/few_channel/patch.cuh"
#include "convoy/gpu/few_channel/unfolded/kernel.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

inline Status check_unfolds(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  if (g.rows.dilation * g.columns.dilation != 1 || problem.x.empty())
    return unsupported("the filter is dilated, or x is empty");
  const std::int64_t row = g.c * g.r * g.s + kFullAlignment;
  const std::int64_t pixels = saturating_mul(g.n * (g.h + kCopyLine * g.rows.stride), g.w * problem.y.lanes * g.c);
  if (std::max({saturating_mul(saturating_mul(g.n * g.p, g.q), row), g.k * row, pixels}) > (1 << 30) ||
      (problem.pass == Pass::backward_data &&
       !Fold<float>::Epilogue::takes(problem, {0, static_cast<int>(g.rows.stride), 0}))) {
    return unsupported("the matrix or the image has over 2^30 elements, or the rows of y lie over 2^29 apart");
  }
  return {};
}

/// The side of a problem that has the windows.
inline const TensorDesc& image_of(const Problem& problem) {
  return problem.pass == Pass::backward_data ? problem.y : problem.x;
}

/// What follows from the structure of a problem that is one of so many parts of a batch.
struct Unfolding {
  Geometry g;
  Pass pass;
  int parts;
  WindowOrder order;
  int pitch;  ///< The elements in a row of the matrix, which has zeros up to a whole vector.
  TensorDesc matrix;
  FilterDesc filter;
  std::int64_t partial_quads = 0;  ///< Each part of a filter gradient leaves one split-K partial.

  Unfolding(const Problem& problem, int part_count)
      : g(geometry_of(problem)),
        pass(problem.pass),
        parts(part_count),
        order{has_channels_last(image_of(problem)), static_cast<int>(g.c), static_cast<int>(g.r),
              static_cast<int>(g.s)},
        pitch(round_up(order.count(), kFullAlignment / size_of(problem.x.type))),
        matrix(problem.x.type, NHWC, {g.n, pitch, g.p, g.q}),
        filter(pass == Pass::backward_filter ? DataType::fp32 : problem.w.type, KRSC, {g.k, pitch, 1, 1}) {
    // An output is rounded only once, so an entry that is not yet an output stays in FP32.
    const bool entries_are_outputs =
        g.r <= g.rows.stride && g.s <= g.columns.stride && has_no_epilogue(problem) && problem.y.type == problem.x.type;
    if (pass == Pass::backward_data && !entries_are_outputs) matrix.type = DataType::fp32;
    if (pass == Pass::backward_filter)
      partial_quads = ceil_div(filter.shape.elements() + (problem.filter_gradient.bias ? g.k : 0), kQuad);
  }

  [[nodiscard]] Problem product(const Problem& problem) const {
    if (pass == Pass::backward_data) return Problem::backward_data(problem.x, filter, matrix);
    if (pass == Pass::backward_filter) {
      FilterGradientDesc sums;
      if (problem.filter_gradient.bias) sums.bias = ChannelValuesDesc{DataType::fp32, g.k};
      return Problem::backward_filter(matrix, problem.y, filter, {}, sums);
    }
    Problem result = Problem::forward(matrix, filter, problem.y, {}, problem.epilogue);
    result.x.quantization = problem.x.quantization;
    return result;
  }

  [[nodiscard]] std::size_t matrix_bytes() const { return round_up(matrix.span_bytes(), std::size_t{256}); }

  /// The unfolded filter comes before the product's packed one. The matrix and then the partials come before its
  /// scratch memory.
  [[nodiscard]] MemoryNeeds memory() const {
    return {pass == Pass::backward_filter ? 0 : round_up(filter.span_bytes(), std::size_t{256}),
            matrix_bytes() + round_up(Partials::bytes(parts, partial_quads), std::size_t{256})};
  }

  static WindowAxis axis(const ConvAxis& conv, std::int64_t pixels, std::int64_t windows) {
    return {static_cast<int>(pixels), static_cast<int>(windows), Divisor(conv.stride),
            static_cast<int>(conv.pad_before)};
  }

  [[nodiscard]] WindowAxis rows() const { return axis(g.rows, g.h, g.p); }
  [[nodiscard]] WindowAxis columns() const { return axis(g.columns, g.w, g.q); }
  [[nodiscard]] std::int64_t fold_lines() const { return ceil_div(g.h, kCopyLine * g.rows.stride) * g.rows.stride; }
};

CONVOY_END_PER_FILE
