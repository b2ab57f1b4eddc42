// Instructions on the bytes and the halves of a word, which every GPU from sm_72 on has.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/target.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

CONVOY_DEVICE std::uint32_t pack_saturated_uint8(int a, int b, int c, int d) {
  std::uint32_t word = 0;
  asm("cvt.pack.sat.u8.s32.b32 %0, %4, %3, 0;\n\tcvt.pack.sat.u8.s32.b32 %0, %2, %1, %0;"
      : "=&r"(word)
      : "r"(a), "r"(b), "r"(c), "r"(d));
  return word;
}

CONVOY_DEVICE std::uint32_t pack_saturated_uint16(int low, int high) {
  std::uint32_t word = 0;
  asm("cvt.pack.sat.u16.s32 %0, %2, %1;" : "=r"(word) : "r"(low), "r"(high));
  return word;
}

/// As __byte_perm(), which spends an instruction on masking a selector that is not a constant.
CONVOY_DEVICE std::uint32_t prmt(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  std::uint32_t word = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(selector));
  return word;
}

/// Adds the products of two 16-bit weights with the lower or the upper two unsigned bytes of a word.
template <bool IsSigned = true>
CONVOY_DEVICE int dp2a(std::uint32_t weights, std::uint32_t bytes, bool upper, int sum) {
  if (!IsSigned)
    return static_cast<int>(upper ? __dp2a_hi(weights, bytes, 0U + sum) : __dp2a_lo(weights, bytes, 0U + sum));
  if (upper) asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  if (!upper) asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  return sum;
}

CONVOY_END_PER_FILE
