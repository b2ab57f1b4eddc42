// The output cut into tiles of planes by rows by columns. A plane is one subgrid of one image (axis.cuh).
#pragma once

#include <cstdint>

#include "convoy/gpu/grouped/axis.cuh"
#include "convoy/gpu/grouped/band.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

inline constexpr int kFragmentPixels = 16;
inline constexpr int kStack = 4;  ///< Fragments that a warp multiplies together.
inline constexpr int kBatchPixels = kStack * kFragmentPixels;

struct TileShape {
  int planes, rows, columns;

  /// 1, or kStack if each fragment of a batch lies one row under the last, so that they share most of their inputs.
  int stack;

  [[nodiscard]] int pixels() const { return planes * rows * columns; }
};

/// How a box of pixels lies in shared memory, in bytes.
struct Pitches {
  int pixel, row, plane;
};

struct Tile {
  Span rows, columns;
  int first_plane;
};

struct Plane {
  int image, row_subgrid, column_subgrid;
  bool exists;
};

/// A pixel's place in its tile. Those that only fill the last fragment or batch are not in it.
struct TilePixel {
  int plane, row, column;
  bool is_in_tile;
};

/// An output pixel, and where its window starts in the tile's patch.
struct OutputPixel {
  int image;  ///< Negative if the pixel does not exist.
  int row, column, window;
};

struct Axes {
  Axis rows, columns;
  int planes;

  explicit Axes(const Problem& problem)
      : rows(problem, 0),
        columns(problem, 1),
        planes(static_cast<int>(problem.y.shape.n()) * rows.subgrids.value() * columns.subgrids.value()) {}

  [[nodiscard]] CONVOY_HOST_DEVICE int phases() const { return rows.phases.value() * columns.phases.value(); }

  [[nodiscard]] std::int64_t tiles(const TileShape& tile) const {
    return std::int64_t{ceil_div(planes, tile.planes)} * ceil_div(rows.points, tile.rows) *
           ceil_div(columns.points, tile.columns) * phases();
  }

  [[nodiscard]] CONVOY_DEVICE Plane plane(int index) const {
    const auto [rest, column_subgrid] = columns.subgrids.divide(index);
    const auto [image, row_subgrid] = rows.subgrids.divide(rest);
    return {image, row_subgrid, column_subgrid, index < planes};
  }
};

class Tiling {
 public:
  Tiling(const Axes& axes, const TileShape& shape)
      : axes_(axes),
        shape_(shape),
        across_(ceil_div(axes.columns.points, shape.columns)),
        down_(ceil_div(axes.rows.points, shape.rows)),
        columns_(shape.columns),
        stacks_(shape.rows / shape.stack),
        count_(static_cast<int>(axes.tiles(shape))) {}

  [[nodiscard]] CONVOY_HOST_DEVICE const Axes& axes() const { return axes_; }
  [[nodiscard]] CONVOY_HOST_DEVICE const TileShape& shape() const { return shape_; }
  [[nodiscard]] CONVOY_DEVICE int count() const { return count_; }

  /// Phases count fastest, since they read the same inputs.
  [[nodiscard]] CONVOY_DEVICE Tile tile(int index) const {
    const Quotient column_phase = axes_.columns.phases.divide(index);
    const Quotient row_phase = axes_.rows.phases.divide(column_phase.quotient);
    const Quotient across = across_.divide(row_phase.quotient);
    const Quotient down = down_.divide(across.quotient);
    return {axes_.rows.span(row_phase.remainder, down.remainder * shape_.rows),
            axes_.columns.span(column_phase.remainder, across.remainder * shape_.columns),
            down.quotient * shape_.planes};
  }

  /// Pixels are counted along rows. In a stacked tile that goes for the top pixel of each stack, its head.
  [[nodiscard]] CONVOY_DEVICE TilePixel pixel_at(int pixel) const {
    const bool stacked = shape_.stack > 1;
    const auto bits = static_cast<unsigned>(pixel);
    const auto head = static_cast<int>(stacked ? bits / kBatchPixels * kFragmentPixels + bits % kFragmentPixels : bits);
    const auto level = static_cast<int>(stacked ? bits / kFragmentPixels % kStack : 0);
    const auto [line, column] = columns_.divide(head);
    const auto [plane, stack] = stacks_.divide(line);
    return {plane, stack * shape_.stack + level, column, plane < shape_.planes};
  }

  [[nodiscard]] CONVOY_DEVICE OutputPixel output_of(const Tile& tile, const TilePixel& at, const Pitches& patch) const {
    const Plane plane = axes_.plane(tile.first_plane + at.plane);
    const int row = tile.rows.outputs.at(plane.row_subgrid, at.row);
    const int column = tile.columns.outputs.at(plane.column_subgrid, at.column);
    const bool exists =
        at.is_in_tile && plane.exists && tile.rows.outputs.holds(row) && tile.columns.outputs.holds(column);
    const int window = at.plane * patch.plane + at.row * axes_.rows.stride * patch.row +
                       at.column * axes_.columns.stride * patch.pixel;
    return {exists ? plane.image : -1, row, column, at.is_in_tile ? window : 0};
  }

 private:
  Axes axes_;
  TileShape shape_;
  Divisor across_, down_, columns_, stacks_;
  int count_;
};

CONVOY_END_PER_FILE
