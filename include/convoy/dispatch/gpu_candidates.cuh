// The GPU's candidate lists. Adding an algorithm means adding a line here.
#pragma once

#include <type_traits>

#include "convoy/dispatch/gpu_families.cuh"
#include "convoy/gpu/depthwise/banded.cuh"
#include "convoy/gpu/depthwise/short_rows.cuh"
#include "convoy/gpu/depthwise/sliding.cuh"
#include "convoy/gpu/depthwise/tiled.cuh"
#include "convoy/gpu/few_channel/few_channel.cuh"
#include "convoy/gpu/grouped/correlation.cuh"
#include "convoy/gpu/grouped/gradient.cuh"
#include "convoy/gpu/implicit_gemm/filter_gradient/first_layer.cuh"
#include "convoy/gpu/implicit_gemm/filter_gradient/hopper.cuh"
#include "convoy/gpu/implicit_gemm/filter_gradient/portable.cuh"
#include "convoy/gpu/implicit_gemm/hopper.cuh"
#include "convoy/gpu/implicit_gemm/lean.cuh"
#include "convoy/gpu/implicit_gemm/portable.cuh"
#include "convoy/gpu/implicit_gemm/small.cuh"
#include "convoy/gpu/winograd/winograd.cuh"

#if defined(CONVOY_USE_CUDNN)
#include "convoy/cudnn/fallback.cuh"
#endif

namespace convoy {
inline namespace CONVOY_BUILD {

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

/// Dense layers on Hopper, compiled for sm_90a.
template <bool OnlyNhwc>
struct BasicHopperDense {
  using Nhwc = BasicHopperDense<true>;

  template <class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    add_gradient_to<Pass::forward, T, Functor>(list);
  }

  template <Pass P, class T, class Functor>
  static void add_gradient_to([[maybe_unused]] Kernels::Algorithms& list) {
    if constexpr (P != Pass::backward_filter && detail::gpu::is_compiled_for(900, 900)) {
      constexpr bool kHasLean = std::is_same_v<Functor, detail::NoFunctor>;
      add<P, T, Functor, Feed::direct, 64, 128>(list);
      // The lean kernels leave these widths little to do in a forward pass over 16-bit NHWC.
      constexpr bool kNeedsFewWidths = kHasLean && OnlyNhwc && sizeof(T) == 2 && P == Pass::forward;
      if constexpr (!kNeedsFewWidths) {
        add<P, T, Functor, Feed::direct, 96>(list);
        // With FP32 results to buffer, a wider tile leaves the ring too short.
        if constexpr (sizeof(T) < 4) add<P, T, Functor, Feed::direct, 192>(list);
      }
      if constexpr (std::is_same_v<T, float>) add<P, T, Functor, Feed::compensated, 64, 96, 128>(list);
      if constexpr (sizeof(T) == 1 && P == Pass::forward && !OnlyNhwc) add<P, T, Functor, Feed::transposed, 128>(list);
      if constexpr (kHasLean) {
        add_lean<P, T, Lean::pixels, 64, 96, 128, 192>(list);
        add_lean<P, T, Lean::split, 96>(list);
        if constexpr (!OnlyNhwc && sizeof(T) < 4) add_lean<P, T, Lean::planes, 64, 128, 192>(list);
        if constexpr (!OnlyNhwc && sizeof(T) == 1) add_lean<P, T, Lean::lanes, 64, 96, 128, 192>(list);
      }
    }
  }

 private:
  using Feed = detail::gpu::implicit_gemm::Feed;
  using Lean = detail::gpu::implicit_gemm::Lean;

  template <Pass P, class T, class Functor, Feed F, int... Widths>
  static void add(Kernels::Algorithms& list) {
    detail::add_algorithms<detail::gpu::implicit_gemm::Hopper<T, Widths, F, Functor, P>...>(list);
  }

  template <Pass P, class T, Lean Kind, int... Widths>
  static void add_lean(Kernels::Algorithms& list) {
    detail::add_algorithms<detail::gpu::implicit_gemm::LeanHopper<T, Widths, Kind, P>...>(list);
  }
};

/// Dense layers that take only microseconds, such as most at batch 1.
template <bool OnlyNhwc>
struct BasicSmallDense {
  using Nhwc = BasicSmallDense<true>;

  template <class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    if constexpr (sizeof(T) <= 2) add<T, Functor, 32, 16, Input::matrix, Input::windows>(list);
    if constexpr (sizeof(T) <= 2 && !OnlyNhwc) add<T, Functor, 32, 32, Input::planes>(list);
  }

 private:
  using Input = detail::gpu::implicit_gemm::SmallInput;

  template <class T, class Functor, int Channels, int Pixels, Input... Inputs>
  static void add(Kernels::Algorithms& list) {
    namespace gemm = detail::gpu::implicit_gemm;
    detail::add_algorithms<gemm::Small<T, gemm::SmallTile<Channels, Pixels, Inputs>, Functor>...>(list);
  }
};

