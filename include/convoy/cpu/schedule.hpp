// How a convolution is cut into pieces that fit the registers and the caches.
//
// Output pixels are cut into blocks, a group's output channels into panels, and its input channels into chunks. A tile
// is the part of a block and a panel that the registers hold. The chunks alone fix the order of a sum.
#pragma once

#include <cstdint>
#include <limits>

#include "convoy/cpu/patch.hpp"

namespace convoy::detail::cpu {

// A thread keeps its patch and its unfinished sums on the stack. Together they stay under the 128 KB that musl gives.
inline constexpr std::int64_t kPatchBytes = 56 * 1024;
inline constexpr std::int64_t kPatchSlack = 4 * kCacheLineBytes;  ///< A tile of pixels may read past the last.
inline constexpr std::int64_t kSumsCapacity = 12 * 1024;          ///< In floats.
inline constexpr std::int64_t kMostBlockPixels = 192;             ///< Unless the lanes are pixels.

/// So much stays in the second-level cache beside a block's other data.
inline constexpr std::int64_t kCachedBytes = 256 * 1024;

/// Products summed in FP16 before the sum moves to FP32. So many values of up to 255 cannot overflow.
inline constexpr std::int64_t kMostFp16Products = 256;

struct Schedule {
  Geometry g{};  ///< A pointwise problem's image may have become one row.
  Mapping mapping = Mapping::channels;
  bool sums_in_fp16 = false;
  int lanes = 1, tile_vectors = 1;

  // Depthwise counts as one group with one input channel.
  std::int64_t groups = 1, inputs = 0, outputs = 0;
  std::int64_t panel_width = 1, chunk_channels = 1;
  std::int64_t block_rows = 1, block_columns = 1;
  std::int64_t panels_per_patch = 1;  ///< As many as there is room for the sums of.
  bool reads_in_place = false;        ///< Tiles read x itself, and there is no patch.
  PatchLayout patch;

  double cycles = std::numeric_limits<double>::infinity();  ///< On one thread.

  [[nodiscard]] bool by_pixels() const { return mapping == Mapping::pixels; }
  [[nodiscard]] std::int64_t taps() const { return g.r * g.s; }
  /// Whether the patch is just a list of pixels, so that a block may start and end anywhere in a row.
  [[nodiscard]] bool lists_pixels() const { return taps() == 1 && !by_pixels(); }
  [[nodiscard]] std::int64_t panels() const { return ceil_div(outputs, panel_width); }
  [[nodiscard]] std::int64_t chunks() const { return ceil_div(inputs, chunk_channels); }
  [[nodiscard]] std::int64_t strips() const { return ceil_div(g.q, block_columns); }
  [[nodiscard]] int weight_bytes() const { return sums_in_fp16 && !by_pixels() ? 2 : 4; }

  /// What a panel of so many channels takes up in the packed filter.
  [[nodiscard]] std::int64_t stored_width(std::int64_t channels) const {
    return by_pixels() ? compiled_rows(mapping, static_cast<int>(channels)) : round_up(channels, lanes);
  }

  [[nodiscard]] std::int64_t stored_outputs() const {
    const std::int64_t in_whole_panels = (panels() - 1) * panel_width;
    return in_whole_panels + stored_width(outputs - in_whole_panels);
  }

  /// Where the lanes are pixels, tiles run on through the halo between a block's rows.
  [[nodiscard]] std::int64_t lanes_of_block(std::int64_t rows, std::int64_t columns) const {
    return round_up(((rows - 1) * patch.columns.length) + columns, lanes * tile_vectors / 2);
  }

  [[nodiscard]] std::int64_t sums_per_panel() const {
    return panel_width *
           (by_pixels() ? lanes_of_block(block_rows, block_columns) : round_up(block_rows * block_columns, kTileRows));
  }
};

/// The size of the equal parts, of at most `most`, that `total` falls into.
constexpr std::int64_t even_part(std::int64_t total, std::int64_t most) {
  return ceil_div(total, ceil_div(total, most));
}

}  // namespace convoy::detail::cpu
