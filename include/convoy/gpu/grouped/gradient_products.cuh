// How a warp adds pixels to cells of a filter gradient. A cell is one tap's 16 outputs by 16 inputs. With g = lane / 4
// and t = lane % 4, a thread holds 4 inputs, picked by t, of 2 outputs, picked by g: see place_in_cell().
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/grouped/box.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

inline constexpr int kCellChannels = 16;
inline constexpr int kCellSums = kCellChannels * kCellChannels;
inline constexpr int kJobCells = 9;  ///< The most that one warp holds.

struct Cell {
  float sum[2][4];
};

struct CellPlace {
  int output, input;
};

/// The channels of a lane's sum[half][i]. FP32 operands are read in pairs of channels, and the others as matrices.
template <class T>
CONVOY_DEVICE CellPlace place_in_cell(int lane, int half, int i) {
  const int g = lane / 4;
  const int t = lane % 4;
  if (std::is_same_v<T, float>) return {2 * g + half, 4 * t + i % 2 * 2 + i / 2};
  return {g + 8 * half, i / 2 * 8 + 2 * t + i % 2};
}

/// Shared memory starts with a row of zeros, one in each bank.
inline constexpr int kZeroRowBytes = 128;

/// Where a pixel's gradients and its window lie in shared memory. A pixel that must not count has the sign bits set.
struct alignas(8) Pair {
  int dy, window;
};

/// So far from one side of a pair. For a pixel that must not count this is in the row of zeros, and in the same banks.
CONVOY_DEVICE const char* beyond(int side, int offset) {
  return shared_memory() + ((side + offset) & (side < 0 ? kZeroRowBytes - 1 : -1));
}

/// A warp's running sums. `Cells` of them are in use, and `offsets` leads from a window to each one's inputs.
struct Job {
  Cell cells[kJobCells];
  Cell bias;  ///< In sum[half][0].
  int offsets[kJobCells];
  int dy_offset;
  bool has_bias;
};

template <class T, bool Compensated = false>
class TensorCoreGradient {
 public:
  using Element = T;
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr int kProductsEach = Compensated ? 3 : 1;
  static constexpr double kRelativeTime = Compensated ? 9 : sizeof(T) / 2.0;  ///< Against 16-bit products.
  static constexpr const char* kName = Compensated ? "3xtf32" : "mma";

  static Status check(const Request& request) { return check_tensor_cores<T, Compensated>(request); }

  /// Adds every `step`-th fragment of 16 pixels.
  template <int Cells>
  static CONVOY_DEVICE void accumulate(Job& job, const Pair* pairs, const Pair* end, int step) {
    const int lane = lane_index();
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll 1
      for (int first = 0; pairs < end; first ^= 8, pairs += first == 0 ? step * kFragmentPixels : 0) {
        // Every other pixel, since those are twice the odd pitch apart and so share no bank.
        const Pair even = pairs[first + lane % 4 * 2];
        const Pair odd = pairs[first + lane % 4 * 2 + 1];
        const auto load = [&](int side, int offset) {
          const Words<2> words = load_words<2>(beyond(side + lane / 4 * 8, offset));
          return Words<2>{{rounded(words[0]), rounded(words[1])}};
        };
        const Words<2> dy[2] = {load(even.dy, job.dy_offset), load(odd.dy, job.dy_offset)};
        multiply<Cells>(job, {{dy[0][0], dy[0][1], dy[1][0], dy[1][1]}}, [&](int offset) {
          const Words<2> x[2] = {load(even.window, offset), load(odd.window, offset)};
          return Words<4>{{x[0][0], x[1][0], x[0][1], x[1][1]}};
        });
      }
    } else {
      const auto own = [&] { return Pair{pairs[lane / 16 * 8 + lane % 8].dy, pairs[lane % 16].window}; };
      if (pairs >= end) return;
      Pair next = own();
#pragma unroll 1
      do {
        const Pair pair = next;
        pairs += step * kFragmentPixels;
        if (pairs < end) next = own();
        const Words<4> dy = load_matrices_transposed(beyond(pair.dy + lane / 8 % 2 * kChunkBytes, job.dy_offset));
        multiply<Cells>(job, dy, [&](int offset) {
          return load_matrices_transposed(beyond(pair.window + lane / 16 * kChunkBytes, offset));
        });
      } while (pairs < end);
    }
  }

 private:
  static CONVOY_DEVICE std::uint32_t rounded(std::uint32_t word) { return Compensated ? word : round_to_tf32(word); }

  static constexpr std::uint32_t kOnes =
      std::is_same_v<T, Half> ? 0x3c003c00U : 0x3f800000U | (std::is_same_v<T, BFloat16> ? 0x3f80U : 0);

  static CONVOY_DEVICE void multiply_half(const Words<4>& dy, const Words<2>& x, Cell& cell, int first) {
    multiply_fragments<T, Compensated>(dy, x, cell.sum[0][first], cell.sum[0][first + 1], cell.sum[1][first],
                                       cell.sum[1][first + 1]);
  }

  template <int Cells, class Load>
  static CONVOY_DEVICE void multiply(Job& job, const Words<4>& dy, Load load_inputs) {
#pragma unroll
    for (int i = 0; i < Cells; ++i) {
      const Words<4> x = load_inputs(job.offsets[i]);
      multiply_half(dy, {{x[0], x[1]}}, job.cells[i], 0);
      multiply_half(dy, {{x[2], x[3]}}, job.cells[i], 2);
    }
    if (job.has_bias) multiply_half(dy, {{kOnes, kOnes}}, job.bias, 0);
  }
};

/// FP32 multiply-adds.
struct ScalarGradient {
  using Element = float;
  static constexpr Unit kUnit = Unit::ordinary_cores;
  static constexpr int kProductsEach = 1;
  static constexpr double kRelativeTime = 12;
  static constexpr const char* kName = "fma";

  static Status check(const Request& /*request*/) { return {}; }

  template <int Cells>
  static CONVOY_DEVICE void accumulate(Job& job, const Pair* pairs, const Pair* end, int step) {
#pragma unroll 1
    for (; pairs < end; pairs += step * kFragmentPixels) {
#pragma unroll 1
      for (int pixel = 0; pixel < kFragmentPixels; ++pixel) add_pixel<Cells>(job, pairs[pixel]);
    }
  }

 private:
  template <int Cells>
  static CONVOY_DEVICE void add_pixel(Job& job, Pair pair) {
    const Words<2> dy = load_words<2>(beyond(pair.dy + lane_index() / 4 * 8, job.dy_offset));
#pragma unroll
    for (int cell = 0; cell < Cells; ++cell) {
      const Words<4> x = load_words<4>(beyond(pair.window + lane_index() % 4 * kChunkBytes, job.offsets[cell]));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& sum = job.cells[cell].sum[i / 4][i % 4];
        sum = fmaf(__uint_as_float(dy[i / 4]), __uint_as_float(x[place_in_cell<float>(0, 0, i % 4).input]), sum);
      }
    }
    job.bias.sum[0][0] += __uint_as_float(dy[0]);
    job.bias.sum[1][0] += __uint_as_float(dy[1]);
  }
};

}  // namespace convoy::detail::CONVOY_GPU::grouped
