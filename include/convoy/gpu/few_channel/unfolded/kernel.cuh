// The copies that turn a first layer into a matrix product and back. The matrix has a row for each window of the image,
// which holds the pixels under that window (im2col).
//
//   warps           8, all alike
//   barriers        none
//   shared memory   none
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/common/epilogue/line_epilogue.cuh"
#include "convoy/gpu/common/indexing/divisor.cuh"
#include "convoy/gpu/common/reduce/split_k.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

inline constexpr int kCopyThreads = 256;
inline constexpr int kCopyLine = 8;  ///< A thread has this many windows, or pixels, in flight.

/// The order of a matrix row: that in which the image has its elements, so that neighbours stay neighbours.
struct WindowOrder {
  bool channels_last;
  int channels, rows, columns;

  [[nodiscard]] CONVOY_HOST_DEVICE int count() const { return channels * rows * columns; }

  [[nodiscard]] CONVOY_DEVICE int index_of(int c, int r, int s) const {
    return channels_last ? (r * columns + s) * channels + c : (c * rows + r) * columns + s;
  }

  /// The weight of filter `k` that meets this element of a row.
  [[nodiscard]] CONVOY_DEVICE Coordinates weight_at(int k, int index) const {
    if (channels_last) return {k, index % channels, index / channels / columns, index / channels % columns};
    return {k, index / columns / rows, index / columns % rows, index % columns};
  }
};

/// One axis of the image. There is no dilation.
struct WindowAxis {
  int pixels, windows;
  Divisor stride;
  int pad;
};

/// The filter is unfolded too, as a batch of images with one window each.
struct Unfold {
  const char* from;
  Addressing addressing;
  std::uint32_t padding;  ///< The bits of a real zero.
  std::uint32_t* matrix;
  int images;
  WindowAxis rows, columns;
  Divisor words, lines, window_rows;  ///< A thread has one word of a line of windows.
  WindowOrder order;
  Divisor inner, middle;  ///< The extents of the order's last two axes.
};

template <int Bytes>
__global__ void __launch_bounds__(kCopyThreads) unfold_kernel(const __grid_constant__ Unfold p) {
  constexpr int kPerWord = 4 / Bytes;
  const auto [rest, word] = p.words.divide(static_cast<int>(blockIdx.x * kCopyThreads + threadIdx.x));
  const auto [window_row, line] = p.lines.divide(rest);
  const auto [image, row] = p.window_rows.divide(window_row);
  if (image >= p.images) return;
  const int windows = p.columns.windows - line * kCopyLine;
  const int stride = p.columns.stride.value();
  std::uint32_t bits[kPerWord][kCopyLine];
#pragma unroll
  for (int j = 0; j < kPerWord; ++j) {
    const Quotient inner = p.inner.divide(word * kPerWord + j);
    const Quotient middle = p.middle.divide(inner.quotient);
    const bool last = p.order.channels_last;
    const int c = last ? inner.remainder : middle.quotient;
    const int h = row * p.rows.stride.value() - p.rows.pad + (last ? middle.quotient : middle.remainder);
    const int w = line * kCopyLine * stride - p.columns.pad + (last ? middle.remainder : inner.remainder);
    const bool exists = word * kPerWord + j < p.order.count() && h >= 0 && h < p.rows.pixels;
    const char* from = p.from + p.addressing.offset({image, c, h, w}) * Bytes;
#pragma unroll
    for (int i = 0; i < kCopyLine; ++i, from += stride * p.addressing.column * Bytes) {
      const bool is_inside = exists && static_cast<unsigned>(w + i * stride) < static_cast<unsigned>(p.columns.pixels);
      bits[j][i] = is_inside ? load_constant_bits<Bytes>(from) : p.padding;
    }
  }
  std::uint32_t* const to =
      p.matrix + (std::int64_t{window_row} * p.columns.windows + line * kCopyLine) * p.words.value() + word;
#pragma unroll
  for (int i = 0; i < kCopyLine; ++i) {
#pragma unroll
    for (int j = 1; j < kPerWord; ++j) bits[0][i] |= bits[j][i] << (8 * Bytes * j);
    if (i < windows) to[i * p.words.value()] = bits[0][i];
  }
}

