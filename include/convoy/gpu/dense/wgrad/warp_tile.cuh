// One warp's share of a tile, multiplied from rows in shared memory that each hold one pixel's channels. It has
// 16 * Rows filters by 8 * Columns columns, in accumulators[Rows][Columns][4].
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/operands/multipliers.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad)

/// Elements after each pixel's channels, which put the pixels of one read in different banks.
inline constexpr int kRowPadding = 8;

template <class Multiplier, int Rows, int Columns>
class WarpTile;

/// The accumulators are fragments as in mma.cuh.
template <class T, bool Compensated, int Rows, int Columns>
class WarpTile<OnTensorCores<T, Compensated>, Rows, Columns> {
  using Multiplier = OnTensorCores<T, Compensated>;

 public:
  using Accumulators = float[Rows][Columns][4];
  static constexpr int kPixels = Traits<T>::kMmaDepth;  ///< In one load().

  /// The elements from the first pixel's first channel to what this thread passes to load_a().
  static CONVOY_DEVICE int own_offset(int pitch) {
    const int lane = lane_index();
    if (Traits<T>::kIsFp32) return lane % 4 * pitch + lane / 4;
    return (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 8;
  }

  /// Loads fragments of A. Words 0 and 2 of each would be one of B's, and words 1 and 3 the next.
  template <int Count>
  static CONVOY_DEVICE void load_a(Words<4> (&a)[Count], const T* own, int pitch) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if constexpr (Traits<T>::kIsFp32) {
#pragma unroll
        for (int w = 0; w < 4; ++w) a[i][w] = __float_as_uint(own[16 * i + w % 2 * 8 + w / 2 * 4 * pitch]);
      } else {
        a[i] = load_matrices_transposed(own + 16 * i);
      }
    }
  }

  static CONVOY_DEVICE void multiply_column(Accumulators& accumulators, int j, const Words<4> (&a)[Rows],
                                            const Words<2>& b) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      float (&own)[4] = accumulators[i][j];
      Multiplier::multiply(a[i], b, own[0], own[1], own[2], own[3]);
    }
  }

  CONVOY_DEVICE void load(const T* dy, int dy_pitch, const T* x, int x_pitch) {
    load_a(a_, dy + own_offset(dy_pitch), dy_pitch);
    if constexpr (Traits<T>::kIsFp32) {
      load_a(b_, x + own_offset(x_pitch), x_pitch);
    } else {  // Each fragment's words then lie in neighbouring registers, as the instruction needs them.
#pragma unroll
      for (int j = 0; j < Columns / 2; ++j) {
        const Words<4> b = load_matrices_transposed(x + lane_index() % 16 * x_pitch + lane_index() / 16 * 8 + 16 * j);
        b_[j] = {{b[0], b[2], b[1], b[3]}};
      }
    }
  }

  CONVOY_DEVICE void multiply(Accumulators& accumulators) const {
    Words<4> a[Rows];
#pragma unroll
    for (int i = 0; i < Rows; ++i) a[i] = Multiplier::rounded(a_[i]);
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
      multiply_column(accumulators, j, a, Multiplier::rounded(Words<2>{{b_[j / 2][j % 2], b_[j / 2][j % 2 + 2]}}));
    }
  }

  /// Where this thread's accumulators of row i (of 2 * Rows) and column j start in the warp's matrix.
  static CONVOY_DEVICE int place_of(int i, int j, int pitch) {
    return (8 * i + lane_index() / 4) * pitch + 8 * j + lane_index() % 4 * 2;
  }

 private:
  Words<4> a_[Rows], b_[Columns / 2];
};

/// Of every 32 rows a thread has four neighbours, and of every 32 columns eight, so that it can read them as vectors.
template <class T, int Rows, int Columns>
class WarpTile<OnOrdinaryCores<T>, Rows, Columns> {
 public:
  using Accumulators = float[Rows][Columns][4];
  static constexpr int kPixels = 1;

  CONVOY_DEVICE void load(const T* dy, int /*dy_pitch*/, const T* x, int /*x_pitch*/) {
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < Rows / 2; ++i) a_[i] = load_words<sizeof(T)>(dy + 32 * i + lane / 4 * 4);
#pragma unroll
    for (int j = 0; j < Columns / 2; ++j) b_[j] = load_words<sizeof(T)>(x + j / 2 * 32 + lane % 4 * 8 + j % 2 * 4);
  }

  CONVOY_DEVICE void multiply(Accumulators& accumulators) const {
#pragma unroll
    for (int i = 0; i < 2 * Rows; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * Columns; ++j) {
        float& sum = accumulators[i / 2][j / 2][i % 2 * 2 + j % 2];
        sum = fmaf(to_float(element_of<T>(a_[i / 4], i % 4)), to_float(element_of<T>(b_[j / 4], j % 4)), sum);
      }
    }
  }

  static CONVOY_DEVICE int place_of(int i, int j, int pitch) {
    return (i / 4 * 32 + lane_index() / 4 * 4 + i % 4) * pitch + j / 4 * 32 + lane_index() % 4 * 8 + j % 4 * 2;
  }

 private:
  Words<sizeof(T)> a_[Rows / 2], b_[Columns / 2];
};

/// Writes a warp's accumulators to shared memory as a matrix.
template <class Warp, int Rows, int Columns>
CONVOY_DEVICE void stage_accumulators(const float (&accumulators)[Rows][Columns][4], float* matrix, int pitch) {
#pragma unroll
  for (int i = 0; i < 2 * Rows; ++i) {
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
      const float (&own)[4] = accumulators[i / 2][j];
      *reinterpret_cast<float2*>(matrix + Warp::place_of(i, j, pitch)) = {own[i % 2 * 2], own[i % 2 * 2 + 1]};
    }
  }
}

CONVOY_END_PER_FILE
