// The candidates for the filter gradients of dense layers.
#pragma once

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/dense/wgrad/first_layer/plan.cuh"
#include "convoy/gpu/dense/wgrad/sm80/plan.cuh"
#include "convoy/gpu/dense/wgrad/sm90/plan.cuh"

namespace convoy {
inline namespace {
namespace family {

/// The filter gradients of dense layers, first layers included.
struct DenseFilterGradient {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    if constexpr (P == Pass::backward_filter) {
      namespace wgrad = detail::gpu::dense::wgrad;
      using Mma = detail::gpu::OnTensorCores<T>;
      using Compensated = detail::gpu::OnTensorCores<T, true>;
      using Fma = detail::gpu::OnOrdinaryCores<T>;
      constexpr bool kIsFp32 = detail::Traits<T>::kIsFp32;
      detail::add_methods<wgrad::FirstLayer<Mma>, wgrad::Portable<Mma, 128, 128>, wgrad::Portable<Mma, 64, 64>>(list);
      if constexpr (kIsFp32) {
        detail::add_methods<wgrad::FirstLayer<Compensated>, wgrad::Portable<Compensated, 128, 64>,
                            wgrad::Portable<Compensated, 64, 64>>(list);
      }
      if constexpr (detail::gpu::kNeedsScalarKernels<T>) {
        detail::add_methods<wgrad::Portable<Fma, 128, 128>, wgrad::Portable<Fma, 64, 64>>(list);
      }
      if constexpr (detail::gpu::is_compiled_for(900, 900)) {
        detail::add_methods<wgrad::Hopper<Mma, 64>, wgrad::Hopper<Mma, 128>>(list);
        if constexpr (kIsFp32) {
          detail::add_methods<wgrad::Hopper<Compensated, 64>, wgrad::Hopper<Compensated, 128>>(list);
        } else {
          detail::add_methods<wgrad::Hopper<Mma, 192>>(list);
        }
      }
    }
  }
};

}  // namespace family
}  // namespace
}  // namespace convoy
