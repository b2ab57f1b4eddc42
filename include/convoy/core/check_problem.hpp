// Refuses an invalid problem. Whatever passes here runs on the general kernels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "convoy/core/overlap.hpp"
#include "convoy/core/problem.hpp"
#include "convoy/core/status.hpp"

namespace convoy::detail {

inline constexpr std::int64_t kLongestSum = 1 << 28;

// These two functions look at the bits, because -ffast-math folds std::isfinite and std::isnan to constants.
inline bool is_finite(float value) { return (bit_cast<std::uint32_t>(value) & 0x7fffffffU) < 0x7f800000U; }
inline bool is_nan(float value) { return (bit_cast<std::uint32_t>(value) & 0x7fffffffU) > 0x7f800000U; }

inline Status check_array(const char* name, const ArrayDesc& array, int layout_lanes) {
  for (int axis = 0; axis < Shape2d::kAxes; ++axis) {
    if (array.shape[axis] < 0) return invalid(name, " has extents ", array.shape, "; none may be negative");
    if (array.strides[axis] < 0) {
      return invalid(name, " has strides ", array.strides, "; none may be negative, so copy a reversed view first");
    }
  }
  const std::int64_t most_elements = kTooLarge / size_of(array.type);
  bool too_large = array.shape.elements() >= most_elements || static_cast<std::int64_t>(array.span()) >= most_elements;
  for (int axis = 0; axis < Shape2d::kAxes; ++axis) too_large = too_large || array.shape[axis] >= most_elements;
  if (too_large) {
    return invalid(name, " has extents ", array.shape, " and strides ", array.strides,
                   ", which overflow; keep it under 2^60 bytes");
  }
  if (array.lanes != layout_lanes) {
    return invalid(name, " has ", array.lanes, " lanes but its layout has ", layout_lanes,
                   "; set the layout through the descriptor's constructor");
  }
  if (array.alignment < size_of(array.type) || (array.alignment & (array.alignment - 1)) != 0) {
    return invalid(name, " is aligned to ", array.alignment, " bytes; align it to a power of two, at least the ",
                   size_of(array.type), " bytes of its ", array.type, " elements");
  }
  return {};
}

inline Status check_zero_point(const char* name, DataType type, std::int32_t zero_point) {
  if (zero_point >= lowest_of(type) && zero_point <= highest_of(type)) return {};
  return invalid(name, " has zero point ", zero_point, "; for ", type, " it must lie between ", lowest_of(type),
                 " and ", highest_of(type));
}

inline Status check_tensor(const char* name, const TensorDesc& tensor) {
  if (tensor.defect != nullptr) return invalid(name, " is ", tensor.defect);
  CONVOY_TRY(check_array(name, tensor, traits_of(tensor.layout).lanes));
  const auto [scale, zero_point] = tensor.quantization;
  if (!is_finite(scale) || scale <= 0) return invalid(name, " has scale ", scale, "; it must be finite and positive");
  if (is_integer(tensor.type)) return check_zero_point(name, tensor.type, zero_point);
  if (scale == 1 && zero_point == 0) return {};
  return invalid(name, " is ", tensor.type, " with scale ", scale, " and zero point ", zero_point,
                 "; only integer tensors have those, so use the epilogue's alpha and bias");
}

inline Status check_filter(const FilterDesc& w) {
  CONVOY_TRY(check_array("w", w, traits_of(w.layout).lanes));
  if (w.shape.r() == 0 || w.shape.s() == 0) return invalid("w has extents ", w.shape, "; r and s must be at least 1");
  if (!w.has_zero_point()) return {};
  if (!is_integer(w.type)) return invalid("w is ", w.type, " with a zero point; only integer filters have one");
  if (!w.channel_zero_points) return check_zero_point("w", w.type, w.zero_point);
  if (w.zero_point != 0) return invalid("w has zero point ", w.zero_point, " and an array of them; give only one");
  if (*w.channel_zero_points == w.shape.k()) return {};
  return invalid("w has ", *w.channel_zero_points, " zero points; give one for each of its ", w.shape.k(),
                 " output channels");
}

inline Status check_types(DataType x, DataType w, DataType y) {
  if (x == DataType::int32 || operand_type(x) != operand_type(w)) {
    return unsupported("x is ", x, " and w is ", w, "; make both fp32, both fp16, both bf16 or both 8-bit integers");
  }
  if (y == DataType::int32 && !is_integer(x)) return unsupported("y is int32 and x is ", x, "; make y fp32");
  return {};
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

inline Status check_axis(const char* name, const ConvAxis& axis, std::int64_t input, std::int64_t taps) {
  CONVOY_TRY(check_movement(name, axis, input));
  if (axis.window(taps) <= axis.padded(input)) return {};
  return invalid("w spans ", axis.window(taps), " pixels in ", name, " but x has ", axis.padded(input),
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
                   " group(s); write w's extents as {k, ", g.c / g.groups, ", r, s} in every layout, or set groups");
  }
  CONVOY_TRY(check_axis("height", g.rows, g.h, g.r));
  CONVOY_TRY(check_axis("width", g.columns, g.w, g.s));
  const Shape2d expected = problem.conv.output_shape(problem.x.shape, problem.w.shape);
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
  const Shape2d& x = problem.x.shape;
  const Shape2d& w = problem.w.shape;
  if (g.groups < 1 || x.c() % g.groups != 0) {
    return invalid("conv has ", g.groups, " groups; that must be at least 1 and divide the ", x.c(),
                   " channels of x (or dy)");
  }
  if (w.k() != x.c()) {
    return invalid("w has extents ", w, ", but x (or dy) has ", x.c(), " channels; write w's extents as {", x.c(),
                   ", output channels / groups, r, s}, as for the forward convolution");
  }
  if (problem.w.channel_zero_points) {
    return unsupported("w has a zero point for each channel, which only the forward pass takes; give it one for all");
  }
  CONVOY_TRY(check_transposed_axis("height", g.rows, problem.conv.padding_rule(), g.h, g.r));
  CONVOY_TRY(check_transposed_axis("width", g.columns, problem.conv.padding_rule(), g.w, g.s));
  const Shape2d expected = problem.conv.transposed_output_shape(x, w);
  const auto fits = [](const ConvAxis& axis, std::int64_t given, std::int64_t exact, std::int64_t read, auto taps) {
    return (given == exact && given > 0) || (axis.output_padding == 0 && axis.outputs(given, taps) == read);
  };
  if (g.n == expected.n() && g.c == expected.c() && fits(g.rows, g.h, expected.h(), g.p, g.r) &&
      fits(g.columns, g.w, expected.w(), g.q, g.s)) {
    return {};
  }
  return invalid("y (or dx) has extents ", problem.y.shape, " but the transposed convolution gives ", expected,
                 "; take them from conv.transposed_output_shape(), or from the forward convolution's input");
}

/// One thread would work on such a sum for minutes, and its FP32 total would have stopped growing long before.
inline Status check_length_of_sums(const Problem& problem) {
  const std::int64_t products = problem.y.empty() ? 0 : problem.w.shape.elements() / problem.y.shape.c();
  if (products <= kLongestSum) return {};
  return unsupported("w has ", products, " weights for each output channel; the limit is 2^28, so split the input's ",
                     "channels between calls and add them up with beta");
}

inline Status check_channel_values(const char* name, const std::optional<ChannelValuesDesc>& values, std::int64_t k) {
  if (!values) return {};
  if (is_integer(values->type)) {
    return invalid(name, " is ", values->type, "; give it in real units, as fp32, fp16 or bf16");
  }
  if (values->count == k) return {};
  return invalid(name, " has ", values->count, " values; give one for each of the ", k, " output channels");
}

inline Status check_residual(const char* name, const std::optional<TensorDesc>& z, const Shape2d& y) {
  if (!z) return {};
  CONVOY_TRY(check_tensor(name, *z));
  if (z->shape == y) return {};
  return invalid(name, " has extents ", z->shape, "; give it y's, ", y, ", with zero strides to broadcast");
}

inline Status check_epilogue(const EpilogueDesc& e, const Shape2d& y) {
  if (!is_finite(e.alpha)) return invalid("alpha is ", e.alpha, "; it must be finite");
  if (!is_finite(e.beta)) return invalid("beta is ", e.beta, "; it must be finite");
  if (!is_finite(e.negative_slope)) return invalid("leaky_relu has slope ", e.negative_slope, "; it must be finite");
  if (is_nan(e.lower) || is_nan(e.upper) || e.lower > e.upper) {
    return invalid("clamp has bounds ", e.lower, " and ", e.upper, "; give two numbers, the lower first");
  }
  if ((e.activation == Activation::functor) != (e.functor != nullptr)) {
    return invalid("the epilogue's activation and its functor disagree; set both through Epilogue::activation()");
  }
  CONVOY_TRY(check_channel_values("scale", e.scale, y.c()));
  CONVOY_TRY(check_channel_values("bias", e.bias, y.c()));
  CONVOY_TRY(check_residual("residual_before", e.residual_before, y));
  return check_residual("residual_after", e.residual_after, y);
}

inline Status check_backward_filter(const Problem& problem) {
  const FilterDesc& dw = problem.w;
  const DataType type = problem.x.type;
  if (is_integer(type) || problem.y.type != type || (dw.type != type && dw.type != DataType::fp32)) {
    return unsupported("x is ", type, ", dy is ", problem.y.type, " and dw is ", dw.type,
                       "; make x and dy both fp32, both fp16 or both bf16, and dw the same or fp32");
  }
  if (dw.lanes != 1) return unsupported("dw is ", dw.layout, "; make it kcrs, krsc or rsck");
  CONVOY_TRY(check_filter(dw));
  CONVOY_TRY(check_geometry(problem));
  CONVOY_TRY(check_tensor("dy", problem.y));
  if (overlaps_itself(dw)) {
    return invalid("dw has extents ", dw.shape, " and strides ", dw.strides,
                   ", so it overlaps itself; give every element its own address");
  }
  if (!has_no_epilogue(problem)) return invalid("a filter gradient has an epilogue; use FilterGradient instead");
  const FilterGradientDesc& gradient = problem.filter_gradient;
  if (!is_finite(gradient.alpha)) return invalid("alpha is ", gradient.alpha, "; it must be finite");
  return check_channel_values("dbias", gradient.bias, dw.shape.k());
}

inline Status check_problem(const Problem& problem) {
  CONVOY_TRY(check_tensor("x", problem.x));
  // A slice that does not exist keeps its tensor's extents, which the checks of the geometry would blame.
  if (problem.y.defect != nullptr) return check_tensor(problem.pass == Pass::backward_filter ? "dy" : "y", problem.y);
  if (problem.pass == Pass::backward_filter) return check_backward_filter(problem);
  if (const FilterGradientDesc& gradient = problem.filter_gradient;
      gradient.bias || gradient.accumulates || gradient.alpha != 1) {
    return invalid("filter_gradient is set but the pass is ", problem.pass, "; use the epilogue instead");
  }
  CONVOY_TRY(check_filter(problem.w));
  CONVOY_TRY(check_types(problem.x.type, problem.w.type, problem.y.type));
  // Before y itself, whose extents are probably output_shape()'s answer to the same mistake.
  CONVOY_TRY(problem.pass == Pass::forward ? check_geometry(problem) : check_transposed_geometry(problem));
  CONVOY_TRY(check_tensor("y", problem.y));
  CONVOY_TRY(check_length_of_sums(problem));
  if (overlaps_itself(problem.y)) {
    return invalid("y has extents ", problem.y.shape, " and strides ", problem.y.strides,
                   ", so it overlaps itself; give every element its own address");
  }
  return check_epilogue(problem.epilogue, problem.y.shape);
}

}  // namespace convoy::detail
