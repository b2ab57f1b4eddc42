// FP8 to and from wider types, a pair at a time. GPUs have instructions for it from Ada on.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/convert.hpp"
#include "convoy/gpu/arch/vector.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// FP16 for FP8, whose values it holds exactly, and otherwise T.
template <class T>
using Widened = std::conditional_t<Traits<T>::kIsFp8, Half, T>;

/// The first or the second pair of a word's four values, as two FP16. It is exact.
template <class T>
CONVOY_DEVICE std::uint32_t widen_pair(std::uint32_t word, int pair) {
  std::uint32_t halves = __byte_perm(word, 0, pair == 0 ? 0x1404 : 0x3424);
  if constexpr (std::is_same_v<T, E4M3>) {
#if CONVOY_ARCH >= 890
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<std::uint16_t>(word >> 16 * pair)));
#else
    // FP16 has one more bit of exponent, which is set only for NaN, and a bias that is 8 larger.
    const std::uint32_t magnitudes = (halves & 0x7f007f00U) >> 1;
    halves = (halves & 0x80008000U) | magnitudes | ((magnitudes + 0x00800080U) & 0x40004000U);
    asm("mul.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(0x5c005c00U));
#endif
  }
  return halves;
}

/// The same of each word. A fragment of FP8 thus becomes two of FP16.
template <class T, int Count>
CONVOY_DEVICE Words<Count> widen_pairs(Words<Count> words, int pair) {
#pragma unroll
  for (std::uint32_t& word : words.word) word = widen_pair<T>(word, pair);
  return words;
}

/// Rounds as to_e4m3() and to_e5m2() do.
template <class T>
CONVOY_DEVICE std::uint32_t narrow_pair(float first, float second) {
#if CONVOY_ARCH >= 890
  std::uint16_t pair = 0;
  if constexpr (std::is_same_v<T, E4M3>) {  // NOLINT(bugprone-branch-clone): the check cannot read assembly
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  }
  return pair;
#else
  return fp8_bits(first, Traits<T>::kType) | fp8_bits(second, Traits<T>::kType) << 8;
#endif
}

/// Element `index` of the array of any floating-point T that the words hold, with no scale.
template <class T, int Count>
CONVOY_DEVICE float float_of(const Words<Count>& words, int index) {
  if constexpr (Traits<T>::kIsFp8) {
    return to_float(element_of<Half>(Words<1>{{widen_pair<T>(words[index / 4], index / 2 % 2)}}, index % 2));
  } else {
    return to_float(element_of<T>(words, index));
  }
}

CONVOY_END_PER_FILE
