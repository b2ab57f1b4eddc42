// What every vector layer, and the leaf routines that it includes, start from.
//
// A function's target cannot depend on a template argument, so each layer defines CONVOY_CPU_TARGET and includes
// cpu/leaf in a namespace of its own. The layers use vector types and single instructions of assembly, because
// <immintrin.h> would slow down every file that includes convoy. Memory is touched only from C++, where sanitizers see.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "convoy/core/convert.hpp"
#include "convoy/cpu/instruction_set.hpp"
#include "convoy/cpu/routines.hpp"

#if defined(__GNUC__)
#define CONVOY_CPU_INLINE CONVOY_CPU_TARGET __attribute__((always_inline)) inline
#define CONVOY_CPU_UNROLL _Pragma("GCC unroll 8")  // An array stays in registers only if its loops are unrolled.
#else
#define CONVOY_CPU_INLINE inline
#define CONVOY_CPU_UNROLL
#endif

namespace convoy::detail::cpu {

/// Hides how an address was made. GCC would otherwise make it again in each pass of a loop.
inline const char* in_register(const char* address) {
#if defined(__GNUC__)
  __asm__("" : "+r"(address));
#endif
  return address;
}

}  // namespace convoy::detail::cpu
