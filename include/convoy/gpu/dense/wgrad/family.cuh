// The candidates for the filter gradients of dense layers.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/dense/wgrad/first_layer.cuh"
#include "convoy/gpu/dense/wgrad/hopper.cuh"
#include "convoy/gpu/dense/wgrad/portable.cuh"

namespace convoy {
inline namespace CONVOY_BUILD {
namespace family {

/// The filter gradients of dense layers, first layers included.
struct DenseFilterGradient {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    namespace gradient = detail::gpu::dense::wgrad;
    if constexpr (P == Pass::backward_filter) {
      using Mma = gradient::TensorCoreProducts<T>;
      constexpr bool kIsForHopper = detail::gpu::is_compiled_for(900, 900);
      detail::add_algorithms<gradient::FirstLayer<Mma>, gradient::Portable<Mma, 128, 128>,
                             gradient::Portable<Mma, 64, 64>>(list);
      if constexpr (std::is_same_v<T, float>) {
        using Compensated = gradient::TensorCoreProducts<T, true>;
        detail::add_algorithms<gradient::FirstLayer<Compensated>, gradient::Portable<Compensated, 128, 64>,
                               gradient::Portable<Compensated, 64, 64>>(list);
      }
      if constexpr (detail::gpu::kNeedsScalarKernels<T>) {
        using Fma = gradient::ScalarProducts<T>;
        detail::add_algorithms<gradient::Portable<Fma, 128, 128>, gradient::Portable<Fma, 64, 64>>(list);
      }
      if constexpr (kIsForHopper && std::is_same_v<T, float>) {
        detail::add_algorithms<gradient::HopperFp32<64, false>, gradient::HopperFp32<128, false>,
                               gradient::HopperFp32<64, true>, gradient::HopperFp32<128, true>>(list);
      } else if constexpr (kIsForHopper) {
        detail::add_algorithms<gradient::Hopper<T, 64>, gradient::Hopper<T, 128>, gradient::Hopper<T, 192>>(list);
      }
    }
  }
};

}  // namespace family
}  // namespace CONVOY_BUILD
}  // namespace convoy
