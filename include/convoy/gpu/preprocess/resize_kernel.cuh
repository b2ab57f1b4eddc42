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
#include "convoy/gpu/arch/packed_integers.cuh"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/preprocess/ragged.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::preprocess {

struct Resizing {
  static constexpr int kColumns = kWarpSize, kMostRows = 128;  ///< Of a tile.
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
  std::uint32_t chroma_gains[3];  ///< Those of U and V for each of the output's channels, as pairs for dp2a.

  /// If this is set, it gets a descriptor of the part of each output that has pixels, and the rest may be left
  /// unwritten.
  Image* descriptors = nullptr;
};

/// A plane that is read in aligned words, with 32-bit offsets.
struct WordPlane {
  const char* base;  ///< The first byte, rounded down to a word.
  int lead, pitch;
  int end;  ///< Of the last whole word. It is 0 if the plane is too large.

  CONVOY_DEVICE explicit WordPlane(const Plane& plane)
      : base(plane.data - reinterpret_cast<std::uintptr_t>(plane.data) % 4),
        lead(static_cast<int>(plane.data - base)),
        pitch(static_cast<int>(plane.pitch)),
        end((plane.pitch | plane.bytes()) >> 30 == 0 ? (lead + static_cast<int>(plane.bytes())) & ~3 : 0) {}

  /// Whether the words around `bytes` bytes lie inside the plane, at both offsets and so at any between them.
  [[nodiscard]] CONVOY_DEVICE bool has(int first, int last, int bytes) const {
    return end > 0 && first >= (lead > 0 ? 4 : 0) && last < end - round_up(bytes, 4);
  }
};

/// `Bytes` bytes from any offset into a plane, on their way into registers.
template <int Bytes>
struct Run {
  static constexpr int kWords = ceil_div(Bytes, 4);

  std::uint32_t words[kWords + 1];
  unsigned offset;

  CONVOY_DEVICE void load(const WordPlane& plane, unsigned first) {
    offset = first;
#pragma unroll
    for (int i = 0; i <= kWords; ++i) words[i] = load_constant_bits<4>(plane.base + (offset & ~3U) + 4 * i);
  }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t word(int i) const {
    return i < kWords ? __funnelshift_r(words[i], words[i + 1], 8 * offset) : 0;
  }
};

/// Where a tile's outputs go.
struct TileOutput {
  char* first;  ///< Channel 0 of the tile's first column in row 0.
  std::int64_t row_bytes, column_bytes, channel_bytes;
  int columns;
  bool has_planes, has_pixels;  ///< Four outputs make aligned vectors: one for each channel, or one run of them all.
};

/// The block's shared memory.
struct ResizeTile {
  /// The first lines hold the columns' pairs of weights.
  alignas(16) std::uint32_t lines[Resizing::kLines][Resizing::kColumns];
  std::uint32_t row_weights[2 * Resizing::kLines + Resizing::kMostRows];
  int first_taps[Resizing::kColumns + Resizing::kMostRows];  ///< Of the columns, and then of the pass's rows.

