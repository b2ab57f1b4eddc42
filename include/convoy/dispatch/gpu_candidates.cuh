// All of the GPU's kernel families. Each lists its own candidates.
#pragma once

#include "convoy/dispatch/gpu_families.cuh"
#include "convoy/gpu/dense/family.cuh"
#include "convoy/gpu/depthwise/family.cuh"
#include "convoy/gpu/few_channel/family.cuh"
#include "convoy/gpu/grouped/family.cuh"
#include "convoy/gpu/winograd/family.cuh"

#if defined(CONVOY_USE_CUDNN)
#include "convoy/cudnn/fallback.cuh"
#endif

namespace convoy {
inline namespace CONVOY_BUILD {
namespace family {

/// Empty unless CONVOY_USE_CUDNN is defined.
struct Cudnn {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
#if defined(CONVOY_USE_CUDNN)
    if constexpr (P == Pass::forward) detail::add_algorithms<detail::gpu::CudnnFallback<T, Functor>>(list);
#endif
  }
};

/// All of convoy's own kernels.
using Own = Families<FewChannel, Dense, Winograd, Grouped, Depthwise>;
using All = Families<Own, Cudnn>;

}  // namespace family
}  // namespace CONVOY_BUILD

}  // namespace convoy
