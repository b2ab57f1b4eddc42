// Tiles compute only forward correlations. A data gradient is one of those, with stride 1, for each phase of its
// stride: the outputs of a phase all take the same taps, in reverse order, so no tile multiplies an inserted zero.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "convoy/core/problem.hpp"

namespace convoy::detail::cpu {

/// Each phase has a schedule of its own, which takes time to find and room to keep.
inline constexpr std::int64_t kMostPhases = 1024;

/// Along one axis, from a correlation's outputs and taps to those of the problem.
struct Phase {
  std::int64_t first_output = 0, output_step = 1;
  std::int64_t first_tap = 0, tap_step = 1;

  [[nodiscard]] std::int64_t output(std::int64_t i) const { return first_output + (i * output_step); }
  [[nodiscard]] std::int64_t tap(std::int64_t i) const { return first_tap + (i * tap_step); }
};

struct Correlation {
  Geometry g{};  ///< A phase may have no taps, and its padding may be negative.
  bool is_transposed = false;
  Phase row_phase, column_phase;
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

/// None if there would be too many.
inline std::vector<Correlation> correlations_of(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  if (problem.pass == Pass::forward) return {{g, false, {}, {}}};
  std::vector<Correlation> phases;
  if (saturating_mul(g.rows.stride, g.columns.stride) > kMostPhases) return phases;
  for (std::int64_t i = 0; i < std::min(g.rows.stride, g.h); ++i) {
    for (std::int64_t j = 0; j < std::min(g.columns.stride, g.w); ++j) {
      const PhaseAxis down(g.rows, g.r, g.h, g.p, i), across(g.columns, g.s, g.w, g.q, j);
      const Geometry phase{
          g.n,      g.k,       g.p,        g.q, g.c, down.taps, across.taps, down.outputs, across.outputs,
          g.groups, down.axis, across.axis};
      phases.push_back({phase, true, down.phase, across.phase});
    }
  }
  return phases;
}

}  // namespace convoy::detail::cpu
