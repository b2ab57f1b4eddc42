// What a tuned winner is filed under: the device and the problem's structure, as text that is the same in every
// process.
#pragma once

#include <optional>
#include <string>

#include "convoy/core/algorithm.hpp"
#include "convoy/dispatch/explain.hpp"

namespace convoy::detail {

/// What summary_of() leaves out. Empty for a packed and aligned array.
template <class Desc>
std::string irregularities_of(const char* name, const Desc& desc) {
  std::string out;
  if (!(desc.strides == packed_strides(desc.shape, traits_of(desc.layout)))) {
    out += text(", ", name, " strides ", desc.strides);
  }
  if (desc.alignment < kFullAlignment) out += text(", ", name, " aligned to ", desc.alignment);
  return out;
}

/// It tells apart what PlanKey does, but for the type of a user's activation.
inline std::string tuning_key(const Request& request) {
  const Problem& p = request.problem;
  const EpilogueDesc& e = p.epilogue;
  const Options& options = request.options;
  std::string key = text(request.device.name, ", multiprocessors ", request.device.multiprocessors,
                         request.device.build_advice.empty() ? "" : ", compiled for another GPU", " | ", summary_of(p),
                         irregularities_of("x", p.x), irregularities_of("w", p.w), irregularities_of("y", p.y));
  const auto add_if = [&](bool holds, const auto&... words) {
    if (holds) key += text(", ", words...);
  };
  const auto add_residual = [&](const char* name, const std::optional<TensorDesc>& z) {
    if (z) key += text(", ", name, " ", z->type, " ", z->layout, irregularities_of("its", *z));
  };
  add_if(p.conv.flips_filter(), "flipped");
  add_if(p.x.quantization.zero_point != 0, "x zero point");
  add_if(p.w.has_zero_point(), "w zero point");
  add_if(!has_no_epilogue(p), "epilogue");
  add_if(e.alpha != 1, "alpha");
  add_if(e.beta != 0, "beta");
  if (e.scale) key += text(", scale ", e.scale->type);
  if (e.bias) key += text(", bias ", e.bias->type);
  add_residual("residual before", e.residual_before);
  add_residual("residual after", e.residual_after);
  add_if(e.activation != Activation::identity, "activation ", static_cast<int>(e.activation));
  add_if(p.filter_gradient.bias.has_value(), "bias gradient");
  add_if(options.math != Math::standard, "math ", static_cast<int>(options.math));
  add_if(options.workspace_limit != SIZE_MAX, "workspace limit ", options.workspace_limit);
  add_if(options.filter_is_prepared, "prepared");
  add_if(options.dependent_launch, "dependent launch");
  return key;
}

}  // namespace convoy::detail