  Resize image;
  WordPlane pixels, chroma;
  OutputAccessor y;
  TileOutput output;
  int top, bottom, left;
  int pairs[2];     ///< Of the taps of a row and of a column.
  int pass_rows;    ///< 0 if the taps do not fit.
  bool skips_rows;  ///< No two outputs share a row of the image, so each has lines of its own.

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
      if (thread == 1) return;
      skips_rows = axis.most_taps <= 2 && axis.source >= axis.most_taps * axis.target;
      const int rows = !fits ? 0 : 1 + (skips_rows ? spare >> (axis.most_taps - 1) : spare * axis.target / axis.source);
      pass_rows = rows > Resizing::kRowsDown ? rows & -Resizing::kRowsDown : rows;
    } else if (thread == kWarpSize) {
      image.pixels = pixels_of(found.image, p.rule.pixel_bytes);
      image.chroma = chroma_of(found.image);
      pixels = WordPlane(image.pixels);
      chroma = WordPlane(image.chroma);
    } else if (thread == 2 * kWarpSize) {
      const Constants& k = p.k;
      y = found.y;
      top = band * p.tile_rows;
      bottom = top + min(p.tile_rows, found.height - top);
      left = strip * Resizing::kColumns;
      const Addressing& at = found.y.addressing;
      const std::int64_t bytes = k.element_bytes;
      TileOutput to{static_cast<char*>(found.y.data) + left * at.column * bytes, at.row * bytes, at.column * bytes,
                    at.lane_bits > 0 ? bytes : at.channel * bytes, min(Resizing::kColumns, found.width - left)};
      const bool is_planar = k.form == Form::planar || (k.form == Form::interleaved && k.channels == 1);
      const auto starts =
          reinterpret_cast<std::uintptr_t>(to.first) | to.row_bytes | (is_planar ? to.channel_bytes : 0);
      const bool is_aligned = (starts & (!is_planar && k.channels == 4 ? 15 : 4 * bytes - 1)) == 0;
      to.has_planes = is_aligned && is_planar;
      to.has_pixels = is_aligned && k.form == Form::interleaved && (k.channels == 3 || k.channels == 4);
      output = to;
    }
  }

  /// Weighs the rows of a pass, and the columns too if asked. A column without pixels repeats the nearest one with
  /// some.
  CONVOY_DEVICE void weigh(int first_row, int rows, bool with_columns) {
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x) + (with_columns ? 0 : Resizing::kColumns); i < Resizing::kColumns + rows;
         i += kThreads) {
      const int row = i - Resizing::kColumns;
      const int side = row < 0 ? 1 : 0;
      const ResizeAxis& axis = image.axes[side];
      const Taps taps =
          axis.taps(row < 0 ? min(max(left + min(i, output.columns - 1), axis.first), axis.end - 1) : first_row + row);
      std::uint32_t* const weights = row < 0 ? &lines[0][i] : &row_weights[row * pairs[0]];
      const int apart = row < 0 ? Resizing::kColumns : 1;
      const auto put = [&](int tap, int weight) {
        reinterpret_cast<std::int16_t*>(weights + (tap >> 1) * apart)[tap & 1] = static_cast<std::int16_t>(weight);
      };
      const int padded = 2 * pairs[side];
      first_taps[i] = taps.first;
      taps.for_each(put);
      CONVOY_ROLLED for (int tap = taps.count; tap < padded; ++tap) put(tap, 0);
    }
  }
};

/// Adds two pixels times a pair of weights. `pairs` hold channels 0 and 1, and 2 and 3, of both.
template <int Channels>
CONVOY_DEVICE void add_taps(int (&sums)[4], const std::uint32_t (&pairs)[2], std::uint32_t weights) {
#pragma unroll
  for (int c = 0; c < Channels; ++c) sums[c] = dp2a(weights, pairs[c / 2], c % 2 == 1, sums[c]);
}

