// An implicit GEMM counts the output pixels of all images in order. This turns such a count back into a position.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/indexing/phases.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr int kStripColumns = 8;

struct PixelPlace {
  int n, row, column;
};

struct Phase {
  int row = 0, column = 0;
};

/// A part of the output: channels from `first_channel` on, of some consecutive pixels of one phase.
struct OutputTile {
  int first_channel, first_pixel, pixels;
  int end_channel = INT32_MAX;  ///< Of its group.
  Phase phase{};
};

struct PixelIndex {
  Divisor columns, rows;
  int row_stride, column_stride, pad_top, pad_left;
  int count;
  int row_spread = 1, column_spread = 1;  ///< From one of a phase's outputs to the next.
  int height, width;                      ///< Of the output.
  Divisor strips;

  PixelIndex() = default;

  explicit PixelIndex(const Geometry& g)
      : columns(g.q),
        rows(g.p),
        row_stride(static_cast<int>(g.rows.stride)),
        column_stride(static_cast<int>(g.columns.stride)),
        pad_top(static_cast<int>(g.rows.pad_before)),
        pad_left(static_cast<int>(g.columns.pad_before)),
        count(static_cast<int>(g.n * g.p * g.q)),
        height(rows.value()),
        width(columns.value()) {}

  explicit PixelIndex(const Problem& problem) : PixelIndex(forward_form(problem)) {
    if (problem.pass != Pass::backward_data) return;
    const Geometry g = geometry_of(problem);
    row_spread = static_cast<int>(g.rows.stride);
    column_spread = static_cast<int>(g.columns.stride);
    height = static_cast<int>(g.h);
    width = static_cast<int>(g.w);
  }

  /// Counts the pixels of each image in strips, 8 columns wide and a multiple of `row_multiple` tall.
  void count_in_strips(int row_multiple) {
    const int images = count / height / width;
    strips = Divisor(ceil_div(width, kStripColumns));
    columns = Divisor(kStripColumns);
    rows = Divisor(round_up(height, row_multiple));
    count = images * strips.value() * rows.value() * kStripColumns;
  }

  /// Without strips, and as if there were one phase.
  [[nodiscard]] CONVOY_DEVICE PixelPlace output(int pixel) const {
    const Quotient across = columns.divide(pixel);
    const Quotient down = rows.divide(across.quotient);
    return {down.quotient, down.remainder, across.remainder};
  }

  /// Among its phase's outputs.
  [[nodiscard]] CONVOY_DEVICE PixelPlace in_phase(int pixel) const {
    const PixelPlace at = output(pixel);
    const auto [n, strip] = strips.divide(at.n);
    return {n, at.row, strip * kStripColumns + at.column};
  }

  /// The ends of a phase or a strip may lie outside the output: see holds().
  [[nodiscard]] CONVOY_DEVICE PixelPlace output(int pixel, Phase phase) const {
    const PixelPlace at = in_phase(pixel);
    return {at.n, at.row * row_spread + phase.row, at.column * column_spread + phase.column};
  }

  [[nodiscard]] CONVOY_DEVICE bool holds(const PixelPlace& at) const { return at.row < height && at.column < width; }

  /// The corner of an output's window in the input, negative within the padding.
  [[nodiscard]] CONVOY_DEVICE PixelPlace corner_for(const PixelPlace& at) const {
    return {at.n, at.row * row_stride - pad_top, at.column * column_stride - pad_left};
  }

  /// Without strips.
  [[nodiscard]] CONVOY_DEVICE PixelPlace window(int pixel) const { return corner_for(output(pixel)); }
};

/// Some tiles may not span two images. Each image's pixels are then counted up to a whole number of tiles.
struct CountedImages {
  Divisor counted_plane;
  int plane = 0;  ///< The pixels of one image and phase that PixelIndex knows.
  int images = 0;
};

inline bool is_pointwise(const Geometry& g) {
  return g.r == 1 && g.s == 1 && g.rows.stride == 1 && g.columns.stride == 1 && g.p == g.h && g.q == g.w &&
         g.rows.pad_before == 0 && g.columns.pad_before == 0;
}

CONVOY_END_PER_FILE
