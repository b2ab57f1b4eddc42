// The vector layer for NEON, and for its dot-product and FP16 extensions. vector/scalar.hpp says what each function
// does.
#pragma once

#include "convoy/cpu/vector/prelude.hpp"

#define CONVOY_CPU_REGISTER "w"
#define CONVOY_CPU_TARGET

namespace convoy::detail::cpu::neon {

inline constexpr InstructionSet kSet = InstructionSet::neon;

using Floats = float __attribute__((vector_size(16)));
using Words = std::uint32_t __attribute__((vector_size(16)));
using Shorts = std::uint16_t __attribute__((vector_size(8)));
using Bytes = std::uint32_t;

CONVOY_CPU_ACCUMULATION(multiply_add, "fmla %0.4s, %1.4s, %2.4s")
CONVOY_CPU_CONVERSION(from_halves, Shorts, Floats, "fcvtl %0.4s, %1.4h")
CONVOY_CPU_CONVERSION(to_halves, Floats, Shorts, "fcvtn %0.4h, %1.4s")
CONVOY_CPU_CONVERSION(extend, Shorts, Words, "uxtl %0.4s, %1.4h")
CONVOY_CPU_CONVERSION(shorten, Words, Shorts, "xtn %0.4h, %1.4s")
CONVOY_CPU_CONVERSION(to_floats, Words, Floats, "scvtf %0.4s, %1.4s")
CONVOY_CPU_CONVERSION(to_integers, Floats, Words, "fcvtns %0.4s, %1.4s")
CONVOY_CPU_UPDATE(at_least, "fmax %0.4s, %0.4s, %1.4s")
CONVOY_CPU_UPDATE(at_most, "fmin %0.4s, %0.4s, %1.4s")
CONVOY_CPU_UPDATE(divide, "fdiv %0.4s, %0.4s, %1.4s")

CONVOY_CPU_INLINE Floats zero() {
  Floats values;
  __asm__ volatile("movi %0.4s, 0" : "=w"(values));
  return values;
}

CONVOY_CPU_INLINE Floats splat(float v) { return Floats{v, v, v, v}; }

CONVOY_CPU_INLINE Words is_less(Floats a, Floats b) {
  Words mask;
  __asm__("fcmgt %0.4s, %2.4s, %1.4s" : "=w"(mask) : "w"(a), "w"(b));
  return mask;
}

CONVOY_CPU_INLINE Words from_bytes(Bytes values) {
  Shorts shorts;
  __asm__("uxtl %0.8h, %1.8b" : "=w"(shorts) : "w"(values));
  return extend(shorts);
}

CONVOY_CPU_INLINE Bytes to_bytes(Words values) {
  Bytes bytes;
  __asm__("xtn %0.8b, %1.8h" : "=w"(bytes) : "w"(shorten(values)));
  return bytes;
}

CONVOY_CPU_INLINE Floats multiply_add_integers(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }

CONVOY_CPU_INLINE Floats permute(Floats values, Words indices) {
  const Words bytes = indices * 0x04040404U + 0x03020100U;
  Floats permuted;
  __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(permuted) : "w"(values), "w"(bytes));
  return permuted;
}

#include "convoy/cpu/leaf/all.hpp"

namespace dot_products {

/// Adds the four products of each lane's bytes, all of which are signed. This is SDOT by its encoding: the GNU
/// assembler takes the name only for Armv8.2, and a function with that target could not inline those of the program's
/// own.
CONVOY_CPU_ACCUMULATION(multiply_add_bytes,
                        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                        ".set .Lconvoy_v\\n, \\n\n.endr\n"
                        ".inst 0x4e809400 + .Lconvoy_%0 + (.Lconvoy_%1 << 5) + (.Lconvoy_%2 << 16)")

/// Lane i of the two results, laid end to end, gets byte i of each row.
template <class Row>
CONVOY_CPU_INLINE void interleave_rows(Row a, Row b, Row c, Words (&words)[2]) {
  Words low, high;
  __asm__("zip1 %0.16b, %1.16b, %2.16b" : "=w"(low) : "w"(a), "w"(b));
  __asm__("zip1 %0.16b, %1.16b, %1.16b" : "=w"(high) : "w"(c));
  __asm__("zip1 %0.8h, %1.8h, %2.8h" : "=w"(words[0]) : "w"(low), "w"(high));
  __asm__("zip2 %0.8h, %1.8h, %2.8h" : "=w"(words[1]) : "w"(low), "w"(high));
}

#include "convoy/cpu/leaf/dot_products.hpp"

}  // namespace dot_products

#undef CONVOY_CPU_TARGET
#if defined(__clang__)
#define CONVOY_CPU_TARGET __attribute__((target("fullfp16")))
#else
#define CONVOY_CPU_TARGET __attribute__((target("+fp16")))
#endif

namespace fp16 {

/// Each lane of the Floats holds two FP16 values.
CONVOY_CPU_ACCUMULATION(multiply_add_halves, "fmla %0.8h, %1.8h, %2.8h")
CONVOY_CPU_CONVERSION(from_low_halves, Floats, Floats, "fcvtl %0.4s, %1.4h")
CONVOY_CPU_CONVERSION(from_high_halves, Floats, Floats, "fcvtl2 %0.4s, %1.8h")

#include "convoy/cpu/leaf/fp16_arithmetic.hpp"

}  // namespace fp16
}  // namespace convoy::detail::cpu::neon

#undef CONVOY_CPU_TARGET
#undef CONVOY_CPU_REGISTER
