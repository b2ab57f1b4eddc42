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

/// `set` is available, and has FP16 arithmetic if the sums are to be kept in FP16.
template <class T>
Routines routines_for([[maybe_unused]] InstructionSet set, [[maybe_unused]] bool sums_in_fp16) {
  if constexpr (std::is_same_v<T, Half>) {
#if defined(CONVOY_CPU_AVX512_FP16)
    if (sums_in_fp16) return avx512::fp16::fp16_routines<T>();
#elif defined(CONVOY_CPU_ARM)
    if (sums_in_fp16) return neon::fp16::fp16_routines<T>();
#endif
  }
#if defined(CONVOY_CPU_X86)
  if (set != InstructionSet::scalar)
    return set == InstructionSet::avx2 ? avx2::fp32_routines<T>() : avx512::fp32_routines<T>();
#elif defined(CONVOY_CPU_ARM)
  if (set != InstructionSet::scalar) return neon::fp32_routines<T>();
#endif
  return scalar::fp32_routines<T>();
}

}  // namespace convoy::detail::cpu
