// From a choice of kernel families to a list of candidates.
#pragma once

#include <utility>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/direct/by_definition.cuh"
#include "convoy/gpu/direct/direct.cuh"
#include "convoy/gpu/direct/filter_gradient.cuh"
#include "convoy/gpu/passes/passes.cuh"
#include "convoy/gpu/runtime/backend.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

template <Pass P, class Chosen, class Functor, class... Operands>
const Kernels& candidates() {
  static const Kernels* const kernels = [] {
    Kernels::Algorithms list;
    (Chosen::template add_to<P, Operands, Functor>(list), ...);
    add_algorithms<DirectByDefinition<Operands, Functor, P>...>(list);
    if constexpr (P == Pass::backward_filter) {
      add_algorithms<DirectFilterGradient<Operands>...>(list);
    } else {
      add_algorithms<Direct<Operands, Functor, P>...>(list);
    }
    Kernels::PassesByType passes{};
    ((passes[operand_index(data_type_of<Operands>)] = instance<GpuPasses<Operands>>()), ...);
    return new Kernels(instance<CudaBackend>(), std::move(list), passes);
  }();
  return *kernels;
}

CONVOY_END_PER_FILE

namespace convoy::detail {

template <Pass P, class Chosen, class Functor, Layout X, Layout Y, class... Operands>
CONVOY_LOCAL const Kernels& compiled_kernels() {
  return gpu::candidates<P, PartFor<Chosen, X, Y>, Functor, Operands...>();
}

}  // namespace convoy::detail
