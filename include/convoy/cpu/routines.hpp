// The few inner loops that are compiled once for each instruction set, as the rest of the back end sees them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/core/data_type.hpp"

namespace convoy::detail::cpu {

inline constexpr int kCacheLineBytes = 64;

#if defined(__GNUC__)
#define CONVOY_CPU_PREFETCH(address) __builtin_prefetch(address, 0, 2)  // Into the second-level cache.
#define CONVOY_CPU_OWN_FRAME \
  __attribute__((noinline))  // So that stack buffers and registers are not shared with a caller.
#else
#define CONVOY_CPU_OWN_FRAME
#define CONVOY_CPU_PREFETCH(address) static_cast<void>(address)
#endif

/// What the lanes of a vector stand for, and so which factor of a product is broadcast.
enum class Mapping : std::uint8_t {
  channels,   ///< A tile is pixels by vectors of output channels, and inputs are broadcast.
  pixels,     ///< A tile is output channels by vectors of pixels, and weights are broadcast.
  depthwise,  ///< Lanes are output channels, and each takes its inputs from its own group within the same vector.
};

/// The size of the groups in Mapping::depthwise, which decides how a lane gets its input: in place, by a permutation
/// of the vector, or by a broadcast.
enum class Groups : std::uint8_t { one_lane, some_lanes, whole_vector };

/// The instruction that multiplies. Each takes factors in words of 32 bits.
enum class Products : std::uint8_t {
  plain,  ///< FP32. Integers, less their zero points, are pairs of 16 bits on x86, and floats elsewhere.
  fp16,   ///< Two FP16 lanes in a word, summed in FP16.
  dot,    ///< The dot product of four bytes: VNNI, or Arm's SDOT.
};

inline constexpr int kTileRows = 6;
inline constexpr int kMostTileVectors = 4;
inline constexpr int kMostTileWidth = 128;  ///< In lanes.
inline constexpr int kSlidePixels = 7;      ///< It divides the widths of the usual networks' images.

/// So many products can be summed in FP16 before values of up to 255 overflow, and so many products of bytes can be
/// summed exactly in FP32.
inline constexpr std::int64_t kShortRun = 256;

/// Only a few sizes of tile are compiled. A smaller one runs as the next of them, and the surplus is dropped.
constexpr int compiled_rows(Mapping mapping, int rows) {
  if (mapping == Mapping::pixels) return rows == 2 || rows == 5 ? rows + 1 : rows;
  return rows <= 3 ? 3 : std::clamp(rows, 5, kTileRows);
}

constexpr int compiled_vectors(Mapping mapping, int vectors, int most) {
  return mapping == Mapping::pixels ? round_up(vectors, most / 2) : vectors;
}

/// The common head of the epilogue: clamp(sum * multiplier + bias), with an entry for each output channel.
struct Affine {
  const float* multipliers;
  const float* biases;
  float lower, upper;
  const std::uint32_t* offsets;  ///< If not null, the sums are INT32, and these are added to them first.
  bool stays_integer;            ///< Then that is all, for an output that is the exact sum.
};

/// From real values to bytes: clamp(round(value / scale), lower, upper) + zero_point.
struct Rounding {
  float scale, lower, upper;
  std::uint32_t zero_point;
};

/// Where requantised lines of channels go.
struct ByteStore {
  const Affine* affine;  ///< Its clamp is left out: the rounding's bounds include it.
  char* y;
  Addressing addressing;
  std::int64_t first_channel;
  Rounding rounding;
};

/// Lets a tile of channels go from its registers straight to y, if the epilogue is no more than an Affine.
struct DirectStore {
  char* y;               ///< The panel's first channel.
  bool is_fp16;          ///< Otherwise FP32.
  const Affine* affine;  ///< May be null.
};

/// Where a tile leaves its rows. Integer sums are INT32 there, and all others FP32.
struct Destination {
  float* sums;
  std::int64_t pitch;           ///< In floats.
  bool adds;                    ///< To what `sums` holds.
  const DirectStore* store;     ///< If not null, the result goes there and not to `sums`.
  const std::int64_t* outputs;  ///< From its `y` to each row's pixel, in bytes.
};

/// sums[row][lane] = the sum over `depth` steps of an input times a weight. Distances are in bytes.
struct Tile : Destination {
  const char* input;
  const std::int64_t* windows;  ///< From `input` to each row's window. Not for Mapping::pixels.
  const std::int32_t* steps;    ///< From a window's start to each step's input.
  const char* filter;           ///< [depth][vectors], or [depth][rows] for Mapping::pixels.
  std::int64_t depth;
  const char* ahead;  ///< Prefetched, and moved on by `ahead_step` after every second step.
  std::int64_t ahead_step;
};

/// How to read 8-bit integers: (byte ^ flip) - zero, where flip makes the byte unsigned.
struct ByteFormat {
  std::uint32_t flip = 0, zero = 0;
  std::array<std::int64_t, 4> fields{};  ///< From an element to each of the bytes that make up its word.
  std::uint32_t mask = ~0U;              ///< The fields that it leaves out stand for the zero point.

