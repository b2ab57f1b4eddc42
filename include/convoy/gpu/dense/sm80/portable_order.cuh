// A fragment gives a thread rows that are 8 apart. But the portable kernel's loader is free to put any channel in any
// row, and any pixel in any column, so it deals them out such that a thread's sums are whole vectors of the output.
#pragma once

#include <cstdint>

#include "convoy/gpu/dense/pixel_index.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// What a thread's vectors run along.
enum class VectorAxis : std::uint8_t {
  none,      ///< The output is staged.
  channels,  ///< NHWC, and VECT_C with enough lanes.
  pixels,    ///< NCHW whose planes are aligned.
  elements,  ///< FP32 in any other planes, one at a time.
};

/// Which channel each row of a tile holds, and which pixel each column.
template <class Tile>
struct TileOrder {
  static constexpr int kOwnRows = Tile::kWarpChannels / 8;
  static constexpr int kOwnColumns = Tile::kWarpPixels / 4;
  static constexpr int kChannelRun = sizeof(typename Tile::Element) == 4 ? 4 : kOwnRows;
  static constexpr int kPixelRun = sizeof(typename Tile::Element) == 4 ? 2 : 4;

  VectorAxis axis;
  StageWindow window;

  /// The row that is a thread's own i-th, and the column that is its j-th.
  static CONVOY_DEVICE int own_row(int i) {
    return Tile::warp_channel() + 8 * i + static_cast<int>(threadIdx.x % kWarpSize / 4);
  }

  static CONVOY_DEVICE int own_column(int j) {
    return Tile::warp_pixel() + j / 2 * 8 + static_cast<int>(threadIdx.x % 4) * 2 + j % 2;
  }

  [[nodiscard]] CONVOY_DEVICE int channel_in_tile(int row) const {
    return axis == VectorAxis::channels ? dealt<kChannelRun, 8, 1>(row) : row;
  }

  [[nodiscard]] CONVOY_DEVICE int channel_of(int row) const { return window.first_channel + channel_in_tile(row); }

  [[nodiscard]] CONVOY_DEVICE int pixel_of(int column) const {
    return window.first_pixel + (axis == VectorAxis::pixels ? dealt<kPixelRun, 4, 2>(column) : column);
  }

  /// `Lanes` lanes take turns at `Held` places each. Renumbers the places so that they take turns at `Run` each.
  template <int Run, int Lanes, int Held>
  static CONVOY_DEVICE int dealt(unsigned place) {
    const unsigned own = place / (Lanes * Held) % (Run / Held) * Held + place % Held;
    return static_cast<int>(place / (Lanes * Run) * (Lanes * Run) + place / Held % Lanes * Run + own);
  }
};

}  // namespace convoy::detail::CONVOY_GPU::dense
