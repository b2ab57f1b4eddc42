// The candidates for layers with a few channels in each group.
#pragma once

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/grouped/correlation/plan.cuh"
#include "convoy/gpu/grouped/gradient/plan.cuh"

namespace convoy {
inline namespace {
namespace family {

struct Grouped {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    using detail::add_methods;
    using detail::gpu::grouped::Correlation;
    using detail::gpu::grouped::Gradient;
    using Mma = detail::gpu::OnTensorCores<T>;
    using Compensated = detail::gpu::OnTensorCores<T, true>;
    using Fma = detail::gpu::OnOrdinaryCores<T>;
    constexpr bool kIsFp32 = detail::Traits<T>::kIsFp32;
    if constexpr (P == Pass::backward_filter) {
      add_methods<Gradient<Mma>>(list);
      if constexpr (kIsFp32) add_methods<Gradient<Compensated>, Gradient<Fma>>(list);
    } else if constexpr (kIsFp32) {
      add_methods<Correlation<Mma, 16, Functor, P>, Correlation<Compensated, 16, Functor, P>,
                  Correlation<Fma, 16, Functor, P>>(list);
    } else {
      add_methods<Correlation<Mma, 16, Functor, P>, Correlation<Mma, 32, Functor, P>>(list);
    }
  }
};

}  // namespace family
}  // namespace
}  // namespace convoy
