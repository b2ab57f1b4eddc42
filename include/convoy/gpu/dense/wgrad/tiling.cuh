// A dense filter gradient is a matrix product for each group: its rows are the channels of dy, its columns those of x
// at each tap, and its sums run over the pixels. This is how blocks share out the tiles and the k-blocks of pixels.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/indexing/frames.cuh"
#include "convoy/gpu/dense/wgrad/output.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad)

template <class T>
inline constexpr int kVectorChannels = kFullAlignment / Traits<T>::kBytes;

struct SplitK {
  int splits = 1;
  int run = 1;  ///< The k-blocks between two flushes to the second level of accumulators.
};

struct TileShape {
  int rows, columns;
  int pixels;                    ///< In one k-block.
  int column_unit;               ///< Each tap's channels are rounded up to a multiple of this.
  bool keeps_to_images = false;  ///< Whether each image starts a new k-block.
};

/// A block's work.
struct Tile {
  int split, group;
  int first_row, first_column;  ///< In the group's product.
  int first_k_block, k_blocks;
};

struct Column {
  int tap, c;
  int down, right;  ///< From the corner of a window. In 3-D, `down` goes on through the frames.
};

struct Tiling {
  PixelIndex pixels;
  TileShape shape;
  Divisor groups, tap_columns, row_taps;
  int rows, columns;  ///< Of one group's product.
  bool rows_first;    ///< Neighbouring blocks should share the larger operand, whose reads then meet in the caches.
  Divisor inner_tiles, outer_tiles;
  int k_blocks;
  int row_dilation, column_dilation;
  SplitK split_k;
  int split_k_blocks = 0, longer_splits = 0;

  Tiling(const Geometry& g, const TileShape& tile, const SpatialAxis& depth = {})
      : pixels(with_frames_as_images(g, depth)),
        shape(tile),
        groups(g.groups),
        tap_columns(round_up(g.c / g.groups, tile.column_unit)),
        row_taps(g.s),
        rows(static_cast<int>(g.k / g.groups)),
        columns(static_cast<int>(depth.taps * g.r * g.s) * tap_columns.value()),
        rows_first(g.k < g.c),
        inner_tiles(rows_first ? ceil_div(rows, tile.rows) : ceil_div(columns, tile.columns)),
        outer_tiles(rows_first ? ceil_div(columns, tile.columns) : ceil_div(rows, tile.rows)),
        k_blocks(static_cast<int>(tile.keeps_to_images ? g.n * ceil_div(depth.outputs * g.p * g.q, tile.pixels)
                                                       : ceil_div(pixels.count, tile.pixels))),
        row_dilation(static_cast<int>(g.rows.dilation)),
        column_dilation(static_cast<int>(g.columns.dilation)) {}

  [[nodiscard]] int tiles() const { return inner_tiles.value() * outer_tiles.value() * groups.value(); }
  [[nodiscard]] double operations() const {
    return 2.0 * shape.rows * shape.columns * shape.pixels * tiles() * k_blocks;
  }

  /// Returns the grid.
  dim3 split(const SplitK& chosen) {
    split_k = chosen;
    split_k_blocks = k_blocks / chosen.splits;
    longer_splits = k_blocks % chosen.splits;
    return {static_cast<unsigned>(tiles() * chosen.splits)};
  }

  [[nodiscard]] CONVOY_DEVICE Tile own_tile() const {
    const Quotient inner = inner_tiles.divide(static_cast<int>(blockIdx.x));
    const Quotient outer = outer_tiles.divide(inner.quotient);
    const auto [split, group] = groups.divide(outer.quotient);
    return {split,
            group,
            (rows_first ? inner : outer).remainder * shape.rows,
            (rows_first ? outer : inner).remainder * shape.columns,
            split * split_k_blocks + min(split, longer_splits),
            split_k_blocks + (split < longer_splits ? 1 : 0)};
  }

  [[nodiscard]] CONVOY_DEVICE Column column(int index) const {
    const auto [tap, c] = tap_columns.divide(index);
    const auto [r, s] = row_taps.divide(tap);
    return {tap, c, r * row_dilation, s * column_dilation};
  }

  template <class T>
  CONVOY_DEVICE void put_bias(const GradientOutput<T>& output, const Tile& tile, int row, float sum) const {
    if (tile.first_row + row < rows) output.put_bias(tile.split, tile.group * rows + tile.first_row + row, sum);
  }

  /// Passes on what a warp has staged in shared memory: `count` rows of `Columns` sums, `Pitch` apart, which begin at
  /// (`row`, `first`) in the tile. Where each of the tiling's taps stands for `taps_each` of the filter's, `which`
  /// picks one.
  template <int Columns, int Pitch, class T>
  CONVOY_DEVICE void put(const GradientOutput<T>& output, const Tile& tile, const float* staged, int row, int count,
                         int first, int taps_each = 1, int which = 0) const {
    constexpr int kRowsAtOnce = kQuad * kWarpSize / Columns;
    const int own_row = lane_index() / (Columns / kQuad);
    const int own_column = lane_index() % (Columns / kQuad) * kQuad;
    const auto [tap, c] = tap_columns.divide(tile.first_column + first + own_column);
    const int existing = min(count, rows - tile.first_row - row);
    output.put(tile.split, {tile.group * rows + tile.first_row + row + own_row, tap * taps_each + which, c},
               (existing - own_row + kRowsAtOnce - 1) / kRowsAtOnce, kRowsAtOnce,
               [&](int i) { return load_words<kQuad>(staged + (own_row + i * kRowsAtOnce) * Pitch + own_column); });
  }
};

CONVOY_END_PER_FILE
