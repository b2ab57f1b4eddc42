// The candidates for depthwise layers.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/depthwise/banded.cuh"
#include "convoy/gpu/depthwise/short_rows.cuh"
#include "convoy/gpu/depthwise/sliding.cuh"
#include "convoy/gpu/depthwise/tiled.cuh"

namespace convoy {
inline namespace CONVOY_BUILD {
namespace family {

template <bool OnlyNhwc>
struct BasicDepthwise {
  using Nhwc = BasicDepthwise<true>;

  template <Pass P, class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    namespace depthwise = detail::gpu::depthwise;
    detail::add_algorithms<depthwise::Sliding<T, Functor, P, OnlyNhwc>, depthwise::Tiled<T, Functor, P>>(list);
    if constexpr (sizeof(T) < 4) detail::add_algorithms<depthwise::Banded<T, Functor, P>>(list);
    if constexpr (P != Pass::backward_filter) detail::add_algorithms<depthwise::ShortRows<T, Functor, P>>(list);
  }
};

using Depthwise = BasicDepthwise<false>;

}  // namespace family
}  // namespace CONVOY_BUILD
}  // namespace convoy