/// Dense and grouped layers on any GPU. Beside the Hopper kernels, 16-bit types need only the smallest tile, for the
/// geometry that the copy engine cannot take.
template <bool BesideHopper>
struct BasicPortableDense {
  template <class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    add_gradient_to<Pass::forward, T, Functor>(list);
  }

  template <Pass P, class T, class Functor>
  static void add_gradient_to([[maybe_unused]] Kernels::Algorithms& list) {
    namespace gemm = detail::gpu::implicit_gemm;
    if constexpr (P != Pass::backward_filter) {
      if constexpr (detail::gpu::kMayHaveTensorCores<T>) {
        add<P, Functor, gemm::TensorCoreProducts<T>, 64, 128, 64>(list);
        if constexpr (sizeof(T) < 4) add<P, Functor, gemm::TensorCoreProducts<T>, 128, 128>(list);
        if constexpr (sizeof(T) == 4) add<P, Functor, gemm::CompensatedProducts, 64, 128, 64>(list);
        if constexpr (std::is_same_v<T, Half>) add<P, Functor, gemm::TensorCoreFp16Sums, 64, 128>(list);
      }
      if constexpr (detail::gpu::kNeedsScalarKernels<T>) {
        add<P, Functor, gemm::ScalarProducts<T>, 64, 128, 64>(list);
        if constexpr (sizeof(T) == 4) add<P, Functor, gemm::ScalarProducts<T>, 128, 64>(list);
        if constexpr (std::is_same_v<T, Half>) add<P, Functor, gemm::ScalarFp16Sums, 64, 64>(list);
      }
    }
  }

 private:
  /// A kernel for each count of channels.
  template <Pass P, class Functor, class Products, int Pixels, int... Channels>
  static void add(Kernels::Algorithms& list) {
    namespace gemm = detail::gpu::implicit_gemm;
    constexpr bool kMayYield =
        BesideHopper && sizeof(typename Products::Element) == 2 && detail::gpu::is_compiled_for(900, 900);
    detail::add_algorithms<
        gemm::Portable<gemm::PortableTile<Products, Channels, Pixels, kMayYield && Channels == 128>, Functor, P>...>(
        list);
  }
};

/// FP32 3 x 3 layers with stride 1.
struct Winograd {
  template <class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    add_gradient_to<Pass::forward, T, Functor>(list);
  }

  template <Pass P, class T, class Functor>
  static void add_gradient_to([[maybe_unused]] Kernels::Algorithms& list) {
    namespace winograd = detail::gpu::winograd;
    if constexpr (P != Pass::backward_filter && std::is_same_v<T, float>) {
      detail::add_algorithms<winograd::Winograd<winograd::ScalarProducts, Functor, P>>(list);
      if constexpr (detail::gpu::kMayHaveTensorCores<T>) {
        detail::add_algorithms<winograd::Winograd<winograd::CompensatedProducts, Functor, P>>(list);
      }
    }
  }
};

/// The filter gradients of dense layers, first layers included.
struct DenseFilterGradient {
  template <class T, class Functor>
  static void add_to(Kernels::Algorithms& /*list*/) {}

  template <Pass P, class T, class Functor>
  static void add_gradient_to([[maybe_unused]] Kernels::Algorithms& list) {
    namespace gradient = detail::gpu::implicit_gemm::filter_gradient;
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

struct Grouped {
  template <class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    add_gradient_to<Pass::forward, T, Functor>(list);
  }

  template <Pass P, class T, class Functor>
  static void add_gradient_to(Kernels::Algorithms& list) {
    namespace grouped = detail::gpu::grouped;
    constexpr bool kIsFp32 = std::is_same_v<T, float>;
    if constexpr (P == Pass::backward_filter) {
      detail::add_algorithms<grouped::Gradient<grouped::TensorCoreGradient<T>>>(list);
      if constexpr (kIsFp32) {
        detail::add_algorithms<grouped::Gradient<grouped::TensorCoreGradient<T, true>>,
                               grouped::Gradient<grouped::ScalarGradient>>(list);
      }
    } else {
      detail::add_algorithms<grouped::Correlation<grouped::TensorCoreProducts<T, 16>, Functor, P>>(list);
      if constexpr (kIsFp32) {
        detail::add_algorithms<grouped::Correlation<grouped::TensorCoreProducts<T, 16, true>, Functor, P>,
                               grouped::Correlation<grouped::ScalarProducts, Functor, P>>(list);
      } else {
        detail::add_algorithms<grouped::Correlation<grouped::TensorCoreProducts<T, 32>, Functor, P>>(list);
      }
    }
  }
};

template <bool OnlyNhwc>
struct BasicDepthwise {
  using Nhwc = BasicDepthwise<true>;

  template <class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    add_gradient_to<Pass::forward, T, Functor>(list);
  }

  template <Pass P, class T, class Functor>
  static void add_gradient_to(Kernels::Algorithms& list) {
    namespace depthwise = detail::gpu::depthwise;
    detail::add_algorithms<depthwise::Sliding<T, Functor, P, OnlyNhwc>, depthwise::Tiled<T, Functor, P>>(list);
    if constexpr (sizeof(T) < 4) detail::add_algorithms<depthwise::Banded<T, Functor, P>>(list);
    if constexpr (P != Pass::backward_filter) detail::add_algorithms<depthwise::ShortRows<T, Functor, P>>(list);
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

using HopperDense = BasicHopperDense<false>;
using SmallDense = BasicSmallDense<false>;
using PortableDense = BasicPortableDense<false>;
using Depthwise = BasicDepthwise<false>;
using Dense = Families<HopperDense, SmallDense, BasicPortableDense<true>, DenseFilterGradient>;

/// All of convoy's own kernels.
using Own = Families<FewChannel, Dense, Winograd, Grouped, Depthwise>;
using All = Families<Own, Cudnn>;

}  // namespace family
}  // namespace CONVOY_BUILD

}  // namespace convoy
