// The kernel that resizes and reads NV12. A block takes a tile of 32 columns, in passes of as many rows as fit.
//
//   Step     Threads                   Reads               Leaves in shared memory
//   set up   one or two of each warp   the descriptor      the tile
//   weigh    one a column or a row     the tile            the first tap and the weights of each
//   across   a lane for each column    the image           lines: the rows filtered across, a word for each pixel
//   down     one for 4 outputs         the lines           nothing: it normalises and stores from registers
//
// A block barrier follows each step. Both filters take two taps an instruction (dp2a), and rows that no output needs
// are never read. Samples other than bytes, and reductions whose taps do not fit, follow the definition output by
// output.
#pragma once

#include <cstdint>

#include "convoy/core/resize.hpp"
#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/arch/packed_integers.cuh"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/preprocess/ragged.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::preprocess {

template <int Value>
using Known = std::integral_constant<int, Value>;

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

/// `Bytes` bytes from any offset into a plane, on their way into registers.
template <int Bytes>
struct Run {
  static constexpr int kUnit = Bytes <= 2 ? 1 : 4;  ///< Two bytes take fewer instructions one by one than as words.
  static constexpr int kLoads = ceil_div(Bytes + kUnit - 1, kUnit);

  std::uint32_t loaded[kLoads + 2] = {};
  unsigned offset = 0;

