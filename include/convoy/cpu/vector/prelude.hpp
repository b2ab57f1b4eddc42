// What every vector layer, and the leaf routines that it includes, start from.
//
// A function's target cannot depend on a template argument, so each layer defines CONVOY_CPU_TARGET and includes
// cpu/leaf in a namespace of its own. The layers use vector types and single instructions of assembly, because
// <immintrin.h> would slow down every file that includes convoy. Memory is touched only from C++, where sanitizers see.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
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
#define CONVOY_CPU_UNROLL _Pragma("GCC unroll 16")  // An array stays in registers only if its loops are unrolled.
#define CONVOY_CPU_SELDOM(condition) __builtin_expect(condition, 0)
#else
#define CONVOY_CPU_SELDOM(condition) (condition)
#define CONVOY_CPU_INLINE inline
#define CONVOY_CPU_UNROLL
#endif

// Functions that are one instruction, on registers of the class CONVOY_CPU_REGISTER. In each, %0 is the result.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types
#define CONVOY_CPU_CONVERSION(name, From, To, instruction)                          \
  CONVOY_CPU_INLINE To name(From from) {                                            \
    To to;                                                                          \
    __asm__(instruction : "=" CONVOY_CPU_REGISTER(to) : CONVOY_CPU_REGISTER(from)); \
    return to;                                                                      \
  }
#define CONVOY_CPU_UPDATE(name, instruction)                                    \
  CONVOY_CPU_INLINE Floats name(Floats a, Floats b) {                           \
    __asm__(instruction : "+" CONVOY_CPU_REGISTER(a) : CONVOY_CPU_REGISTER(b)); \
    return a;                                                                   \
  }
#define CONVOY_CPU_ACCUMULATION(name, instruction)                                                        \
  CONVOY_CPU_INLINE Floats name(Floats a, Floats b, Floats sum) {                                         \
    __asm__(instruction : "+" CONVOY_CPU_REGISTER(sum) : CONVOY_CPU_REGISTER(a), CONVOY_CPU_REGISTER(b)); \
    return sum;                                                                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace convoy::detail::cpu {

/// Hides how an address was made. GCC would otherwise make it again in each pass of a loop.
template <class Address>
Address in_register(Address address) {
#if defined(__GNUC__)
  __asm__("" : "+r"(address));
#endif
  return address;
}

}  // namespace convoy::detail::cpu
