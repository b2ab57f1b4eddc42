// The kinds of problem that have an algorithm of their own. Each problem is of exactly one.
#pragma once

#include <array>
#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/core/problem.hpp"
#include "convoy/core/status.hpp"

namespace convoy::detail::cpu {

enum class ShapeKind : std::uint8_t { full_filter, depthwise, pointwise, few_channel, general };

constexpr const char* to_string(ShapeKind kind) {
  switch (kind) {
    case ShapeKind::full_filter: return "a filter as large as a packed, unpadded image";
    case ShapeKind::depthwise: return "one input channel in each of several groups";
    case ShapeKind::pointwise: return "a 1x1 filter";
    case ShapeKind::few_channel: return "under 8 input or output channels in a group";
    default: return "a window over many channels";
  }
}

constexpr const char* algorithm_for(ShapeKind kind) {
  return std::array{"cpu_full_filter", "cpu_depthwise", "cpu_pointwise", "cpu_few_channel",
                    "cpu_implicit_gemm"}[static_cast<int>(kind)];
}

inline ShapeKind kind_of(const Problem& problem) {
  constexpr std::int64_t kFew = 8;
  const Geometry g = geometry_of(problem);
  const auto covers = [](const ConvAxis& axis, std::int64_t taps, std::int64_t extent) {
    return taps == extent && axis.pad_before == 0 && axis.pad_after == 0;
  };
  if (problem.pass == Pass::forward && g.groups == 1 && covers(g.rows, g.r, g.h) && covers(g.columns, g.s, g.w) &&
      (is_packed_as(problem.x, NHWC) || is_packed_as(problem.x, NCHW))) {
    return ShapeKind::full_filter;
  }
  if (g.groups > 1 && g.groups == g.c) return ShapeKind::depthwise;
  if (g.r == 1 && g.s == 1) return ShapeKind::pointwise;
  return g.c / g.groups < kFew || g.k / g.groups < kFew ? ShapeKind::few_channel : ShapeKind::general;
}

inline Status check_kind(const Problem& problem, ShapeKind wanted) {
  if (problem.x.empty()) return unsupported("x is empty");
  const ShapeKind kind = kind_of(problem);
  return kind == wanted ? Status{} : unsupported("it is for ", wanted, ", and this is ", kind);
}

}  // namespace convoy::detail::cpu
