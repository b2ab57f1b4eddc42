// Along one axis, the outputs of a problem fall into parts, each of which is a plain convolution: the phases of a
// shuffle, of an upsampling that is folded into the filter, and of a data gradient's stride through the frames.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "convoy/core/passes.hpp"
#include "convoy/core/phase_axis.hpp"

namespace convoy::detail {

struct AxisPart {
  SpatialAxis axis;  ///< The part as a forward convolution of x. In height and width, a data gradient keeps its own.
  std::int64_t first_output = 0, output_step = 1;  ///< In y.
  std::int64_t shuffle_phase = 0;
  TapRanges taps = {};
};

/// Output u * i + phase reads input i + floor((phase - padding + tap) / u), so u neighbouring taps read the same input.
inline AxisPart folded_phase(const SpatialAxis& whole, std::int64_t phase) {
  const std::int64_t factor = whole.resampling.upsampling, shift = whole.conv.pad_before - phase;
  AxisPart part{{}, phase, factor};
  SpatialAxis& axis = part.axis;
  axis.conv.pad_before = shift > 0 ? ceil_div(shift, factor) : 0;
  part.taps = {shift - axis.conv.pad_before * factor, factor, factor};
  axis.taps = ceil_div(whole.taps - part.taps.first, factor);
  axis.outputs = ceil_div(whole.outputs - phase, factor);
  const std::int64_t reached = axis.outputs + axis.taps - 1 - axis.conv.pad_before;
  axis.inputs = std::clamp<std::int64_t>(reached, 0, whole.inputs);
  axis.conv.pad_after = std::max<std::int64_t>(reached - axis.inputs, 0);
  return part;
}

inline std::vector<AxisPart> forward_parts(const SpatialAxis& whole, bool folds) {
  const std::int64_t phases = folds ? std::min(whole.resampling.upsampling, whole.outputs) : 1;
  const std::int64_t shuffle = whole.resampling.shuffle;
  std::vector<AxisPart> parts;
  for (std::int64_t i = 0; i < phases * shuffle; ++i) {
    AxisPart part = folds && whole.resampling.upsampling > 1 ? folded_phase(whole, i / shuffle) : AxisPart{whole};
    part.shuffle_phase = i % shuffle;
    part.first_output = part.first_output * shuffle + part.shuffle_phase;
    part.output_step *= shuffle;
    parts.push_back(part);
  }
  return parts;
}

inline std::vector<AxisPart> transposed_parts(const SpatialAxis& whole) {
  std::vector<AxisPart> parts;
  for (std::int64_t i = 0; i < std::min(whole.conv.stride, whole.inputs); ++i) {
    const PhaseAxis phase(whole.conv, whole.taps, whole.inputs, whole.outputs, i);
    parts.push_back({{phase.axis, {}, whole.outputs, phase.taps, phase.outputs},
                     phase.phase.first_output,
                     phase.phase.output_step,
                     0,
                     {phase.phase.first_tap, phase.phase.tap_step}});
  }
  return parts;
}

/// Leaves out the outer taps that meet nothing but zeros, as two of three do on the first frame of a causal layer.
inline AxisPart without_idle_taps(AxisPart part) {
  SpatialAxis& axis = part.axis;
  if (axis.resampling.padding_mode != PaddingMode::zeros) return part;
  const std::int64_t dilation = axis.conv.dilation;
  const std::int64_t early = axis.conv.pad_before - (axis.outputs - 1) * axis.conv.stride;
  const std::int64_t first = std::min(early > 0 ? ceil_div(early, dilation) : 0, axis.taps);
  const std::int64_t end = ceil_div(std::max<std::int64_t>(axis.upsampled() + axis.conv.pad_before, 0), dilation);
  axis.taps = std::clamp(end, first, axis.taps) - first;
  axis.conv.pad_before -= first * dilation;
  part.taps.first += first * part.taps.step;
  return part;
}

}  // namespace convoy::detail
