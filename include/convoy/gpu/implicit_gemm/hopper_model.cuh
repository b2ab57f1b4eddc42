// The Hopper kernel's time for a schedule. The constants are a multiprocessor's clocks, fitted on an H200.
#pragma once

#include <algorithm>
#include <cmath>

#include "convoy/core/counts.hpp"
#include "convoy/gpu/implicit_gemm/hopper_schedule.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

/// The slowest of the tensor cores, shared memory and the copy engine.
inline double step_clocks(const HopperSchedule& s) {
  constexpr double kPerProductPixel = 2.7;
  constexpr double kPerSharedRow = 0.87;
  constexpr double kPerCopiedRow = 1.8;
  const int copied_rows = s.tile_channels + s.tile_pixels;
  return std::max({kPerProductPixel * s.consumers * s.consumer_pixels,
                   kPerSharedRow * (s.consumers * (kStageChannels + s.consumer_pixels) + copied_rows),
                   kPerCopiedRow * copied_rows * std::min(s.step_pieces, s.pieces)});
}

inline double epilogue_clocks(const HopperSchedule& s, DataType output) {
  constexpr double kPerTile = 900;
  constexpr double kPerStagedPixel = 60;
  constexpr double kPerPixel = 5.6;
  constexpr double kPerQuantizedPixel = 9.8;
  constexpr double kPerMoveAndPixel = 1.1;
  if (s.output.route == Route::staged) return kPerTile + kPerStagedPixel * s.consumer_pixels / s.splits;
  const int moves = s.output.route == Route::threads ? s.output.moves : 0;
  return kPerTile +
         s.consumer_pixels * ((size_of(output) == 2 ? kPerPixel : kPerQuantizedPixel) + kPerMoveAndPixel * moves);
}

inline double hopper_seconds(const Problem& problem, const HopperSchedule& s, const Device& device) {
  constexpr double kPerFirstRow = 6.7;
  constexpr double kPerSplit = 3700;
  constexpr double kShareOfBandwidth = 0.81;
  // Larger clusters leave some multiprocessors over in each part of the chip.
  const int at_once = s.splits > 2 ? ceil_div(device.multiprocessors * 10, 11) : device.multiprocessors;
  const double clocks =
      ceil_div(s.tiles * s.splits, at_once) * (s.block_steps * step_clocks(s) + epilogue_clocks(s, problem.y.type)) +
      kPerFirstRow * (s.tile_channels + s.tile_pixels) + (s.splits > 1 ? kPerSplit : 0);
  const double work = clocks / device.clock_hz;
  const double memory = nominal_bytes(problem) / (kShareOfBandwidth * device.bytes_per_second);
  return kLaunchSeconds + std::sqrt(std::hypot(work * work, memory * memory));  // A maximum with a rounded corner.
}

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
