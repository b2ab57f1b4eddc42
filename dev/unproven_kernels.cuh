// Kernels that have not passed the tests on a GPU as they stand. The tests run them, but no user's call can choose
// them. Once one has passed, it moves to its family in dispatch/gpu_candidates.cuh.
#pragma once

#include <type_traits>

#include "convoy/convoy.hpp"
#include "convoy/gpu/implicit_gemm/hopper.cuh"

namespace convoy::dev {

struct Unproven {
  template <class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    namespace gemm = detail::gpu::implicit_gemm;
    if constexpr (detail::gpu::is_compiled_for(900, 900)) {
      detail::add_algorithms<gemm::Hopper<T, 32, Functor>, gemm::Hopper<T, 64, Functor>, gemm::Hopper<T, 96, Functor>,
                             gemm::Hopper<T, 128, Functor>, gemm::Hopper<T, 192, Functor>>(list);
    }
    if constexpr (detail::gpu::kNeedsScalarKernels<T> && !std::is_same_v<T, float>) {
      detail::add_algorithms<gemm::Portable<gemm::ScalarProducts<T>, gemm::PortableTile<128, 128>, Functor>,
                             gemm::Portable<gemm::ScalarProducts<T>, gemm::PortableTile<64, 64>, Functor>>(list);
    }
  }
};

}  // namespace convoy::dev
