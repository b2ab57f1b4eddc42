// The operands that one thread of the unrolled kernel holds, and their products.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/depthwise/correlation.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// A few channels of a few pixels along a row, under a filter of Side x Side taps that moves by Stride.
template <class T, int Side, int Stride>
struct UnrolledLine {
  using Element = T;
  static constexpr int kSide = Side, kStride = Stride, kTaps = Side * Side;
  static constexpr int kPixels = 4 / Stride;
  static constexpr int kChannels = Side == 3 || Traits<T>::kIsInteger ? 4 : 2;
  static constexpr int kColumns = (kPixels - 1) * Stride + Side;  ///< Of the input.
  static constexpr int kProducts = kPixels * kChannels * kTaps;
  static constexpr int kPieceBytes = kChannels * Traits<T>::kBytes, kPieceWords = kPieceBytes / 4;
  using Piece = Words<kPieceWords>;
  using Inputs = Piece[Side][kColumns];

  Inputs inputs;
  Piece weights[kTaps];  ///< The channels' filters, one after the other.

  /// The sums have the channels innermost.
  CONVOY_DEVICE void multiply(float (&sums)[kPixels * kChannels], const InputBytes& /*bytes*/) const {
#pragma unroll
    for (int index = 0; index < kChannels * kTaps; ++index) {
      const int c = index / kTaps, r = index / Side % Side, s = index % Side;
      const float weight = float_of<T>(weights[index / kChannels], index % kChannels);
#pragma unroll
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        float& sum = sums[pixel * kChannels + c];
        sum = fmaf(float_of<T>(inputs[r][pixel * Stride + s], c), weight, sum);
      }
    }
  }

  /// A row of inputs is transposed to two words for each channel, along which the filter's row is shifted.
  CONVOY_DEVICE void multiply(std::int32_t (&sums)[kPixels * kChannels], const InputBytes& bytes) const {
    int weight_sums[kChannels] = {};
#pragma unroll
    for (int r = 0; r < Side; ++r) {
      Piece by_channel[2][kChannels];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Piece by_column[4] = {};
#pragma unroll
        for (int j = 4 * half; j < min(4 * half + 4, kColumns); ++j) by_column[j % 4][0] = inputs[r][j][0] ^ bytes.flip;
        transpose_quads(by_column, by_channel[half]);
      }
#pragma unroll
      for (int i = 0; i < kPixels * kChannels; ++i) {
        const int c = i % kChannels, first = i / kChannels * Stride;
        const std::uint64_t taps = filter_row(c, r) << 8 * first;
#pragma unroll
        for (int half = 0; half < (first + Side > 4 ? 2 : 1); ++half) {
          const auto word = static_cast<int>(taps >> 32 * half);
          sums[i] = __dp4a(static_cast<int>(by_channel[half][c][0]), word, sums[i]);
          if (first == 0) weight_sums[c] = __dp4a(0x01010101, word, weight_sums[c]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kPixels * kChannels; ++i) sums[i] -= bytes.zero_point * weight_sums[i % kChannels];
  }

 private:
  /// Its bytes are the lowest, and the others are zero.
  [[nodiscard]] CONVOY_DEVICE std::uint64_t filter_row(int c, int r) const {
    const int first = c * kTaps + r * Side, last = first + Side - 1;
    const std::uint64_t both = std::uint64_t{weights[last / 4][0]} << 32 | weights[first / 4][0];
    return both >> first % 4 * 8 & ((std::uint64_t{1} << 8 * Side) - 1);
  }
};

CONVOY_END_PER_FILE