  CONVOY_DEVICE void load(const std::uint32_t* plane, unsigned first) {
    offset = first;
    const char* const from = advance(reinterpret_cast<const char*>(plane), static_cast<int>(offset / kUnit), kUnit);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) loaded[i] = load_constant_bits<kUnit>(from + kUnit * i);
  }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t word(int i) const {
    if (4 * i >= Bytes) return 0;
    return kUnit == 1 ? loaded[0] + 256 * loaded[1] : __funnelshift_r(loaded[i], loaded[i + 1], 8 * offset);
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

  /// One thread would take microseconds, so three warps share the work. The whole block calls it.
  CONVOY_DEVICE void set_up(const Resizing& p, const FoundTile& found, int band, int strip) {
    const unsigned thread = threadIdx.x;
    if (thread < 2) {
      const ResizeAxis axis = Resize::axis_of(found.image, p.rule, found.height, found.width, thread == 1);
      image.axes[thread] = axis;
      int own = (axis.most_taps + 1) / 2;
      if (thread == 1 && own > Resizing::kRunPairs) own = round_up(own, Resizing::kRunPairs);
      pairs[thread] = own;
      const int spare = Resizing::kLines - Resizing::kLinesAcross - __shfl_sync(3, own, 1, 2) - 2 * own;
      const bool fits = __all_sync(3, axis.bits == Resizing::kBits) != 0 && spare > 0;
      const int size = thread == 0 ? p.tile_rows : Resizing::kColumns;
      TileSpan span{(thread == 0 ? band : strip) * size};
      span.end = span.begin + min(size, (thread == 0 ? found.height : found.width) - span.begin);
      span.first_inside = max(span.begin, axis.first);
      span.end_inside = min(span.end, axis.end);
      const bool has_pixels = __all_sync(3, span.first_inside < span.end_inside) != 0;
      if (!has_pixels) span.first_inside = span.end_inside = span.end;
      spans[thread] = span;
      if (thread == 1) return;
      skips_rows = axis.most_taps <= 2 && axis.source >= axis.most_taps * axis.target;
      int rows = has_pixels ? 0 : 1;
      if (fits) rows = 1 + (skips_rows ? spare >> (axis.most_taps - 1) : spare * axis.target / axis.source);
      if (rows > Resizing::kRowsDown) rows = min(rows & -Resizing::kRowsDown, Resizing::kMostRows);
      pass_rows = p.fits_words ? rows : 0;
    } else if (thread == kWarpSize) {
      image.pixels = pixels_of(found.image, p.rule.pixel_bytes);
      image.chroma = chroma_of(found.image);
      pixels = WordPlane(image.pixels);
      chroma = WordPlane(image.chroma);
    } else if (thread == 2 * kWarpSize) {
      const Constants& k = p.k;
      y = found.y;
      const int left = strip * Resizing::kColumns;
      const Addressing& at = found.y.addressing;
      const std::int64_t bytes = k.element_bytes;
      TileOutput to{static_cast<char*>(found.y.data) + left * at.column * bytes, at.row * bytes, at.column * bytes,
                    at.lane_bits > 0 ? bytes : at.channel * bytes};
      to.is_planar = k.form == Form::planar || (k.form == Form::interleaved && k.channels == 1);
      const auto starts =
          reinterpret_cast<std::uintptr_t>(to.first) | to.row_bytes | (to.is_planar ? to.channel_bytes : 0);
      to.is_aligned = (starts & (!to.is_planar && k.channels == 4 ? 15 : 4 * bytes - 1)) == 0 &&
                      (to.is_planar || (k.form == Form::interleaved && (k.channels == 3 || k.channels == 4)));
      output = to;
      for (int c = 0; c < 4; ++c) fills[c] = k.rules[c].fill;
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

/// Adds two pixels times a pair of weights. `pairs` hold channels 0 and 1, and 2 and 3, of both.
template <int Channels, bool IsSigned = true>
CONVOY_DEVICE void add_taps(int (&sums)[4], const std::uint32_t (&pairs)[2], std::uint32_t weights) {
#pragma unroll
  for (int c = 0; c < Channels; ++c) sums[c] = dp2a<IsSigned>(weights, pairs[c / 2], c % 2 == 1, sums[c]);
}

/// `count` NV12 pixels, 1 or 2, as add_taps() takes them, by the arithmetic of ResizeRule::rgb(). Its sums are in
/// 256ths, so saturating them to 16 bits clamps them and leaves each result in an upper byte.
CONVOY_DEVICE void convert_nv12(const Resizing& p, int count, std::uint32_t luma, bool upper, std::uint32_t chroma,
                                std::uint32_t (&pairs)[2]) {
  const auto y = [&](int i) { return max(dp2a(p.luma_gains[i], luma, upper, p.luma_offset), 128); };
  const auto uv = static_cast<int>(chroma ^ 0x80808080U);
  std::uint32_t rgb[3];
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    rgb[c] = pack_saturated_uint16(__dp2a_lo(p.chroma_gains[c], uv, y(0)),
                                   count > 1 ? __dp2a_hi(p.chroma_gains[c], uv, y(1)) : 0);
  }
  pairs[0] = __byte_perm(rgb[0], rgb[1], 0x7531);
  pairs[1] = __byte_perm(rgb[2], 0, 0x7531);
}

/// The warps take turns at groups of lines. This is the i-th line of the calling warp.
CONVOY_DEVICE int line_of(unsigned i) {
  constexpr unsigned kGroup = Resizing::kLinesAcross;
  return static_cast<int>((i / kGroup * (kThreads / kWarpSize) + threadIdx.x / kWarpSize) * kGroup + i % kGroup);
}

/// Fills those of the warp's lines that have a bit in `wanted`, a byte at a time.
CONVOY_DEVICE void filter_bytes(const Resizing& p, ResizeTile& t, int lines, unsigned wanted) {
  const int column = t.first_taps[lane_index()];
  for (; wanted != 0; wanted &= wanted - 1) {
    const int line = line_of(__ffs(static_cast<int>(wanted)) - 1);
    const int row = t.row_of(min(line, lines - 1));
    const int taps = min(2 * t.pairs[1], t.image.axes[1].origin + t.image.axes[1].highest + 1 - column);
    WeightedSum<std::uint8_t> sums[4];
    CONVOY_ROLLED for (int tap = 0; tap < taps; ++tap) {
      const auto weight = static_cast<std::int16_t>(t.lines[tap >> 1][lane_index()] >> (tap % 2 * 16));
#pragma unroll
      for (int c = 0; c < 4; ++c)
        sums[c].add(t.image.sample<std::uint8_t>(p.rule, row, column + tap, p.k.rules[c].source), weight);
    }
    const auto result = [&](int c) { return sums[c].result(Resizing::kBits); };
    t.lines[t.pairs[1] + line][lane_index()] = pack_saturated_uint8(result(0), result(1), result(2), result(3));
  }
}

/// Fills the warp's lines from aligned words. A column has `Taps` taps, or any number of runs of the most that there
/// may be. `PixelBytes` is 0 for NV12. Lane i brings the offsets of the i-th line's row in the two planes.
template <int PixelBytes, int Taps>
CONVOY_DEVICE void filter_across(const Resizing& p, ResizeTile& t, int lines, int row_offset, int chroma_offset) {
  constexpr int kChannels = PixelBytes == 4 ? 4 : 3;
  constexpr int kStep = PixelBytes == 0 ? 1 : PixelBytes;
  constexpr int kPairs = (Taps + 1) / 2;
  constexpr bool kHasRuns = Taps == 2 * Resizing::kRunPairs;
  constexpr int kGroup = Resizing::kLinesAcross;
  constexpr bool kIsLarge = Taps > 2 && (PixelBytes == 4 || (PixelBytes == 0 && kHasRuns));
  constexpr int kAtOnce =
      Taps <= (PixelBytes % 4 == 0 ? 1 : 2) ? 2 * kGroup : kGroup / (kIsLarge ? 2 : 1);  // As registers allow.
  constexpr int kBits = Resizing::kBits;
  constexpr int kTurn = Resizing::kLinesAcross * kThreads / kWarpSize;
  const int pairs = kHasRuns ? t.pairs[1] : kPairs;
  const int column = t.first_taps[lane_index()];
  const std::uint32_t* const pixels = t.pixels.words;
  const std::uint32_t* const chroma = t.chroma.words;
  const std::uint32_t* const weights = &t.lines[0][lane_index()];
  // One pair of weights is never negative, so it is widened to 16 bits, with 65535 for 1. Each result is then a byte of
  // its sum, and needs neither a shift nor a clamp.
  constexpr bool kIsWide = kPairs == 1;
  const std::uint32_t wide_weights = (*weights << 2) - (*weights >> kBits & 0x10001);
  const std::uint32_t chroma_selector = column % 2 == 0 ? 0x1010 : 0x3210;
  std::uint32_t* const first_line = &t.lines[pairs + line_of(0)][lane_index()];
  const int count = (lines - line_of(0) + kTurn - 1) / kTurn * Resizing::kLinesAcross;
#pragma unroll 1
  for (int i = 0; i < count; i += kAtOnce) {
    int offsets[kAtOnce], chroma_offsets[kAtOnce], sums[kAtOnce][4] = {};
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      offsets[j] = __shfl_sync(kAllLanes, row_offset, i + j) + column * kStep;
      if (PixelBytes == 0) chroma_offsets[j] = __shfl_sync(kAllLanes, chroma_offset, i + j) + (column & ~1);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) sums[j][c] = kIsWide ? 1 << 15 : 1 << (kBits - 1);
    }
    int pair = 0;
#pragma unroll 1
    do {
      Run<Taps * kStep> runs[kAtOnce];
      Run<Taps / 2 * 2 + 2> chroma_runs[kAtOnce];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        runs[j].load(pixels, offsets[j] + 2 * pair * kStep);
        if (PixelBytes == 0) chroma_runs[j].load(chroma, chroma_offsets[j] + 2 * pair);
      }
#pragma unroll
      for (int j = 0; j < kAtOnce * kPairs; ++j) {
        const auto& run = runs[j / kPairs];
        const auto& uv = chroma_runs[j / kPairs];
        const int q = j % kPairs;
        const int word = 2 * q * kStep / 4;
        const int half = q * kStep % 2;
        std::uint32_t bytes[2];
        if constexpr (PixelBytes == 0) {
          convert_nv12(p, Taps - 2 * q, run.word(word), half == 1,
                       Taps == 2 * q + 1 ? uv.word(word)
                                         : prmt(uv.word(word), uv.word(word + 1), chroma_selector + 0x2222 * half),
                       bytes);
        } else {
#pragma unroll
          for (int c = 0; c < 2; ++c) bytes[c] = prmt(run.word(word), run.word(word + 1), p.selectors[half][c]);
        }
        add_taps<kChannels, !kIsWide>(sums[j / kPairs], bytes,
                                      kIsWide ? wide_weights : weights[(pair + q) * Resizing::kColumns]);
      }
    } while ((pair += kPairs) < pairs);
    std::uint32_t* const to =
        first_line +
        (i * (kTurn / kGroup) - (kAtOnce < kGroup ? i % kGroup * (kTurn / kGroup - 1) : 0)) * Resizing::kColumns;
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      if (j == kGroup && i + j == count) break;
      const auto [a, b, c, d] = sums[j];
      to[(j / kGroup * kTurn + j % kGroup) * Resizing::kColumns] =
          kIsWide ? __byte_perm(__byte_perm(a, b, 0x62), kChannels == 4 ? __byte_perm(c, d, 0x6200) : c, 0x7610)
                  : pack_saturated_uint8(a >> kBits, b >> kBits, c >> kBits, d >> kBits);
    }
  }
}

