// The time that a tile configuration takes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/grouped/box.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

/// What a warp does at a time: a batch by a strip, or a fragment by a job.
struct ItemWork {
  double multiplying;  ///< Clocks, at the device's rate.
  double reads;        ///< Of 512 bytes of shared memory.
  double epilogues;    ///< Of 16 channels.
};

/// In a multiprocessor's clocks, fitted to FP16 layers on an H200. Busy is the time of the units that other blocks then
/// have to wait for, and critical that of the slowest warp with nothing else running.
struct Fit {
  static constexpr ItemWork kBusy{1.26, 3.5, 72};
  static constexpr ItemWork kCritical{3.21, 12, 760};
  static constexpr double kActivatedEpilogue = 1.5;  ///< A factor, counted from the instructions of SiLU.
  static constexpr double kReadsToWiden = 1;         ///< Widening a fragment of FP8 takes as long as so many reads.
  static constexpr double kBusyPerWarp = 32;
  static constexpr double kCriticalPerTile = 690;
  static constexpr double kBusyPerCopyInstruction = 0.15;
  static constexpr double kCriticalPerCopyInstruction = 9;
  static constexpr double kLoadLatency = 1950;
  static constexpr double kFillPerByte = 0.045;  ///< The wait for the first tile, which nothing hides.
  static constexpr double kL2BytesPerClock = 25;
  static constexpr double kPerMappedPixel = 2.1;
  static constexpr double kPerStoredRun = 4;  ///< Stores to NCHW cost by the run of pixels, however short that is.
  static constexpr double kShareOfBandwidth = 0.8;
  static constexpr double kScale = 1.1;  ///< The least of thousands of estimates tends to be one that errs low.
  static constexpr double kPerReducedByte = 0.034;  ///< This and the rest are for the end of a filter gradient.
  static constexpr double kPerPartialByte = 0.08;
  static constexpr double kSecondPass = 2800;
};

/// What one tile costs a block.
class TileCost {
 public:
  TileCost(int warps, int items, ItemWork work) : warps_(warps) {
    const double multiplying = Fit::kBusy.multiplying * work.multiplying;
    const double reading = Fit::kBusy.reads * work.reads;
    const double overlapped = std::sqrt(multiplying * multiplying + reading * reading);
    const double in_turn = Fit::kCritical.multiplying * work.multiplying + Fit::kCritical.reads * work.reads;
    busy_ = items * (overlapped + Fit::kBusy.epilogues * work.epilogues) + warps * Fit::kBusyPerWarp;
    critical_ = ceil_div(items, warps) * (in_turn + Fit::kCritical.epilogues * work.epilogues) + Fit::kCriticalPerTile;
  }

  void add_box(const BoxShape& box) {
    const double bytes = static_cast<double>(box.pillars()) * box.rows * kChunkBytes;
    add_bytes(bytes);
    fill_ += Fit::kFillPerByte * bytes;
    if (box.is_mapped) {
      traffic_ += Fit::kPerMappedPixel * box.planes * box.rows * box.columns;
      return;
    }
    const double instructions = 45 + 8 * box.rows;
    busy_ += Fit::kBusyPerCopyInstruction * instructions * ceil_div(box.pillars(), kWarpSize);
    critical_ += Fit::kCriticalPerCopyInstruction * instructions * ceil_div(box.pillars(), warps_ * kWarpSize);
  }

  /// These two are traffic to or from the L2 cache.
  void add_bytes(double bytes) { traffic_ += bytes / Fit::kL2BytesPerClock; }
  void add_runs(double runs) { traffic_ += Fit::kPerStoredRun * runs; }

  /// Whether clocks() is over `most` even if a multiprocessor has just its `share` of the tiles, and waits for nothing.
  [[nodiscard]] bool must_exceed(double most, double share, double memory_clocks) const {
    return cubes(share, share * critical_ * warps_ / kMostWarps, memory_clocks) > cubed(most - fill_);
  }

  /// For a multiprocessor that has `blocks`, `resident` of them at once, with `turns` tiles each. Gives infinity in
  /// place of anything over `most`, which spares most configurations the root.
  [[nodiscard]] double clocks(int blocks, int resident, double turns, int stages, double memory_clocks,
                              double most) const {
    const double waits = (stages == 1 ? turns : 1) * Fit::kLoadLatency;
    const double sum = cubes(blocks * turns, ceil_div(blocks, resident) * (turns * critical_ + waits), memory_clocks);
    return sum > cubed(most - blocks * fill_) ? HUGE_VAL : blocks * fill_ + std::cbrt(sum);
  }

 private:
  static double cubed(double value) { return value * value * value; }

  /// The three limits on a multiprocessor with so many tiles overlap only in part, so their cubes add up.
  [[nodiscard]] double cubes(double tiles, double critical, double memory_clocks) const {
    const double traffic = std::max(tiles * traffic_, memory_clocks);
    return cubed(tiles * busy_) + cubed(critical) + cubed(traffic);
  }

  int warps_;
  double busy_, critical_, traffic_ = 0, fill_ = 0;
};

CONVOY_END_PER_FILE
