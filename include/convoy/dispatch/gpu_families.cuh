// From a choice of kernel families to a list of candidates. The families are in gpu_candidates.cuh.
#pragma once

#include <type_traits>
#include <utility>

#include "convoy/dispatch/kernels.hpp"
#include "convoy/gpu/direct/direct.cuh"
#include "convoy/gpu/direct/filter_gradient.cuh"
#include "convoy/gpu/runtime/backend.cuh"

#if defined(CONVOY_USE_CUDNN)
#define CONVOY_BUILD CONVOY_JOIN(with_cudnn_, CONVOY_GPU)
#else
#define CONVOY_BUILD CONVOY_JOIN(with_, CONVOY_GPU)
#endif

namespace convoy {
namespace detail {

template <class Family, class = void>
struct NhwcPart {
  using Type = Family;
};

template <class Family>
struct NhwcPart<Family, std::void_t<typename Family::Nhwc>> {
  using Type = typename Family::Nhwc;
};

/// What a typed call needs of the chosen families.
template <class Chosen, Layout X, Layout Y>
using PartFor = std::conditional_t<X == NHWC && Y == NHWC, typename NhwcPart<Chosen>::Type, Chosen>;

}  // namespace detail

// Files compiled for different GPUs, or with and without cuDNN, get different symbols for all of this.
inline namespace CONVOY_BUILD {

/// The kernel families that a call compiles, as in conv2d<Families<family::FewChannel>>(...). The general kernel is
/// always added, so every problem still runs. A family has add_to() for the forward pass, and may have
/// add_gradient_to() for the others. Its `Nhwc`, if it has one, leaves out the kernels for other layouts.
template <class... Family>
struct Families {
  using Nhwc = Families<typename detail::NhwcPart<Family>::Type...>;

  template <class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    (Family::template add_to<T, Functor>(list), ...);
  }

  template <Pass P, class T, class Functor>
  static void add_gradient_to([[maybe_unused]] Kernels::Algorithms& list) {
    (add_if_offered<Family, P, T, Functor>(list, 0), ...);
  }

 private:
  template <class One, Pass P, class T, class Functor>
  static auto add_if_offered(Kernels::Algorithms& list, int /*preferred*/)
      -> decltype(One::template add_gradient_to<P, T, Functor>(list)) {
    One::template add_gradient_to<P, T, Functor>(list);
  }

  template <class One, Pass P, class T, class Functor>
  static void add_if_offered(Kernels::Algorithms& /*list*/, long /*otherwise*/) {}
};

}  // namespace CONVOY_BUILD

namespace detail::CONVOY_GPU {

template <class Chosen, class Functor, class... Operands>
CONVOY_LOCAL const Kernels& candidates() {
  static const Kernels* const kernels = [] {
    Kernels::Algorithms list;
    (Chosen::template add_to<Operands, Functor>(list), ...);
    add_algorithms<Direct<Operands, Functor>...>(list);
    return new Kernels(instance<CudaBackend>(), std::move(list));
  }();
  return *kernels;
}

template <Pass P, class Chosen, class Functor, class... Operands>
CONVOY_LOCAL const Kernels& gradient_candidates() {
  static const Kernels* const kernels = [] {
    Kernels::Algorithms list;
    (Families<Chosen>::template add_gradient_to<P, Operands, Functor>(list), ...);
    if constexpr (P == Pass::backward_filter) {
      add_algorithms<DirectFilterGradient<Operands>...>(list);
    } else {
      add_algorithms<Direct<Operands, Functor, P>...>(list);
    }
    return new Kernels(instance<CudaBackend>(), std::move(list));
  }();
  return *kernels;
}

}  // namespace detail::CONVOY_GPU
}  // namespace convoy
