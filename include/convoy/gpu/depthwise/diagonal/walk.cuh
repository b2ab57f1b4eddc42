// How the diagonal kernels share out their work.
//
// A chunk is 4 channels, and a line is 2 neighbouring output pixels: together they are the 8 columns of an MMA. Lines
// count along a row and then through the images, so that narrow images fill its 16 rows too. A warp has one chunk of 16
// lines. A block keeps a band of chunks from start to end and takes items in turn. An item is a tile of lines, which
// moves down a strip of rows by four input rows in each step.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/gpu/depthwise/correlation.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

inline constexpr int kChunkChannels = 4, kLinePixels = 2, kWarpLines = 16, kStepRows = 4;

/// A square filter with an odd side. The output rows that a step's input rows reach wait in slots, the topmost first.
template <class T, int Side, int Stride>
struct DiagonalWindow {
  using Element = T;
  static constexpr int kSide = Side, kStride = Stride, kTaps = Side * Side;
  static constexpr int kPairs = (Side + Stride + 1) / 2;  ///< Of input pixels under a line. An MMA takes two.
  static constexpr int kOutputRows = kStepRows / Stride;  ///< Those that a step completes.
  static constexpr int kSlots = (Side - 1) / Stride + kOutputRows;

  /// The filter row between one of a step's input rows and a slot, or -1.
  static CONVOY_HOST_DEVICE constexpr int filter_row(int row, int slot) {
    const int r = Side - 1 + row - Stride * slot;
    return r < Side ? r : -1;
  }

  /// The filter column between an input pixel and an output pixel of a line, or a negative number.
  static CONVOY_DEVICE int filter_column(int input, int output) {
    const int s = input - Stride * output;
    return s < Side ? s : -1;
  }
};

struct DiagonalItem {
  int first_line;
  int first_row, end_row;  ///< The output's.
  int input_row;           ///< The first step's first.
};

/// What a thread's place in the grid gives it.
struct DiagonalRole {
  int split, first_channel;  ///< The block's.
  int chunk, first_line;     ///< The warp's, in the band and in a tile.
  int steps;                 ///< Of all the block's items.
};

struct DiagonalWalk {
  Correlation shape;
  Divisor chunks, bands;
  int tile_lines;
  Divisor row_lines;  ///< They cover the input's row too, so that its pixels can count through the images likewise.
  Divisor tiles, splits;
  int strip_rows = 0, items = 0;
  int skipped_rows = 0;  ///< Every item leaves out this many input rows at its top, which are all padding.
  int steps = 0;         ///< Of an item.

  DiagonalWalk(const Correlation& correlation, int band_chunks, int warps_along_lines)
      : shape(correlation),
        chunks(band_chunks),
        bands(ceil_div(shape.groups, band_channels())),
        tile_lines(warps_along_lines * kWarpLines),
        row_lines(
            ceil_div(std::max(shape.columns.outputs, ceil_div(shape.columns.inputs, shape.columns.down)), kLinePixels)),
        tiles(ceil_div(shape.images * row_lines.value(), tile_lines)) {}

  [[nodiscard]] CONVOY_HOST_DEVICE int band_channels() const { return chunks.value() * kChunkChannels; }
  [[nodiscard]] CONVOY_HOST_DEVICE int warps() const { return chunks.value() * tile_lines / kWarpLines; }
  [[nodiscard]] int blocks() const { return bands.value() * splits.value(); }

  [[nodiscard]] CONVOY_DEVICE DiagonalRole role() const {
    const auto [split, band] = bands.divide(static_cast<int>(blockIdx.x));
    const auto [along_lines, chunk] = chunks.divide(warp_index());
    const int own_items = splits.divide(items - split - 1).quotient + 1;
    return {split, band * band_channels(), chunk, along_lines * kWarpLines, own_items * steps};
  }

  [[nodiscard]] CONVOY_DEVICE DiagonalItem item(int index) const {
    const auto [strip, tile] = tiles.divide(index);
    const int row = strip * strip_rows;
    return {tile * tile_lines, row, min(row + strip_rows, shape.rows.outputs),
            row * shape.rows.down - shape.rows.pad + skipped_rows};
  }
};

/// Goes through the steps of a block's items for the copies, which run ahead of the arithmetic.
class StepCounter {
 public:
  CONVOY_DEVICE StepCounter(const DiagonalWalk& walk, int split) : walk_(walk), item_(split) {}

  /// Calls seek(item) if the next step is an item's first.
  template <class Seek>
  CONVOY_DEVICE void advance(Seek seek) {
    if (--steps_left_ > 0) return;
    seek(walk_.item(item_));
    item_ += walk_.splits.value();
    steps_left_ = walk_.steps;
  }

 private:
  const DiagonalWalk& walk_;
  int item_, steps_left_ = 0;
};

CONVOY_END_PER_FILE
