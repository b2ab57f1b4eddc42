// The vector layer for AVX2 with FMA and F16C, and for AVX-VNNI. vector/scalar.hpp says what each function does.
#pragma once

#include "convoy/cpu/vector/prelude.hpp"

#define CONVOY_CPU_REGISTER "x"
#define CONVOY_CPU_TARGET __attribute__((target("avx2,fma,f16c")))

namespace convoy::detail::cpu::avx2 {

inline constexpr InstructionSet kSet = InstructionSet::avx2;

using Floats = float __attribute__((vector_size(32)));
using Words = std::uint32_t __attribute__((vector_size(32)));
using Shorts = std::uint16_t __attribute__((vector_size(16)));
using Bytes = std::uint64_t;

CONVOY_CPU_ACCUMULATION(multiply_add, "vfmadd231ps %2, %1, %0")
CONVOY_CPU_CONVERSION(from_halves, Shorts, Floats, "vcvtph2ps %1, %0")
CONVOY_CPU_CONVERSION(to_halves, Floats, Shorts, "vcvtps2ph $0, %1, %0")
CONVOY_CPU_CONVERSION(extend, Shorts, Words, "vpmovzxwd %1, %0")
CONVOY_CPU_CONVERSION(from_bytes, Bytes, Words, "vpmovzxbd %x1, %0")
CONVOY_CPU_CONVERSION(to_floats, Words, Floats, "vcvtdq2ps %1, %0")
CONVOY_CPU_CONVERSION(to_integers, Floats, Words, "vcvtps2dq %1, %0")
CONVOY_CPU_UPDATE(at_least, "vmaxps %0, %1, %0")
CONVOY_CPU_UPDATE(at_most, "vminps %0, %1, %0")
CONVOY_CPU_UPDATE(divide, "vdivps %1, %0, %0")

CONVOY_CPU_INLINE Floats zero() {
  Floats values;
  __asm__ volatile("vxorps %x0, %x0, %x0" : "=x"(values));
  return values;
}

CONVOY_CPU_INLINE Floats splat(float v) { return Floats{v, v, v, v, v, v, v, v}; }

CONVOY_CPU_INLINE Words is_less(Floats a, Floats b) {
  Words mask;
  __asm__("vcmpltps %2, %1, %0" : "=x"(mask) : "x"(a), "x"(b));
  return mask;
}

CONVOY_CPU_INLINE Shorts shorten(Words values) {
  Shorts shorts;
  __asm__("vextracti128 $1, %1, %0\n\tvpackusdw %0, %x1, %0" : "=&x"(shorts) : "x"(values));
  return shorts;
}

CONVOY_CPU_INLINE Bytes to_bytes(Words values) {
  Bytes bytes;
  __asm__("vpackuswb %1, %1, %x0" : "=x"(bytes) : "x"(shorten(values & 0xffU)));
  return bytes;
}

CONVOY_CPU_INLINE Floats multiply_add_integers(Floats a, Floats b, Floats sum) {
  [[maybe_unused]] Floats products;
  __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
  return sum;
}

CONVOY_CPU_INLINE Floats permute(Floats values, Words indices) {
  Floats permuted;
  __asm__("vpermps %1, %2, %0" : "=x"(permuted) : "x"(values), "x"(indices));
  return permuted;
}

#include "convoy/cpu/leaf/all.hpp"

namespace dot_products {

/// Adds the four products of each lane's bytes, unsigned in `a` and signed in `b`. Nothing saturates.
CONVOY_CPU_ACCUMULATION(multiply_add_bytes, "%{vex%} vpdpbusd %2, %1, %0")

/// Lane i of the two results, laid end to end, gets byte i of each row. Unpacking works within 128 bits, so each half
/// first gets the bytes that it needs.
template <class Row>
CONVOY_CPU_INLINE void interleave_rows(Row a, Row b, Row c, Words (&words)[2]) {
  const Words places{0, 2, 0, 0, 1, 3, 0, 0};
  const Row rows[] = {a, b, c};
  Words spread[3];
  CONVOY_CPU_UNROLL
  for (int i = 0; i < 3; ++i) __asm__("vpermd %t1, %2, %0" : "=x"(spread[i]) : "x"(rows[i]), "x"(places));
  __asm__("vpunpcklbw %1, %0, %0" : "+x"(spread[0]) : "x"(spread[1]));
  __asm__("vpunpcklbw %0, %0, %0" : "+x"(spread[2]));
  __asm__("vpunpcklwd %2, %1, %0" : "=x"(words[0]) : "x"(spread[0]), "x"(spread[2]));
  __asm__("vpunpckhwd %2, %1, %0" : "=x"(words[1]) : "x"(spread[0]), "x"(spread[2]));
}

#include "convoy/cpu/leaf/dot_products.hpp"

}  // namespace dot_products

}  // namespace convoy::detail::cpu::avx2

#undef CONVOY_CPU_TARGET
#undef CONVOY_CPU_REGISTER
