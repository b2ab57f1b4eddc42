// The candidates for layers with a few channels in each group.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/grouped/correlation.cuh"
#include "convoy/gpu/grouped/gradient.cuh"

namespace convoy {
inline namespace CONVOY_BUILD {
namespace family {

struct Grouped {
  template <Pass P, class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    namespace grouped = detail::gpu::grouped;
    constexpr bool kIsFp32 = std::is_same_v<T, float>;
    if constexpr (P == Pass::backward_filter) {
      detail::add_algorithms<grouped::Gradient<grouped::TensorCoreGradient<T>>>(list);
      if constexpr (kIsFp32) {
        detail::add_algorithms<grouped::Gradient<grouped::TensorCoreGradient<T, true>>,
                               grouped::Gradient<grouped::ScalarGradient>>(list);
      }
    } else {
      detail::add_algorithms<grouped::Correlation<grouped::TensorCoreProducts<T, 16>, Functor, P>>(list);
      if constexpr (kIsFp32) {
        detail::add_algorithms<grouped::Correlation<grouped::TensorCoreProducts<T, 16, true>, Functor, P>,
                               grouped::Correlation<grouped::ScalarProducts, Functor, P>>(list);
      } else {
        detail::add_algorithms<grouped::Correlation<grouped::TensorCoreProducts<T, 32>, Functor, P>>(list);
      }
    }
  }
};

}  // namespace family
}  // namespace CONVOY_BUILD
}  // namespace convoy