/// Two NV12 pixels as add_taps() takes them, by the arithmetic of ResizeRule::rgb(). Its sums are in 256ths, so
/// saturating them to 16 bits clamps them and leaves each result in an upper byte.
CONVOY_DEVICE void convert_nv12(const Resizing& p, std::uint32_t luma, bool upper, std::uint32_t chroma,
                                std::uint32_t (&pairs)[2]) {
  const auto gain = static_cast<std::uint32_t>(p.rule.y_gain);
  const int offset = 128 - p.rule.black * p.rule.y_gain;
  const int y[2] = {max(dp2a(gain, luma, upper, offset), 128), max(dp2a(gain << 16, luma, upper, offset), 128)};
  std::uint32_t rgb[3];
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    rgb[c] = pack_saturated_uint16(__dp2a_lo(static_cast<int>(p.chroma_gains[c]), static_cast<int>(chroma), y[0]),
                                   __dp2a_hi(static_cast<int>(p.chroma_gains[c]), static_cast<int>(chroma), y[1]));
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

/// Fills the warp's lines from aligned words, in runs of `Pairs` pairs of taps. `PixelBytes` is 0 for NV12, and lane i
/// brings the row of the i-th line. It returns the lines that are left for filter_bytes(), whose words leave the image.
template <int PixelBytes, int Pairs>
CONVOY_DEVICE unsigned filter_across(const Resizing& p, ResizeTile& t, int lines, int own_row) {
  constexpr int kChannels = PixelBytes == 4 ? 4 : 3;
  constexpr int kStep = PixelBytes == 0 ? 1 : PixelBytes;
  constexpr int kAtOnce = Resizing::kLinesAcross / (Pairs > 1 && (PixelBytes == 0 || PixelBytes == 4) ? 2 : 1);
  constexpr int kHalf = 1 << (Resizing::kBits - 1);
  const int lane = lane_index();
  unsigned left_out = 0;
  const int pairs = Pairs < Resizing::kRunPairs ? Pairs : t.pairs[1];
  const int column = t.first_taps[lane];
  const WordPlane pixels = t.pixels;
  const WordPlane chroma = t.chroma;
  const std::uint32_t chroma_selector = column % 2 == 0 ? 0x1010 : 0x3210;
#pragma unroll 1
  for (int i = 0, line = line_of(0); line < lines; i += kAtOnce, line = line_of(i)) {
    int offsets[kAtOnce], chroma_offsets[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      const int row = __shfl_sync(kAllLanes, own_row, i + j);
      offsets[j] = row * pixels.pitch + (pixels.lead + column * kStep);
      chroma_offsets[j] = (row >> 1) * chroma.pitch + (chroma.lead + (column & ~1));
    }
    std::uint32_t* const to = &t.lines[pairs + line][lane];
    const int last_run = 2 * (pairs - Pairs);
    if (!p.reads_words || !pixels.has(offsets[0], offsets[kAtOnce - 1] + last_run * kStep, 2 * Pairs * kStep) ||
        (PixelBytes == 0 && !chroma.has(chroma_offsets[0], chroma_offsets[kAtOnce - 1] + last_run, 2 * Pairs + 2))) {
      left_out |= ((1U << kAtOnce) - 1) << i;
      continue;
    }
    int sums[kAtOnce][4];
#pragma unroll
    for (int j = 0; j < 4 * kAtOnce; ++j) sums[j / 4][j % 4] = j % 4 < kChannels ? kHalf : 0;
    int pair = 0;
#pragma unroll 1
    do {
      Run<2 * Pairs * kStep> runs[kAtOnce];
      Run<2 * Pairs + 2> chroma_runs[kAtOnce];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        runs[j].load(pixels, offsets[j] + 2 * pair * kStep);
        if (PixelBytes == 0) chroma_runs[j].load(chroma, chroma_offsets[j] + 2 * pair);
      }
#pragma unroll
      for (int q = 0; q < Pairs; ++q) {
        const std::uint32_t weights = t.lines[pair + q][lane];
        const int word = 2 * q * kStep / 4;
        const int half = q * kStep % 2;
#pragma unroll
        for (int j = 0; j < kAtOnce; ++j) {
          std::uint32_t bytes[2];
          if constexpr (PixelBytes == 0) {
            const std::uint32_t uv =
                prmt(chroma_runs[j].word(word), chroma_runs[j].word(word + 1), chroma_selector + 0x2222 * half);
            convert_nv12(p, runs[j].word(word), half == 1, uv ^ 0x80808080U, bytes);
          } else {
#pragma unroll
            for (int c = 0; c < 2; ++c)
              bytes[c] = prmt(runs[j].word(word), runs[j].word(word + 1), p.selectors[half][c]);
          }
          add_taps<kChannels>(sums[j], bytes, weights);
        }
      }
    } while ((pair += Pairs) < pairs);
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      constexpr int kBits = Resizing::kBits;
      to[j * Resizing::kColumns] =
          pack_saturated_uint8(sums[j][0] >> kBits, sums[j][1] >> kBits, sums[j][2] >> kBits, sums[j][3] >> kBits);
    }
  }
  return left_out;
}

/// Weighs a pass and fills its lines, with barriers around both.
template <class Tile>
CONVOY_DEVICE void fill_lines(const Resizing& p, Tile& t, int top, int rows, bool is_first) {
  if (!is_first) __syncthreads();
  t.weigh(top, rows, is_first);
  __syncthreads();
  const int lines = t.first_line_of(rows - 1) + t.image.axes[0].most_taps;
  const int own_row = t.row_of(min(line_of(lane_index()), lines - 1));
  const auto filter = [&](auto pixel_bytes) {
    constexpr int kPixelBytes = decltype(pixel_bytes)::value;
    if (t.pairs[1] == 1) return filter_across<kPixelBytes, 1>(p, t, lines, own_row);
    if (t.pairs[1] == 2) return filter_across<kPixelBytes, 2>(p, t, lines, own_row);
    return filter_across<kPixelBytes, Resizing::kRunPairs>(p, t, lines, own_row);
  };
  unsigned left_out = 0;
  switch (p.rule.is_nv12 ? 0 : p.rule.pixel_bytes) {
    case 0: left_out = filter(std::integral_constant<int, 0>{}); break;
    case 1: left_out = filter(std::integral_constant<int, 1>{}); break;
    case 4: left_out = filter(std::integral_constant<int, 4>{}); break;
    default: left_out = filter(std::integral_constant<int, 3>{});
  }
  filter_bytes(p, t, lines, left_out);
  __syncthreads();
}

