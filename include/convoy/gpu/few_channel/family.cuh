// The candidates for first layers, which have 1 to 4 input channels.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/few_channel/few_channel.cuh"

namespace convoy {
inline namespace CONVOY_BUILD {
namespace family {

struct FewChannel {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    if constexpr (P == Pass::forward) add_forward<T, Functor>(list);
  }

 private:
  template <class T, class Functor>
  static void add_forward(Kernels::Algorithms& list) {
    namespace few = detail::gpu::few_channel;
    detail::add_algorithms<few::FewChannel<few::TensorCoreProducts<T>, Functor>>(list);
    if constexpr (detail::gpu::kNeedsScalarKernels<T>) {
      detail::add_algorithms<few::FewChannel<few::ScalarProducts<T>, Functor>>(list);
    }
    if constexpr (std::is_same_v<T, float>) {
      detail::add_algorithms<few::FewChannel<few::TensorCoreProducts<T, true>, Functor>>(list);
    }
  }
};

}  // namespace family
}  // namespace CONVOY_BUILD
}  // namespace convoy
