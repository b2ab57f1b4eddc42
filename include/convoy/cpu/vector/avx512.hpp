// The vector layer for AVX-512, and for its FP16 extension. vector/scalar.hpp says what each function does.
#pragma once

#include "convoy/cpu/vector/prelude.hpp"

#define CONVOY_CPU_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c")))

namespace convoy::detail::cpu::avx512 {

inline constexpr InstructionSet kSet = InstructionSet::avx512;

using Floats = float __attribute__((vector_size(64)));
using Words = std::uint32_t __attribute__((vector_size(64)));
using Shorts = std::uint16_t __attribute__((vector_size(32)));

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

CONVOY_CPU_INLINE Floats at_least(Floats values, Floats lower) {
  __asm__("vmaxps %0, %1, %0" : "+v"(values) : "v"(lower));
  return values;
}

CONVOY_CPU_INLINE Floats at_most(Floats values, Floats upper) {
  __asm__("vminps %0, %1, %0" : "+v"(values) : "v"(upper));
  return values;
}

CONVOY_CPU_INLINE Words is_less(Floats a, Floats b) {
  Words mask;
  __asm__("vcmpltps %2, %1, %%k1\n\tvpmovm2d %%k1, %0" : "=v"(mask) : "v"(a), "v"(b) : "k1");
  return mask;
}

CONVOY_CPU_INLINE Floats from_halves(Shorts halves) {
  Floats values;
  __asm__("vcvtph2ps %1, %0" : "=v"(values) : "v"(halves));
  return values;
}

CONVOY_CPU_INLINE Shorts to_halves(Floats values) {
  Shorts halves;
  __asm__("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(values));
  return halves;
}

CONVOY_CPU_INLINE Words extend(Shorts values) {
  Words words;
  __asm__("vpmovzxwd %1, %0" : "=v"(words) : "v"(values));
  return words;
}

CONVOY_CPU_INLINE Shorts shorten(Words values) {
  Shorts shorts;
  __asm__("vpmovdw %1, %0" : "=v"(shorts) : "v"(values));
  return shorts;
}

CONVOY_CPU_INLINE Floats permute(Floats values, Words indices) {
  Floats permuted;
  __asm__("vpermps %1, %2, %0" : "=v"(permuted) : "v"(values), "v"(indices));
  return permuted;
}

#include "convoy/cpu/leaf/all.hpp"

namespace fp16 {

/// Each lane of the Floats holds two FP16 values.
CONVOY_CPU_INLINE Floats multiply_add_halves(Floats a, Floats b, Floats sum) {
  __asm__("vfmadd231ph %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

CONVOY_CPU_INLINE Floats from_low_halves(Floats pairs) {
  Floats values;
  __asm__("vcvtph2ps %t1, %0" : "=v"(values) : "v"(pairs));
  return values;
}

CONVOY_CPU_INLINE Floats from_high_halves(Floats pairs) {
  Shorts high;
  __asm__("vextractf64x4 $1, %1, %0" : "=v"(high) : "v"(pairs));
  return from_halves(high);
}

#include "convoy/cpu/leaf/fp16_arithmetic.hpp"

}  // namespace fp16

}  // namespace convoy::detail::cpu::avx512

#undef CONVOY_CPU_TARGET
