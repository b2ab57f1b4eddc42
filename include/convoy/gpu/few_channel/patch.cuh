// The input that one team of warps needs, as it is laid out in shared memory.
//
// A team computes a tile of output rows and columns, cut into runs of consecutive pixels. Its patch holds the input
// under that tile, padding included. Each input row is dealt out into one line for each phase of the horizontal stride,
// so that consecutive outputs read consecutive slots whatever the stride, and a tap is just a constant offset.
//
//     slot = ((plane * rows + row) * phases + column % stride) * pitch + column / stride
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "convoy/core/accessors.hpp"
#include "convoy/core/status.hpp"
#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/arch/vector.cuh"
#include "convoy/gpu/common/indexing/divisor.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

inline constexpr int kMaxChannels = 4;
inline constexpr int kTeamWarps = 4;
inline constexpr int kTeamThreads = kTeamWarps * kWarpSize;
inline constexpr int kWarpChannels = 32;   ///< Output channels that a warp computes at a time.
inline constexpr int kRunsAcrossWarp = 4;  ///< A warp is 8 groups of channels by this many runs.
inline constexpr int kRowsPerLoad = 8;     ///< Rows of one column that a thread has in flight.
inline constexpr int kSquare = 4;          ///< The side of a square of pixels, for a source that loads those.

inline Status check_fits_family(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  if (g.c < 1 || g.c > kMaxChannels) return unsupported("the image has ", g.c, " channels, not 1 to ", kMaxChannels);
  if (g.groups != 1) return unsupported("it has ", g.groups, " groups");
  if (problem.w.type == DataType::uint8 || problem.w.has_zero_point()) {
    return unsupported("the filter is uint8 or has a zero point");
  }
  // Offsets are 64-bit but coordinates are not, and a tile may overhang the image by up to 2^11 strides.
  if (std::max({g.n, g.k, g.rows.padded(g.h), g.columns.padded(g.w)}) > (1 << 29) ||
      std::max({g.rows.stride, g.columns.stride, g.rows.dilation, g.columns.dilation, saturating_mul(g.r, g.s)}) >
          (1 << 16)) {
    return unsupported("an extent is over 2^29, or a stride, a dilation or the number of taps over 2^16");
  }
  if (std::max(g.rows.window(g.r), g.columns.window(g.s)) > (1 << 12)) {
    return unsupported("the filter spans over 2^12 pixels");
  }
  return {};
}

/// The four channels of one input pixel, packed. INT8 is always signed here.
template <class T>
using Pixel = Words<sizeof(T)>;

struct Tile {
  int rows;
  int runs;  ///< Each row has this many.
};

/// The filter's taps in the order in which kernels visit them: by plane, by row, and within a row line by line.
struct Taps {
  int planes, r, s;
  int stride, row_dilation, column_dilation;
  int period;  ///< Taps this many apart in a filter row read the same line.

  Taps(const Geometry& g, int patch_planes)
      : planes(patch_planes),
        r(static_cast<int>(g.r)),
        s(static_cast<int>(g.s)),
        stride(static_cast<int>(g.columns.stride)),
        row_dilation(static_cast<int>(g.rows.dilation)),
        column_dilation(static_cast<int>(g.columns.dilation)),
        period(std::min(s, stride / std::gcd(stride, column_dilation))) {}

  [[nodiscard]] CONVOY_HOST_DEVICE int count() const { return planes * r * s; }

  /// How many slots beyond its own an output reads in a line.
  [[nodiscard]] CONVOY_HOST_DEVICE int reach() const { return (s - 1) * column_dilation / stride; }

  struct Tap {
    int plane, r, s;
  };

  [[nodiscard]] CONVOY_HOST_DEVICE Tap operator[](int index) const {
    // The first s % period lines have one tap more than the others.
    const int few = s / period;
    const int in_long_lines = s % period * (few + 1);
    const int rank = index % s;
    const int column = rank < in_long_lines
                           ? rank / (few + 1) + rank % (few + 1) * period
                           : s % period + (rank - in_long_lines) / few + (rank - in_long_lines) % few * period;
    return {index / s / r, index / s % r, column};
  }
};

