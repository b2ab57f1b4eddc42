// The ways in which a warp of the portable kernel multiplies: on tensor cores, or on the ordinary ones.
//
// All leave a thread the accumulators of mma.cuh's fragments: accumulators[i][j] are rows 16 i + g and 16 i + g + 8 of
// the filter with columns 8 j + 2 t and the next of the pixels. Each has:
//   kFragmentVectors       the 16-byte vectors of each row that one multiply() takes
//   kRunProducts           how many products an accumulator may take before it moves to its second level
//   accumulation(products) the chain of additions in such a run
//   kIsQuick               whether it is so quick that its loads must run ahead of it
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/epilogue/mma_tile.cuh"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// Where a row's vector of 16 bytes lies. Eight consecutive rows put the same vector in different banks.
template <int RowBytes>
CONVOY_DEVICE int swizzled(int row, int vector) {
  return row * RowBytes + (vector ^ (row / (128 / RowBytes) % (RowBytes / kFullAlignment))) * kFullAlignment;
}

/// A warp's rows of both operands in one k-block, and how its lanes read them. `vector` counts 16 bytes along a row.
template <int RowBytes>
struct WarpOperands {
  int filter, pixels;  ///< Offsets in shared memory.
  std::uint32_t flip;  ///< Turns UINT8 pixels into INT8 with 128 less.

  /// mma.cuh's `a` for rows 16 i and on. `vector` is even.
  [[nodiscard]] CONVOY_DEVICE Words<4> filter_fragment(int i, int vector) const {
    return load_matrices(at(filter + swizzled<RowBytes>(lane_index() % 16, lane_index() / 16), vector) +
                         16 * i * RowBytes);
  }

  /// mma.cuh's `b` for columns 8 j and on, then for the next eight.
  [[nodiscard]] CONVOY_DEVICE Words<4> pixel_fragments(int j, int vector) const {
    const int row = lane_index() % 8 + lane_index() / 16 * 8;
    return load_matrices(at(pixels + swizzled<RowBytes>(row, lane_index() / 8 % 2), vector) + 8 * j * RowBytes);
  }

  /// A vector of the thread's own i-th row, or j-th column.
  [[nodiscard]] CONVOY_DEVICE Words<4> filter_vector(int i, int vector) const {
    return load_words<4>(at(filter + swizzled<RowBytes>(lane_index() / 4, 0), vector) + 8 * i * RowBytes);
  }

  [[nodiscard]] CONVOY_DEVICE Words<4> pixel_vector(int j, int vector) const {
    return load_words<4>(at(pixels + swizzled<RowBytes>(lane_index() % 4 * 2 + j % 2, 0), vector) +
                         j / 2 * 8 * RowBytes);
  }

  static CONVOY_DEVICE const char* at(int first_vector, int vector) {
    return shared_memory() + (first_vector ^ vector * kFullAlignment);
  }
};

template <class T>
struct TensorCoreMma {
  using Element = T;
  static constexpr const char* kName = "mma";
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr int kMmasPerProduct = 1;
  static constexpr int kFragmentVectors = 2;
  static constexpr bool kIsQuick = true;
  static constexpr int kOperandRegisters = Traits<T>::kIsFp8 ? 96 : 64;
  static constexpr int kRunProducts = 1024 * Traits<Widened<T>>::kMmaDepth;

  static Status check(const Request& request) { return check_tensor_cores<T, false>(request); }
  static Accumulation accumulation(std::int64_t products) {
    return Accumulation::on_tensor_cores(products, Traits<T>::kType);
  }

  static double operations_per_second(const Device& device) {
    return mma_rate(device, device.tensor_rate(Traits<T>::kIsFp8 ? DataType::fp16 : data_type_of<T>));
  }

  template <int Rows, int Columns>
  struct Fragments {
    Words<4> a[Rows], b[Columns / 2];

