// The candidates for dense layers.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/dense/sm80/portable.cuh"
#include "convoy/gpu/dense/sm80/small.cuh"
#include "convoy/gpu/dense/sm90/hopper.cuh"
#include "convoy/gpu/dense/sm90/lean.cuh"
#include "convoy/gpu/dense/wgrad/family.cuh"

namespace convoy {
inline namespace CONVOY_BUILD {
namespace family {

/// Dense layers on Hopper, compiled for sm_90a.
template <bool OnlyNhwc>
struct BasicHopperDense {
  using Nhwc = BasicHopperDense<true>;

  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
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
  using Feed = detail::gpu::dense::Feed;
  using Lean = detail::gpu::dense::Lean;

  template <Pass P, class T, class Functor, Feed F, int... Widths>
  static void add(Kernels::Algorithms& list) {
    detail::add_algorithms<detail::gpu::dense::Hopper<T, Widths, F, Functor, P>...>(list);
  }

  template <Pass P, class T, Lean Kind, int... Widths>
  static void add_lean(Kernels::Algorithms& list) {
    detail::add_algorithms<detail::gpu::dense::LeanHopper<T, Widths, Kind, P>...>(list);
  }
};

/// Dense layers that take only microseconds, such as most at batch 1.
template <bool OnlyNhwc>
struct BasicSmallDense {
  using Nhwc = BasicSmallDense<true>;

  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    if constexpr (P == Pass::forward && sizeof(T) <= 2) add<T, Functor, 32, 16, Input::matrix, Input::windows>(list);
    if constexpr (P == Pass::forward && sizeof(T) <= 2 && !OnlyNhwc) add<T, Functor, 32, 32, Input::planes>(list);
  }

 private:
  using Input = detail::gpu::dense::SmallInput;

  template <class T, class Functor, int Channels, int Pixels, Input... Inputs>
  static void add(Kernels::Algorithms& list) {
    namespace gemm = detail::gpu::dense;
    detail::add_algorithms<gemm::Small<T, gemm::SmallTile<Channels, Pixels, Inputs>, Functor>...>(list);
  }
};

/// Dense and grouped layers on any GPU. Beside the Hopper kernels, 16-bit types need only the smallest tile, for the
/// geometry that TMA cannot take.
template <bool BesideHopper>
struct BasicPortableDense {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    namespace gemm = detail::gpu::dense;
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
    namespace gemm = detail::gpu::dense;
    constexpr bool kMayYield =
        BesideHopper && sizeof(typename Products::Element) == 2 && detail::gpu::is_compiled_for(900, 900);
    detail::add_algorithms<
        gemm::Portable<gemm::PortableTile<Products, Channels, Pixels, kMayYield && Channels == 128>, Functor, P>...>(
        list);
  }
};

using HopperDense = BasicHopperDense<false>;
using SmallDense = BasicSmallDense<false>;
using PortableDense = BasicPortableDense<false>;
using Dense = Families<HopperDense, SmallDense, BasicPortableDense<true>, DenseFilterGradient>;

}  // namespace family
}  // namespace CONVOY_BUILD
}  // namespace convoy
