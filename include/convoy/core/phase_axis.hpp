// A data gradient with a stride is a forward correlation with stride 1 for each phase of that stride. The outputs of a
// phase all take the same taps, in reverse order, so nothing multiplies an inserted zero.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "convoy/core/conv.hpp"

namespace convoy::detail {

/// Along one axis, from a correlation's outputs and taps to those of the problem.
struct Phase {
  std::int64_t first_output = 0, output_step = 1;
  std::int64_t first_tap = 0, tap_step = 1;

  [[nodiscard]] std::int64_t output(std::int64_t i) const { return first_output + (i * output_step); }
  [[nodiscard]] std::int64_t tap(std::int64_t i) const { return first_tap + (i * tap_step); }
};

/// One axis of one phase of a data gradient.
struct PhaseAxis {
  Phase phase;
  ConvAxis axis;
  std::int64_t taps = 0, outputs;

  /// The arguments are the forward convolution's, which takes `large` pixels to `few`.
  PhaseAxis(const ConvAxis& forward, std::int64_t all_taps, std::int64_t large, std::int64_t few, std::int64_t index)
      : outputs(ceil_div(large - index, forward.stride)) {
    const std::int64_t common = std::gcd(forward.stride, forward.dilation), period = forward.stride / common;
    const auto reach = [&](std::int64_t tap) { return (tap * forward.dilation) - index - forward.pad_before; };
    phase = {index, forward.stride, 0, -period};
    for (std::int64_t first = 0; first < std::min(period, all_taps) && taps == 0; ++first) {
      if (reach(first) % forward.stride != 0) continue;
      taps = ceil_div(all_taps - first, period);
      phase.first_tap = first + ((taps - 1) * period);
      axis.dilation = forward.dilation / common;
      axis.pad_before = reach(phase.first_tap) / forward.stride;
      axis.pad_after = std::max<std::int64_t>(outputs - 1 + axis.window(taps) - axis.pad_before - few, 0);
    }
  }
};

}  // namespace convoy::detail