/// Weighs a pass and fills its lines, with barriers around both.
template <class Tile>
CONVOY_DEVICE void fill_lines(const Resizing& p, Tile& t, int top, int rows, bool is_first) {
  if (!is_first) __syncthreads();
  t.weigh(p.rule, top, rows, is_first);
  __syncthreads();

  // Lane i finds the warp's i-th line. A line whose words leave the image reads another's at first, and is redone.
  const int lines = t.first_line_of(rows - 1) + t.image.axes[0].most_taps;
  if (const int i = static_cast<int>(threadIdx.x); i < rows)
    t.row_lines[i] = (t.pairs[1] + t.first_line_of(i)) * Resizing::kColumns;
  const int line = line_of(lane_index());
  const int row = t.row_of(min(line, lines - 1));
  const int left = min(t.first_taps[0], t.first_taps[Resizing::kColumns - 1]);
  const int right = max(t.first_taps[0], t.first_taps[Resizing::kColumns - 1]) + 2 * t.pairs[1];
  int offset = t.pixels.lead + row * t.pixels.pitch;
  int chroma_offset = t.chroma.lead + (row >> 1) * t.chroma.pitch;
  const bool has_words =
      p.reads_words && line < lines &&
      t.pixels.prefetch(offset + left * p.rule.pixel_bytes, offset + right * p.rule.pixel_bytes + 2) &&
      (!p.rule.is_nv12 || t.chroma.prefetch(chroma_offset + (left & ~1), chroma_offset + right + 4));
  if (const unsigned with_words = __ballot_sync(kAllLanes, has_words); with_words != 0) {
    const int lender = has_words ? lane_index() : __ffs(static_cast<int>(with_words)) - 1;
    offset = __shfl_sync(kAllLanes, offset, lender);
    chroma_offset = __shfl_sync(kAllLanes, chroma_offset, lender);
    const int taps = t.image.axes[1].most_taps;
    const auto filter = [&](auto known) {
      constexpr int kPixelBytes = decltype(known)::value;
      if constexpr (kPixelBytes == 0) {  // A tap of NV12 costs so much that odd counts are not rounded up.
        if (taps == 1) return filter_across<0, 1>(p, t, lines, offset, chroma_offset);
        if (taps == 5) return filter_across<0, 5>(p, t, lines, offset, chroma_offset);
      }
      if (taps <= 2) return filter_across<kPixelBytes, 2>(p, t, lines, offset, chroma_offset);
      if (taps <= 4) return filter_across<kPixelBytes, 4>(p, t, lines, offset, chroma_offset);
      filter_across<kPixelBytes, 2 * Resizing::kRunPairs>(p, t, lines, offset, chroma_offset);
    };
    switch (p.rule.is_nv12 ? 0 : p.rule.pixel_bytes) {
      case 0: filter(Known<0>{}); break;
      case 1: filter(Known<1>{}); break;
      case 4: filter(Known<4>{}); break;
      default: filter(Known<3>{});
    }
  }
  filter_bytes(p, t, lines, __ballot_sync(kAllLanes, line < lines && !has_words));
  __syncthreads();
}

