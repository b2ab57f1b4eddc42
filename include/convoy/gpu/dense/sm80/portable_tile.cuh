// How the portable kernel cuts its work: the tile of a block, that of a warp, and the ring that feeds them.
#pragma once

#include "convoy/gpu/arch/target.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

struct RingShape {
  int row_bytes;  ///< Of the reduction, for each channel and each pixel, in one step.
  int slots;
};

/// A block has four warps. Each takes 64 channels, except in the smallest tile.
/// A tile that `YieldsToHopper` is compiled empty where the Hopper kernels are, and declines there.
template <class TileProducts, int Channels, int Pixels, bool YieldsToHopper = false>
struct PortableTile {
  using Products = TileProducts;
  using Element = typename Products::Element;

  static constexpr bool kYieldsToHopper = YieldsToHopper;
  static constexpr int kChannels = Channels;
  static constexpr int kPixels = Pixels;
  static constexpr int kThreads = 4 * kWarpSize;
  static constexpr int kWarpChannels = Channels * Pixels > 64 * 64 ? 64 : 32;
  static constexpr int kWarpsAcross = Channels / kWarpChannels;
  static constexpr int kWarpPixels = Pixels * kWarpsAcross / 4;

  /// As many as the registers allow.
  static constexpr CONVOY_HOST_DEVICE int blocks_per_multiprocessor(bool has_async_copies) {
    const int registers = Channels * Pixels / kThreads + Products::kOperandRegisters + (has_async_copies ? 0 : 32);
    if (registers <= 96) return 4;
    return registers <= 128 ? 3 : 2;
  }

  /// Without background copies a step waits in registers, so it is short and only one is under way.
  static constexpr CONVOY_HOST_DEVICE RingShape ring(bool has_async_copies) {
    return has_async_copies ? RingShape{Products::kIsQuick ? 128 : 64, 3} : RingShape{64, 2};
  }

  // For device code only.
  static constexpr bool kIsEmpty = YieldsToHopper && CONVOY_HAS_WARPGROUPS;
  static constexpr int kBlocksPerMultiprocessor = blocks_per_multiprocessor(CONVOY_ARCH >= 800);
  static constexpr int kRowBytes = ring(CONVOY_ARCH >= 800).row_bytes;
  static constexpr int kSlots = ring(CONVOY_ARCH >= 800).slots;

  static CONVOY_DEVICE int warp_channel() {
    return static_cast<int>(threadIdx.x / kWarpSize % kWarpsAcross) * kWarpChannels;
  }
  static CONVOY_DEVICE int warp_pixel() {
    return static_cast<int>(threadIdx.x / kWarpSize / kWarpsAcross) * kWarpPixels;
  }
};

}  // namespace convoy::detail::CONVOY_GPU::dense
