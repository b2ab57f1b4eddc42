// What a block of the resizing kernel works out before it reads a pixel: its tile, and the taps of its rows and
// columns.
#pragma once

#include <cstdint>

#include "convoy/core/resize.hpp"
#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/preprocess/ragged.cuh"

CONVOY_BEGIN_PER_FILE(gpu::preprocess)

struct Resizing {
  static constexpr int kColumns = kWarpSize, kMostRows = 128;  ///< A pass has so many.
  static constexpr int kRowsDown = 4 * kThreads / kColumns;    ///< The rows that a block filters down at once.
  static constexpr int kLinesAcross = 4;                       ///< The lines whose pixels a warp requests at once.
  static constexpr int kRunPairs = 3;                          ///< The most pairs of taps that it requests of each.
  static constexpr int kLines = kThreads;
  static constexpr int kResidentBlocks = 8;
  static constexpr int kBits = ResizeAxis::kCoarseBits;

  Constants k;
  ResizeRule rule;
  int height, width, tile_rows;
  bool fits_words;   ///< The launch takes at most four channels, and they are bytes.
  bool reads_words;  ///< filter_across() has a form for these pixels.

  /// These pick two channels of two pixels from two words, in the output's order: [pair starts mid-word][channel / 2].
  std::uint32_t selectors[2][2];

  /// For dp2a: the gain of the first and of the second Y of a pair, and those of U and V in each of the output's
  /// channels.
  std::uint32_t luma_gains[2];
  int luma_offset, chroma_gains[3];

  /// If this is set, it gets a descriptor of the part of each output that has pixels, and the rest may be left
  /// unwritten.
  Image* descriptors = nullptr;
};

/// A plane that is read in aligned words, with 32-bit offsets.
struct WordPlane {
  const std::uint32_t* words;  ///< From the one with the first byte on.
  int lead, pitch;
  int end;  ///< The offset after the last whole word, or 0 if the plane is too large.

  CONVOY_DEVICE explicit WordPlane(const Plane& plane)
      : lead(static_cast<int>(reinterpret_cast<std::uintptr_t>(plane.data) % 4)),
        pitch(static_cast<int>(plane.pitch)),
        end((plane.pitch | plane.bytes()) >> 30 == 0 ? (lead + static_cast<int>(plane.bytes())) & ~3 : 0) {
    words = reinterpret_cast<const std::uint32_t*>(plane.data - lead);
  }

  /// Whether the words that a Run takes for any of the bytes from `from` to `to` lie inside the plane. If so, it asks
  /// for them at once, so that only a warp's first request waits for the memory.
  [[nodiscard]] CONVOY_DEVICE bool prefetch(int from, int to) const {
    if (end == 0 || from < (lead > 0 ? 4 : 0) || to + 4 > end) return false;
    CONVOY_ROLLED for (; from < to + 127; from += 128) prefetch_to_l2(words + (min(from, to) >> 2));
    return true;
  }
};

/// Where a tile's outputs go.
struct TileOutput {
  char* first;  ///< Channel 0 of the tile's first column in row 0.
  std::int64_t row_bytes, column_bytes, channel_bytes;
  bool is_aligned, is_planar;  ///< Four outputs make aligned vectors, and if so whether each channel has its own.
};

/// A tile's outputs along one axis, and those of them that have pixels.
struct alignas(16) TileSpan {
  int begin, end, first_inside, end_inside;
};

/// The block's shared memory.
struct ResizeTile {
  /// The first lines hold the columns' pairs of weights.
  alignas(16) std::uint32_t lines[Resizing::kLines][Resizing::kColumns];
  std::uint32_t row_weights[2 * Resizing::kLines + Resizing::kMostRows];
  int first_taps[Resizing::kColumns + Resizing::kMostRows];  ///< The columns' come first, and then the pass's rows'.
  int row_lines[Resizing::kMostRows];                        ///< The words from the first line to each row's first.

  Resize image;
  WordPlane pixels, chroma;
  OutputAccessor y;
  TileOutput output;
  float fills[4];     ///< Read from the parameters, they would be packed into every type ahead of each tile.
  TileSpan spans[2];  ///< Down and across. If no column has pixels, then no row has.
  int pairs[2];       ///< A row and a column have so many pairs of weights.
  int pass_rows;      ///< It is 0 if the tile must follow the definition.
  bool skips_rows;    ///< No two outputs share a row of the image, so each has lines of its own.

  [[nodiscard]] CONVOY_DEVICE const int* first_rows() const { return first_taps + Resizing::kColumns; }

  [[nodiscard]] CONVOY_DEVICE int first_line_of(int row) const {
    return skips_rows ? row * image.axes[0].most_taps : first_rows()[row] - first_rows()[0];
  }

  /// The row of the image that a line holds.
  [[nodiscard]] CONVOY_DEVICE int row_of(int line) const {
    const ResizeAxis& down = image.axes[0];
    const int odd = down.most_taps - 1;
    return min(skips_rows ? first_rows()[line >> odd] + (line & odd) : first_rows()[0] + line,
               down.origin + down.highest);
  }

