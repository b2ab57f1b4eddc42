// Compiled once for each CONVOY_TESTED_TYPE.
#include "convoy/cudnn/family.cuh"
#include "convoy/gpu/dense/family.cuh"
#include "tests/support/tested_kernels.hpp"

namespace convoy::test {

template <class T>
Kernels::Algorithms added_for_tests() {
  Kernels::Algorithms list;
  if constexpr (sizeof(T) == 2) {
    detail::add_family<family::PortableDense, Pass::forward, T>(list);
    detail::add_family<family::PortableDense, Pass::backward_data, T>(list);
  }
  detail::add_family<family::Cudnn, Pass::forward, T>(list);
  return list;
}

template Kernels::Algorithms added_for_tests<CONVOY_TESTED_TYPE>();

}  // namespace convoy::test
