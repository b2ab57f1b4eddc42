// Tensor cores cannot read bytes transposed, so the lean kernel's consumers turn INT8 planes into pixels, in place.
//
// A box lands as 128 channels of 64 pixels and leaves as 64 pixels of 128 channels, both swizzled. Each warp moves 32
// channels. Two transposed matrices give lane 4 g + t channels 4 t to 4 t + 3 of pixels 2 g and 2 g + 1. Half the lanes
// take their channels in the other order, and half their pixels, which spreads each matrix over all banks.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/epilogue/subtile_stores.cuh"
#include "convoy/gpu/dense/sm90/tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// For a warpgroup's N pixels of one k-block. Every warp must have loaded before any stores.
template <int N>
class ByteTransposer {
 public:
  CONVOY_DEVICE ByteTransposer(char* boxes, int warp, int lane) : boxes_(boxes), warp_(warp), lane_(lane) {}

  CONVOY_DEVICE void load() {
    const int taker = row_ / 2;
    const int channel = 32 * warp_ + matrix_ / 2 * 16 + 4 * taker + 2 * (matrix_ % 2 ^ taker / 2) + row_ % 2;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const int chunk = i % kBoxRuns ^ channel / 2 % kBoxRuns;
      runs_[i] = load_matrices_transposed(boxes_ + i / kBoxRuns * kSubtilePixels * kKBlockBytes +
                                          channel * kSubtilePixels + chunk * kRunPixels);
    }
  }

  CONVOY_DEVICE void store() const {
    const std::uint32_t first = (lane_ % 4 < 2 ? 0x6420 : 0x2064) + 0x1111 * (lane_ / 16);
    const std::uint32_t second = first ^ 0x1111;
    const std::uint32_t to =
        shared_address(boxes_) + swizzled_chunk(2 * row_ + (matrix_ % 2 ^ row_ / 4), 2 * warp_ + matrix_ / 2);
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const Words<4>& run = runs_[i];
      store_matrices(to + i * kRunPixels * kKBlockBytes,
                     {{__byte_perm(run[0], run[1], first), __byte_perm(run[0], run[1], second),
                       __byte_perm(run[2], run[3], first), __byte_perm(run[2], run[3], second)}});
    }
  }

 private:
  static constexpr int kRunPixels = 16;
  static constexpr int kRuns = N / kRunPixels;
  static constexpr int kBoxRuns = kSubtilePixels / kRunPixels;

  char* boxes_;
  int warp_, lane_;
  int matrix_ = lane_ / 8, row_ = lane_ % 8;  ///< Whose address the lane gives.
  Words<4> runs_[kRuns];
};

CONVOY_END_PER_FILE