  /// Threads 0 and 1 call it together, for the rows and for the columns. `index` counts tiles along that axis.
  CONVOY_DEVICE void set_up_axis(const Resizing& p, const FoundTile& found, unsigned thread, int index) {
    const ResizeAxis axis = Resize::axis_of(found.image, p.rule, found.height, found.width, thread == 1);
    image.axes[thread] = axis;
    int own = (axis.most_taps + 1) / 2;
    if (thread == 1 && own > Resizing::kRunPairs) own = round_up(own, Resizing::kRunPairs);
    pairs[thread] = own;
    const int spare = Resizing::kLines - Resizing::kLinesAcross - __shfl_sync(3, own, 1, 2) - 2 * own;
    const bool fits = __all_sync(3, axis.bits == Resizing::kBits ? 1 : 0) != 0 && spare > 0;
    const int size = thread == 0 ? p.tile_rows : Resizing::kColumns;
    TileSpan span{index * size, 0, 0, 0};
    span.end = span.begin + min(size, (thread == 0 ? found.height : found.width) - span.begin);
    span.first_inside = max(span.begin, axis.first);
    span.end_inside = min(span.end, axis.end);
    const bool has_pixels = __all_sync(3, span.first_inside < span.end_inside ? 1 : 0) != 0;
    if (!has_pixels) span.first_inside = span.end_inside = span.end;
    spans[thread] = span;
    if (thread == 1) return;
    skips_rows = axis.most_taps <= 2 && axis.source >= axis.most_taps * axis.target;
    int rows = has_pixels ? 0 : 1;
    if (fits) rows = 1 + (skips_rows ? spare >> (axis.most_taps - 1) : spare * axis.target / axis.source);
    if (rows > Resizing::kRowsDown) rows = min(rows & -Resizing::kRowsDown, Resizing::kMostRows);
    pass_rows = p.fits_words ? rows : 0;
  }

  CONVOY_DEVICE void set_up_output(const Constants& k, const FoundTile& found, int left) {
    y = found.y;
    const Addressing& at = found.y.addressing;
    const std::int64_t bytes = k.element_bytes;
    TileOutput to{static_cast<char*>(found.y.data) + left * at.column * bytes,
                  at.row * bytes,
                  at.column * bytes,
                  at.lane_bits > 0 ? bytes : at.channel * bytes,
                  false,
                  false};
    to.is_planar = k.form == Form::planar || (k.form == Form::interleaved && k.channels == 1);
    const auto starts =
        reinterpret_cast<std::uintptr_t>(to.first) | to.row_bytes | (to.is_planar ? to.channel_bytes : 0);
    to.is_aligned = (starts & (!to.is_planar && k.channels == 4 ? 15 : 4 * bytes - 1)) == 0 &&
                    (to.is_planar || (k.form == Form::interleaved && (k.channels == 3 || k.channels == 4)));
    output = to;
    for (int c = 0; c < 4; ++c) fills[c] = k.rules[c].fill;
  }

  /// One thread would take microseconds, so three warps share the work. The whole block calls it.
  CONVOY_DEVICE void set_up(const Resizing& p, const FoundTile& found, int band, int strip) {
    const unsigned thread = threadIdx.x;
    if (thread < 2) {
      set_up_axis(p, found, thread, thread == 0 ? band : strip);
    } else if (thread == kWarpSize) {
      image.pixels = pixels_of(found.image, p.rule.pixel_bytes);
      image.chroma = chroma_of(found.image);
      pixels = WordPlane(image.pixels);
      chroma = WordPlane(image.chroma);
    } else if (thread == 2 * kWarpSize) {
      set_up_output(p.k, found, strip * Resizing::kColumns);
    }
  }

  /// Weighs the rows of a pass, and the columns too if asked. A column without pixels repeats the nearest one with
  /// some.
  CONVOY_DEVICE void weigh(const ResizeRule& rule, int first_row, int rows, bool with_columns) {
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x) + (with_columns ? 0 : Resizing::kColumns); i < Resizing::kColumns + rows;
         i += kThreads) {
      const int row = i - Resizing::kColumns;
      const int side = row < 0 ? 1 : 0;
      const int column = spans[1].begin +
                         min(max(i, spans[1].first_inside - spans[1].begin), spans[1].end_inside - spans[1].begin - 1);
      const Taps taps = image.axes[side].taps(rule, row < 0 ? column : first_row + row);
      std::uint32_t* const weights = row < 0 ? &lines[0][i] : &row_weights[row * pairs[0]];
      const int apart = row < 0 ? Resizing::kColumns : 1;
      CONVOY_ROLLED for (int pair = taps.count >> 1; pair < pairs[side]; ++pair) weights[pair * apart] = 0;
      first_taps[i] = taps.first;
      taps.for_each([&](int tap, int weight) {
        const auto bits = static_cast<std::int16_t>(weight);
        memcpy(__builtin_assume_aligned(reinterpret_cast<char*>(weights + (tap >> 1) * apart) + tap % 2 * 2, 2), &bits,
               2);
      });
    }
  }
};

CONVOY_END_PER_FILE
