// One warp's products over a few pixels, from rows in shared memory that each hold one pixel's channels. They run on
// tensor cores, or on the ordinary ones.
//
// A thread's sums[i][j][e] are fragments as in mma.cuh.
#pragma once

#include <cstdint>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/dense/wgrad/split_sums.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

/// Elements after each pixel's channels, which put the pixels of one read in different banks.
inline constexpr int kRowPadding = 8;

template <class T, bool Compensated = false>
struct TensorCoreProducts {
  using Element = T;
  static constexpr const char* kName = Compensated ? "3xtf32" : "mma";
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr int kProductsEach = Compensated ? 3 : 1;
  static constexpr int kPixels = 32 / sizeof(T);

  static Status check(const Request& request) { return check_tensor_cores<T, Compensated>(request); }

  static double operations_per_second(const Device& device) {
    return kMmaShareOfPeak * device.tensor_rate(data_type_of<T>) / kProductsEach;
  }

  /// What multiply_column() needs for TF32.
  template <int Count>
  static CONVOY_DEVICE Words<Count> rounded(Words<Count> words) {
#pragma unroll
    for (int i = 0; i < Count && sizeof(T) == 4 && !Compensated; ++i) words[i] = round_to_tf32(words[i]);
    return words;
  }

  /// In elements, from the first pixel's first channel to what this thread passes to load_rows().
  static CONVOY_DEVICE int own_offset(int pitch) {
    const int lane = lane_index();
    return sizeof(T) == 4 ? lane % 4 * pitch + lane / 4 : (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 8;
  }

  /// A's fragments. Words 0 and 2 of each would be one of B's, and words 1 and 3 the next.
  template <int Rows>
  static CONVOY_DEVICE void load_rows(Words<4> (&a)[Rows], const T* own, int pitch) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      if constexpr (sizeof(T) == 4) {
#pragma unroll
        for (int word = 0; word < 4; ++word)
          a[i][word] = __float_as_uint(own[16 * i + word % 2 * 8 + word / 2 * 4 * pitch]);
      } else {
        a[i] = load_matrices_transposed(own + 16 * i);
      }
    }
  }

  /// Writes a warp's sums as a matrix.
  template <int Pitch, int Rows, int Columns>
  static CONVOY_DEVICE void stage(const float (&sums)[Rows][Columns][4], float* matrix) {
    float* const own = matrix + lane_index() / 4 * Pitch + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * Rows; ++i) {
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        *reinterpret_cast<float2*>(own + 8 * i * Pitch + 8 * j) = {sums[i / 2][j][i % 2 * 2],
                                                                   sums[i / 2][j][i % 2 * 2 + 1]};
      }
    }
  }

  template <int Rows, int Columns>
  static CONVOY_DEVICE void multiply_column(float (&sums)[Rows][Columns][4], int j, const Words<4> (&a)[Rows],
                                            const Words<2>& b) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      float (&sum)[4] = sums[i][j];
      multiply_fragments<T, Compensated>(a[i], b, sum[0], sum[1], sum[2], sum[3]);
    }
  }

  template <int Rows, int Columns>
  class Fragments {
   public:
    CONVOY_DEVICE void load(const T* dy, int dy_pitch, const T* x, int x_pitch) {
      load_rows(a_, dy + own_offset(dy_pitch), dy_pitch);
      if constexpr (sizeof(T) == 4) {
        load_rows(b_, x + own_offset(x_pitch), x_pitch);
      } else {  // Each fragment's words then lie in neighbouring registers, as the instruction needs them.
#pragma unroll
        for (int j = 0; j < Columns / 2; ++j) {
          const Words<4> b = load_matrices_transposed(x + lane_index() % 16 * x_pitch + lane_index() / 16 * 8 + 16 * j);
          b_[j] = {{b[0], b[2], b[1], b[3]}};
        }
      }
    }

    CONVOY_DEVICE void multiply(float (&sums)[Rows][Columns][4]) const {
      Words<4> a[Rows];
#pragma unroll
      for (int i = 0; i < Rows; ++i) a[i] = rounded(a_[i]);
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        multiply_column(sums, j, a, rounded(Words<2>{{b_[j / 2][j % 2], b_[j / 2][j % 2 + 2]}}));
      }
    }

   private:
    Words<4> a_[Rows], b_[Columns / 2];
  };
};

/// FP32 multiply-adds, also for 16-bit types. Of every 32 rows a thread has four neighbours, and of every 32 columns
/// eight, so that it can read them as vectors.
template <class T>
struct ScalarProducts {
  using Element = T;
  static constexpr const char* kName = "fma";
  static constexpr Unit kUnit = Unit::ordinary_cores;
  static constexpr int kProductsEach = 1;
  static constexpr int kPixels = 1;

  static Status check(const Request& /*request*/) { return {}; }
  static double operations_per_second(const Device& device) { return device.fp32_rate; }

  template <int Pitch, int Rows, int Columns>
  static CONVOY_DEVICE void stage(const float (&sums)[Rows][Columns][4], float* matrix) {
    float* const own = matrix + lane_index() / 4 * 4 * Pitch + lane_index() % 4 * 8;
#pragma unroll
    for (int row = 0; row < 2 * Rows; ++row) {
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        *reinterpret_cast<float2*>(own + (row / 4 * 32 + row % 4) * Pitch + j / 4 * 32 + j % 4 * 2) = {
            sums[row / 2][j][row % 2 * 2], sums[row / 2][j][row % 2 * 2 + 1]};
      }
    }
  }

  template <int Rows, int Columns>
  class Fragments {
   public:
    CONVOY_DEVICE void load(const T* dy, int /*dy_pitch*/, const T* x, int /*x_pitch*/) {
#pragma unroll
      for (int i = 0; i < Rows / 2; ++i) a_[i] = load_words<sizeof(T)>(dy + 32 * i + lane_index() / 4 * 4);
#pragma unroll
      for (int j = 0; j < Columns / 2; ++j)
        b_[j] = load_words<sizeof(T)>(x + j / 2 * 32 + lane_index() % 4 * 8 + j % 2 * 4);
    }

    CONVOY_DEVICE void multiply(float (&sums)[Rows][Columns][4]) const {
#pragma unroll
      for (int row = 0; row < 2 * Rows; ++row) {
#pragma unroll
        for (int column = 0; column < 2 * Columns; ++column) {
          float& sum = sums[row / 2][column / 2][row % 2 * 2 + column % 2];
          sum = fmaf(to_float(element_of<T>(a_[row / 4], row % 4)), to_float(element_of<T>(b_[column / 4], column % 4)),
                     sum);
        }
      }
    }

   private:
    Words<sizeof(T)> a_[Rows / 2], b_[Columns / 2];
  };
};

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