/// The caller's weights for one chunk of output channels.
template <class T>
struct ChunkWeights {
  const FilterAccessor& w;
  int first_output, outputs, inputs;

  /// Zero for a channel that does not exist.
  [[nodiscard]] CONVOY_DEVICE std::uint32_t bits(int k, int c, int r, int s) const {
    if (first_output + k >= outputs || c >= inputs) return 0;
    return load_constant_bits<sizeof(T)>(static_cast<const T*>(w.data) + w.offset({first_output + k, c, r, s}));
  }

  [[nodiscard]] CONVOY_DEVICE FilterElement<T> value(int k, int c, int r, int s) const {
    return element_of<FilterElement<T>>(Words<1>{{bits(k, c, r, s)}}, 0);
  }
};

struct Patch {
  int planes;
  int rows, columns;  ///< These count input pixels. Columns that a wide stride skips are left out.
  int phases;
  int pitch;

  [[nodiscard]] CONVOY_HOST_DEVICE int row_slots() const { return phases * pitch; }
  [[nodiscard]] CONVOY_HOST_DEVICE int plane_slots() const { return rows * row_slots(); }
  [[nodiscard]] CONVOY_HOST_DEVICE int slots() const { return planes * plane_slots(); }

  [[nodiscard]] CONVOY_HOST_DEVICE int slot_of(const Taps& taps, const Taps::Tap& tap) const {
    const int column = tap.s * taps.column_dilation;
    return tap.plane * plane_slots() + tap.r * taps.row_dilation * row_slots() + column % taps.stride * pitch +
           column / taps.stride;
  }
};

struct Rectangle {
  int top, bottom, left, right;  ///< It ends before `bottom` and `right`.
};

/// Fills a patch. A thread takes one column of a few rows at a time, so neighbouring threads read neighbouring pixels
/// in every layout and the column's arithmetic is done once. Where a source can load squares, it takes those instead.
class PatchLoader {
 public:
  PatchLoader(const Patch& patch, int stride)
      : columns_(patch.columns),
        phases_(patch.phases),
        squares_across_(ceil_div(patch.columns, kSquare)),
        stride_(stride),
        rows_per_load_(ceil_div(patch.rows, ceil_div(patch.rows, kRowsPerLoad))),
        loads_(loads_of(patch)) {}

  static int loads_of(const Patch& patch) { return ceil_div(patch.rows, kRowsPerLoad) * patch.columns; }

  /// `top` and `left` are the patch's corner in the image, negative within the padding. `store(slot, pixel)` writes.
  template <class Pixel, class Image, class Store>
  CONVOY_DEVICE void fill(const Patch& patch, const Image& image, int top, int left, int member, Store store) const {
    if constexpr (Image::kLoadsSquares) {
      const Rectangle inside = image.part_inside({top, top + patch.rows, left, left + patch.columns});
      if (const auto squares = image.squares_in(inside); squares.exist() && patch.phases == stride_) {
        const Rectangle own{inside.top - top, inside.bottom - top, inside.left - left, inside.right - left};
        fill_squares(patch, squares, own, member, store);
        return fill_around(patch, own, image.padding(), member, store);
      }
    }
    for (int load = member; load < loads_; load += kTeamThreads) {
      const auto [group, column] = columns_.divide(load);
      const auto [index, phase] = phases_.divide(column);
      const int row = group * rows_per_load_;
      const int count = min(rows_per_load_, patch.rows - row);
      Pixel pixels[kRowsPerLoad];
      image.load_column(pixels, top + row, count, left + index * stride_ + phase);
      const int slot = row * patch.row_slots() + phase * patch.pitch + index;
#pragma unroll
      for (int i = 0; i < kRowsPerLoad; ++i) {
        if (i < count) store(slot + i * patch.row_slots(), pixels[i]);
      }
    }
  }