    template <class Operands>
    CONVOY_DEVICE Fragments(const Operands& from, int vector) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) a[i] = from.filter_fragment(i, vector);
#pragma unroll
      for (int j = 0; j < Columns; j += 2) b[j / 2] = from.pixel_fragments(j, vector);
    }
  };

  template <class Acc, int Rows, int Columns>
  static CONVOY_DEVICE void multiply(Acc (&accumulators)[Rows][Columns][4], const Fragments<Rows, Columns>& f,
                                     std::uint32_t flip) {
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
      const Words<2> b = prepared<2>({{f.b[j / 2][j % 2 * 2], f.b[j / 2][j % 2 * 2 + 1]}}, flip);
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        Acc(&sum)[4] = accumulators[i][j];
        mma<T>(prepared(f.a[i], 0), b, sum[0], sum[1], sum[2], sum[3]);
      }
    }
  }

  template <class Acc, int Rows, int Columns, int RowBytes>
  static CONVOY_DEVICE void multiply(Acc (&accumulators)[Rows][Columns][4], const WarpOperands<RowBytes>& from,
                                     int vector) {
    multiply(accumulators, Fragments<Rows, Columns>(from, vector), from.flip);
  }

 private:
  template <int Count>
  static CONVOY_DEVICE Words<Count> prepared(Words<Count> words, [[maybe_unused]] std::uint32_t flip) {
#pragma unroll
    for (std::uint32_t& word : words.word) {
      if constexpr (Traits<T>::kIsFp32) word = round_to_tf32(word);
      if constexpr (Traits<T>::kIsInteger) word ^= flip;
    }
    return words;
  }
};

/// FP32 from three TF32 products each (compensated_mma.cuh).
struct CompensatedMma {
  using Element = float;
  static constexpr const char* kName = "3xtf32";
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr int kMmasPerProduct = 3;
  static constexpr int kFragmentVectors = 4;
  static constexpr bool kIsQuick = false;
  static constexpr int kOperandRegisters = 64;
  static constexpr int kRunProducts = 4096;

  static Status check(const Request& request) { return check_tensor_cores<float, true>(request); }
  static Accumulation accumulation(std::int64_t products) { return {products, 6, ceil_div(products, 16)}; }

  static double operations_per_second(const Device& device) {
    return 0.62 * mma_rate(device, device.tensor_tf32_rate) / kMmasPerProduct;
  }

  template <int Rows, int Columns, class Operands>
  static CONVOY_DEVICE void multiply(float (&accumulators)[Rows][Columns][4], const Operands& from, int vector) {
    SplitWords<2> b[Columns][2];
#pragma unroll
    for (int j = 0; j < Columns; j += 2) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Words<4> words = from.pixel_fragments(j, vector + 2 * half);
        b[j][half] = split_b<2>({{words[0], words[1]}});
        b[j + 1][half] = split_b<2>({{words[2], words[3]}});
      }
    }
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      float short_sums[Columns][4] = {};
      compensated_mma({split_a(from.filter_fragment(i, vector)), split_a(from.filter_fragment(i, vector + 2))}, b,
                      short_sums);
#pragma unroll
      for (int e = 0; e < 4 * Columns; ++e) accumulators[i][e / 4][e % 4] += short_sums[e / 4][e % 4];
    }
  }
};

/// FP32 multiply-adds, also for narrower floats. Four bytes at a time for INT8.
template <class T>
struct ScalarMma {
  using Element = T;
  static constexpr const char* kName = "fma";
  static constexpr Unit kUnit = Unit::ordinary_cores;
  static constexpr int kMmasPerProduct = 1;
  static constexpr int kFragmentVectors = 1;
  static constexpr bool kIsQuick = false;
  static constexpr int kOperandRegisters = Traits<T>::kIs16Bit || Traits<T>::kIsFp8 ? 96 : 48;
  static constexpr int kRunProducts = Traits<T>::kIsFp32 ? 384 : 8192;

  static Status check(const Request& /*request*/) { return {}; }
  static Accumulation accumulation(std::int64_t products) { return Accumulation::on_ordinary_cores(products); }

  static double operations_per_second(const Device& device) {
    if constexpr (Traits<T>::kIsInteger) return 1.7 * device.fp32_rate;
    return (Traits<T>::kIsFp32 ? 0.58 : 0.5) * device.fp32_rate;
  }

  template <class Acc, int Rows, int Columns, class Operands>
  static CONVOY_DEVICE void multiply(Acc (&accumulators)[Rows][Columns][4], const Operands& from, int vector) {
    Words<4> a[2 * Rows];
#pragma unroll
    for (int i = 0; i < 2 * Rows; ++i) a[i] = from.filter_vector(i, vector);
#pragma unroll
    for (int j = 0; j < 2 * Columns; ++j) {
      const Words<4> b = from.pixel_vector(j, vector);
#pragma unroll
      for (int depth = 0; depth < (Traits<T>::kIsInteger ? 4 : kFullAlignment / Traits<T>::kBytes); ++depth) {
#pragma unroll
        for (int i = 0; i < 2 * Rows; ++i) add(accumulator_at(accumulators, i, j), a[i], b, depth, from.flip);
      }
    }
  }

