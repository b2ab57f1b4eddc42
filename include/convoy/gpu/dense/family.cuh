// The candidates for dense layers.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/families.cuh"
#include "convoy/gpu/dense/sm80/portable/plan.cuh"
#include "convoy/gpu/dense/sm80/small/plan.cuh"
#include "convoy/gpu/dense/sm90/general/plan.cuh"
#include "convoy/gpu/dense/sm90/halo/plan.cuh"
#include "convoy/gpu/dense/sm90/lean/plan.cuh"
#include "convoy/gpu/dense/wgrad/family.cuh"

namespace convoy {
inline namespace {
namespace family {

/// Dense layers on Hopper, compiled for sm_90a.
template <bool OnlyNhwc>
struct BasicHopperDense {
  template <bool Nhwc, bool>
  using Part = BasicHopperDense<OnlyNhwc || Nhwc>;

  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    using Traits = detail::Traits<T>;
    if constexpr (P != Pass::backward_filter && !Traits::kIsFp8 && detail::gpu::is_compiled_for(900, 900)) {
      add<P, T, Functor, Feed::direct, 64, 128, 96>(list);
      // With FP32 results to buffer, a wider tile would leave too few stages.
      if constexpr (!Traits::kIsFp32) add<P, T, Functor, Feed::direct, 192>(list);
      // Sums that are too long for the lean kernel need a width in between to fill whole waves.
      if constexpr (Traits::kIs16Bit && P == Pass::forward && std::is_same_v<Functor, detail::NoFunctor>)
        add<P, T, Functor, Feed::direct, 160>(list);
      if constexpr (Traits::kIsFp32) add<P, T, Functor, Feed::compensated, 64, 96, 128>(list);
      if constexpr (Traits::kBytes == 1 && P == Pass::forward && !OnlyNhwc)
        add<P, T, Functor, Feed::transposed, 128>(list);
    }
  }

 private:
  using Feed = detail::gpu::dense::Feed;

  template <Pass P, class T, class Functor, Feed F, int... Widths>
  static void add(Kernels::Algorithms& list) {
    detail::add_methods<detail::gpu::dense::HopperMethod<T, Widths, F, Functor, P>...>(list);
  }
};

/// The lean Hopper kernels are a family apart, so that convoy::kernels compiles them beside the general ones.
template <bool OnlyNhwc>
struct BasicLeanDense {
  template <bool Nhwc, bool>
  using Part = BasicLeanDense<OnlyNhwc || Nhwc>;

  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    using Traits = detail::Traits<T>;
    constexpr bool kRuns = P != Pass::backward_filter && detail::gpu::is_compiled_for(900, 900);
    if constexpr (kRuns && std::is_same_v<T, E4M3>) {
      add_lean<P, T, Functor, Lean::pixels, 128>(list);
    } else if constexpr (kRuns && !Traits::kIsFp8) {
      add_lean<P, T, Functor, Lean::pixels, 64, 96, 128, 192>(list);
      if constexpr (Traits::kIs16Bit && std::is_same_v<Functor, detail::NoFunctor>)
        add_lean<P, T, Functor, Lean::pixels, 208>(list);
      add_lean<P, T, Functor, Lean::split, 96>(list);
      if constexpr (!OnlyNhwc && !Traits::kIsFp32) {
        add_lean<P, T, Functor, Lean::planes, 64, 128, 192>(list);
        add_lean<P, T, Functor, Lean::ragged, 64, 128, 192>(list);
      }
      if constexpr (!OnlyNhwc && Traits::kBytes == 1) add_lean<P, T, Functor, Lean::lanes, 64, 96, 128, 192>(list);
    }
  }

 private:
  using Lean = detail::gpu::dense::Lean;

  template <Pass P, class T, class Functor, Lean Kind, int... Widths>
  static void add_lean(Kernels::Algorithms& list) {
    detail::add_methods<detail::gpu::dense::LeanMethod<T, Widths, Kind, Functor, P>...>(list);
  }
};

/// Hopper's kernel for few output channels, for strided data gradients in 3-D, for FP8, and for the fusions.
struct HaloDense {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    if constexpr (P != Pass::backward_filter && !detail::Traits<T>::kIsFp32 && detail::gpu::is_compiled_for(900, 900))
      detail::add_methods<detail::gpu::dense::HaloMethod<T, Functor, P>>(list);
  }
};

