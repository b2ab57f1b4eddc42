// Winograd's F(2x2, 3x3), as in Lavin and Gray, arXiv 1509.09308. A tile of 2 x 2 outputs reads a patch of 4 x 4
// inputs. Once the patch and the filter are transformed, each of the 16 positions takes one product a channel, where
// the definition takes 36 in all. The transforms only add and halve, so they cost little accuracy. But they add
// inputs before any weight has scaled them, which can overflow where the definition does not, so they need a
// permission.
#pragma once

#include <cstdint>

#include "convoy/core/problem.hpp"
#include "convoy/gpu/common/indexing/divisor.cuh"

CONVOY_BEGIN_PER_FILE(gpu::winograd)

inline constexpr int kPositions = 16;

// A block's work.
inline constexpr int kThreads = 256;
inline constexpr int kChannels = 64;  ///< These are output channels.
inline constexpr int kTiles = 32;
inline constexpr int kDepth = 8;  ///< Input channels in a step.
inline constexpr int kWarpPositions = kPositions / (kThreads / kWarpSize);

/// Transforms the columns of a square, then its rows. `line(in, out)` is the transform along one axis.
template <int From, int To, class Real, class Line>
CONVOY_DEVICE void transform_square(const Real (&square)[From * From], Real (&result)[To * To], Line line) {
  Real columns[From][To];
#pragma unroll
  for (int column = 0; column < From; ++column)
    line([&](int row) { return square[row * From + column]; }, columns[column]);
#pragma unroll
  for (int row = 0; row < To; ++row) line([&](int column) { return columns[column][row]; }, result + row * To);
}

CONVOY_DEVICE void transform_patch(const float (&patch)[kPositions], float (&result)[kPositions]) {
  transform_square<4, 4>(patch, result, [](auto in, float* out) {
    out[0] = in(0) - in(2);
    out[1] = in(1) + in(2);
    out[2] = in(2) - in(1);
    out[3] = in(1) - in(3);
  });
}

/// It works in double precision, so that each value is rounded once.
CONVOY_DEVICE void transform_filter(const double (&taps)[9], double (&result)[kPositions]) {
  transform_square<3, 4>(taps, result, [](auto in, double* out) {
    out[0] = in(0);
    out[1] = (in(0) + in(1) + in(2)) / 2;
    out[2] = (in(0) - in(1) + in(2)) / 2;
    out[3] = in(2);
  });
}

CONVOY_DEVICE void transform_accumulators(const float (&accumulators)[kPositions], float (&tile)[4]) {
  transform_square<4, 2>(accumulators, tile, [](auto in, float* out) {
    out[0] = in(0) + in(1) + in(2);
    out[1] = in(1) - in(2) - in(3);
  });
}

/// A tile's first output. Its image is past the last if the tile does not exist.
struct TilePlace {
  int n, row, column;

  [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int k, int output) const {
    return {n, k, row + output / 2, column + output % 2};
  }
};

/// The output's tiles, counted through all the images.
struct TileIndex {
  Divisor across, down;
  int images, height, width;

  explicit TileIndex(const Shape2d& y)
      : across(ceil_div(y.w(), 2)),
        down(ceil_div(y.h(), 2)),
        images(static_cast<int>(y.n())),
        height(static_cast<int>(y.h())),
        width(static_cast<int>(y.w())) {}

  [[nodiscard]] std::int64_t count() const { return std::int64_t{images} * down.value() * across.value(); }

  [[nodiscard]] CONVOY_DEVICE bool has(const TilePlace& tile, int output) const {
    return tile.n < images && tile.row + output / 2 < height && tile.column + output % 2 < width;
  }

  /// The block's tiles lie in shared memory in slots, such that a thread which reads 4 slots at once gets tiles that
  /// are 8 apart, and its neighbours get their neighbours.
  static CONVOY_DEVICE int slot_of(int tile) { return tile % 8 * 4 + tile / 8; }
  static CONVOY_DEVICE int tile_in(int slot) { return slot % 4 * 8 + slot / 4; }

  CONVOY_DEVICE TilePlace operator[](int tile) const {
    const Quotient in_row = across.divide(tile);
    const Quotient in_image = down.divide(in_row.quotient);
    return {in_image.quotient, 2 * in_image.remainder, 2 * in_row.remainder};
  }
};

/// Gives an offset in floats, within a row of kTiles slots. `twist` is below 8, and spreads the rows over the banks.
CONVOY_DEVICE int twisted(int slot, int twist) { return slot ^ (4 * twist); }

CONVOY_END_PER_FILE
