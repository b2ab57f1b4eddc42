// The padding modes in 32 bits and with no division, for kernels that find a source for every piece that they move.
#pragma once

#include <algorithm>

#include "convoy/core/problem.hpp"
#include "convoy/gpu/arch/target.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

struct PaddedAxis {
  int extent;
  PaddingMode mode;

  /// False if the padding goes round the axis more than once.
  static bool can_follow(const SpatialAxis& axis) {
    return !axis.repeats_pixels() || axis.resampling.padding_mode == PaddingMode::replicate ||
           std::max(axis.conv.pad_before, axis.conv.pad_after) < axis.upsampled();
  }

  [[nodiscard]] CONVOY_DEVICE bool holds(int position) const {
    return static_cast<unsigned>(position) < static_cast<unsigned>(extent);
  }

  /// As SpatialAxis::source(). A position past the padding, which reaches no output, gets any pixel.
  [[nodiscard]] CONVOY_DEVICE int source(int position) const {
    if (holds(position)) return position;
    if (mode == PaddingMode::zeros) return -1;
    if (mode == PaddingMode::reflect) position = position < 0 ? -position : 2 * extent - 2 - position;
    if (mode == PaddingMode::circular) position += position < 0 ? extent : -extent;
    return min(max(position, 0), extent - 1);
  }
};

CONVOY_END_PER_FILE