/// Stores four consecutive outputs of a row as aligned vectors. `values` are by channel.
template <int Channels, class Packer>
CONVOY_DEVICE void store_vectors(char* to, bool is_planar, std::int64_t plane_bytes, const float (&values)[4][4],
                                 const Packer& packer) {
  if (is_planar) {
#pragma unroll
    for (int c = 0; c < Channels; ++c, to += plane_bytes) store_if(true, to, pack(packer, values[c]));
    return;
  }
  constexpr int kWords = Channels == 4 ? 4 : Packer::kBytes;
  float run[4 * Channels];
#pragma unroll
  for (int i = 0; i < 4 * Channels; ++i) run[i] = values[i % Channels][i / Channels];
#pragma unroll
  for (int word = 0; word < Channels * Packer::kBytes; word += kWords) {
    Words<kWords> vector;
#pragma unroll
    for (int i = 0; i < kWords; ++i) vector[i] = packer(run + (word + i) * 4 / Packer::kBytes);
    store_if(true, to + 4 * word, vector);
  }
}

/// Filters four outputs of a row of the pass down, and normalises them.
template <int Channels>
CONVOY_DEVICE void filter_down(const Resizing& p, const ResizeTile& t, int row, int column, int pairs,
                               float (&values)[4][4]) {
  const std::uint32_t* from = &t.lines[0][column] + t.row_lines[row];
  const std::uint32_t* weights = &t.row_weights[row * pairs];
  // A sum that starts from these bits is the float 640.5 + sum / 2^14 all along, which saves a shift and a conversion.
  constexpr int kStart = 0x44200000 + (1 << (Resizing::kBits - 1));
  int sums[4][4];
  const auto add_pair = [&](bool is_first) {
    const Words<4> upper = load_words<4>(from);
    const Words<4> lower = load_words<4>(from + Resizing::kColumns);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (is_first) sums[i][0] = sums[i][1] = sums[i][2] = sums[i][3] = kStart;
      add_taps<Channels>(sums[i], {__byte_perm(upper[i], lower[i], 0x5140), __byte_perm(upper[i], lower[i], 0x7362)},
                         *weights);
    }
    from += 2 * Resizing::kColumns;
    ++weights;
  };
  add_pair(true);
  CONVOY_ROLLED for (int pair = 1; pair < pairs; ++pair) add_pair(false);
  const auto each = [&](auto change) {
#pragma unroll
    for (int i = 0; i < 4 * Channels; ++i) values[i / 4][i % 4] = change(i / 4, i % 4);
  };
  each([&](int c, int i) { return __int_as_float(sums[i][c] & -(1 << Resizing::kBits)) - 640; });
  if (pairs > 1 && p.rule.filter == Interpolation::pillow_bicubic)
    each([&](int c, int i) { return fminf(fmaxf(values[c][i], 0), 255); });
  each([&](int c, int i) { return p.k.rules[c](values[c][i]); });
}

