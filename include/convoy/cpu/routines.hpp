// The few inner loops that are compiled once for each instruction set, as the rest of the back end sees them.
#pragma once

#include <array>
#include <cstdint>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/core/data_type.hpp"

namespace convoy::detail::cpu {

inline constexpr int kCacheLineBytes = 64;

/// Into the second-level cache.
#if defined(__GNUC__)
#define CONVOY_CPU_PREFETCH(address) __builtin_prefetch(address, 0, 2)
#else
#define CONVOY_CPU_PREFETCH(address) static_cast<void>(address)
#endif

/// What the lanes of a vector stand for, and so which factor of a product is broadcast.
enum class Mapping : std::uint8_t {
  channels,   ///< A tile is pixels by vectors of output channels, and inputs are broadcast.
  pixels,     ///< A tile is output channels by vectors of pixels, and weights are broadcast.
  depthwise,  ///< As `channels`, but each lane has its own input.
};

inline constexpr int kTileRows = 6;
inline constexpr int kMostTileVectors = 4;
inline constexpr int kMostTileWidth = 128;  ///< In lanes.

/// Only a few sizes of tile are compiled. A smaller one runs as the next of them, and the surplus is dropped.
constexpr int compiled_rows(Mapping mapping, int rows) {
  if (mapping == Mapping::pixels) return rows == 2 || rows == 5 ? rows + 1 : rows;
  if (mapping == Mapping::channels && rows <= 5) return rows <= 3 ? 3 : 5;
  return kTileRows;
}

constexpr int compiled_vectors(Mapping mapping, int vectors, int most) {
  return mapping == Mapping::pixels ? round_up(vectors, most / 2) : vectors;
}

/// The common head of the epilogue: clamp(sum * multiplier + bias), with an entry for each output channel.
struct Affine {
  const float* multipliers;
  const float* biases;
  float lower, upper;
};

/// Lets a tile of channels go from its registers straight to y, if the epilogue is no more than an Affine.
struct DirectStore {
  char* y;               ///< The panel's first channel.
  bool is_fp16;          ///< Otherwise FP32.
  const Affine* affine;  ///< May be null.
};

/// sums[row][lane] = the sum over `depth` steps of an input times a weight. Distances are in bytes unless they say.
struct Tile {
  const char* input;
  const std::int64_t* windows;  ///< From `input` to each row's window. Not for Mapping::pixels.
  const std::int32_t* steps;    ///< From a window's start to each step's input.
  const char* filter;           ///< [depth][vectors], or [depth][rows] for Mapping::pixels.
  std::int64_t depth;
  float* sums;
  std::int64_t pitch;  ///< Of `sums`, in floats, for Mapping::pixels. Otherwise its rows are adjacent.
  bool adds;           ///< To what `sums` holds.
  const char* ahead;   ///< Prefetched, and moved on by `ahead_step` after every second step.
  std::int64_t ahead_step;
  const DirectStore* store;     ///< If not null, the result goes there and not to `sums`.
  const std::int64_t* outputs;  ///< From its `y` to each row's pixel.
};

/// An FP16 value twice. x86 broadcasts 32 bits in the load unit, but 16 only through a port that also multiplies.
struct HalfPair {
  std::uint32_t bits;
};

/// `lines` lines of `count` elements. Distances are in elements, and one of the two steps is 1.
struct Copy {
  void* to;
  std::int64_t to_line, to_step;
  const void* from;
  std::int64_t from_line, from_step;
  std::int64_t lines, count;
};

/// Lines of sums whose length is a whole number of vectors.
struct Sums {
  float* values;
  std::int64_t lines, length, pitch;
  bool along_channels;  ///< Each line is a pixel. Otherwise each is a channel.
};

using TileRoutine = void (*)(const Tile&);
using CopyRoutine = void (*)(const Copy&);
using TileRoutines = std::array<TileRoutine, 3 * kTileRows * kMostTileVectors>;

/// For one operand type, instruction set and type of accumulator.
struct Routines {
  const TileRoutines* tiles;
  CopyRoutine to_lanes;      ///< From operands to the factor that tiles load as vectors.
  CopyRoutine to_broadcast;  ///< From operands to the factor that they broadcast.
  float (*dot)(const void* a, const void* b, std::int64_t count);

  // The stages of the epilogue. `type` is the tensor's, and is a floating one.
  void (*affine)(const Sums&, const Affine&);
  void (*activate)(const Sums&, const BoundEpilogue&);
  void (*add)(DataType type, const Copy&, float factor);
  void (*store)(DataType type, const Copy&);

  [[nodiscard]] TileRoutine tile(Mapping mapping, std::int64_t rows, std::int64_t vectors) const {
    return (*tiles)[(((static_cast<int>(mapping) * kTileRows) + rows - 1) * kMostTileVectors) + vectors - 1];
  }
};

}  // namespace convoy::detail::cpu
