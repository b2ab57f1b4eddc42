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

#include "convoy/gpu/arch/packed_integers.cuh"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/preprocess/resize_tile.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::preprocess)

template <int Value>
using Known = std::integral_constant<int, Value>;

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

/// One lane's word of a line, from `Taps` taps or from several runs of so many. `PixelBytes` is 0 for NV12.
template <int PixelBytes, int Taps>
struct LineWord {
  static constexpr int kChannels = PixelBytes == 4 ? 4 : 3;
  static constexpr int kStep = PixelBytes == 0 ? 1 : PixelBytes;
  static constexpr int kPairs = (Taps + 1) / 2;
  static constexpr bool kHasRuns = Taps == 2 * Resizing::kRunPairs;

  /// One pair of weights is never negative, so it is widened to 16 bits, with 65535 for 1. Each result is then a byte
  /// of its sum, and needs neither a shift nor a clamp.
  static constexpr bool kIsWide = kPairs == 1;
  static constexpr int kHalf = 1 << (kIsWide ? 15 : Resizing::kBits - 1);

  /// A warp requests as many lines at once as its registers hold.
  static constexpr int lines_at_once() {
    if (Taps <= (PixelBytes % 4 == 0 ? 1 : 2)) return 2 * Resizing::kLinesAcross;
    return Resizing::kLinesAcross / (Taps > 2 && (PixelBytes == 4 || (PixelBytes == 0 && kHasRuns)) ? 2 : 1);
  }
  static constexpr int kAtOnce = lines_at_once();

  int sums[4] = {kHalf, kHalf, kHalf, kChannels == 4 ? kHalf : 0};
  Run<Taps * kStep> run;
  Run<Taps / 2 * 2 + 2> chroma;

  /// Adds pair `q` of the run. An NV12 column's first tap shares its U and V with the second unless it `is_odd`.
  CONVOY_DEVICE void add(const Resizing& p, int q, std::uint32_t weights, bool is_odd) {
    const int word = 2 * q * kStep / 4;
    const int half = q * kStep % 2;
    std::uint32_t bytes[2];
    if constexpr (PixelBytes == 0) {
      const std::uint32_t uv = Taps == 2 * q + 1 ? chroma.word(word)
                                                 : prmt(chroma.word(word), chroma.word(word + 1),
                                                        (is_odd ? 0x3210 : 0x1010) + 0x2222 * half);
      convert_nv12(p, Taps - 2 * q, run.word(word), half == 1, uv, bytes);
    } else {
#pragma unroll
      for (int c = 0; c < 2; ++c) bytes[c] = prmt(run.word(word), run.word(word + 1), p.selectors[half][c]);
    }
    add_taps<kChannels, !kIsWide>(sums, bytes, weights);
  }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t result() const {
    constexpr int kBits = Resizing::kBits;
    const auto [a, b, c, d] = sums;
    if (!kIsWide) return pack_saturated_uint8(a >> kBits, b >> kBits, c >> kBits, d >> kBits);
    return __byte_perm(__byte_perm(a, b, 0x62), kChannels == 4 ? __byte_perm(c, d, 0x6200) : c, 0x7610);
  }
};

/// Fills the warp's lines from aligned words. Lane i brings the offsets of the i-th line's row in the two planes.
template <int PixelBytes, int Taps>
CONVOY_DEVICE void filter_across(const Resizing& p, ResizeTile& t, int lines, int row_offset, int chroma_offset) {
  using Word = LineWord<PixelBytes, Taps>;
  constexpr int kAtOnce = Word::kAtOnce, kGroup = Resizing::kLinesAcross, kWarps = kThreads / kWarpSize;
  const int pairs = Word::kHasRuns ? t.pairs[1] : Word::kPairs;
  const int column = t.first_taps[lane_index()];
  const std::uint32_t* const pixels = t.pixels.words;
  const std::uint32_t* const chroma = t.chroma.words;
  const std::uint32_t* const weights = &t.lines[0][lane_index()];
  const std::uint32_t wide_weights = (*weights << 2) - (*weights >> Resizing::kBits & 0x10001);
  std::uint32_t* const first_line = &t.lines[pairs + line_of(0)][lane_index()];
  const int count = (lines - line_of(0) + kGroup * kWarps - 1) / (kGroup * kWarps) * kGroup;
#pragma unroll 1
  for (int i = 0; i < count; i += kAtOnce) {
    Word words[kAtOnce];
    int offsets[kAtOnce], chroma_offsets[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      offsets[j] = __shfl_sync(kAllLanes, row_offset, i + j) + column * Word::kStep;
      if (PixelBytes == 0) chroma_offsets[j] = __shfl_sync(kAllLanes, chroma_offset, i + j) + (column & ~1);
    }
    int pair = 0;
#pragma unroll 1
    do {
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        words[j].run.load(pixels, offsets[j] + 2 * pair * Word::kStep);
        if (PixelBytes == 0) words[j].chroma.load(chroma, chroma_offsets[j] + 2 * pair);
      }
#pragma unroll
      for (int j = 0; j < kAtOnce * Word::kPairs; ++j) {
        const int q = j % Word::kPairs;
        words[j / Word::kPairs].add(p, q, Word::kIsWide ? wide_weights : weights[(pair + q) * Resizing::kColumns],
                                    column % 2 != 0);
      }
    } while ((pair += Word::kPairs) < pairs);
    const int line = i * kWarps - (kAtOnce < kGroup ? i % kGroup * (kWarps - 1) : 0);  // It is line_of(i) - line_of(0).
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      if (j == kGroup && i + j == count) break;
      first_line[(line + j / kGroup * kGroup * kWarps + j % kGroup) * Resizing::kColumns] = words[j].result();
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

/// Stores the first `count` of four consecutive outputs, in any form.
template <class Packer>
CONVOY_DEVICE void store_outputs(const TileOutput& output, char* to, int count, int channels,
                                 const float (&values)[4][4], const Packer& packer) {
  using Bits = BitsOf<Packer::kBytes>;
  if (output.is_aligned && count >= 4) {
    if (channels == 1) return store_if(true, to, pack(packer, values[0]));
    if (channels == 4) return store_vectors<4>(to, output.is_planar, output.channel_bytes, values, packer);
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    store_if(
        i / 4 < channels && i % 4 < count, to + i / 4 * output.channel_bytes + i % 4 * output.column_bytes,
        std::conditional_t<Packer::kBytes == 4, Words<1>, Bits>{element_of<Bits>(pack(packer, values[i / 4]), i % 4)});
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
  const auto each_row = [&](auto write) {
    int row = static_cast<int>(threadIdx.x * 4 / Resizing::kColumns);
    char* to = output.first + (top + row) * output.row_bytes + column * output.column_bytes;
#pragma unroll 1
    for (; row < end - top; row += Resizing::kRowsDown, to += Resizing::kRowsDown * output.row_bytes) write(row, to);
  };
  const auto with_type = [&](auto use) { with_packer(p.k.y.type, p.k.y.quantization.zero_point, use); };
  if (count <= 0) return;

  // Three channels in whole vectors get loops that decide nothing. Two taps into planes get the shortest one.
  if (output.is_aligned && count >= 4 && p.k.channels == 3 && (!reads || (first <= 0 && last >= 4))) {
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
    with_type([&](const auto& packer) { store_outputs(output, to, count, p.k.channels, values, packer); });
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
      t.y.template store<false>({0, p.k.first_channel + c, row, column}, value);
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

CONVOY_END_PER_FILE
