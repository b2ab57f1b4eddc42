// Where a call's list of GPU kernels comes from: convoy::kernels, or the families that this file compiles.
#pragma once

#include <type_traits>

#include "convoy/dispatch/prebuilt.hpp"

#if CONVOY_COMPILES_KERNELS
#include "convoy/dispatch/gpu_families.cuh"
#endif

namespace convoy {
inline namespace {
namespace family {
struct All;
}  // namespace family
}  // namespace

namespace detail {

template <class T, class = void>
inline constexpr bool kIsComplete = false;

template <class T>
inline constexpr bool kIsComplete<T, std::void_t<decltype(sizeof(T))>> = true;

/// gpu_families.cuh defines this. Beside convoy::kernels only the families' headers include that, which saves seconds.
template <Pass P, class Chosen, class Functor, Layout X, Layout Y, class... Operands>
CONVOY_LOCAL const Kernels& compiled_kernels();  // NOLINT(readability-redundant-declaration)

template <Pass P, class Chosen, class... Operands>
CONVOY_LOCAL const Kernels& prebuilt_kernels() {
  prebuilt::require_pass<P>();
  (prebuilt::require_type<Operands>(), ...);
  static const auto* const kernels = new Kernels(prebuilt::joined(prebuilt::candidates<P, Operands>()...));
  return *kernels;
}

/// `X` and `Y` are the layouts of a typed call's tensors. A list for any layout and rank passes NCDHW.
template <Pass P, class Chosen, class Functor, Layout X, Layout Y, class... Inputs>
CONVOY_LOCAL const Kernels& gpu_kernels() {
  constexpr bool kIsUsual = std::is_same_v<Chosen, family::All> && std::is_same_v<Functor, NoFunctor>;
#if defined(__CUDACC__)
  constexpr bool kIsCompiledHere = !(prebuilt::kIsLinked && kIsUsual);
  static_assert(!kIsCompiledHere || kIsComplete<Chosen>,
                "convoy: this call compiles its kernels here. Include <convoy/all_families.cuh>, or name the families "
                "that you have included, as in conv2d<family::FewChannel>(...)");
  if constexpr (kIsCompiledHere && kIsComplete<Chosen>) {
    return compiled_kernels<P, Chosen, Functor, X, Y, Operand<Inputs>...>();
  } else {
    return prebuilt_kernels<P, Chosen, Operand<Inputs>...>();
  }
#else
  prebuilt::require_library<Chosen>();
  static_assert(kIsUsual || !prebuilt::kIsLinked,
                "convoy: convoy::kernels has no functors, so compile this call's file with nvcc as a .cu file");
  return prebuilt_kernels<P, Chosen, Operand<Inputs>...>();
#endif
}

}  // namespace detail
}  // namespace convoy
