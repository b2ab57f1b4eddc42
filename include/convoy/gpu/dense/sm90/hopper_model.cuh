// The Hopper kernel's time for a schedule. The constants are a multiprocessor's clocks, fitted on an H200.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "convoy/core/counts.hpp"
#include "convoy/gpu/dense/sm90/hopper_schedule.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// Of a tile's whole reduction, over all phases.
inline double mean_steps(const Problem& problem, const HopperSchedule& s) {
  if (!s.slices.has_phases()) return s.most_steps;
  const double taps = static_cast<double>(problem.w.shape.r() * problem.w.shape.s()) / s.slices.phases();
  return taps * s.tap_pieces.value() / s.step_pieces + std::max(1 - taps, 0.0);
}

/// A maximum with rounded corners.
template <class... Times>
double slowest_of(Times... times) {
  return std::sqrt(std::sqrt(((times * times * times * times) + ...)));
}

/// TMA's time for one piece.
inline double piece_clocks(const Problem& problem, const HopperSchedule& s) {
  constexpr double kPerFilterRow = 0.82;
  constexpr double kPerMissingFilterRow = 4;  // Filling a row with zeros is slower than fetching it.
  constexpr double kPerPixel = 0.27;
  constexpr double kPerFullPixel = 0.13;
  constexpr double kPerFullPixelReadAlone = 2.1;  // Blocks that read the same pixels share the trip to the L2 cache.
  constexpr double kPerUnevenRow = 0.85;
  const std::int64_t groups = problem.conv.group_count();
  const std::int64_t outputs = problem.y.shape.c() / groups;
  const std::int64_t tiles = ceil_div(outputs, s.tile_channels);
  const int filter_rows = s.keeps_filter ? 0 : s.tile_channels;
  const int pixels = s.form == InputForm::patches ? 0 : s.tile_pixels;
  const auto missing_rows = static_cast<double>(s.keeps_filter ? 0 : tiles * s.tile_channels - outputs);
  const bool is_uneven = problem.x.shape.c() / groups % s.piece_channels != 0;
  const double per_full_pixel = kPerFullPixel + kPerFullPixelReadAlone / static_cast<double>(tiles);
  return kPerFilterRow * filter_rows + kPerMissingFilterRow * missing_rows +
         pixels * (kPerPixel + per_full_pixel * s.piece_bytes / kStepBytes) +
         (is_uneven ? kPerUnevenRow * (filter_rows + pixels) : 0);
}

/// The slowest of the tensor cores, shared memory, TMA and the loop's own instructions.
inline double step_clocks(const Problem& problem, const HopperSchedule& s) {
  constexpr double kPerProductPixel = 2.4;
  constexpr double kPerCompensatedPixel = 4.7;
  constexpr double kPerCompensatedStep = 670;
  constexpr double kPerSharedRow = 0.65;
  constexpr double kPerConvertedPixel = 3.3;
  constexpr double kPerStep = 230;
  const int pixels = s.consumers * s.consumer_pixels;
  const int copied_rows = (s.keeps_filter ? 0 : s.tile_channels) + (s.form == InputForm::patches ? 0 : s.tile_pixels);
  return slowest_of(
      s.feed == Feed::compensated ? kPerCompensatedPixel * pixels + kPerCompensatedStep : kPerProductPixel * pixels,
      kPerSharedRow * (s.consumers * kStageChannels + pixels + copied_rows) +
          (s.feed != Feed::direct ? kPerConvertedPixel * s.tile_pixels : 0),
      piece_clocks(problem, s) * std::min(s.step_pieces, s.most_pieces), kPerStep);
}

inline double epilogue_clocks(const HopperSchedule& s, DataType output) {
  constexpr double kPerTile = 1200;
  constexpr double kPerStagedPixel = 86;
  constexpr std::array kPerPixel{9.4, 1.8, 4.1};  // For outputs of 1, 2 and 4 bytes.
  constexpr double kPerPixelByThreads = 10;
  constexpr double kPerMove = 0.32;
  constexpr double kPerLocatedMove = 7.7;
  constexpr double kPerAwaitedAddendByte = 1;
  if (s.output.route == Route::staged) return kPerTile + kPerStagedPixel * s.consumer_pixels / s.splits;
  double per_pixel = kPerPixel[static_cast<std::size_t>(size_of(output) / 2)];
  if (s.output.route == Route::threads) {
    per_pixel += kPerPixelByThreads + s.output.moves * (s.output.locates_each_row ? kPerLocatedMove : kPerMove);
  }
  if (s.output.addend != Addend::none && s.buffers == 1) per_pixel += kPerAwaitedAddendByte * size_of(output);
  return kPerTile + per_pixel * s.consumer_pixels;
}

inline double hopper_seconds(const Problem& problem, const HopperSchedule& s, const Device& device) {
  constexpr double kPerLaunch = 900;  // Beyond kLaunchSeconds.
  constexpr double kPerFirstRow = 3.6;
  constexpr double kPerSplit = 960;
  constexpr double kPerSplitPixel = 2.4;
  constexpr double kShareOfBandwidth = 0.83;
  constexpr double kStarvedProducts = 0.48;
  constexpr double kStarvedMemory = 0.09;
  // Larger clusters leave some multiprocessors over in each part of the chip.
  const int at_once = s.splits > 2 ? ceil_div(device.multiprocessors * 10, 11) : device.multiprocessors;
  const double steps = std::ceil(mean_steps(problem, s) / s.splits);
  const bool reuses_slots = s.form != InputForm::patches && s.slots < steps * ceil_div(s.tiles * s.splits, s.blocks);
  const double starvation = reuses_slots ? 1.0 / ((s.slots - 1) * (s.slots - 1)) : 0;
  const double tile =
      steps * step_clocks(problem, s) * (1 + kStarvedProducts * starvation) + epilogue_clocks(s, problem.y.type);
  const double clocks = ceil_div(s.tiles * s.splits, at_once) * tile +
                        kPerFirstRow * (s.tile_channels + s.tile_pixels) +
                        (s.splits > 1 ? kPerSplit + kPerSplitPixel * s.splits * s.consumers * s.consumer_pixels : 0);
  const double memory =
      nominal_bytes(problem) * (1 + kStarvedMemory * starvation) / (kShareOfBandwidth * device.bytes_per_second);
  return kLaunchSeconds + kPerLaunch / device.clock_hz + slowest_of(clocks / device.clock_hz, memory);
}

}  // namespace convoy::detail::CONVOY_GPU::dense
