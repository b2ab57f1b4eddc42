// A problem's structure as a string of bytes: everything on which the choice of a kernel may depend.
#pragma once

#include <optional>
#include <string>

#include "convoy/core/kernels.hpp"
#include "convoy/core/options.hpp"
#include "convoy/core/problem.hpp"
#include "convoy/dispatch/tuning/cache.hpp"

namespace convoy::detail {

class PlanKey {
 public:
  PlanKey(const Problem& problem, const Kernels& kernels, const Options& options, int ordinal) {
    const EpilogueDesc& e = problem.epilogue;
    bytes_.reserve(768);
    add(ordinal, problem.pass, geometry_of(problem), problem.conv.flips_filter());
    add_array(problem.x);
    add_array(problem.w);
    add_array(problem.y);
    for (const auto* residual : {&e.residual_before, &e.residual_after}) {
      add(residual->has_value());
      if (*residual) add_array(**residual);
    }
    for (const auto* values : {&e.scale, &e.bias}) {
      add(values->has_value(), values->value_or(ChannelValuesDesc{}).type);
    }
    add(e.activation, e.functor_id, e.alpha == 1, e.beta == 0, has_no_epilogue(problem));
    add(problem.x.quantization.zero_point == 0, problem.w.has_zero_point());
    add(problem.filter_gradient.bias.has_value());
    add(options.tune, options.dependent_launch, options.tuning_cache != nullptr);
    if (options.tuning_cache != nullptr) add(options.tuning_cache->revision());
    add(math_in_force(options), options.workspace_limit, kernels.algorithms().size());
    for (const Algorithm* algorithm : kernels.algorithms()) add(static_cast<const void*>(algorithm));
    bytes_ += options.algorithm;
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  template <class... Values>
  void add(const Values&... values) {
    static_assert((std::has_unique_object_representations_v<Values> && ...), "padding would make equal keys differ");
    (bytes_.append(reinterpret_cast<const char*>(&values), sizeof(Values)), ...);
  }

  template <class Desc>
  void add_array(const Desc& desc) {
    add(desc.type, desc.layout, desc.shape, desc.strides, desc.alignment);
  }

  std::string bytes_;
};

}  // namespace convoy::detail
