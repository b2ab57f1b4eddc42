// The vector layer for AVX-512, and for its VNNI and FP16 extensions. vector/scalar.hpp says what each function does.
#pragma once

#include "convoy/cpu/vector/prelude.hpp"

#define CONVOY_CPU_REGISTER "v"
#define CONVOY_CPU_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c")))

namespace convoy::detail::cpu::avx512 {

inline constexpr InstructionSet kSet = InstructionSet::avx512;

using Floats = float __attribute__((vector_size(64)));
using Words = std::uint32_t __attribute__((vector_size(64)));
using Shorts = std::uint16_t __attribute__((vector_size(32)));
using Bytes = std::uint8_t __attribute__((vector_size(16)));

CONVOY_CPU_CONVERSION(from_halves, Shorts, Floats, "vcvtph2ps %1, %0")
CONVOY_CPU_CONVERSION(to_halves, Floats, Shorts, "vcvtps2ph $0, %1, %0")
CONVOY_CPU_CONVERSION(extend, Shorts, Words, "vpmovzxwd %1, %0")
CONVOY_CPU_CONVERSION(shorten, Words, Shorts, "vpmovdw %1, %0")
CONVOY_CPU_CONVERSION(from_bytes, Bytes, Words, "vpmovzxbd %1, %0")
CONVOY_CPU_CONVERSION(to_bytes, Words, Bytes, "vpmovdb %1, %0")
CONVOY_CPU_CONVERSION(to_floats, Words, Floats, "vcvtdq2ps %1, %0")
CONVOY_CPU_CONVERSION(to_integers, Floats, Words, "vcvtps2dq %1, %0")
CONVOY_CPU_UPDATE(at_least, "vmaxps %0, %1, %0")
CONVOY_CPU_UPDATE(at_most, "vminps %0, %1, %0")
CONVOY_CPU_UPDATE(divide, "vdivps %1, %0, %0")

CONVOY_CPU_INLINE Floats zero() {
  Floats values;
  __asm__ volatile("vxorps %x0, %x0, %x0" : "=v"(values));
  return values;
}

CONVOY_CPU_INLINE Floats splat(float v) { return Floats{v, v, v, v, v, v, v, v, v, v, v, v, v, v, v, v}; }

CONVOY_CPU_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
#if defined(__clang__)
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else  // GCC copies fewer of a large tile's sums between registers when it knows the instruction.
  return __builtin_ia32_vfmaddps512_mask(a, b, sum, /*lanes=*/-1, /*current rounding=*/4);
#endif
}

CONVOY_CPU_INLINE Words is_less(Floats a, Floats b) {
  Words mask;
  __asm__("vcmpltps %2, %1, %%k1\n\tvpmovm2d %%k1, %0" : "=v"(mask) : "v"(a), "v"(b) : "k1");
  return mask;
}

CONVOY_CPU_INLINE Floats multiply_add_integers(Floats a, Floats b, Floats sum) {
  [[maybe_unused]] Floats products;
  __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
  return sum;
}

CONVOY_CPU_INLINE Floats permute(Floats values, Words indices) {
  Floats permuted;
  __asm__("vpermps %1, %2, %0" : "=v"(permuted) : "v"(values), "v"(indices));
  return permuted;
}

#include "convoy/cpu/leaf/all.hpp"

namespace dot_products {

/// Adds the four products of each lane's bytes, unsigned in `a` and signed in `b`. Nothing saturates.
CONVOY_CPU_ACCUMULATION(multiply_add_bytes, "vpdpbusd %2, %1, %0")

/// Lane i of the two results, laid end to end, gets byte i of each row. Unpacking works within 128 bits, so each
/// quarter first gets the bytes that it needs.
template <class Row>
CONVOY_CPU_INLINE void interleave_rows(Row a, Row b, Row c, Words (&words)[2]) {
  const Words places{0, 4, 0, 0, 1, 5, 0, 0, 2, 6, 0, 0, 3, 7, 0, 0};
  const Row rows[] = {a, b, c};
  Words spread[3];
  CONVOY_CPU_UNROLL
  for (int i = 0; i < 3; ++i) __asm__("vpermd %g1, %2, %0" : "=v"(spread[i]) : "v"(rows[i]), "v"(places));
  __asm__("vpunpcklbw %1, %0, %0" : "+v"(spread[0]) : "v"(spread[1]));
  __asm__("vpunpcklbw %0, %0, %0" : "+v"(spread[2]));
  __asm__("vpunpcklwd %2, %1, %0" : "=v"(words[0]) : "v"(spread[0]), "v"(spread[2]));
  __asm__("vpunpckhwd %2, %1, %0" : "=v"(words[1]) : "v"(spread[0]), "v"(spread[2]));
}

#include "convoy/cpu/leaf/dot_products.hpp"

}  // namespace dot_products

namespace fp16 {

/// Each lane of the Floats holds two FP16 values.
CONVOY_CPU_ACCUMULATION(multiply_add_halves, "vfmadd231ph %2, %1, %0")
CONVOY_CPU_CONVERSION(from_low_halves, Floats, Floats, "vcvtph2ps %t1, %0")

CONVOY_CPU_INLINE Floats from_high_halves(Floats pairs) {
  Shorts high;
  __asm__("vextractf64x4 $1, %1, %0" : "=v"(high) : "v"(pairs));
  return from_halves(high);
}

#include "convoy/cpu/leaf/fp16_arithmetic.hpp"

}  // namespace fp16

}  // namespace convoy::detail::cpu::avx512

#undef CONVOY_CPU_TARGET
#undef CONVOY_CPU_REGISTER
