// The lean Hopper kernel's time for a schedule. The constants are a multiprocessor's clocks, fitted on an H100.
#pragma once

#include <algorithm>

#include "convoy/gpu/implicit_gemm/hopper_model.cuh"
#include "convoy/gpu/implicit_gemm/lean_schedule.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

inline double lean_seconds(const Problem& problem, const LeanSchedule& s, const Device& device) {
  const int pixels = s.tile_pixels * s.tile_channels / kStageChannels;
  const int rows = s.tile_pixels + (s.keeps_filter ? 0 : s.tile_channels);
  const double step = slowest_of(2.2 * pixels, 2.2 * rows);
  const double tile = s.block_steps * step + 500 + 2.0 * pixels / s.consumers + (s.splits.value() > 1 ? 1500 : 0);
  const int at_once = s.splits.value() > 2 ? ceil_div(device.multiprocessors * 10, 11) : device.multiprocessors;
  const double clocks = ceil_div(s.tiles * s.splits.value(), at_once) * tile + 3.6 * (s.tile_channels + s.tile_pixels);
  return kLaunchSeconds + slowest_of(clocks / device.clock_hz, nominal_bytes(problem) / (0.85 * device.bytes_per_second));
}

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