/// Stores four consecutive outputs of a row, as far as the tile has them. `values` are by channel.
template <class Packer>
CONVOY_DEVICE void store_outputs(const TileOutput& output, char* to, int count, int channels,
                                 const float (&values)[4][4], const Packer& packer) {
  const auto store_pixels = [&](auto known) {
    constexpr int kChannels = decltype(known)::value;
    constexpr int kWords = kChannels == 4 ? 4 : Packer::kBytes;
    float run[4 * kChannels];
#pragma unroll
    for (int i = 0; i < 4 * kChannels; ++i) run[i] = values[i % kChannels][i / kChannels];
#pragma unroll
    for (int word = 0; word < kChannels * Packer::kBytes; word += kWords) {
      Words<kWords> vector;
#pragma unroll
      for (int i = 0; i < kWords; ++i) vector[i] = packer(run + (word + i) * 4 / Packer::kBytes);
      store_if(true, to + 4 * word, vector);
    }
  };
  if (count >= 4 && output.has_planes) {
#pragma unroll
    for (int c = 0; c < 4; ++c, to += output.channel_bytes) store_if(c < channels, to, pack(packer, values[c]));
  } else if (count >= 4 && output.has_pixels) {
    channels == 3 ? store_pixels(std::integral_constant<int, 3>{}) : store_pixels(std::integral_constant<int, 4>{});
  } else {
    using Bits = BitsOf<Packer::kBytes>;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      store_if(i / 4 < channels && i % 4 < count, to + i / 4 * output.channel_bytes + i % 4 * output.column_bytes,
               std::conditional_t<Packer::kBytes == 4, Words<1>, Bits>{
                   element_of<Bits>(pack(packer, values[i / 4]), i % 4)});
    }
  }
}

/// Filters the rows from `top` to `end` down, normalises them and stores them. Unless it `reads`, they are all border.
template <class Tile>
CONVOY_DEVICE void filter_down(const Resizing& p, const Tile& t, int top, int end, bool reads) {
  // A sum that starts from these bits is the float 640.5 + sum / 2^14 all along, which saves a shift and a conversion.
  constexpr int kStart = 0x44200000 + (1 << (Resizing::kBits - 1));
  const int column = static_cast<int>(threadIdx.x * 4 % Resizing::kColumns);
  const int first = t.image.axes[1].first - t.left - column;
  const int last = reads ? t.image.axes[1].end - t.left - column : 0;
  const TileOutput output = t.output;
  const int pairs = t.pairs[0];
  const int lines_apart = t.skips_rows ? t.image.axes[0].most_taps * Resizing::kColumns : 0;
  const int rows_apart = t.skips_rows ? 0 : Resizing::kColumns;
  const std::uint32_t* const lines = &t.lines[t.pairs[1]][column];
  const int first_tap = t.first_rows()[0];
  int row = static_cast<int>(threadIdx.x * 4 / Resizing::kColumns);
  char* to = output.first + (top + row) * output.row_bytes + column * output.column_bytes;
#pragma unroll 1
  for (; row < end - top; row += Resizing::kRowsDown, to += Resizing::kRowsDown * output.row_bytes) {
    float values[4][4] = {};
    const auto each = [&](int channels, auto change) {
#pragma unroll
      for (int i = 0; i < 4 * channels; ++i) values[i / 4][i % 4] = change(i / 4, i % 4);
    };
    const auto filter = [&](auto known) {
      constexpr int kChannels = decltype(known)::value;
      const std::uint32_t* const from = lines + row * lines_apart + (t.first_rows()[row] - first_tap) * rows_apart;
      int sums[4][4];
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = kStart;
      const auto add_pair = [&](int pair) {
        const Words<4> upper = load_words<4>(from + 2 * pair * Resizing::kColumns);
        const Words<4> lower = load_words<4>(from + (2 * pair + 1) * Resizing::kColumns);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          add_taps<kChannels>(sums[i],
                              {__byte_perm(upper[i], lower[i], 0x5140), __byte_perm(upper[i], lower[i], 0x7362)},
                              t.row_weights[row * pairs + pair]);
        }
      };
      add_pair(0);
      CONVOY_ROLLED for (int pair = 1; pair < pairs; ++pair) add_pair(pair);
      each(kChannels, [&](int c, int i) { return __int_as_float(sums[i][c] & -(1 << Resizing::kBits)) - 640; });
      if (p.rule.filter == Interpolation::pillow_bicubic) {
        each(kChannels, [&](int c, int i) { return fminf(fmaxf(values[c][i], 0), 255); });
      }
      each(kChannels, [&](int c, int i) { return p.k.rules[c](values[c][i]); });
    };
    for (float& value : values[3]) value = p.k.rules[3].fill;
    if (reads)
      p.k.taken_channels < 4 ? filter(std::integral_constant<int, 3>{}) : filter(std::integral_constant<int, 4>{});
    if (first > 0 || last < 4)
      each(4, [&](int c, int i) { return i < first || i >= last ? p.k.rules[c].fill : values[c][i]; });
    with_packer(p.k.y.type, p.k.y.quantization.zero_point, [&](const auto& packer) {
      store_outputs(output, to, output.columns - column, p.k.channels, values, packer);
    });
  }
}

