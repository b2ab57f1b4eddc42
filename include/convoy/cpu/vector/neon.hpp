// The vector layer for NEON, and for its FP16 extension. vector/scalar.hpp says what each function does.
#pragma once

#include "convoy/cpu/vector/prelude.hpp"

#define CONVOY_CPU_TARGET

namespace convoy::detail::cpu::neon {

inline constexpr InstructionSet kSet = InstructionSet::neon;

using Floats = float __attribute__((vector_size(16)));
using Words = std::uint32_t __attribute__((vector_size(16)));
using Shorts = std::uint16_t __attribute__((vector_size(8)));

CONVOY_CPU_INLINE Floats zero() {
  Floats values;
  __asm__ volatile("movi %0.4s, 0" : "=w"(values));
  return values;
}

CONVOY_CPU_INLINE Floats splat(float v) { return Floats{v, v, v, v}; }

CONVOY_CPU_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}

CONVOY_CPU_INLINE Floats at_least(Floats values, Floats lower) {
  __asm__("fmax %0.4s, %0.4s, %1.4s" : "+w"(values) : "w"(lower));
  return values;
}

CONVOY_CPU_INLINE Floats at_most(Floats values, Floats upper) {
  __asm__("fmin %0.4s, %0.4s, %1.4s" : "+w"(values) : "w"(upper));
  return values;
}

CONVOY_CPU_INLINE Words is_less(Floats a, Floats b) {
  Words mask;
  __asm__("fcmgt %0.4s, %2.4s, %1.4s" : "=w"(mask) : "w"(a), "w"(b));
  return mask;
}

CONVOY_CPU_INLINE Floats from_halves(Shorts halves) {
  Floats values;
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(values) : "w"(halves));
  return values;
}

CONVOY_CPU_INLINE Shorts to_halves(Floats values) {
  Shorts halves;
  __asm__("fcvtn %0.4h, %1.4s" : "=w"(halves) : "w"(values));
  return halves;
}

CONVOY_CPU_INLINE Words extend(Shorts values) {
  Words words;
  __asm__("uxtl %0.4s, %1.4h" : "=w"(words) : "w"(values));
  return words;
}

CONVOY_CPU_INLINE Shorts shorten(Words values) {
  Shorts shorts;
  __asm__("xtn %0.4h, %1.4s" : "=w"(shorts) : "w"(values));
  return shorts;
}

CONVOY_CPU_INLINE Floats permute(Floats values, Words indices) {
  const Words bytes = indices * 0x04040404U + 0x03020100U;
  Floats permuted;
  __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(permuted) : "w"(values), "w"(bytes));
  return permuted;
}

#include "convoy/cpu/leaf/all.hpp"

#undef CONVOY_CPU_TARGET
#if defined(__clang__)
#define CONVOY_CPU_TARGET __attribute__((target("fullfp16")))
#else
#define CONVOY_CPU_TARGET __attribute__((target("+fp16")))
#endif

namespace fp16 {

/// Each lane of the Floats holds two FP16 values.
CONVOY_CPU_INLINE Floats multiply_add_halves(Floats a, Floats b, Floats sum) {
  __asm__("fmla %0.8h, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}

CONVOY_CPU_INLINE Floats from_low_halves(Floats pairs) {
  Floats values;
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(values) : "w"(pairs));
  return values;
}

CONVOY_CPU_INLINE Floats from_high_halves(Floats pairs) {
  Floats values;
  __asm__("fcvtl2 %0.4s, %1.8h" : "=w"(values) : "w"(pairs));
  return values;
}

#include "convoy/cpu/leaf/fp16_arithmetic.hpp"

}  // namespace fp16
}  // namespace convoy::detail::cpu::neon

#undef CONVOY_CPU_TARGET