/// Writes the rows from `top` to `end`, from the lines of a pass if it `reads`, and otherwise as border.
template <class Tile>
CONVOY_DEVICE void write_rows(const Resizing& p, const Tile& t, int top, int end, bool reads) {
  const int column = static_cast<int>(threadIdx.x * 4 % Resizing::kColumns);
  const TileSpan span = t.spans[1];
  const int first = span.first_inside - span.begin - column;
  const int last = span.end_inside - span.begin - column;
  const int count = span.end - span.begin - column;
  const int pairs = t.pairs[0];
  const TileOutput output = t.output;
  const bool has_vectors = output.is_aligned && count >= 4;
  const auto each_row = [&](auto write) {
    int row = static_cast<int>(threadIdx.x * 4 / Resizing::kColumns);
    char* to = output.first + (top + row) * output.row_bytes + column * output.column_bytes;
#pragma unroll 1
    for (; row < end - top; row += Resizing::kRowsDown, to += Resizing::kRowsDown * output.row_bytes) write(row, to);
  };
  const auto with_type = [&](auto use) { with_packer(p.k.y.type, p.k.y.quantization.zero_point, use); };
  if (count <= 0) return;

  // Three channels in whole vectors get loops that decide nothing. Two taps into planes get the shortest one.
  if (has_vectors && p.k.channels == 3 && (!reads || (first <= 0 && last >= 4))) {
    return with_type([&](const auto& packer) {
      float values[4][4] = {};
      const auto write = [&](int known_pairs, bool is_planar) {
        each_row([&](int row, char* to) {
          if (known_pairs > 0) filter_down<3>(p, t, row, column, known_pairs, values);
          store_vectors<3>(to, is_planar, output.channel_bytes, values, packer);
        });
      };
      if (reads) return pairs == 1 && output.is_planar ? write(1, true) : write(max(pairs, 1), output.is_planar);
#pragma unroll
      for (int i = 0; i < 16; ++i) values[i / 4][i % 4] = t.fills[i / 4];
      write(0, output.is_planar);
    });
  }
  each_row([&](int row, char* to) {
    float values[4][4] = {};
    if (reads) filter_down<4>(p, t, row, column, pairs, values);
    if (!reads || first > 0 || last < 4) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        if (!reads || i % 4 < first || i % 4 >= last) values[i / 4][i % 4] = p.k.rules[i / 4].fill;
      }
    }
    with_type([&](const auto& packer) {
      constexpr int kBytes = std::decay_t<decltype(packer)>::kBytes;
      if (has_vectors && p.k.channels == 1) return store_if(true, to, pack(packer, values[0]));
      if (has_vectors && p.k.channels == 4)
        return store_vectors<4>(to, output.is_planar, output.channel_bytes, values, packer);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const auto bits = element_of<BitsOf<kBytes>>(pack(packer, values[i / 4]), i % 4);
        store_if(i / 4 < p.k.channels && i % 4 < count, to + i / 4 * output.channel_bytes + i % 4 * output.column_bytes,
                 std::conditional_t<kBytes == 4, Words<1>, BitsOf<kBytes>>{bits});
      }
    });
  });
}

