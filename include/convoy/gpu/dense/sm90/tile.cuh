// What both Hopper kernels mean by a tile. They multiply the filter (rows) by the output pixels (columns), and each
// consumer warpgroup has 64 channels of N pixels. With the pixels as the columns, N can be chosen so that the tiles
// fill whole waves, and a thread needs the scale and bias of just two channels.
#pragma once

#include <array>
#include <cstdint>

#include "convoy/core/method.hpp"
#include "convoy/gpu/arch/wgmma.cuh"
#include "convoy/gpu/common/model/terms.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

inline constexpr int kKBlockBytes = 128;  ///< The depth of one k-block: one swizzled row of each operand.
inline constexpr int kKBlockMmas = kKBlockBytes / kMmaBytes;
inline constexpr int kMostConsumers = 2;
inline constexpr int kConsumersThreads = kMostConsumers * kWarpgroupThreads;
inline constexpr int kMostTiles = 1 << 27;

// Named barriers.
inline constexpr int kConsumerBarrier = 1;                              ///< One for each consumer's own warps.
inline constexpr int kLeadIsTaken = kConsumerBarrier + kMostConsumers;  ///< The second consumer may start.

/// What the two consumers of a block have in common.
enum class Arrangement : std::uint8_t { same_pixels, same_channels, one_consumer };

inline constexpr std::array kArrangements{Arrangement::same_pixels, Arrangement::same_channels,
                                          Arrangement::one_consumer};

/// Planes are read only under a plain 1 x 1 filter, and each image's pixels are then counted up to a multiple of 64.
enum class InputForm : std::uint8_t {
  windows,      ///< NHWC, gathered tap by tap.
  matrix,       ///< NHWC under a plain 1 x 1 filter.
  patches,      ///< NHWC with stride 1: a consumer's pixels are 8 wide, and all taps read one patch with their halo.
  planes,       ///< NCHW or VECT_C, in boxes of 64 pixels.
  word_planes,  ///< FP32 NCHW, and bytes in NCHW or VECT_C, in boxes that one warp transposes.
};

CONVOY_HOST_DEVICE constexpr bool is_planar(InputForm form) { return form >= InputForm::planes; }

/// Where 16 bytes of a 128-byte row lie, as TMA swizzles them.
CONVOY_DEVICE int swizzled_chunk(int row, int chunk) { return row * kKBlockBytes + (chunk ^ row % 8) * 16; }

/// The clocks that the tensor cores need for one k-block of 64 channels by one pixel, at their peak rate.
inline double pixel_mma_clocks(DataType operand, const Device& device) {
  return mma_clocks(2.0 * 64 * kKBlockBytes / size_of(operand), operand, device);
}

/// Whether every other pixel of an NHWC output starts in the middle of a sector.
inline bool has_misaligned_outputs(const Problem& problem) {
  const TensorDesc& y = problem.y;
  return y.lanes == 1 && y.strides.c() == 1 && y.shape.c() * size_of(y.type) % kMmaBytes != 0;
}

inline Status check_has_wgmma(const Device& device) {
  return device.has_wgmma && device.has_tma ? Status{} : unsupported("this GPU, as compiled for, has no wgmma");
}

CONVOY_END_PER_FILE
