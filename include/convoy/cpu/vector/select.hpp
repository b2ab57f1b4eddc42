// From an instruction set to its routines. Nothing is instantiated until a file makes a CPU call.
#pragma once

#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675  // nvcc does not know `GCC unroll`, but hands it on to the host compiler.
#endif

#include "convoy/cpu/vector/scalar.hpp"
#if defined(CONVOY_CPU_X86)
#include "convoy/cpu/vector/avx2.hpp"
#include "convoy/cpu/vector/avx512.hpp"
#elif defined(CONVOY_CPU_ARM)
#include "convoy/cpu/vector/neon.hpp"
#endif

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif

namespace convoy::detail::cpu {

/// `set` is available and has these products. `Gradient` asks for the routines of a filter gradient.
template <class T, bool Gradient = false>
Routines routines_for([[maybe_unused]] InstructionSet set, [[maybe_unused]] Products products = Products::plain) {
  if constexpr (std::is_same_v<T, Half> && !Gradient) {
#if defined(CONVOY_CPU_AVX512_FP16)
    if (products == Products::fp16) return avx512::fp16::fp16_routines<T>();
#elif defined(CONVOY_CPU_ARM)
    if (products == Products::fp16) return neon::fp16::fp16_routines<T>();
#endif
  }
  if constexpr (std::is_integral_v<T>) {
#if defined(CONVOY_CPU_AVX_VNNI)
    if (products == Products::dot && set == InstructionSet::avx2) return avx2::dot_products::dot_routines<T>();
#endif
#if defined(CONVOY_CPU_X86)
    if (products == Products::dot) return avx512::dot_products::dot_routines<T>();
#elif defined(CONVOY_CPU_ARM)
    if (products == Products::dot) return neon::dot_products::dot_routines<T>();
#endif
  }
#if defined(CONVOY_CPU_X86)
  if (set == InstructionSet::avx2) return avx2::plain_routines<T, Gradient>();
  if (set != InstructionSet::scalar) return avx512::plain_routines<T, Gradient>();
#elif defined(CONVOY_CPU_ARM)
  if (set != InstructionSet::scalar) return neon::plain_routines<T, Gradient>();
#endif
  return scalar::plain_routines<T, Gradient>();
}

/// Only the stages of the epilogue are set.
template <bool IntegerSums>
Routines pass_routines_for([[maybe_unused]] InstructionSet set) {
#if defined(CONVOY_CPU_X86)
  if (set == InstructionSet::avx2) return avx2::epilogue_routines<IntegerSums>();
  if (set != InstructionSet::scalar) return avx512::epilogue_routines<IntegerSums>();
#elif defined(CONVOY_CPU_ARM)
  if (set != InstructionSet::scalar) return neon::epilogue_routines<IntegerSums>();
#endif
  return scalar::epilogue_routines<IntegerSums>();
}

}  // namespace convoy::detail::cpu
