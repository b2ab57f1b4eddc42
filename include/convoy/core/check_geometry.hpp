// Refuses extents, strides and padding that do not make a convolution.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "convoy/core/problem.hpp"
#include "convoy/core/status.hpp"

namespace convoy::detail {

constexpr const char* name_of_axis(int along) {
  return std::array{"depth", "height", "width"}[static_cast<std::size_t>(along)];
}

constexpr const char* letters_of_taps(const AnyShape& w) {
  return std::array{"s", "r, s", "t, r, s"}[static_cast<std::size_t>(w.rank() - 1)];
}

inline Status check_ranks(const Problem& problem) {
  const int rank = problem.x.shape.rank();
  if (problem.w.shape.rank() != rank || problem.y.shape.rank() != rank) {
    return invalid("x has extents ", problem.x.shape, ", w has ", problem.w.shape, " and y has ", problem.y.shape,
                   "; give all three the same number of axes");
  }
  if (problem.conv.rank() == 0 || problem.conv.rank() == rank) return {};
  return invalid("conv is a Conv", problem.conv.rank(), "d but x has extents ", problem.x.shape, "; use a Conv", rank,
                 "d");
}

inline Status check_movement(const char* name, const ConvAxis& axis, std::int64_t input) {
  if (axis.stride < 1) return invalid("conv has stride ", axis.stride, " in ", name, "; it must be at least 1");
  if (axis.dilation < 1) return invalid("conv has dilation ", axis.dilation, " in ", name, "; it must be at least 1");
  if (axis.pad_before < 0 || axis.pad_after < 0) {
    return invalid("conv has padding ", axis.pad_before, " and ", axis.pad_after, " in ", name,
                   "; it may not be negative, so crop x with strides instead");
  }
  if (axis.padded(input) >= kTooLarge || axis.stride >= kTooLarge || axis.dilation >= kTooLarge) {
    return invalid("conv has stride ", axis.stride, ", dilation ", axis.dilation, " and padding ", axis.pad_before,
                   " and ", axis.pad_after, " in ", name, ", which overflow; keep them under 2^60");
  }
  return {};
}

inline Status check_axis(const char* name, const SpatialAxis& axis) {
  const auto& [upsampling, shuffle, padding_mode] = axis.resampling;
  if (upsampling < 1 || shuffle < 1) {
    return invalid("conv has upsampling ", upsampling, " and pixel shuffle ", shuffle, " in ", name,
                   "; each must be at least 1");
  }
  CONVOY_TRY(check_movement(name, axis.conv, axis.upsampled()));
  if (padding_mode != PaddingMode::zeros && axis.inputs == 0) {
    return invalid("x has no pixels in ", name, " for ", padding_mode, " padding to repeat; pad with zeros");
  }
  const std::int64_t window = axis.conv.window(axis.taps), padded = axis.conv.padded(axis.upsampled());
  if (window <= padded) return {};
  return invalid("w spans ", window, " pixels in ", name, " but x has ", padded,
                 " with its padding; pad more, or use a smaller filter or dilation");
}

inline Status check_geometry(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  if (g.groups < 1) return invalid("conv has ", g.groups, " groups; it must have at least 1");
  if (g.c % g.groups != 0 || g.k % g.groups != 0) {
    return invalid("conv has ", g.groups, " groups; that must divide both x's ", g.c, " channels and w's ", g.k,
                   " output channels");
  }
  if (problem.w.shape.c() != g.c / g.groups) {
    return invalid("w has extents ", problem.w.shape, ", but x has ", g.c, " channels in ", g.groups,
                   " group(s); write w's extents as {k, ", g.c / g.groups, ", ", letters_of_taps(problem.w.shape),
                   "} in every layout, or set groups");
  }
  std::int64_t shuffled = 1;
  for (const int along : {kDepth, kHeight, kWidth}) {
    CONVOY_TRY(check_axis(name_of_axis(along), spatial_axis(problem, along)));
    shuffled = saturating_mul(shuffled, problem.conv.resampling(along).shuffle);
  }
  if (g.k / g.groups % shuffled != 0) {
    return invalid("conv shuffles ", shuffled, " channels into each block of pixels; that must divide the ",
                   g.k / g.groups, " output channels of a group");
  }
  const AnyShape expected = problem.conv.output_shape(problem.x.shape, problem.w.shape);
  if (problem.y.shape == expected) return {};
  return invalid(problem.pass == Pass::forward ? "y" : "dy", " has extents ", problem.y.shape,
                 " but the convolution gives ", expected, "; take them from conv.output_shape()");
}

inline Status check_transposed_axis(const char* name, const ConvAxis& axis, Padding rule, std::int64_t output,
                                    std::int64_t taps) {
  CONVOY_TRY(check_movement(name, axis, output));
  if (axis.window(taps) >= kTooLarge) return invalid("w spans over 2^60 pixels in ", name, "; use a smaller dilation");
  if (axis.output_padding != 0 && rule != Padding::valid) {
    return invalid("conv has output padding ", axis.output_padding, " in ", name, " and SAME padding; give only one");
  }
  if (axis.output_padding >= 0 && axis.output_padding < std::max(axis.stride, axis.dilation)) return {};
  return invalid("conv has output padding ", axis.output_padding, " in ", name,
                 "; it must be at least 0, and less than the stride or the dilation");
}

/// A stride maps several extents to one. Without output padding, y may have any of them, as dx must be able to.
inline Status check_transposed_geometry(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  const AnyShape& x = problem.x.shape;
  const AnyShape& w = problem.w.shape;
  if (g.groups < 1 || x.c() % g.groups != 0) {
    return invalid("conv has ", g.groups, " groups; that must be at least 1 and divide the ", x.c(),
                   " channels of x (or dy)");
  }
  if (w.k() != x.c()) {
    return invalid("w has extents ", w, ", but x (or dy) has ", x.c(), " channels; write w's extents as {", x.c(),
                   ", output channels / groups, ", letters_of_taps(w), "}, as for the forward convolution");
  }
  if (problem.w.channel_zero_points) {
    return unsupported("w has a zero point for each channel, which only the forward pass takes; give it one for all");
  }
  const AnyShape expected = problem.conv.transposed_output_shape(x, w);
  bool fits = g.n == expected.n() && g.c == expected.c();
  for (const int along : {kDepth, kHeight, kWidth}) {
    const auto [conv, resampling, given, taps, read] = spatial_axis(problem, along);
    CONVOY_TRY(check_transposed_axis(name_of_axis(along), conv, problem.conv.padding_rule(), given, taps));
    const bool is_exact = given == expected.with_rank(3)[along + 2] && given > 0;
    fits = fits && (is_exact || (conv.output_padding == 0 && conv.outputs(given, taps) == read));
  }
  if (fits) return {};
  return invalid("y (or dx) has extents ", problem.y.shape, " but the transposed convolution gives ", expected,
                 "; take them from conv.transposed_output_shape(), or from the forward convolution's input");
}

}  // namespace convoy::detail
