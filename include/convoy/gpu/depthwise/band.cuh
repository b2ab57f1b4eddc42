// What the banded kernels share: their tiles, and where a filter row lies in a product.
//
// Along a row, a correlation is a product with a banded matrix, each of whose columns holds the filter row a little
// further down. A block of 8 outputs needs a short stretch of that band, in steps of 16 inputs, and the stretch is the
// same for every block. The product's other 16 rows are rows of the image, or of several images, which each lane finds
// for itself. So strides, dilations and padding change only addresses. Under upsampling, the outputs of one phase form
// blocks of their own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/mma.cuh"
#include "convoy/gpu/depthwise/planes.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

inline constexpr int kStepColumns = 2 * kBlockColumns;
inline constexpr int kMostRunBlocks = 4;
inline constexpr int kMostBandBlocks = 3;  ///< On a multiprocessor, going by their registers.

/// Calls body(n) with a run's blocks, which are 1, 2 or 4, as a constant.
template <class Body>
CONVOY_DEVICE void with_run(int blocks, Body body) {
  if (blocks == kMostRunBlocks) return body(std::integral_constant<int, kMostRunBlocks>{});
  if (blocks == 2) return body(std::integral_constant<int, 2>{});
  body(std::integral_constant<int, 1>{});
}

/// Of one phase of a row of outputs.
inline int blocks_across(const Axis& columns) { return ceil_div(ceil_div(columns.outputs, columns.up), kBlockColumns); }

/// The inputs that a block of outputs meets, counted from the one under its first output. Those that are padding for
/// every block are left out, and the first is a multiple of `alignment`.
inline Span band_of(const Axis& columns, int alignment) {
  const auto floor_div = [](int a, int b) { return a >= 0 ? a / b : -ceil_div(-a, b); };
  const int lowest =
      std::max(-floor_div(columns.pad, columns.up), (1 - blocks_across(columns)) * kBlockColumns * columns.down);
  const int first = floor_div(lowest, alignment) * alignment;
  const int farthest = (kBlockColumns * columns.up - 1) * columns.down + columns.reach() - columns.pad;
  const int last = std::min(floor_div(farthest, columns.up), columns.inputs - 1);
  return {first, std::max(last - first + 1, 1)};
}

/// The extents of a tile of outputs.
struct BandCut {
  int groups;
  int images, rows;  ///< Whole images, or some rows of one.
  int run, runs;     ///< A run is the blocks that a warp computes at once. A phase of a row has `runs` of them.
};

struct BandTiling : BandCut {
  Correlation shape;
  Span band;
  int steps;
  Planes input;
  int channels;  ///< Of the output.
  Divisor fan_out;
  Divisor phase_rows;  ///< Of one image.
  Divisor channel_tiles, column_tiles, row_tiles;
  int places = 1;  ///< Tiles with the same channels.
  int parts = 1;   ///< The blocks that share those.

  BandTiling(const Correlation& correlation, const BandCut& cut, const Pieces& pieces)
      : BandCut(cut),
        shape(correlation),
        band(band_of(shape.columns, pieces.channels_last ? 1 : pieces.elements)),
        steps(ceil_div(band.count, kStepColumns)),
        input(pieces, images, shape.rows.inputs_under(rows), groups * shape.fan_in,
              (blocks() - 1) * shape.columns.down + 2 * steps, filled_columns()),
        channels(groups * shape.fan_out),
        fan_out(shape.fan_out),
        phase_rows(ceil_div(rows, shape.rows.up)),
        column_tiles(ceil_div(shape.columns.outputs, columns())),
        row_tiles(ceil_div(shape.rows.outputs, rows)) {}

  [[nodiscard]] CONVOY_HOST_DEVICE int blocks() const { return run * runs; }
  [[nodiscard]] CONVOY_HOST_DEVICE int columns() const { return blocks() * kBlockColumns * shape.columns.up; }

  /// The rows of one phase, of all images.
  [[nodiscard]] CONVOY_HOST_DEVICE int stacked_rows() const { return images * phase_rows.value(); }

  struct Place {
    int image, row, column;
    int input_row, input_column;  ///< The planes' corner.
  };

  [[nodiscard]] CONVOY_DEVICE Place place(int index) const {
    const Quotient across = column_tiles.divide(index);
    const Quotient down = row_tiles.divide(across.quotient);
    const int top = down.remainder * phase_rows.value() * shape.rows.down - rows_above_;
    return {down.quotient * images, down.remainder * rows, across.remainder * columns(), max(top, 0),
            across.remainder * blocks() * kBlockColumns * shape.columns.down + band.first};
  }

 private:
  [[nodiscard]] Span filled_columns() const {
    const int needed = (blocks() - 1) * kBlockColumns * shape.columns.down + band.count;
    if (columns() < shape.columns.outputs) return {0, needed};
    const int first = std::clamp(-band.first, 0, needed - 1);
    return {first, std::clamp(shape.columns.inputs - band.first, first + 1, needed) - first};
  }

  int rows_above_ = shape.rows.pad >= 0 ? shape.rows.pad / shape.rows.up : -ceil_div(-shape.rows.pad, shape.rows.up);
};

/// A lane's row in the planes, as it moves down under the filter.
struct PlaneRow {
  int offset;  ///< In shared memory, of the image's first row in the plane.
  int row;

  [[nodiscard]] CONVOY_DEVICE int address(const Planes& planes, int rows_down) const {
    const int at = row + rows_down;
    return static_cast<unsigned>(at) < static_cast<unsigned>(planes.rows) ? offset + at * planes.pitch : 0;
  }
};

/// The compiler knows that it is the same for a whole warp.
CONVOY_DEVICE int warp_index() { return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0); }

}  // namespace convoy::detail::CONVOY_GPU::depthwise
