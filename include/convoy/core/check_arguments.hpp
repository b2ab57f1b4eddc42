// Refuses addresses that do not fit a valid problem: null, misaligned or overlapping.
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/core/overlap.hpp"
#include "convoy/core/problem.hpp"
#include "convoy/core/status.hpp"

namespace convoy::detail {

/// Consecutive elements, described as a tensor so that every buffer can be checked alike.
inline TensorDesc flat_array(DataType type, std::int64_t count, int alignment) {
  TensorDesc desc(type, Layout::nchw, {1, 1, 1, count});
  desc.alignment = alignment;
  return desc;
}

inline TensorDesc flat_array(const ChannelValuesDesc& values) {
  return flat_array(values.type, values.count, size_of(values.type));
}

inline TensorDesc array_of_moments(std::int64_t count) { return flat_array({DataType::fp32, 2 * count}); }

inline TensorDesc aligned_bytes(std::size_t count) {
  return flat_array(DataType::uint8, static_cast<std::int64_t>(count), kFullAlignment);
}

/// Visits a tensor's scale, if that lies in memory.
template <class Visit>
Status visit_scale(const char* name, const Quantization& quantization, Visit visit) {
  return quantization.scale_data != nullptr ? visit(name, flat_array({DataType::fp32, 1}), quantization.scale_data)
                                            : Status{};
}

/// Calls `visit(name, desc, address)` on each buffer that a run reads, until one fails.
template <class Visit>
Status for_each_input(const Problem& problem, const Arguments& args, std::size_t prepared_bytes, Visit visit) {
  const EpilogueDesc& e = problem.epilogue;
  const auto visit_channels = [&](const char* name, DataType type, const void* data) {
    return visit(name, flat_array({type, summed_channels(problem)}), data);
  };
  CONVOY_TRY(visit("x", problem.x, args.x));
  if (problem.pass == Pass::backward_filter) return visit("dy", problem.y, args.dy);
  CONVOY_TRY(args.prepared_filter.empty()
                 ? visit("w", problem.w, args.w)
                 : visit("prepared_filter", aligned_bytes(prepared_bytes), args.prepared_filter.data()));
  if (problem.w.channel_zero_points) {
    CONVOY_TRY(visit_channels("filter_zero_points", problem.w.type, args.filter_zero_points));
  }
  if (problem.prologue.scale) CONVOY_TRY(visit("input_scale", flat_array(*problem.prologue.scale), args.input_scale));
  if (problem.prologue.shift) CONVOY_TRY(visit("input_shift", flat_array(*problem.prologue.shift), args.input_shift));
  if (e.scale) CONVOY_TRY(visit_channels("scale", e.scale->type, args.scale));
  if (e.bias) CONVOY_TRY(visit_channels("bias", e.bias->type, args.bias));
  if (e.residual_before) CONVOY_TRY(visit("residual_before", *e.residual_before, args.residual_before));
  if (e.residual_after) CONVOY_TRY(visit("residual_after", *e.residual_after, args.residual_after));
  if (!is_fp8(problem.w.type)) return {};
  for (const auto* z : {&e.residual_before, &e.residual_after}) {
    if (*z) CONVOY_TRY(visit_scale("a residual's scale", (*z)->quantization, visit));
  }
  CONVOY_TRY(visit_scale("x's scale", convolved_quantization(problem), visit));
  return visit_scale("y's scale", problem.y.quantization, visit);
}

/// Calls `visit(name, desc, address)` on each buffer that a run writes, until one fails.
template <class Visit>
Status for_each_output(const Problem& problem, const Arguments& args, Visit visit) {
  const auto& statistics = problem.epilogue.statistics;
  const auto& bias = problem.filter_gradient.bias;
  CONVOY_TRY(problem.pass == Pass::backward_filter ? visit("dw", problem.w, args.dw) : visit("y", problem.y, args.y));
  if (statistics) CONVOY_TRY(visit("statistics", array_of_moments(*statistics), args.statistics));
  if (problem.epilogue.amax) CONVOY_TRY(visit("amax", flat_array({DataType::fp32, 1}), args.amax));
  return bias ? visit("dbias", flat_array(*bias), args.dbias) : Status{};
}

inline Status check_address(const char* name, const ArrayDesc& desc, const void* data) {
  if (data == nullptr) return desc.empty() ? Status{} : invalid(name, " is a null pointer; pass its address");
  if (reinterpret_cast<std::uintptr_t>(data) % static_cast<std::uintptr_t>(desc.alignment) == 0) return {};
  return invalid(name, " is at ", data, ", which is not aligned to ", desc.alignment,
                 " bytes as planned; align it, or plan with a view that is as little aligned");
}

/// An array in memory, under the name that messages give it.
struct NamedArray {
  const char* name;
  const ArrayDesc& desc;
  const void* data;
};

inline Status check_apart(const NamedArray& written, const NamedArray& other) {
  if (!overlap(written.desc, written.data, other.desc, other.data)) return {};
  return invalid(written.name, " at ", written.data, " overlaps ", other.name, " at ", other.data,
                 "; give it memory of its own");
}

/// An argument that the plan would ignore is a mistake: the caller expects it in the result.
inline Status check_nothing_is_ignored(const Problem& problem, const Arguments& args) {
  const auto check = [](const char* name, bool planned, const void* data) {
    if (planned || data == nullptr) return Status{};
    return invalid(name, " is ", data, " but the problem has none; add it to the problem, or leave it null");
  };
  const EpilogueDesc& e = problem.epilogue;
  if (problem.pass == Pass::backward_filter) {
    if (args.w != nullptr || args.y != nullptr || !args.prepared_filter.empty()) {
      return invalid("w, prepared_filter or y is set, but a filter gradient has none; set x, dy and dw");
    }
  } else if (args.dy != nullptr || args.dw != nullptr) {
    return invalid(
        "dy or dw is set, which only a filter gradient has; set x to the tensor read and y to the one written");
  }
  CONVOY_TRY(check("dbias", problem.filter_gradient.bias.has_value(), args.dbias));
  CONVOY_TRY(check("filter_zero_points", problem.w.channel_zero_points.has_value(), args.filter_zero_points));
  CONVOY_TRY(check("input_scale", problem.prologue.scale.has_value(), args.input_scale));
  CONVOY_TRY(check("input_shift", problem.prologue.shift.has_value(), args.input_shift));
  CONVOY_TRY(check("statistics", e.statistics.has_value(), args.statistics));
  CONVOY_TRY(check("amax", e.amax, args.amax));
  CONVOY_TRY(check("scale", e.scale.has_value(), args.scale));
  CONVOY_TRY(check("bias", e.bias.has_value(), args.bias));
  CONVOY_TRY(check("residual_before", e.residual_before.has_value(), args.residual_before));
  return check("residual_after", e.residual_after.has_value(), args.residual_after);
}

/// Whether equal indices give equal bytes, so that whoever writes an element of one has just read it from the other.
inline bool same_elements(const ArrayDesc& a, const void* a_data, const ArrayDesc& b, const void* b_data) {
  bool same = a_data == b_data && size_of(a.type) == size_of(b.type) && a.lanes == b.lanes && a.shape == b.shape;
  const AnyShape extents = strided_extents(a.shape, a.lanes);
  for (int axis = 0; axis < extents.axes(); ++axis) {
    same = same && (extents[axis] == 1 || a.strides[axis] == b.strides[axis]);
  }
  return same;
}

/// The sizes are those that this run uses: `workspace_bytes` may be less than the caller offers.
inline Status check_arguments(const Problem& problem, const Arguments& args, std::size_t prepared_bytes,
                              std::size_t workspace_bytes) {
  CONVOY_TRY(check_nothing_is_ignored(problem, args));
  CONVOY_TRY(for_each_output(problem, args, check_address));
  const TensorDesc workspace = aligned_bytes(workspace_bytes);
  const auto check_clear_of_workspace = [&](const char* name, const ArrayDesc& desc, const void* data) {
    return workspace_bytes > 0 ? check_apart({"workspace", workspace, args.workspace}, {name, desc, data}) : Status{};
  };
  if (workspace_bytes > 0) CONVOY_TRY(check_address("workspace", workspace, args.workspace));
  CONVOY_TRY(for_each_output(problem, args, check_clear_of_workspace));
  const NamedArray main_output =
      problem.pass == Pass::backward_filter ? NamedArray{"dw", problem.w, args.dw} : NamedArray{"y", problem.y, args.y};
  CONVOY_TRY(for_each_output(problem, args, [&](const char* name, const ArrayDesc& desc, const void* data) {
    return &desc == &main_output.desc ? Status{} : check_apart({name, desc, data}, main_output);
  }));

  const EpilogueDesc& e = problem.epilogue;
  return for_each_input(problem, args, prepared_bytes, [&](const char* name, const ArrayDesc& desc, const void* data) {
    CONVOY_TRY(check_address(name, desc, data));
    const bool is_residual =
        (e.residual_before && &desc == &*e.residual_before) || (e.residual_after && &desc == &*e.residual_after);
    const bool in_place = is_residual && same_elements(problem.y, args.y, desc, data);
    CONVOY_TRY(for_each_output(problem, args, [&](const char* output, const ArrayDesc& written, const void* address) {
      if ((in_place && &written == &problem.y) || !overlap(written, address, desc, data)) return Status{};
      return invalid(output, " at ", address, " overlaps ", name, " at ", data,
                     "; give it memory of its own (only a residual may be the very same view as y)");
    }));
    return check_clear_of_workspace(name, desc, data);
  });
}

}  // namespace convoy::detail
