// The portable kernel's time, from its waves of blocks and its traffic.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "convoy/core/counts.hpp"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

struct PortableWork {
  std::int64_t blocks;
  int resident;         ///< Blocks on a multiprocessor at once.
  double steps;         ///< Of a block.
  double step_seconds;  ///< For one step's products, with the multiprocessor to itself.
  int step_bytes;
  int plane_pixels;  ///< Those that a step's copies from planes span, or 0.
  int sums;          ///< In a tile.
  bool is_staged;
};

/// The constants are a multiprocessor's clocks, fitted on an H200.
inline double portable_seconds(const Problem& problem, const PortableWork& work, const Device& device) {
  constexpr double kPerByte = 0.0165;
  constexpr double kPerPlanePixel = 1.4;
  constexpr double kPerBlock = 570;
  constexpr double kPerSum = 0.12;
  constexpr double kPerStagedSum = 0.45;
  constexpr double kPerPlanarByte = 0.17;
  constexpr double kStepLatency = 530;
  constexpr double kBlockLatency = 1500;
  constexpr double kShareOfBandwidth = 0.74;
  const double step =
      std::hypot(work.step_seconds * device.clock_hz, kPerByte * work.step_bytes) + kPerPlanePixel * work.plane_pixels;
  const TensorDesc& y = problem.y;
  const bool has_planar_bytes = size_of(y.type) == 1 && y.strides.c() != 1 && y.lanes <= 4;
  const double per_sum = (work.is_staged ? kPerStagedSum : kPerSum) + (has_planar_bytes ? kPerPlanarByte : 0);
  const double busy = work.steps * step + kPerBlock + work.sums * per_sum;
  const double waiting = work.steps * kStepLatency + kBlockLatency;
  // Blocks that run together fill most of each other's waits.
  const auto wave = [&](std::int64_t blocks) {
    return blocks > 0 ? static_cast<double>(blocks) * busy + waiting / static_cast<double>(blocks) : 0;
  };
  const std::int64_t each = ceil_div(work.blocks, device.multiprocessors);
  const std::int64_t full_waves = each / work.resident;
  const double blocks =
      (static_cast<double>(full_waves) * wave(work.resident) + wave(each % work.resident)) / device.clock_hz;
  const double traffic = nominal_bytes(problem) / (kShareOfBandwidth * device.bytes_per_second);
  return kLaunchSeconds + std::sqrt(std::hypot(blocks * blocks, traffic * traffic));
}

}  // namespace convoy::detail::CONVOY_GPU::dense
