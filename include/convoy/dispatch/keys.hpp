// The keys of the two caches. Both come from one walk over everything on which the choice of a kernel may depend: the
// plan cache's as bytes, which are quick to make, and the tuning cache's as text that is the same in every process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>

#include "convoy/core/check_geometry.hpp"
#include "convoy/core/kernels.hpp"
#include "convoy/dispatch/tuning/cache.hpp"

namespace convoy::detail {

struct TextKey {
  std::string content;

  template <class... Parts>
  void add(const Parts&... parts) {
    content += text(parts...);
  }

  template <class... Parts>
  void add_if(bool holds, const Parts&... parts) {
    if (holds) add(parts...);
  }
};

/// It leaves out the words, and has a byte for each condition in their place.
struct ByteKey {
  std::string content;

  template <class... Parts>
  void add(const Parts&... parts) {
    (append(parts), ...);
  }

  template <class... Parts>
  void add_if(bool holds, const Parts&... parts) {
    append(holds);
    if (holds) add(parts...);
  }

 private:
  template <class T>
  void append([[maybe_unused]] const T& value) {
    if constexpr (!std::is_convertible_v<const T&, const char*>) {
      static_assert(std::has_unique_object_representations_v<T>, "padding would make equal keys differ");
      content.append(reinterpret_cast<const char*>(&value), sizeof(T));
    }
  }
};

template <class Key>
void add_summary(Key& key, const Problem& p) {
  const Geometry g = geometry_of(p);
  key.add_if(p.pass != Pass::forward, p.pass, ", ");
  key.add("x ", p.x.type, " ", p.x.layout, " ", p.x.shape, ", w ", p.w.type, " ", p.w.layout, " ", p.w.shape, ", y ",
          p.y.type, " ", p.y.layout, " ", p.y.shape, ", stride ", g.rows.stride, "x", g.columns.stride, ", dilation ",
          g.rows.dilation, "x", g.columns.dilation, ", padding ", g.rows.pad_before, "+", g.rows.pad_after, " x ",
          g.columns.pad_before, "+", g.columns.pad_after, ", groups ", g.groups);
  const ConvAxis depth = spatial_axis(p, kDepth).conv;
  key.add_if(p.x.shape.rank() == 3, ", in depth stride ", depth.stride, " dilation ", depth.dilation, " padding ",
             depth.pad_before, "+", depth.pad_after);
  for (const int along : {kDepth, kHeight, kWidth}) {
    const Resampling& resampling = p.conv.resampling(along);
    key.add_if(!resampling.is_none(), ", in ", name_of_axis(along), " upsampling ", resampling.upsampling, " shuffle ",
               resampling.shuffle, " ", resampling.padding_mode, " padding");
  }
}

template <class Key, class Desc>
void add_strides_and_alignment(Key& key, const char* name, const Desc& desc) {
  key.add_if(!(desc.strides == packed_strides(desc.shape, traits_of(desc.layout))), ", ", name, " strides ",
             desc.strides);
  key.add_if(desc.alignment < kFullAlignment, ", ", name, " aligned to ", desc.alignment);
}

/// Tuning files hold this text, so it never changes: a new field adds its words only where it has no default value.
template <class Key>
void add_structure(Key& key, const Problem& p, const Options& options, Math math) {
  const EpilogueDesc& e = p.epilogue;
  const auto add_residual = [&](const char* name, const std::optional<TensorDesc>& z) {
    key.add_if(z.has_value(), ", ", name);
    if (!z) return;
    key.add(" ", z->type, " ", z->layout);
    add_strides_and_alignment(key, "its", *z);
  };
  const auto add_input_values = [&](const char* name, const std::optional<ChannelValuesDesc>& values) {
    key.add_if(values.has_value(), ", ", name);
    if (values) key.add(" ", values->count, " ", values->type);
  };
  add_summary(key, p);
  add_strides_and_alignment(key, "x", p.x);
  add_strides_and_alignment(key, "w", p.w);
  add_strides_and_alignment(key, "y", p.y);
  key.add_if(p.conv.flips_filter(), ", flipped");
  key.add_if(p.x.quantization.zero_point != 0, ", x zero point");
  key.add_if(p.w.has_zero_point(), ", w zero point");
  key.add_if(!has_no_epilogue(p), ", epilogue");
  key.add_if(e.alpha != 1, ", alpha");
  key.add_if(e.beta != 0, ", beta");
  key.add_if(e.scale.has_value(), ", scale ", e.scale.value_or(ChannelValuesDesc{}).type);
  key.add_if(e.bias.has_value(), ", bias ", e.bias.value_or(ChannelValuesDesc{}).type);
  add_residual("residual before", e.residual_before);
  add_residual("residual after", e.residual_after);
  key.add_if(e.activation != Activation::identity, ", activation ", static_cast<int>(e.activation));
  key.add_if(e.statistics.has_value(), ", statistics");
  key.add_if(e.amax, ", amax");
  key.add_if(p.prologue.quantization.has_value(), ", input quantised");
  add_input_values("input scale", p.prologue.scale);
  add_input_values("input shift", p.prologue.shift);
  key.add_if(p.prologue.activation.kind != Activation::identity, ", input activation ",
             static_cast<int>(p.prologue.activation.kind));
  key.add_if(p.filter_gradient.bias.has_value(), ", bias gradient");
  key.add_if(math != Math::standard, ", math ", static_cast<int>(math));
  key.add_if(options.workspace_limit != SIZE_MAX, ", workspace limit ", options.workspace_limit);
  key.add_if(options.filter_is_prepared, ", prepared");
  key.add_if(options.dependent_launch, ", dependent launch");
}

CONVOY_COLD inline std::string summary_of(const Problem& problem) {
  TextKey key;
  add_summary(key, problem);
  return key.content;
}

CONVOY_COLD inline std::string tuning_key(const Request& request) {
  const Device& device = request.device;
  TextKey key;
  key.add(device.name, ", multiprocessors ", device.multiprocessors,
          device.build_advice.empty() ? "" : ", compiled for another GPU", " | ");
  add_structure(key, request.problem, request.options, request.options.math);
  return key.content;
}

/// A cached plan is launched without being asked again, so its key also has what means nothing in another process.
inline std::string plan_key(const Problem& problem, const Kernels& kernels, const Options& options, const Site& site) {
  ByteKey key;
  key.content.reserve(768);
  add_structure(key, problem, options, math_in_force(options));
  key.add(site.ordinal, site.driver_context, problem.epilogue.functor_id, problem.filter_gradient.accumulates);
  key.add(options.tune, options.tuning_cache != nullptr);
  if (options.tuning_cache != nullptr) key.add(options.tuning_cache->revision());
  key.add(kernels.passes(convolved_type(problem)), kernels.algorithms().size());
  for (const Algorithm* algorithm : kernels.algorithms()) key.add(algorithm);
  key.content += options.algorithm;
  return std::move(key.content);
}

}  // namespace convoy::detail
