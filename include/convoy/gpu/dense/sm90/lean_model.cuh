// The lean Hopper kernel's time for a schedule. The constants are a multiprocessor's clocks, fitted on an H100
// and an H200.
#pragma once

#include <algorithm>

#include "convoy/gpu/dense/sm90/hopper_model.cuh"
#include "convoy/gpu/dense/sm90/lean_schedule.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// The slowest of the tensor cores, the loads and the loop's own instructions.
inline double step_clocks(const Problem& problem, const LeanSchedule& s, Lean kind, const Device& device) {
  constexpr double kPerProductPixel = 2.45;
  constexpr double kPerTransposedPixel = 2.5;
  constexpr double kPerFilterRow = 1.5;
  constexpr double kPerMissingFilterRow = 5.2;  // Filling a row with zeros is slower than fetching it.
  constexpr double kPerUnevenRow = 1.3;
  constexpr double kPerPixel = 1.27;
  constexpr double kPerPixelReadAlone = 1.9;  // Blocks that read the same pixels share the trip to the L2 cache.
  constexpr double kShareWithoutRivals = 0.15;
  constexpr double kPerStep = 240;
  const double channel_tiles = s.channel_tiles.value();
  const double filter_rows = static_cast<double>(s.tile_channels) / (s.keeps_filter ? s.block_tiles() : 1);
  const double missing = 1 - static_cast<double>(problem.y.shape.c()) / (channel_tiles * s.tile_channels);
  const bool is_uneven = problem.x.shape.c() * size_of(problem.x.type) % kStepBytes != 0;
  const bool transposes = transposes_bytes(kind, s.form, size_of(problem.x.type));
  // Planes of bytes come in rows of half the length.
  const int pixel_rows = s.tile_pixels * (transposes ? kStepBytes / kStagePixels : 1);
  const double loads = filter_rows * (kPerFilterRow + kPerMissingFilterRow * missing) +
                       pixel_rows * (kPerPixel + kPerPixelReadAlone / channel_tiles) +
                       (is_uneven ? kPerUnevenRow * (filter_rows + s.tile_pixels) / s.tap_steps.value() : 0);
  const double rivalry = kShareWithoutRivals + (1 - kShareWithoutRivals) * s.blocks / device.multiprocessors;
  const double per_pixel = kPerProductPixel * s.tile_channels / kStageChannels + (transposes ? kPerTransposedPixel : 0);
  return slowest_of(per_pixel * s.tile_pixels, loads * rivalry, kPerStep);
}

inline double lean_seconds(const Problem& problem, const LeanSchedule& s, Lean kind, const Device& device) {
  constexpr double kPerLaunch = -850;  // Beyond kLaunchSeconds, which has part of the first tile.
  constexpr double kPerFirstRow = 8.3;
  constexpr double kPerTile = 680;
  constexpr double kPerPixel = 0.3;
  constexpr double kPerPixelOfBytes = 1.7;
  constexpr double kPerSplitConsumer = 1800;
  constexpr double kShareOfBandwidth = 0.83;
  constexpr double kStarvedProducts = 0.85;
  constexpr double kStarvedMemory = 0.18;
  // Clusters leave some multiprocessors over in each part of the chip.
  const int waves = s.splits > 1 ? ceil_div(s.blocks, ceil_div(device.multiprocessors * 9, 11)) : s.block_tiles();
  const bool reuses_slots = s.slots < std::int64_t{s.block_steps} * s.block_tiles();
  const double slots_ahead = std::max(s.slots - 1, 1);
  const double starvation = reuses_slots ? 1 / (slots_ahead * slots_ahead) : 0;
  const double per_pixel = size_of(problem.y.type) == 1 ? kPerPixelOfBytes : kPerPixel;
  const double tile = s.block_steps * step_clocks(problem, s, kind, device) * (1 + kStarvedProducts * starvation) +
                      kPerTile + per_pixel * s.consumer_pixels() / s.splits;
  const double clocks = waves * tile + kPerFirstRow * (s.tile_channels + s.tile_pixels) +
                        (s.splits > 1 ? kPerSplitConsumer * s.consumers : 0);
  const double memory =
      nominal_bytes(problem) * (1 + kStarvedMemory * starvation) / (kShareOfBandwidth * device.bytes_per_second);
  return kLaunchSeconds + kPerLaunch / device.clock_hz + slowest_of(clocks / device.clock_hz, memory);
}

}  // namespace convoy::detail::CONVOY_GPU::dense