/// Dense layers that take only microseconds, such as most at batch 1.
template <bool OnlyNhwc>
struct BasicSmallDense {
  template <bool Nhwc, bool>
  using Part = BasicSmallDense<OnlyNhwc || Nhwc>;

  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    if constexpr (P == Pass::forward && !detail::Traits<T>::kIsFp32 && !detail::Traits<T>::kIsFp8) {
      add<T, Functor, 32, 16, Input::matrix, Input::windows>(list);
      if constexpr (!OnlyNhwc) add<T, Functor, 32, 32, Input::planes>(list);
    }
  }

 private:
  using Input = detail::gpu::dense::SmallInput;

  template <class T, class Functor, int Channels, int Pixels, Input... Inputs>
  static void add(Kernels::Algorithms& list) {
    namespace dense = detail::gpu::dense;
    detail::add_methods<dense::SmallMethod<T, dense::SmallTile<Channels, Pixels, Inputs>, Functor>...>(list);
  }
};

/// Dense and grouped layers on any GPU. Beside the Hopper kernels, 16-bit types need only the smallest tile, for the
/// geometry that TMA cannot take.
template <bool BesideHopper>
struct BasicPortableDense {
  template <Pass P, class T, class Functor>
  static void add_to([[maybe_unused]] Kernels::Algorithms& list) {
    namespace dense = detail::gpu::dense;
    constexpr bool kIsFp32 = detail::Traits<T>::kIsFp32;
    constexpr bool kIsFp16 = std::is_same_v<T, Half>;
    if constexpr (P != Pass::backward_filter) {
      if constexpr (detail::gpu::kMayHaveTensorCores<T>) {
        add<P, Functor, dense::TensorCoreMma<T>, 64, 128, 64>(list);
        if constexpr (!kIsFp32 && !detail::Traits<T>::kIsFp8) add<P, Functor, dense::TensorCoreMma<T>, 128, 128>(list);
        if constexpr (kIsFp32) add<P, Functor, dense::CompensatedMma, 64, 128, 64>(list);
        if constexpr (kIsFp16) add<P, Functor, dense::TensorCoreFp16Sums, 64, 128>(list);
      }
      if constexpr (detail::gpu::kNeedsScalarKernels<T>) {
        add<P, Functor, dense::ScalarMma<T>, 64, 128, 64>(list);
        if constexpr (kIsFp32) add<P, Functor, dense::ScalarMma<T>, 128, 64>(list);
        if constexpr (kIsFp16) add<P, Functor, dense::ScalarFp16Sums, 64, 64>(list);
      }
    }
  }

 private:
  /// Adds a kernel for each count of channels.
  template <Pass P, class Functor, class Mma, int Pixels, int... Channels>
  static void add(Kernels::Algorithms& list) {
    namespace dense = detail::gpu::dense;
    constexpr bool kMayYield =
        BesideHopper && detail::Traits<typename Mma::Element>::kIs16Bit && detail::gpu::is_compiled_for(900, 900);
    detail::add_methods<
        dense::PortableMethod<dense::PortableTile<Mma, Channels, Pixels, kMayYield && Channels == 128>, Functor, P>...>(
        list);
  }
};

using HopperDense = Families<BasicHopperDense<false>, BasicLeanDense<false>, HaloDense>;
using SmallDense = BasicSmallDense<false>;
using PortableDense = BasicPortableDense<false>;
using Dense = Families<HopperDense, SmallDense, BasicPortableDense<true>, DenseFilterGradient>;

}  // namespace family
}  // namespace
}  // namespace convoy
