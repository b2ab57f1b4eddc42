// Compiled once for each CONVOY_TESTED_TYPE.
#include "convoy/cudnn/family.cuh"
#include "convoy/gpu/dense/family.cuh"
#include "convoy/gpu/passes/fusions.cuh"
#include "tests/support/tested_kernels.hpp"

namespace convoy::test {

namespace {

template <class T, Pass P>
void add_by_definition(Kernels::Algorithms& list) {
  detail::add_algorithms<detail::gpu::DirectByDefinition<T, detail::NoFunctor, P>>(list);
}

}  // namespace

template <class T>
Kernels::Algorithms added_for_tests() {
  Kernels::Algorithms list;
  if constexpr (sizeof(T) == 2) {
    detail::add_family<family::PortableDense, Pass::forward, T>(list);
    detail::add_family<family::PortableDense, Pass::backward_data, T>(list);
  }
  detail::add_family<family::Cudnn, Pass::forward, T>(list);
  add_by_definition<T, Pass::forward>(list);
  add_by_definition<T, Pass::backward_data>(list);
  if constexpr (!std::is_integral_v<T>) add_by_definition<T, Pass::backward_filter>(list);
  return list;
}

template <class T>
const detail::Passes* passes_for_tests() {
  return detail::instance<detail::gpu::FusionPasses<T>>();
}

template Kernels::Algorithms added_for_tests<CONVOY_TESTED_TYPE>();
template const detail::Passes* passes_for_tests<CONVOY_TESTED_TYPE>();

}  // namespace convoy::test
