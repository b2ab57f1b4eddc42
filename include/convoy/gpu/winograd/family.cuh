// The candidates that use Winograd's algorithm.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/winograd/winograd.cuh"

namespace convoy {
inline namespace CONVOY_BUILD {
namespace family {

/// FP32 3 x 3 layers with stride 1.
struct Winograd {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    namespace winograd = detail::gpu::winograd;
    if constexpr (P != Pass::backward_filter && std::is_same_v<T, float>) {
      detail::add_algorithms<winograd::Winograd<winograd::ScalarProducts, Functor, P>>(list);
      if constexpr (detail::gpu::kMayHaveTensorCores<T>) {
        detail::add_algorithms<winograd::Winograd<winograd::CompensatedProducts, Functor, P>>(list);
      }
    }
  }
};

}  // namespace family
}  // namespace CONVOY_BUILD
}  // namespace convoy
