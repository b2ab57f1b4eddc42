// Refuses an invalid problem. Whatever passes here runs on the general kernels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "convoy/core/check_geometry.hpp"
#include "convoy/core/features.hpp"
#include "convoy/core/overlap.hpp"
#include "convoy/core/problem.hpp"
#include "convoy/core/status.hpp"

namespace convoy::detail {

inline constexpr std::int64_t kLongestSum = 1 << 28;

// These two functions look at the bits, because -ffast-math folds std::isfinite and std::isnan to constants.
inline bool is_finite(float value) { return (bit_cast<std::uint32_t>(value) & 0x7fffffffU) < 0x7f800000U; }
inline bool is_nan(float value) { return (bit_cast<std::uint32_t>(value) & 0x7fffffffU) > 0x7f800000U; }

inline Status check_array(const char* name, const ArrayDesc& array, const LayoutTraits& layout) {
  if (array.shape.rank() != layout.rank || array.strides.rank() != layout.rank) {
    return invalid(name, " has extents ", array.shape, " and strides ", array.strides, ", but its layout is ",
                   layout.name, "; give ", layout.rank + 2, " of each, or a layout of their rank");
  }
  for (int axis = 0; axis < array.shape.axes(); ++axis) {
    if (array.shape[axis] < 0) return invalid(name, " has extents ", array.shape, "; none may be negative");
    if (array.strides[axis] < 0) {
      return invalid(name, " has strides ", array.strides, "; none may be negative, so copy a reversed view first");
    }
  }
  const std::int64_t most_elements = kTooLarge / size_of(array.type);
  bool too_large = array.shape.elements() >= most_elements || static_cast<std::int64_t>(array.span()) >= most_elements;
  for (int axis = 0; axis < array.shape.axes(); ++axis) too_large = too_large || array.shape[axis] >= most_elements;
  if (too_large) {
    return invalid(name, " has extents ", array.shape, " and strides ", array.strides,
                   ", which overflow; keep it under 2^60 bytes");
  }
  if (array.lanes != layout.lanes) {
    return invalid(name, " has ", array.lanes, " lanes but its layout has ", layout.lanes,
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

inline Status check_quantization(const char* name, DataType type, const Quantization& quantization) {
  const auto& [scale, zero_point, scale_data] = quantization;
  if (!is_finite(scale) || scale <= 0) return invalid(name, " has scale ", scale, "; it must be finite and positive");
  if (scale_data != nullptr && !is_fp8(type))
    return invalid(name, " is ", type, " with a scale in memory; only FP8 tensors have one, so give its value");
  if (is_integer(type)) return check_zero_point(name, type, zero_point);
  if (zero_point == 0 && (scale == 1 || is_fp8(type))) return {};
  return invalid(name, " is ", type, " with scale ", scale, " and zero point ", zero_point,
                 "; only integer tensors have both, and FP8 ones a scale, so use the epilogue's alpha and bias");
}

inline Status check_tensor(const char* name, const TensorDesc& tensor) {
  if (tensor.defect != nullptr) return invalid(name, " is ", tensor.defect);
  CONVOY_TRY(check_array(name, tensor, traits_of(tensor.layout)));
  return check_quantization(name, tensor.type, tensor.quantization);
}

inline Status check_filter(const FilterDesc& w) {
  CONVOY_TRY(check_array("w", w, traits_of(w.layout)));
  if (w.shape.r() == 0 || w.shape.s() == 0) return invalid("w has extents ", w.shape, "; r and s must be at least 1");
  if (w.shape.t() == 0) return invalid("w has extents ", w.shape, "; t must be at least 1");
  if (!w.has_zero_point()) return {};
  if (!is_integer(w.type)) return invalid("w is ", w.type, " with a zero point; only integer filters have one");
  if (!w.channel_zero_points) return check_zero_point("w", w.type, w.zero_point);
  if (w.zero_point != 0) return invalid("w has zero point ", w.zero_point, " and an array of them; give only one");
  if (*w.channel_zero_points == w.shape.k()) return {};
  return invalid("w has ", *w.channel_zero_points, " zero points; give one for each of its ", w.shape.k(),
                 " output channels");
}

/// Only kernels for FP8 operands are compiled for FP8 results, and those are not compiled for integer ones.
inline Status check_fp8_results(const Problem& problem) {
  const bool has_fp8_operands = is_fp8(convolved_type(problem));
  Status status;
  for_each_output_sized(problem, [&](const TensorDesc& t) {
    if (has_fp8_operands ? !is_integer(t.type) : !is_fp8(t.type)) return;
    status = unsupported(&t == &problem.y ? "y" : "a residual", " is ", t.type, " and w is ", problem.w.type,
                         "; make it fp32, fp16 or bf16, and convert() it or let the next prologue quantise it");
  });
  CONVOY_TRY(status);
  if (problem.epilogue.amax && !has_fp8_operands)
    return unsupported("the epilogue has amax and w is ", problem.w.type, "; only FP8 convolutions give it");
  if (!problem.epilogue.statistics || !is_fp8(problem.y.type)) return {};
  return unsupported("y is ", problem.y.type, " with statistics; make y fp32, fp16 or bf16");
}

inline Status check_types(const Problem& problem) {
  const DataType x = convolved_type(problem), w = problem.w.type;
  if (problem.prologue.quantization && w != DataType::e4m3)
    return unsupported("the prologue quantises x to e4m3 and w is ", w, "; make w e4m3");
  if ((is_fp8(x) || is_fp8(w)) && filter_type(x) != w) {
    return unsupported("x is ", x, " and w is ", w,
                       "; make w e4m3, and x e4m3 or e5m2, or let the prologue quantise a wider x");
  }
  if (x == DataType::int32 || filter_type(x) != operand_type(w)) {
    return unsupported("x is ", x, " and w is ", w, "; make both fp32, both fp16, both bf16 or both 8-bit integers");
  }
  if (problem.y.type == DataType::int32 && !is_integer(x))
    return unsupported("y is int32 and x is ", x, "; make y fp32");
  return check_fp8_results(problem);
}

/// One thread would work on such a sum for minutes, and its FP32 total would have stopped growing long before.
inline Status check_length_of_sums(const Problem& problem) {
  const std::int64_t products = problem.y.empty() ? 0 : problem.w.shape.elements() / summed_channels(problem);
  if (products <= kLongestSum) return {};
  return unsupported("w has ", products, " weights for each output channel; the limit is 2^28, so split the input's ",
                     "channels between calls and add them up with beta");
}

inline Status check_channel_values(const char* name, const std::optional<ChannelValuesDesc>& values, std::int64_t k) {
  if (!values) return {};
  if (is_quantized(values->type)) {
    return invalid(name, " is ", values->type, "; give it in real units, as fp32, fp16 or bf16");
  }
  if (values->count == k) return {};
  return invalid(name, " has ", values->count, " values; give one for each of the ", k, " output channels");
}

inline Status check_residual(const char* name, const std::optional<TensorDesc>& z, const AnyShape& y) {
  if (!z) return {};
  CONVOY_TRY(check_tensor(name, *z));
  if (z->shape == y) return {};
  return invalid(name, " has extents ", z->shape, "; give it y's, ", y, ", with zero strides to broadcast");
}

inline Status check_activation(const BoundActivation& a) {
  if (!is_finite(a.negative_slope)) return invalid("leaky_relu has slope ", a.negative_slope, "; it must be finite");
  if (!is_nan(a.lower) && !is_nan(a.upper) && a.lower <= a.upper) return {};
  return invalid("clamp has bounds ", a.lower, " and ", a.upper, "; give two numbers, the lower first");
}

inline Status check_moments(std::int64_t count, const AnyShape& tensor) {
  if (count != saturating_mul(tensor.n(), tensor.c())) {
    return invalid("statistics has room for ", count, " Moments; give one for each of the ", tensor.n(), " x ",
                   tensor.c(), " images and channels");
  }
  if (count <= INT32_MAX) return {};  // The GPU may give each a block of one grid.
  return unsupported("statistics has ", count, " Moments; the limit is 2^31 - 1, so split the batch between calls");
}

inline Status check_prologue(const PrologueDesc& prologue, const TensorDesc& x) {
  if (prologue.is_none()) return {};
  if (is_quantized(x.type)) return unsupported("x is ", x.type, " with a prologue; make x fp32, fp16 or bf16");
  if (prologue.quantization) CONVOY_TRY(check_quantization("the prologue", DataType::e4m3, *prologue.quantization));
  const auto check = [&](const char* name, const std::optional<ChannelValuesDesc>& values) {
    if (!values || is_quantized(values->type)) return check_channel_values(name, values, 0);
    if (values->count == x.shape.c() || values->count == saturating_mul(x.shape.n(), x.shape.c())) return Status{};
    return invalid(name, " has ", values->count, " values; give one for each of x's ", x.shape.c(),
                   " channels, or that for each of its ", x.shape.n(), " images");
  };
  CONVOY_TRY(check("the prologue's scale", prologue.scale));
  CONVOY_TRY(check("the prologue's shift", prologue.shift));
  return check_activation(prologue.activation);
}

inline Status check_only_forward_fuses(const Problem& problem) {
  const Features used = features_of(problem);
  const auto check = [&](Feature feature, const char* remedy) {
    if (problem.pass == Pass::forward || !used.has(feature)) return Status{};
    return unsupported("the pass is ", problem.pass, " with ", feature, ", which only the forward pass takes; ",
                       remedy);
  };
  CONVOY_TRY(check(Feature::prologue, "store the prologue's result, and pass that tensor"));
  CONVOY_TRY(check(Feature::upsampling, "give the upsampled tensor, and sum its gradient over each repeated pixel"));
  CONVOY_TRY(check(Feature::padding_mode, "give the padded tensor, and add its border's gradient to the sources"));
  CONVOY_TRY(check(Feature::pixel_shuffle, "unshuffle dy, and leave the shuffle out"));
  return check(Feature::statistics, "call channel_statistics() on the output");
}

inline Status check_epilogue(const Problem& problem) {
  const EpilogueDesc& e = problem.epilogue;
  const AnyShape& y = problem.y.shape;
  if (!is_finite(e.alpha)) return invalid("alpha is ", e.alpha, "; it must be finite");
  if (!is_finite(e.beta)) return invalid("beta is ", e.beta, "; it must be finite");
  CONVOY_TRY(check_activation(e.bound_activation()));
  if (e.statistics) CONVOY_TRY(check_moments(*e.statistics, y));
  if ((e.activation == Activation::functor) != (e.functor != nullptr)) {
    return invalid("the epilogue's activation and its functor disagree; set both through Epilogue::activation()");
  }
  CONVOY_TRY(check_channel_values("scale", e.scale, summed_channels(problem)));
  CONVOY_TRY(check_channel_values("bias", e.bias, summed_channels(problem)));
  CONVOY_TRY(check_residual("residual_before", e.residual_before, y));
  return check_residual("residual_after", e.residual_after, y);
}

inline Status check_backward_filter(const Problem& problem) {
  const FilterDesc& dw = problem.w;
  const DataType type = problem.x.type;
  if (is_quantized(type) || problem.y.type != type || (dw.type != type && dw.type != DataType::fp32)) {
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
  CONVOY_TRY(check_ranks(problem));
  CONVOY_TRY(check_only_forward_fuses(problem));
  if (problem.pass == Pass::backward_filter) return check_backward_filter(problem);
  if (const FilterGradientDesc& gradient = problem.filter_gradient;
      gradient.bias || gradient.accumulates || gradient.alpha != 1) {
    return invalid("filter_gradient is set but the pass is ", problem.pass, "; use the epilogue instead");
  }
  CONVOY_TRY(check_filter(problem.w));
  CONVOY_TRY(check_types(problem));
  // Before y itself, whose extents are probably output_shape()'s answer to the same mistake.
  CONVOY_TRY(problem.pass == Pass::forward ? check_geometry(problem) : check_transposed_geometry(problem));
  CONVOY_TRY(check_tensor("y", problem.y));
  CONVOY_TRY(check_length_of_sums(problem));
  if (overlaps_itself(problem.y)) {
    return invalid("y has extents ", problem.y.shape, " and strides ", problem.y.strides,
                   ", so it overlaps itself; give every element its own address");
  }
  CONVOY_TRY(check_prologue(problem.prologue, problem.x));
  return check_epilogue(problem);
}

}  // namespace convoy::detail