/// A thread has one channel of a line of pixels that lie a stride apart down a column, and so meet the same taps.
template <class T>
struct Fold {
  using Epilogue = LineEpilogue<T, kCopyLine, 1, Outputs::any>;

  const void* matrix;
  int pitch;  ///< The elements in a row of the matrix.
  int images;
  WindowAxis rows, columns;
  Divisor inner, outer, lines;
  WindowOrder order;
  Epilogue epilogue;
};

/// Adds up the entries of the matrix that belong to each pixel (col2im), and runs the epilogue. FP32's error bound has
/// no room for these additions after those of the product, so they are made in FP64.
template <class T, class Entry>
__global__ void __launch_bounds__(kCopyThreads) fold_kernel(const __grid_constant__ Fold<T> p) {
  const Quotient inner = p.inner.divide(static_cast<int>(blockIdx.x * kCopyThreads + threadIdx.x));
  const Quotient outer = p.outer.divide(inner.quotient);
  const auto [image, line] = p.lines.divide(outer.quotient);
  if (image >= p.images) return;
  const int channel = p.order.channels_last ? inner.remainder : outer.remainder;
  const int column = p.order.channels_last ? outer.remainder : inner.remainder;
  const int stride = p.rows.stride.value();
  const auto [band, phase] = p.rows.stride.divide(line);
  const int row = band * kCopyLine * stride + phase;
  const auto affine = p.epilogue.affine_of(channel);

  // The last window that holds a pixel has it under the first tap, and each window before has it a stride further on.
  const Quotient down = p.rows.stride.divide(row + p.rows.pad);
  const Quotient across = p.columns.stride.divide(column + p.columns.pad);
  std::conditional_t<Traits<T>::kIsFp32, double, float> accumulators[kCopyLine] = {};
#pragma unroll 1
  for (int r = down.remainder, top = down.quotient; r < p.order.rows && channel < p.order.channels;
       r += stride, --top) {
#pragma unroll 1
    for (int s = across.remainder, q = across.quotient; s < p.order.columns && q >= 0;
         s += p.columns.stride.value(), --q) {
      if (q >= p.columns.windows) continue;
      const Entry* const from = static_cast<const Entry*>(p.matrix) + p.order.index_of(channel, r, s) +
                                ((std::int64_t{image} * p.rows.windows + top) * p.columns.windows + q) * p.pitch;
      Words<1> entries[kCopyLine] = {};
#pragma unroll
      for (int i = 0; i < kCopyLine; ++i) {
        if (static_cast<unsigned>(top + i) < static_cast<unsigned>(p.rows.windows))
          entries[i] = load_constant_piece<sizeof(Entry)>(advance(from, i, p.columns.windows * p.pitch));
      }
#pragma unroll
      for (int i = 0; i < kCopyLine; ++i) accumulators[i] += to_float(element_of<Entry>(entries[i], 0));
    }
  }
  const int count = min(p.rows.stride.divide(max(p.rows.pixels - row + stride - 1, 0)).quotient, kCopyLine);
  const OutputLine at{image,  channel,           row,
                      column, (1U << count) - 1, p.epilogue.address_of(image, channel, row, column)};
  p.epilogue.finish(accumulators, affine, at, NoFunctor{});
}

/// The sink that takes a filter gradient to dw. A partial is the unfolded filter, followed by the bias as more rows.
template <class T>
struct FoldFilter {
  using Element = T;

  GradientAccessor output;
  WindowOrder order;
  Divisor row_quads;
  int filters;

  [[nodiscard]] CONVOY_DEVICE int source(int index) const { return index; }
  [[nodiscard]] CONVOY_DEVICE Quotient locate(int index) const { return row_quads.divide(index); }

  CONVOY_DEVICE void store(const Quotient& place, const Totals<T>& totals) const {
    const int row = place.quotient;
    float sums[kQuad] = {};
    change_each(sums, [&](float, int i) { return static_cast<float>(totals.value[i]); });
    rolled_for_each(sums, [&](float sum, int i) {
      const int index = place.remainder * kQuad + i;
      const int bias = (row - filters) * row_quads.value() * kQuad + index;
      if (row < filters && index < order.count()) output.store(order.weight_at(row, index), sum);
      if (row >= filters && bias < filters) output.store_bias(bias, sum);
    });
  }
};

CONVOY_END_PER_FILE
