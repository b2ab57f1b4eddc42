// One step's products for a warp of the portable kernel: on tensor cores, or on the ordinary ones.
//
// Both leave a thread the sums of mma.cuh's fragments: sums[i][j] are channels 16 i + g and 16 i + g + 8 of pixels
// 8 j + 2 t and the next.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/primitives/compensated_mma.cuh"
#include "convoy/gpu/primitives/matrix_io.cuh"
#include "convoy/gpu/primitives/pack.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

inline constexpr int kRowBytes = 64;  ///< Of the reduction, in one step.
inline constexpr int kRowGroups = kRowBytes / kFullAlignment;

/// Where a row's group of 16 bytes lies. Eight consecutive rows put the same group in different banks.
CONVOY_DEVICE int swizzled(int row, int group) {
  return row * kRowBytes + (group ^ (row / 2 % kRowGroups)) * kFullAlignment;
}

template <class T, bool Compensated = false>
struct TensorCoreProducts {
  using Element = T;
  static constexpr const char* kName = Compensated ? "3xtf32" : "mma";
  static constexpr int kProductsEach = Compensated ? 3 : 1;

  static Status check(const Request& request) { return check_tensor_cores<T, Compensated>(request); }

  static double operations_per_second(const Device& device) {
    return kMmaShareOfPeak * device.tensor_rate(data_type_of<T>) / kProductsEach;
  }

  /// Bytes are multiplied as they are signed in `flip` ^ pixels.
  template <class Sum, int Rows, int Columns>
  static CONVOY_DEVICE void multiply(Sum (&sums)[Rows][Columns][4], const char* filter, const char* pixels,
                                     std::uint32_t flip) {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
#pragma unroll
    for (int group = 0; group < kRowGroups; group += 2) {
      Words<4> a[Rows];
#pragma unroll
      for (int i = 0; i < Rows; ++i)
        a[i] = load(filter + swizzled(lane % 16, group + lane / 16) + 16 * i * kRowBytes, 0);
#pragma unroll
      for (int j = 0; j < Columns; j += 2) {
        const Words<4> b =
            load(pixels + swizzled(lane % 8 + lane / 16 * 8, group + lane / 8 % 2) + 8 * j * kRowBytes, flip);
#pragma unroll
        for (int i = 0; i < 2 * Rows; ++i) {
          Sum(&sum)[4] = sums[i / 2][j + i % 2];
          multiply_fragments<T, Compensated>(a[i / 2], {{b[i % 2 * 2], b[i % 2 * 2 + 1]}}, sum[0], sum[1], sum[2],
                                             sum[3]);
        }
      }
    }
  }

 private:
  static CONVOY_DEVICE Words<4> load(const char* row, [[maybe_unused]] std::uint32_t flip) {
    Words<4> words = load_matrices(row);
#pragma unroll
    for (std::uint32_t& word : words.word) {
      if constexpr (sizeof(T) == 4 && !Compensated) word = round_to_tf32(word);
      if constexpr (sizeof(T) == 1) word ^= flip;
    }
    return words;
  }
};

/// FP32 multiply-adds, also for 16-bit types, whose sums must be FP32. Four bytes at a time for INT8.
template <class T>
struct ScalarProducts {
  using Element = T;
  static constexpr const char* kName = "fma";
  static constexpr int kProductsEach = 1;

  static Status check(const Request& /*request*/) { return {}; }

  static double operations_per_second(const Device& device) { return device.fp32_rate * (sizeof(T) == 1 ? 2 : 0.7); }

  template <class Sum, int Rows, int Columns>
  static CONVOY_DEVICE void multiply(Sum (&sums)[Rows][Columns][4], const char* filter, const char* pixels,
                                     std::uint32_t flip) {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
#pragma unroll 1
    for (int group = 0; group < kRowGroups; ++group) {
      Words<4> a[2 * Rows];
#pragma unroll
      for (int i = 0; i < 2 * Rows; ++i) a[i] = load_words<4>(filter + swizzled(lane / 4, group) + 8 * i * kRowBytes);
#pragma unroll
      for (int j = 0; j < 2 * Columns; ++j) {
        const Words<4> b = load_words<4>(pixels + swizzled(lane % 4 * 2 + j % 2, group) + j / 2 * 8 * kRowBytes);
#pragma unroll
        for (int depth = 0; depth < (sizeof(T) == 2 ? 8 : 4); ++depth) {
#pragma unroll
          for (int i = 0; i < 2 * Rows; ++i) add(sums[i / 2][j / 2][i % 2 * 2 + j % 2], a[i], b, depth, flip);
        }
      }
    }
  }

 private:
  template <class Sum>
  static CONVOY_DEVICE void add(Sum& sum, const Words<4>& a, const Words<4>& b, int depth,
                                [[maybe_unused]] std::uint32_t flip) {
    if constexpr (sizeof(T) == 1) {
      sum = __dp4a(static_cast<int>(a[depth]), static_cast<int>(b[depth] ^ flip), sum);
    } else {
      sum = fmaf(to_float(element_of<T>(a, depth)), to_float(element_of<T>(b, depth)), sum);
    }
  }
};

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
