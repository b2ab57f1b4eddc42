// The candidates for depthwise layers.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/depthwise/banded/plan.cuh"
#include "convoy/gpu/depthwise/diagonal/plan.cuh"
#include "convoy/gpu/depthwise/flat/plan.cuh"
#include "convoy/gpu/depthwise/short_rows/plan.cuh"
#include "convoy/gpu/depthwise/sliding/plan.cuh"
#include "convoy/gpu/depthwise/small/plan.cuh"
#include "convoy/gpu/depthwise/tiled/plan.cuh"
#include "convoy/gpu/depthwise/unrolled/plan.cuh"

namespace convoy {
inline namespace {
namespace family {

template <bool OnlyNhwc, bool Only2d>
struct BasicDepthwise {
  template <bool Nhwc, bool In2d>
  using Part = BasicDepthwise<OnlyNhwc || Nhwc, Only2d || In2d>;

  template <Pass P, class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    namespace depthwise = detail::gpu::depthwise;
    // A filter gradient runs once for each depth tap, and a user's functor would be handed frames as rows.
    constexpr bool kHasDepth = !Only2d && P != Pass::backward_filter && std::is_same_v<Functor, detail::NoFunctor>;
    detail::add_methods<depthwise::Sliding<T, Functor, P, kHasDepth && detail::Traits<T>::kBytes != 1, OnlyNhwc>,
                        depthwise::Tiled<T, Functor, P, kHasDepth>>(list);
    if constexpr (!detail::Traits<T>::kIsFp32) detail::add_methods<depthwise::Banded<T, Functor, P>>(list);
    if constexpr (!detail::Traits<T>::kIsFp32 && !detail::Traits<T>::kIsFp8)
      detail::add_methods<depthwise::Diagonal<T, Functor, P>>(list);
    if constexpr (P == Pass::backward_filter) {
      detail::add_methods<depthwise::SmallGradient<T>, depthwise::UnrolledGradient<T>>(list);
    } else {
      detail::add_methods<depthwise::ShortRows<T, Functor, P>, depthwise::Small<T, Functor, P>>(list);
      if constexpr (!detail::Traits<T>::kIsFp8) detail::add_methods<depthwise::Unrolled<T, Functor, P>>(list);
      if constexpr (!OnlyNhwc && !detail::Traits<T>::kIsFp8 && std::is_same_v<Functor, detail::NoFunctor>)
        detail::add_methods<depthwise::Flat<T, P>>(list);
    }
  }
};

using Depthwise = BasicDepthwise<false, false>;

}  // namespace family
}  // namespace
}  // namespace convoy
