// The depthwise slide over x's own bytes, for filters of three columns and up to three rows. A word holds the bytes of
// three rows, and is made in registers. A whole window then stays in registers as it moves along the row.

/// The words of two vectors of channels, or of one, at a column of x.
template <int Vectors>
struct ByteColumns {
  using Row = std::conditional_t<Vectors == 2, Shorts, Bytes>;

  const char* rows[3];
  std::uint64_t row_bytes;
  Words keep, flip, padding;

  CONVOY_CPU_INLINE ByteColumns(const Slide& s, std::int64_t lane)
      : rows{s.input + s.format->fields[0] + lane, s.input + s.format->fields[1] + lane,
             s.input + s.format->fields[2] + lane},
        row_bytes(static_cast<std::uint64_t>(s.row_bytes)),
        keep(Words{} + s.format->mask),
        flip(decode<4>(Words{}, *s.format)),
        padding(Words{} + (s.format->zero & 0xffU) * 0x01010101U) {}

  CONVOY_CPU_INLINE void operator()(std::int64_t offset, Floats (&column)[Vectors]) const {
    Words words[2] = {padding, padding};
    if (!CONVOY_CPU_SELDOM(static_cast<std::uint64_t>(offset) >= row_bytes)) {
      interleave_rows(read<Row>(rows[0] + offset), read<Row>(rows[1] + offset), read<Row>(rows[2] + offset), words);
      CONVOY_CPU_UNROLL
      for (Words& word : words) word = (word & keep) ^ flip;
    }
    CONVOY_CPU_UNROLL
    for (int v = 0; v < Vectors; ++v) column[v] = with_bits(words[v]);
  }
};

/// `Stride` is the distance between windows, in taps. `finish(sums, vector, pixel)` takes each result.
template <int Stride, int Vectors, class Finish>
CONVOY_CPU_INLINE void slide_window(const Slide& s, std::int64_t lane, const Words (&starts)[Vectors],
                                    const Finish& finish) {
  const ByteColumns<Vectors> read_column(s, lane);
  const std::int64_t step = s.tap_step, pixels = s.pixels;
  Floats weights[3][Vectors], window[3][Vectors];
  CONVOY_CPU_UNROLL
  for (int i = 0; i < 3 * Vectors; ++i) {
    const int tap = i / Vectors, v = i % Vectors;
    weights[tap][v] = read<Floats>(s.filter + (tap * s.filter_tap) + ((lane + (v * kLanes)) * 4));
  }
  std::int64_t offset = s.first;
  CONVOY_CPU_UNROLL
  for (int tap = Stride; tap < 3; ++tap, offset += step) read_column(offset, window[tap]);
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    CONVOY_CPU_UNROLL
    for (int tap = 0; tap < 3; ++tap) {
      if (tap + Stride < 3) {
        CONVOY_CPU_UNROLL
        for (int v = 0; v < Vectors; ++v) window[tap][v] = window[(tap + Stride) % 3][v];
      } else {
        read_column(offset, window[tap]);
        offset += step;
      }
    }
    CONVOY_CPU_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Floats sum = with_bits(starts[v]);
      CONVOY_CPU_UNROLL
      for (int tap = 0; tap < 3; ++tap) sum = multiply_add_bytes(window[tap][v], weights[tap][v], sum);
      finish(bits_of(sum), v, pixel);
    }
  }
}

struct ToBytes {
  Requantizer put[2];
  std::int64_t origin, step;

  CONVOY_CPU_INLINE void operator()(Words sums, int v, std::int64_t pixel) const {
    put[v].without_offset(sums, origin + (pixel * step));
  }
};

struct ToSums {
  float* sums;
  std::int64_t pitch;

  CONVOY_CPU_INLINE void operator()(Words values, int v, std::int64_t pixel) const {
    write(sums + (pixel * pitch) + (v * kLanes), values);
  }
};

template <int Stride, int Vectors>
CONVOY_CPU_TARGET CONVOY_CPU_OWN_FRAME void slide_byte_vectors(const Slide& s, std::int64_t first, std::int64_t end) {
  for (std::int64_t lane = first * kLanes; lane < end * kLanes; lane += Vectors * kLanes) {
    Words starts[Vectors] = {};
    if (s.bytes == nullptr) {
      slide_window<Stride>(s, lane, starts, ToSums{s.sums + lane, s.pitch});
      continue;
    }
    const ToBytes finish{
        {{*s.bytes, lane}, {*s.bytes, lane + ((Vectors - 1) * kLanes)}}, s.origin, s.pixels > 1 ? s.outputs[1] : 0};
    CONVOY_CPU_UNROLL
    for (int v = 0; v < Vectors; ++v) starts[v] = finish.put[v].offset;
    slide_window<Stride>(s, lane, starts, finish);
  }
}

inline void slide_bytes(const Slide& s) {
  constexpr bool kTwoFit = traits_of(kSet).tile_vectors == 4;  // In the registers.
  const std::int64_t in_pairs = kTwoFit ? s.vectors / 2 * 2 : 0;
  const bool is_dense = s.pixel_step == s.tap_step;
  if constexpr (kTwoFit) (is_dense ? slide_byte_vectors<1, 2> : slide_byte_vectors<2, 2>)(s, 0, in_pairs);
  if (in_pairs < s.vectors) (is_dense ? slide_byte_vectors<1, 1> : slide_byte_vectors<2, 1>)(s, in_pairs, s.vectors);
}
