// The GPU's candidate lists. Adding an algorithm means adding a line here.
#pragma once

#include <type_traits>
#include <utility>

#include "convoy/dispatch/kernels.hpp"
#include "convoy/gpu/depthwise/sliding.cuh"
#include "convoy/gpu/depthwise/tiled.cuh"
#include "convoy/gpu/direct/direct.cuh"
#include "convoy/gpu/direct/filter_gradient.cuh"
#include "convoy/gpu/few_channel/few_channel.cuh"
#include "convoy/gpu/implicit_gemm/portable.cuh"
#include "convoy/gpu/runtime/backend.cuh"

#if defined(CONVOY_USE_CUDNN)
#include "convoy/cudnn/fallback.cuh"
#define CONVOY_BUILD CONVOY_JOIN(with_cudnn_, CONVOY_GPU)
#else
#define CONVOY_BUILD CONVOY_JOIN(with_, CONVOY_GPU)
#endif

namespace convoy {
// Files compiled for different GPUs, or with and without cuDNN, get different symbols for all of this.
inline namespace CONVOY_BUILD {

/// The kernel families that a call compiles, as in conv2d<Families<family::FewChannel>>(...). The general kernel is
/// always added, so every problem still runs. A family has add_to() for the forward pass, and may have
/// add_gradient_to() for the others.
template <class... Family>
struct Families {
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

namespace family {

struct FewChannel {
  template <class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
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

struct Dense {
  template <class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    namespace gemm = detail::gpu::implicit_gemm;
    using Large = gemm::PortableTile<128, 128>;
    using Medium = gemm::PortableTile<64, 128>;
    using Small = gemm::PortableTile<64, 64>;
    add_portable<gemm::TensorCoreProducts<T>, Functor, Large, Medium, Small>(list);
    if constexpr (std::is_same_v<T, float>) {
      add_portable<gemm::TensorCoreProducts<T, true>, Functor, Medium, Small>(list);
      add_portable<gemm::ScalarProducts<T>, Functor, Large, Small>(list);
    }
  }

 private:
  template <class Products, class Functor, class... Tiles>
  static void add_portable(Kernels::Algorithms& list) {
    detail::add_algorithms<detail::gpu::implicit_gemm::Portable<Products, Tiles, Functor>...>(list);
  }
};

struct Depthwise {
  template <class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    add_gradient_to<Pass::forward, T, Functor>(list);
  }

  template <Pass P, class T, class Functor>
  static void add_gradient_to(Kernels::Algorithms& list) {
    namespace depthwise = detail::gpu::depthwise;
    detail::add_algorithms<depthwise::Sliding<T, Functor, P>, depthwise::Tiled<T, Functor, P>>(list);
  }
};

/// Empty unless CONVOY_USE_CUDNN is defined.
struct Cudnn {
  template <class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
#if defined(CONVOY_USE_CUDNN)
    detail::add_algorithms<detail::gpu::CudnnFallback<T, Functor>>(list);
#endif
  }
};

/// All of convoy's own kernels.
using Own = Families<FewChannel, Dense, Depthwise>;
using All = Families<Own, Cudnn>;

}  // namespace family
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
