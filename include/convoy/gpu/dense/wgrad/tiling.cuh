// A dense filter gradient is a product for each group: its rows are the channels of dy, its columns those of x at each
// tap, and its sums run over the pixels. This is how blocks share out the tiles of those products, and the pixels.
#pragma once

#include <cstdint>

#include "convoy/gpu/dense/pixel_index.cuh"
#include "convoy/gpu/dense/wgrad/split_sums.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

struct TileShape {
  int rows, columns;
  int pixels;                    ///< In one step.
  int column_unit;               ///< Each tap's channels are rounded up to a multiple of this.
  bool keeps_to_images = false;  ///< Whether each image starts a new step.

  [[nodiscard]] std::int64_t tap_columns(const Geometry& g) const { return round_up(g.c / g.groups, column_unit); }
  [[nodiscard]] std::int64_t row_tiles(const Geometry& g) const { return ceil_div(g.k / g.groups, rows); }
  [[nodiscard]] std::int64_t column_tiles(const Geometry& g) const {
    return ceil_div(g.r * g.s * tap_columns(g), columns);
  }
  [[nodiscard]] std::int64_t tiles(const Geometry& g) const { return g.groups * row_tiles(g) * column_tiles(g); }
  [[nodiscard]] std::int64_t steps(const Geometry& g) const {
    return keeps_to_images ? g.n * ceil_div(g.p * g.q, pixels) : ceil_div(g.n * g.p * g.q, pixels);
  }

  [[nodiscard]] double operations(const Geometry& g) const {
    return 2.0 * rows * columns * pixels * static_cast<double>(tiles(g)) * static_cast<double>(steps(g));
  }
};

/// A block's work.
struct Tile {
  int part, group;
  int first_row, first_column;  ///< In the group's product.
  int first_step, steps;
};

struct Column {
  int tap, c;
  int down, right;  ///< From the corner of a window.
};

struct Tiling {
  PixelIndex pixels;
  bool rows_first;  ///< Neighbouring blocks should share the larger input, whose reads then meet in the caches.
  Divisor inner_tiles, outer_tiles, groups, tap_columns, row_taps;
  int tile_rows, tile_columns;
  int rows, columns;  ///< Of one group's product.
  int steps;
  int parts = 1;
  int part_steps = 0, longer_parts = 0;
  int row_dilation, column_dilation;

  Tiling(const Geometry& g, const TileShape& shape)
      : pixels(g),
        rows_first(g.k < g.c),
        inner_tiles(rows_first ? shape.row_tiles(g) : shape.column_tiles(g)),
        outer_tiles(rows_first ? shape.column_tiles(g) : shape.row_tiles(g)),
        groups(g.groups),
        tap_columns(shape.tap_columns(g)),
        row_taps(g.s),
        tile_rows(shape.rows),
        tile_columns(shape.columns),
        rows(static_cast<int>(g.k / g.groups)),
        columns(static_cast<int>(g.r * g.s * shape.tap_columns(g))),
        steps(static_cast<int>(shape.steps(g))),
        row_dilation(static_cast<int>(g.rows.dilation)),
        column_dilation(static_cast<int>(g.columns.dilation)) {}

  void split(int count) {
    parts = count;
    part_steps = steps / count;
    longer_parts = steps % count;
  }

  [[nodiscard]] dim3 grid() const {
    return {static_cast<unsigned>(inner_tiles.value() * outer_tiles.value() * groups.value() * parts)};
  }

  [[nodiscard]] CONVOY_DEVICE Tile own_tile() const {
    const Quotient inner = inner_tiles.divide(static_cast<int>(blockIdx.x));
    const Quotient outer = outer_tiles.divide(inner.quotient);
    const auto [part, group] = groups.divide(outer.quotient);
    return {part,
            group,
            (rows_first ? inner : outer).remainder * tile_rows,
            (rows_first ? outer : inner).remainder * tile_columns,
            part * part_steps + min(part, longer_parts),
            part_steps + (part < longer_parts ? 1 : 0)};
  }

  [[nodiscard]] CONVOY_DEVICE Column column(int index) const {
    const auto [tap, c] = tap_columns.divide(index);
    const auto [r, s] = row_taps.divide(tap);
    return {tap, c, r * row_dilation, s * column_dilation};
  }

  template <class T>
  CONVOY_DEVICE void put_bias(const SplitSums<T>& sums, const Tile& tile, int row, float sum) const {
    if (tile.first_row + row < rows) sums.put_bias(tile.part, tile.group * rows + tile.first_row + row, sum);
  }

  /// Passes on what a warp has staged in shared memory: `count` rows of `Columns` sums, `Pitch` apart, which begin at
  /// (`row`, `first`) in the tile. Where each of the tiling's taps stands for `taps_each` of the filter's, `which`
  /// picks one.
  template <int Columns, int Pitch, class T>
  CONVOY_DEVICE void drain(const SplitSums<T>& sums, const Tile& tile, const float* stage, int row, int count,
                           int first, int taps_each = 1, int which = 0) const {
    constexpr int kRowsAtOnce = 4 * kWarpSize / Columns;
    const int own_row = lane_index() / (Columns / 4);
    const int own_column = lane_index() % (Columns / 4) * 4;
    const auto [tap, c] = tap_columns.divide(tile.first_column + first + own_column);
    const int existing = min(count, rows - tile.first_row - row);
    sums.put(tile.part, {tile.group * rows + tile.first_row + row + own_row, tap * taps_each + which, c},
             (existing - own_row + kRowsAtOnce - 1) / kRowsAtOnce, kRowsAtOnce,
             [&](int i) { return load_words<4>(stage + (own_row + i * kRowsAtOnce) * Pitch + own_column); });
  }
};

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