 private:
  template <class Acc>
  static CONVOY_DEVICE void add(Acc& sum, const Words<4>& a, const Words<4>& b, int depth,
                                [[maybe_unused]] std::uint32_t flip) {
    if constexpr (Traits<T>::kIsInteger) {
      sum = __dp4a(static_cast<int>(a[depth]), static_cast<int>(b[depth] ^ flip), sum);
    } else {
      sum = fmaf(float_of<FilterElement<T>>(a, depth), float_of<T>(b, depth), sum);
    }
  }
};

/// Runs of 32 products are summed in FP16 and then join an FP32 sum, so the error does not grow with the reduction.
struct Fp16Sums {
  using Element = Half;
  static constexpr int kMmasPerProduct = 1;
  static constexpr int kFragmentVectors = 4;
  static constexpr bool kIsQuick = false;
  static constexpr int kRunProducts = 32 * 4096;

  static Accumulation accumulation(std::int64_t products) { return {products, 0, ceil_div(products, 32)}; }

  static Status check(const Request& request) {
    if (allows(request.options.math, Math::fp16_accumulate)) return {};
    return unsupported("it sums in FP16, which needs Math::fp16_accumulate or CONVOY_FP16_ACCUMULATE=1");
  }

  static CONVOY_DEVICE __half2 pair_of(std::uint32_t word) { return reinterpret_cast<const __half2&>(word); }
};

struct TensorCoreFp16Sums : Fp16Sums {
  static constexpr const char* kName = "mma_fp16_sums";
  static constexpr int kOperandRegisters = 64;
  static constexpr Unit kUnit = Unit::tensor_cores;

  static Status check(const Request& request) {
    CONVOY_TRY(Fp16Sums::check(request));
    return check_tensor_cores<Half, false>(request);
  }

  /// Moving the sums to FP32 takes eight instructions for every two MMAs.
  static double operations_per_second(const Device& device) {
    return std::min(0.8 * mma_rate(device, device.tensor_fp16_sums_rate), 6 * device.fp32_rate);
  }

  template <int Rows, int Columns, class Operands>
  static CONVOY_DEVICE void multiply(float (&accumulators)[Rows][Columns][4], const Operands& from, int vector) {
    Words<4> a[Rows][2];
#pragma unroll
    for (int i = 0; i < 2 * Rows; ++i) a[i / 2][i % 2] = from.filter_fragment(i / 2, vector + i % 2 * 2);
#pragma unroll
    for (int j = 0; j < Columns; j += 2) {
      const Words<4> b[2] = {from.pixel_fragments(j, vector), from.pixel_fragments(j, vector + 2)};
#pragma unroll
      for (int i = 0; i < 2 * Rows; ++i) {
        Words<2> run{};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          mma_with_fp16_sums(a[i / 2][half], {{b[half][i % 2 * 2], b[half][i % 2 * 2 + 1]}}, run);
        }
#pragma unroll
        for (int e = 0; e < 4; ++e) accumulators[i / 2][j + i % 2][e] += to_float(element_of<Half>(run, e));
      }
    }
  }
};

struct ScalarFp16Sums : Fp16Sums {
  static constexpr const char* kName = "fma_fp16_sums";
  static constexpr int kOperandRegisters = 96;
  static constexpr Unit kUnit = Unit::ordinary_cores;

  static double operations_per_second(const Device& device) { return 0.78 * device.fp32_rate; }

  template <int Rows, int Columns, class Operands>
  static CONVOY_DEVICE void multiply(float (&accumulators)[Rows][Columns][4], const Operands& from, int vector) {
    Words<4> a[2 * Rows][kFragmentVectors];
#pragma unroll
    for (int i = 0; i < 2 * Rows * kFragmentVectors; ++i) {
      a[i / kFragmentVectors][i % kFragmentVectors] =
          from.filter_vector(i / kFragmentVectors, vector + i % kFragmentVectors);
    }
#pragma unroll
    for (int j = 0; j < 2 * Columns; ++j) {
      __half2 runs[2 * Rows] = {};
#pragma unroll
      for (int g = 0; g < kFragmentVectors; ++g) {
        const Words<4> b = from.pixel_vector(j, vector + g);
#pragma unroll
        for (int i = 0; i < 8 * Rows; ++i) {
          __half2& run = runs[i % (2 * Rows)];
          run = __hfma2(pair_of(a[i % (2 * Rows)][g][i / (2 * Rows)]), pair_of(b[i / (2 * Rows)]), run);
        }
      }
#pragma unroll
      for (int i = 0; i < 2 * Rows; ++i) {
        accumulator_at(accumulators, i, j) += __half2float(__hadd(__low2half(runs[i]), __high2half(runs[i])));
      }
    }
  }
};

CONVOY_END_PER_FILE
