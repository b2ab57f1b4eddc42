// The terms that the cost models share. A model counts a multiprocessor's clocks, with constants that were fitted on
// one GPU, and these carry them over to another by the rates in its description.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "convoy/core/counts.hpp"
#include "convoy/gpu/common/model/constants.hpp"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// A maximum with rounded corners: units that work side by side still hold each other up a little.
template <class... Times>
double slowest_of(Times... times) {
  return std::sqrt(std::sqrt(((times * times * times * times) + ...)));
}

/// The clocks that one multiprocessor's tensor cores need for so many operations, at their peak rate.
inline double mma_clocks(double operations, DataType operand, const Device& device) {
  return operations * device.multiprocessors * device.clock_hz / device.tensor_rate(operand);
}

/// The blocks that share a multiprocessor, if their registers allow `most`.
inline int resident_blocks(const Device& device, std::size_t shared_bytes, int most) {
  constexpr std::size_t kReservedBytes = 1024;
  return std::clamp(static_cast<int>(device.shared_memory_per_multiprocessor / (shared_bytes + kReservedBytes)), 1,
                    most);
}

/// Such an activation takes about ten instructions for each output, and a piecewise-linear one next to none.
inline bool has_smooth_activation(const Problem& problem) {
  return !problem.epilogue.bound_activation().is_piecewise_linear();
}

/// The time to touch every operand once, for a kernel that reaches this share of the memory's peak rate.
inline double memory_seconds(const Problem& problem, const Device& device, double share_of_peak) {
  return nominal_bytes(problem) / (share_of_peak * device.bytes_per_second);
}

/// What it adds to store a strided data gradient to planes one phase at a time. Each store then covers only part of
/// every sector, which the L2 cache has to merge. It is 0 for any other problem.
inline double phased_store_seconds(const Problem& problem, const Device& device) {
  constexpr double kSlowdown = 7.5;  // Against whole sectors, fitted on an H200.
  if (!writes_phases_to_planes(problem)) return 0;
  const TensorDesc& y = problem.y;
  return kSlowdown * static_cast<double>(y.shape.elements()) * size_of(y.type) / device.bytes_per_second;
}

CONVOY_END_PER_FILE
