// How a warp adds pixels to cells of a filter gradient. A cell is one tap's 16 outputs by 16 inputs. With g = lane / 4
// and t = lane % 4, a thread holds 4 inputs, picked by t, of 2 outputs, picked by g: see place_in_cell().
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/operands/multipliers.cuh"
#include "convoy/gpu/grouped/tiling.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

inline constexpr int kCellChannels = 16;
inline constexpr int kCellSums = kCellChannels * kCellChannels;
inline constexpr int kJobCells = 9;  ///< The most that one warp holds.

/// A thread's accumulators, in the order of two MMAs' fragments.
using Cell = float[2][4];

/// Its sum for input i of output `half`.
template <class AnyCell>
CONVOY_DEVICE auto& sum_in(AnyCell& cell, int half, int i) {
  return cell[i / 2][2 * half + i % 2];
}

struct CellPlace {
  int output, input;
};

/// The channels of a lane's sum_in(cell, half, i). FP32 operands are read in pairs of channels, and the others as
/// matrices.
template <class T>
CONVOY_DEVICE CellPlace place_in_cell(int lane, int half, int i) {
  const int g = lane / 4;
  const int t = lane % 4;
  if (Traits<T>::kIsFp32) return {2 * g + half, 4 * t + i % 2 * 2 + i / 2};
  return {g + 8 * half, i / 2 * 8 + 2 * t + i % 2};
}

/// Shared memory starts with a row of zeros, one in each bank.
inline constexpr int kZeroRowBytes = 128;

/// Where a pixel's gradients and its window lie in shared memory. A pixel that must not count has the sign bits set.
struct alignas(8) PixelOffsets {
  int dy, window;
};

/// So far from one of a pixel's offsets. If the pixel must not count, this is in the row of zeros, in the same banks.
CONVOY_DEVICE const char* beyond(int side, int offset) {
  return shared_memory() + ((side + offset) & (side < 0 ? kZeroRowBytes - 1 : -1));
}

/// A warp's accumulators, and how to get from a window to each cell's inputs.
struct Job {
  Cell cells[kJobCells];
  float bias[4];  ///< A fragment with both columns the same, so that output `half` is at 2 * half.
  int offsets[kJobCells];
  int dy_offset;
  bool has_bias;
};

/// One MMA's depth of pixels, on tensor cores.
template <class Multiplier, int Cells, class Load>
CONVOY_DEVICE void multiply_cells(Job& job, const Words<4>& dy, Load load_inputs) {
  const auto multiply = [&](float (&sums)[4], const Words<2>& x) {
    Multiplier::multiply(dy, x, sums[0], sums[1], sums[2], sums[3]);
  };
#pragma unroll
  for (int i = 0; i < Cells; ++i) {
    const Words<4> x = load_inputs(job.offsets[i]);
    multiply(job.cells[i][0], {{x[0], x[1]}});
    multiply(job.cells[i][1], {{x[2], x[3]}});
  }
  if (job.has_bias) multiply(job.bias, {{Multiplier::kOnes, Multiplier::kOnes}});
}

/// One FP32 pixel, on the ordinary cores.
template <int Cells>
CONVOY_DEVICE void add_pixel(Job& job, PixelOffsets pixel) {
  const Words<2> dy = load_words<2>(beyond(pixel.dy + lane_index() / 4 * 8, job.dy_offset));
#pragma unroll
  for (int cell = 0; cell < Cells; ++cell) {
    const Words<4> x = load_words<4>(beyond(pixel.window + lane_index() % 4 * kChunkBytes, job.offsets[cell]));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& sum = sum_in(job.cells[cell], i / 4, i % 4);
      sum = fmaf(__uint_as_float(dy[i / 4]), __uint_as_float(x[place_in_cell<float>(0, 0, i % 4).input]), sum);
    }
  }
  job.bias[0] += __uint_as_float(dy[0]);
  job.bias[2] += __uint_as_float(dy[1]);
}

/// Adds every `step`-th fragment of 16 pixels to the job's first `Cells` cells.
template <class Multiplier, int Cells>
CONVOY_DEVICE void accumulate(Job& job, const PixelOffsets* table, const PixelOffsets* end, int step) {
  [[maybe_unused]] const int lane = lane_index();
  if constexpr (Multiplier::kUnit == Unit::ordinary_cores) {
#pragma unroll 1
    for (; table < end; table += step * kFragmentPixels) {
#pragma unroll 1
      for (int pixel = 0; pixel < kFragmentPixels; ++pixel) add_pixel<Cells>(job, table[pixel]);
    }
  } else if constexpr (Traits<typename Multiplier::Element>::kIsFp32) {
#pragma unroll 1
    for (int first = 0; table < end; first ^= 8, table += first == 0 ? step * kFragmentPixels : 0) {
      // A load takes every other pixel, since those are twice the odd pitch apart and so share no bank.
      const PixelOffsets even = table[first + lane % 4 * 2];
      const PixelOffsets odd = table[first + lane % 4 * 2 + 1];
      const auto load = [&](int side, int offset) {
        return Multiplier::rounded(load_words<2>(beyond(side + lane / 4 * 8, offset)));
      };
      const Words<2> dy[2] = {load(even.dy, job.dy_offset), load(odd.dy, job.dy_offset)};
      multiply_cells<Multiplier, Cells>(job, {{dy[0][0], dy[0][1], dy[1][0], dy[1][1]}}, [&](int offset) {
        const Words<2> x[2] = {load(even.window, offset), load(odd.window, offset)};
        return Words<4>{{x[0][0], x[1][0], x[0][1], x[1][1]}};
      });
    }
  } else if (table < end) {
    const auto own = [&] { return PixelOffsets{table[lane / 16 * 8 + lane % 8].dy, table[lane % 16].window}; };
    PixelOffsets next = own();
#pragma unroll 1
    do {
      const PixelOffsets pixel = next;
      table += step * kFragmentPixels;
      if (table < end) next = own();
      const Words<4> dy = load_matrices_transposed(beyond(pixel.dy + lane / 8 % 2 * kChunkBytes, job.dy_offset));
      multiply_cells<Multiplier, Cells>(job, dy, [&](int offset) {
        return load_matrices_transposed(beyond(pixel.window + lane / 16 * kChunkBytes, offset));
      });
    } while (table < end);
  }
}

CONVOY_END_PER_FILE
