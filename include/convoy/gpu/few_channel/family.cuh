// The candidates for first layers, which have 1 to 4 input channels.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/few_channel/plan.cuh"
#include "convoy/gpu/few_channel/unfolded/plan.cuh"

namespace convoy {
inline namespace {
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
    detail::add_methods<few::FewChannel<few::TensorCoreMma<T>, Functor>>(list);
    if constexpr (detail::gpu::kNeedsScalarKernels<T>) {
      detail::add_methods<few::FewChannel<few::ScalarMma<T>, Functor>>(list);
    }
    if constexpr (std::is_same_v<T, float>) {
      detail::add_methods<few::FewChannel<few::TensorCoreMma<T, true>, Functor>>(list);
    }
  }
};

/// Patch embeddings and first layers' gradients, as a matrix product on the kernels of another family.
template <class Inner>
struct Unfolded {
  template <bool OnlyNhwc, bool Only2d>
  using Part = Unfolded<typename detail::NeededPart<Inner, OnlyNhwc, Only2d>::Type>;

  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    // A gradient's product has no epilogue and is stored as floats, so it would need other kernels for these two.
    constexpr bool kFolds = std::is_same_v<Functor, detail::NoFunctor> && !is_quantized(data_type_of<T>);
    if constexpr (P == Pass::forward || kFolds)
      detail::add_algorithms<detail::gpu::few_channel::Unfolded<Inner, T, Functor, P>>(list);
  }
};

}  // namespace family
}  // namespace
}  // namespace convoy
