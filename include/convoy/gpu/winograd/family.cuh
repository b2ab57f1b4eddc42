// The candidates that use Winograd's algorithm.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/winograd/plan.cuh"

namespace convoy {
inline namespace {
namespace family {

/// FP32 3 x 3 layers with stride 1, under Math::winograd.
struct Winograd {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    namespace winograd = detail::gpu::winograd;
    if constexpr (P != Pass::backward_filter && std::is_same_v<T, float>) {
      detail::add_methods<winograd::Winograd<winograd::ScalarMma, Functor, P>>(list);
      if constexpr (detail::gpu::kMayHaveTensorCores<T>) {
        detail::add_methods<winograd::Winograd<winograd::CompensatedMma, Functor, P>>(list);
      }
    }
  }
};

}  // namespace family
}  // namespace
}  // namespace convoy
