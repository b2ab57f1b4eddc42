// The time that a cut takes. The constants are a multiprocessor's clocks, fitted to FP16 layers on an H200.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "convoy/core/device.hpp"
#include "convoy/gpu/grouped/box.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

/// What a warp does at a time: a batch by a strip, or a fragment by a job.
struct ItemWork {
  double products;  ///< Tensor-core instructions, or as many as take the same time.
  double reads;     ///< Of 512 bytes of shared memory.
  double finishes;  ///< Epilogues of 16 channels.
};

/// What one tile costs a block.
class TileCost {
 public:
  TileCost(int warps, int items, const ItemWork& work) : warps_(warps) {
    constexpr ItemWork kBusy{2.1, 3.5, 72};
    constexpr ItemWork kCritical{5.35, 12, 760};
    constexpr double kBusyPerWarp = 32;
    constexpr double kCriticalPerTile = 690;
    const double overlapped = std::sqrt(squared(kBusy.products * work.products) + squared(kBusy.reads * work.reads));
    const double in_turn = kCritical.products * work.products + kCritical.reads * work.reads;
    busy_ = items * (overlapped + kBusy.finishes * work.finishes) + warps * kBusyPerWarp;
    critical_ = ceil_div(items, warps) * (in_turn + kCritical.finishes * work.finishes) + kCriticalPerTile;
  }

  void add_box(const BoxShape& box) {
    constexpr double kFillPerByte = 0.045;
    constexpr double kTrafficPerMappedPixel = 2.1;
    const double bytes = static_cast<double>(box.pillars()) * box.rows * kChunkBytes;
    add_bytes(bytes);
    fill_ += kFillPerByte * bytes;
    if (box.is_mapped) {
      traffic_ += kTrafficPerMappedPixel * box.planes * box.rows * box.columns;
      return;
    }
    constexpr double kBusyPerInstruction = 0.15;
    constexpr double kCriticalPerInstruction = 9;
    const double instructions = 45 + 8 * box.rows;
    busy_ += kBusyPerInstruction * instructions * ceil_div(box.pillars(), kWarpSize);
    critical_ += kCriticalPerInstruction * instructions * ceil_div(box.pillars(), warps_ * kWarpSize);
  }

  /// To or from the L2 cache.
  void add_bytes(double bytes) {
    constexpr double kBytesPerClock = 25;
    traffic_ += bytes / kBytesPerClock;
  }

  /// Stores to NCHW cost by the run of pixels, however short that is.
  void add_runs(double runs) {
    constexpr double kTrafficPerRun = 4;
    traffic_ += kTrafficPerRun * runs;
  }

  /// Whether clocks() is over `most` even with the tiles of all slabs spread evenly, and nothing waited for.
  [[nodiscard]] bool must_exceed(double most, std::int64_t tiles, int slabs, double memory_clocks,
                                 const Device& device) const {
    const double share = static_cast<double>(tiles * slabs) / device.multiprocessors;
    return cubes(share, share * critical_ * warps_ / kMostWarps, memory_clocks) > cubed(most - fill_);
  }

  /// For a multiprocessor that has `blocks`, `resident` of them at once, with `turns` tiles each. Gives infinity in
  /// place of anything over `most`, which spares most cuts the root.
  [[nodiscard]] double clocks(int blocks, int resident, double turns, int stages, double memory_clocks,
                              double most) const {
    constexpr double kLatency = 1950;
    const double critical = ceil_div(blocks, resident) * (turns * critical_ + (stages == 1 ? turns : 1) * kLatency);
    const double sum = cubes(blocks * turns, critical, memory_clocks);
    return sum > cubed(most - blocks * fill_) ? HUGE_VAL : blocks * fill_ + std::cbrt(sum);
  }

 private:
  static double squared(double value) { return value * value; }
  static double cubed(double value) { return value * value * value; }

  /// The three limits on a multiprocessor with so many tiles overlap only in part, so their cubes add up.
  [[nodiscard]] double cubes(double tiles, double critical, double memory_clocks) const {
    constexpr double kShareOfBandwidth = 0.8;
    const double traffic = std::max(tiles * traffic_, memory_clocks / kShareOfBandwidth);
    return cubed(tiles * busy_) + cubed(critical) + cubed(traffic);
  }

  int warps_;
  double busy_;      ///< Of the units that other blocks then have to wait for.
  double critical_;  ///< Of the slowest warp, with nothing else running.
  double traffic_ = 0;
  double fill_ = 0;  ///< The wait for the first tile, which nothing hides.
};

/// For the end of a filter gradient: blocks add up `block_bytes` each, and a second kernel adds `workspace_bytes`.
inline double adding_seconds(const Device& device, int blocks, double block_bytes, double workspace_bytes) {
  constexpr double kPerSharedByte = 0.034;
  constexpr double kPerWorkspaceByte = 0.08;
  constexpr double kSecondKernel = 2800;
  const double first = ceil_div(blocks, device.multiprocessors) * block_bytes * kPerSharedByte;
  const double second = kSecondKernel + workspace_bytes / device.multiprocessors * kPerWorkspaceByte;
  return (first + (workspace_bytes > 0 ? second : 0)) / device.clock_hz;
}

}  // namespace convoy::detail::CONVOY_GPU::grouped
