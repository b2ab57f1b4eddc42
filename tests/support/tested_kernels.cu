// Compiled once for each CONVOY_TESTED_TYPE.
#include <string_view>

#include "bench/common/kernels.hpp"
#include "convoy/cudnn/family.cuh"
#include "convoy/gpu/dense/family.cuh"
#include "convoy/gpu/few_channel/unfolded/plan.cuh"
#include "tests/support/tested_kernels.hpp"

namespace convoy::test {
namespace {

/// Borrows the dense filter gradients from convoy::kernels, which spares compiling them again.
struct CompiledDenseGradients {
  template <Pass P, class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    for (const detail::Algorithm* algorithm : dev::all_gpu_kernels(data_type_of<T>).algorithms()) {
      if (std::string_view(algorithm->info().name).rfind("gradient_", 0) == 0) list.push_back(algorithm);
    }
  }
};

}  // namespace

template <class T>
Kernels::Algorithms added_for_tests() {
  Kernels::Algorithms list;
  if constexpr (sizeof(T) == 2) {
    detail::add_family<family::PortableDense, Pass::forward, T>(list);
    detail::add_family<family::PortableDense, Pass::backward_data, T>(list);
  }
  // family::Unfolded leaves out the filter gradient, because that has not been run on a GPU.
  if constexpr (!is_quantized(data_type_of<T>)) {
    detail::add_algorithms<
        detail::gpu::few_channel::Unfolded<CompiledDenseGradients, T, detail::NoFunctor, Pass::backward_filter>>(list);
  }
  detail::add_family<family::Cudnn, Pass::forward, T>(list);
  return list;
}

template Kernels::Algorithms added_for_tests<CONVOY_TESTED_TYPE>();

}  // namespace convoy::test
