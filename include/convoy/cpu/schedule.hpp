// How a correlation is cut into pieces that fit the registers and the caches.
//
// Output pixels are cut into blocks, a group's output channels into panels, and its input channels into chunks. A tile
// is the part of a block and a panel that the registers hold, and it adds up a chunk in runs. In Mapping::depthwise a
// chunk is some of the filter's rows, and one run. The chunks and runs alone fix the order of a sum.
#pragma once

#include <cstdint>
#include <limits>

#include "convoy/cpu/correlation.hpp"
#include "convoy/cpu/grid.hpp"
#include "convoy/cpu/patch.hpp"

namespace convoy::detail::cpu {

// A thread keeps its patch and its unfinished sums on the stack. Together they stay under the 128 KB that musl gives.
inline constexpr std::int64_t kPatchBytes = 56 * 1024;
inline constexpr std::int64_t kPatchSlack = 4 * kCacheLineBytes;  ///< A tile of pixels may read past the last.
inline constexpr std::int64_t kSumsCapacity = 12 * 1024;          ///< In floats.
inline constexpr std::int64_t kMostBlockPixels = 196;             ///< Unless the lanes are pixels.

/// So much stays in the second-level cache beside a block's other data.
inline constexpr std::int64_t kCachedBytes = 256 * 1024;

struct Schedule : Correlation {
  Mapping mapping = Mapping::channels;
  Products products = Products::plain;
  int lanes = 1, tile_vectors = 1;
  int channels_per_word = 1, rows_per_word = 1;  ///< One of them is above 1 if a word holds several integers.
  bool bytes_are_signed = false;                 ///< The inputs of Products::dot, on Arm.

  // Mapping::depthwise counts as one group, with the inputs of a true one.
  std::int64_t groups = 1, inputs = 0, outputs = 0;
  std::int64_t panel_width = 1, chunk_channels = 1, chunk_rows = 1, run = 1;
  std::int64_t block_rows = 1, block_columns = 1;
  std::int64_t panels_per_patch = 1;  ///< As many as there is room for the sums of.
  bool reads_in_place = false;        ///< Tiles read x itself, and there is no patch.
  bool is_long = false;               ///< Chunks are added up in FP64, which takes two thirds of the room for sums.
  PatchLayout patch;

  double cycles = std::numeric_limits<double>::infinity();  ///< On one thread.

  [[nodiscard]] bool by_pixels() const { return mapping == Mapping::pixels; }
  [[nodiscard]] std::int64_t tap_rows() const { return (g.r + rows_per_word - 1) >> (rows_per_word / 2); }
  [[nodiscard]] std::int64_t taps() const { return tap_rows() * g.s; }
  [[nodiscard]] std::int64_t words(std::int64_t channels) const {
    return (channels + channels_per_word - 1) >> (channels_per_word / 2);
  }
  /// Whether the patch is just a list of pixels, so that a block may start and end anywhere in a row.
  [[nodiscard]] bool lists_pixels() const { return taps() == 1 && mapping == Mapping::channels; }
  [[nodiscard]] std::int64_t panels() const { return ceil_div(outputs, panel_width); }
  [[nodiscard]] std::int64_t chunks() const { return ceil_div(inputs, chunk_channels); }
  [[nodiscard]] std::int64_t strips() const { return ceil_div(g.q, block_columns); }
  [[nodiscard]] int weight_bytes() const { return products == Products::fp16 && !by_pixels() ? 2 : 4; }
  /// The multiplying instructions that one vector of outputs takes.
  [[nodiscard]] double steps() const { return static_cast<double>(words(inputs)) * taps(); }

  /// Words of several rows make the filter shorter and more dilated, over an image that starts earlier.
  [[nodiscard]] GridAxis grid_rows() const {
    const std::int64_t more = (rows_per_word - 1) * g.rows.dilation;
    return {{g.rows.stride, tap_rows() > 1 ? g.rows.dilation + more : g.rows.stride, g.rows.pad_before - more},
            g.h + more,
            products == Products::dot};
  }
  [[nodiscard]] GridAxis grid_columns() const { return {g.columns, g.w, products == Products::dot}; }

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

  /// How x's bytes are read. Padding stands for the zero point, which for Products::dot is the byte `zero`.
  [[nodiscard]] ByteFormat format_of(const TensorDesc& x) const {
    const ByteFormat format = ByteFormat::of(x.type, x.quantization.zero_point);
    return bytes_are_signed ? ByteFormat{format.flip ^ 0x80, format.zero - 0x80} : format;
  }
};

/// Adds FP32 or INT32 sums to FP64 totals, which hold every integer sum of an accepted length exactly.
inline void add_to_totals(void* totals, const float* sums, std::int64_t count, bool is_first, bool are_integers) {
  for (std::int64_t i = 0; i < count; ++i) {
    const double sum = are_integers ? static_cast<double>(load_element<std::int32_t>(sums, i)) : sums[i];
    store_element(totals, i, is_first ? sum : load_element<double>(totals, i) + sum);
  }
}

}  // namespace convoy::detail::cpu