  static ByteFormat of(DataType type, std::int32_t zero_point) {
    const std::uint32_t flip = type == DataType::int8 ? 0x80 : 0;
    return {flip, zero_point + flip};
  }
};

/// A row of pixels in Mapping::depthwise, with distances in bytes:
///
///     sums[pixel][lane] = the sum over rows, members and taps of
///         input[row * row_step + first + pixel * pixel_step + tap * tap_step][that member of the lane's group] *
///         filter[row * filter_row + member * filter_member + tap * filter_tap][lane]
///
/// Terms that lie outside an input row's `row_bytes` are skipped, so padding is neither stored nor multiplied.
struct Slide : Destination {
  const char* input;
  std::int64_t row_step, first, pixel_step, tap_step, row_bytes;
  const char* filter;
  std::int64_t filter_row, filter_member, filter_tap;
  std::int64_t pixels, vectors, rows, taps;
  std::int64_t group_size, first_member, members;
  const ByteStore* bytes;    ///< For integer sums what `store` is for floats, unless the slide adds.
  std::int64_t origin;       ///< Is added to each of the `outputs`.
  const ByteFormat* format;  ///< If the input is x's own bytes, its fields say where the filter's rows lie.
};

/// An FP16 value twice. x86 broadcasts 32 bits in the load unit, but 16 only through a port that also multiplies.
struct HalfPair {
  std::uint32_t bits;
};

/// `lines` lines of `count` elements. Distances are in elements.
struct Copy {
  void* to;
  std::int64_t to_line, to_step;
  const void* from;
  std::int64_t from_line, from_step;
  std::int64_t lines, count;
  const ByteFormat* format = nullptr;  ///< If `from` is bytes.
};

/// Lines of sums whose length is a whole number of vectors.
struct Sums {
  float* values;
  std::int64_t lines, length, pitch;
  bool along_channels;           ///< Each line is a pixel. Otherwise each is a channel.
  const void* totals = nullptr;  ///< If not null, it holds the sums in FP64, in place of `values`.
};

/// One side of a dot product.
struct Factor {
  const void* data;
  ByteFormat format;
};

using TileRoutine = void (*)(const Tile&);
using SlideRoutine = void (*)(const Slide&);
using CopyRoutine = void (*)(const Copy&);
using TileRoutines = std::array<TileRoutine, 2 * kTileRows * kMostTileVectors>;

/// For one operand type, instruction set and kind of Products.
struct Routines {
  const TileRoutines* tiles;
  SlideRoutine slide, slide_in_place;  ///< Over a patch, and over x itself.
  CopyRoutine to_lanes;                ///< From operands to the factor that tiles load as vectors.
  CopyRoutine to_broadcast;            ///< From operands to the factor that they broadcast.
  double (*dot)(const Factor&, const Factor&, std::int64_t count);

  // The stages of the epilogue. `type` is the tensor's, and is not INT32.
  void (*affine)(const Sums&, const Affine&);
  void (*activate)(const Sums&, const BoundActivation&);
  void (*add)(DataType type, const Copy&, float factor);
  void (*round)(const Sums&, const Rounding&);
  void (*store)(DataType type, const Copy&);
  /// `affine`, `round` and `store` in one pass over INT32 sums. Line i goes to the pixel at outputs[i].
  void (*requantize)(const Sums&, const ByteStore&, const std::int64_t* outputs);

  [[nodiscard]] TileRoutine tile(Mapping mapping, std::int64_t rows, std::int64_t vectors) const {
    return (*tiles)[(((static_cast<int>(mapping) * kTileRows) + rows - 1) * kMostTileVectors) + vectors - 1];
  }
};

/// The definition, for an activation that has no vector form.
CONVOY_CPU_OWN_FRAME inline void activate_one_by_one(float* values, std::int64_t count,
                                                     const BoundActivation& activation) {
  for (std::int64_t i = 0; i < count; ++i) {
    float value[] = {values[i]};
    activation.apply(value);
    values[i] = value[0];
  }
}

}  // namespace convoy::detail::cpu
