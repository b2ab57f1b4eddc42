// Tiles compute only forward correlations. A data gradient is one of those for each phase of its stride.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "convoy/core/phase_axis.hpp"
#include "convoy/core/problem.hpp"

namespace convoy::detail::cpu {

/// Each phase has a schedule of its own, which takes time to find and room to keep.
inline constexpr std::int64_t kMostPhases = 1024;

struct Correlation {
  Geometry g{};  ///< A phase may have no taps, and its padding may be negative.
  bool is_transposed = false;
  Phase row_phase, column_phase;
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
