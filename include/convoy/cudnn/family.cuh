// The cuDNN fallback as a family, which is empty unless CONVOY_USE_CUDNN is defined.
#pragma once

#include "convoy/gpu/common/families.cuh"

#if defined(CONVOY_USE_CUDNN)
#include "convoy/cudnn/fallback.cuh"
#endif

namespace convoy {
inline namespace {
namespace family {

struct Cudnn {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
#if defined(CONVOY_USE_CUDNN)
    if constexpr (P == Pass::forward && !detail::Traits<T>::kIsFp8)
      detail::add_algorithms<detail::gpu::CudnnFallback<T, Functor>>(list);
#endif
  }
};

}  // namespace family
}  // namespace
}  // namespace convoy