/// Writes a tile's channels from `first_channel` on by the definition, with a thread for each output.
template <class Sample>
CONVOY_DEVICE void resize_by_definition(const Resizing& p, const ResizeTile& t, int first_channel) {
  const int column = t.left + lane_index();
  if (lane_index() >= t.output.columns) return;
  CONVOY_ROLLED for (int row = t.top + static_cast<int>(threadIdx.x) / kWarpSize; row < t.bottom;
                     row += kThreads / kWarpSize) {
    const int taken = t.image.axes[0].has(row) && t.image.axes[1].has(column) ? p.k.taken_channels : 0;
    const Taps down = first_channel < taken ? t.image.axes[0].taps(row) : Taps{};
    const Taps across = first_channel < taken ? t.image.axes[1].taps(column) : Taps{};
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
  const ResizeAxis& across = t.image.axes[1];
  const int end_row = min(t.bottom, t.image.axes[0].end);
  const bool has_pixels = max(t.left, across.first) < min(t.left + t.output.columns, across.end);
  const int first_row = has_pixels ? min(max(t.top, t.image.axes[0].first), t.bottom) : t.bottom;
  const bool is_tuned = p.fits_words && (t.pass_rows > 0 || first_row >= end_row);
#pragma unroll 1
  for (int top = t.top, end = 0; is_tuned && top < t.bottom; top = end) {
    const bool reads = top >= first_row && top < end_row;
    end = top < first_row ? first_row : t.bottom;
    if (reads) {
      end = top + min(t.pass_rows, end_row - top);
      fill_lines(p, t, top, end - top, top == first_row);
    }
    if (reads || p.descriptors == nullptr) filter_down(p, t, top, end, reads);
  }
  if (!is_tuned || p.k.channels > 4) resize_by_definition<std::uint8_t>(p, t, is_tuned ? 4 : 0);
}

/// The grid's x counts the tiles of an image, and its y the images.
template <class Table>
__global__ void __launch_bounds__(kThreads, Resizing::kResidentBlocks)
    resize_kernel(const __grid_constant__ Resizing p, const Divisor strips, const __grid_constant__ Table images) {
  __shared__ Words<sizeof(ResizeTile) / 4> memory;
  auto& t = reinterpret_cast<ResizeTile&>(memory);
  const auto [band, strip] = strips.divide(static_cast<int>(blockIdx.x));
  t.set_up(p, {images[static_cast<int>(blockIdx.y)], p.k.output_of(blockIdx.y), p.height, p.width, 0}, band, strip);
  __syncthreads();
  if (p.descriptors != nullptr && blockIdx.x == 0 && threadIdx.x == 0) {
    const auto& [down, across] = t.image.axes;
    p.descriptors[blockIdx.y] = {
        t.output.first + down.first * t.output.row_bytes + across.first * t.output.column_bytes,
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