 private:
  [[nodiscard]] CONVOY_DEVICE int slot_of(const Patch& patch, int column) const {
    const auto [index, phase] = phases_.divide(column);
    return phase * patch.pitch + index;
  }

  /// `part` is in the patch's coordinates. To spare every store a condition, the last squares repeat their last row,
  /// and move back to fit their row: what they have too much goes to a slot that they then overwrite.
  template <class Squares, class Store>
  CONVOY_DEVICE void fill_squares(const Patch& patch, const Squares& squares, const Rectangle& part, int member,
                                  Store store) const {
    const int height = part.bottom - part.top;
    const int width = part.right - part.left;
#pragma unroll 1
    for (int square = member;; square += kTeamThreads) {
      const auto [down, across] = squares_across_.divide(square);
      if (down * kSquare >= height) return;
      if (across * kSquare >= width) continue;
      const int first = min(across * kSquare, width - kSquare);
      int rows[kSquare], slots[kSquare];
#pragma unroll
      for (int i = 0; i < kSquare; ++i) {
        const int column = max(first + i, across * kSquare);
        rows[i] = min(down * kSquare + i, height - 1);
        slots[i] = slot_of(patch, squares.is_mirrored ? part.right - 1 - column : part.left + column);
      }
      squares.load(rows, first, [&](int i, int j, const auto& pixel) {
        store((part.top + rows[i]) * patch.row_slots() + slots[j], pixel);
      });
    }
  }

  /// Stores `pixel` everywhere outside `part`.
  template <class Pixel, class Store>
  CONVOY_DEVICE void fill_around(const Patch& patch, const Rectangle& part, const Pixel& pixel, int member,
                                 Store store) const {
    const auto fill_with_pixel = [&](const Rectangle& side) {
      if (side.top == side.bottom) return;
#pragma unroll 1
      for (int column = side.left + member % kWarpSize; column < side.right; column += kWarpSize) {
        const int slot = slot_of(patch, column);
#pragma unroll 1
        for (int row = side.top + member / kWarpSize; row < side.bottom; row += kTeamWarps)
          store(row * patch.row_slots() + slot, pixel);
      }
    };
    fill_with_pixel({0, part.top, 0, patch.columns});
    fill_with_pixel({part.top, part.bottom, 0, part.left});
    fill_with_pixel({part.top, part.bottom, part.right, patch.columns});
    fill_with_pixel({part.bottom, patch.rows, 0, patch.columns});
  }

  Divisor columns_, phases_, squares_across_;
  int stride_, rows_per_load_, loads_;
};

/// Asks the L2 cache for rows `top` to `end` - 1 ahead of time. The whole team calls it, and a few members share each
/// row. `each_run(row, ask)` calls ask(first, last_byte) for each run of bytes that the row has.
template <class EachRun>
CONVOY_DEVICE void prefetch_rows(int top, int end, int member, EachRun each_run) {
  constexpr int kRowMembers = 4;
  for (int row = top + member / kRowMembers; row < end; row += kTeamThreads / kRowMembers) {
    each_run(row, [&](const void* first, int last_byte) {
#pragma unroll 1
      for (int byte = member % kRowMembers * kCacheLineBytes; byte < last_byte + kCacheLineBytes;
           byte += kRowMembers * kCacheLineBytes)
        prefetch_to_l2(static_cast<const char*>(first) + min(byte, last_byte));
    });
  }
}

/// Bit i is set if i < count and row top + i is in [0, height).
CONVOY_DEVICE std::uint32_t rows_inside(int top, int count, int height) {
  const int first = min(max(-top, 0), kRowsPerLoad);
  const int end = max(min(count, height - top), first);
  return (1U << end) - (1U << first);
}

CONVOY_END_PER_FILE