/// Writes a tile's channels from `first_channel` on by the definition, with a thread for each output.
template <class Sample>
CONVOY_DEVICE void resize_by_definition(const Resizing& p, const ResizeTile& t, int first_channel) {
  if (lane_index() >= t.spans[1].end - t.spans[1].begin) return;
  const int column = t.spans[1].begin + lane_index();
  CONVOY_ROLLED for (unsigned i = t.spans[0].begin + threadIdx.x / kWarpSize; i < static_cast<unsigned>(t.spans[0].end);
                     i += kThreads / kWarpSize) {
    const auto row = static_cast<int>(i);
    const int taken = t.image.axes[0].has(row) && t.image.axes[1].has(column) ? p.k.taken_channels : 0;
    const Taps down = first_channel < taken ? t.image.axes[0].taps(p.rule, row) : Taps{};
    const Taps across = first_channel < taken ? t.image.axes[1].taps(p.rule, column) : Taps{};
    CONVOY_ROLLED for (int c = first_channel; c < p.k.channels; ++c) {
      const ChannelRule& rule = p.k.rules[c];
      const float value = c < taken ? rule(t.image.filter<Sample>(p.rule, down, across, rule.source)) : rule.fill;
      t.y.store({0, p.k.first_channel + c, row, column}, value);
    }
  }
}

/// Does a tile that has been set up. It is a template so that a file which launches no resizing compiles none of this.
template <class Tile>
CONVOY_DEVICE void resize_tile(const Resizing& p, Tile& t) {
  if (p.rule.type != PixelType::uint8) return resize_by_definition<float>(p, t, 0);
  const TileSpan rows = t.spans[0];
  const bool is_tuned = t.pass_rows > 0;
#pragma unroll 1
  for (int top = rows.begin, end = 0; is_tuned && top < rows.end; top = end) {
    const bool reads = top >= rows.first_inside && top < rows.end_inside;
    end = top < rows.first_inside ? rows.first_inside : rows.end;
    if (reads) {
      end = top + min(t.pass_rows, rows.end_inside - top);
      fill_lines(p, t, top, end - top, top == rows.first_inside);
    }
    if (reads || p.descriptors == nullptr) write_rows(p, t, top, end, reads);
  }
  if (!is_tuned || p.k.channels > 4) resize_by_definition<std::uint8_t>(p, t, is_tuned ? 4 : 0);
}

/// The grid's x counts strips and then images, and its y counts bands. So the tops of all images run first and their
/// bottoms last, and a letterbox's short blocks of border fill the times when the GPU would wait.
template <class Table>
__global__ void __launch_bounds__(kThreads, Resizing::kResidentBlocks)
    resize_kernel(const __grid_constant__ Resizing p, const Divisor strips, const int first_band,
                  const __grid_constant__ Table images) {
  __shared__ Words<sizeof(ResizeTile) / 4> memory;
  auto& t = reinterpret_cast<ResizeTile&>(memory);
  const auto [n, strip] = strips.divide(static_cast<int>(blockIdx.x));
  const int band = first_band + static_cast<int>(blockIdx.y);
  t.set_up(p, {images[n], p.k.output_of(n), p.height, p.width, 0}, band, strip);
  __syncthreads();
  if (p.descriptors != nullptr && (band | strip | threadIdx.x) == 0) {
    const auto& [down, across] = t.image.axes;
    p.descriptors[n] = {t.output.first + down.first * t.output.row_bytes + across.first * t.output.column_bytes,
                        down.end - down.first,
                        across.end - across.first,
                        t.output.row_bytes,
                        {-down.first, -across.first, p.height, p.width}};
  }
  resize_tile(p, t);
}

template <class Table>
__global__ void __launch_bounds__(kThreads)
    ragged_resize_kernel(const __grid_constant__ Resizing p, const RaggedBatch batch,
                         const __grid_constant__ Table images) {
  __shared__ Words<sizeof(ResizeTile) / 4> memory;
  auto& t = reinterpret_cast<ResizeTile&>(memory);
  const auto tiles_of = [&](int height, int width) {
    return std::int64_t{ceil_div(height, p.tile_rows)} * ceil_div(width, Resizing::kColumns);
  };
  for_ragged_tiles<1>(p.k, batch, images, p.rule.filter, tiles_of, [&](int /*count*/, auto find) {
    const FoundTile found = find(0);
    const int strips = ceil_div(found.width, Resizing::kColumns);
    t.set_up(p, found, static_cast<int>(found.index / strips), static_cast<int>(found.index % strips));
    __syncthreads();
    resize_tile(p, t);
  });
}

}  // namespace convoy::detail::CONVOY_GPU::preprocess
