// The vector layer for AVX2 with FMA and F16C. vector/scalar.hpp says what each function does.
#pragma once

#include "convoy/cpu/vector/prelude.hpp"

#define CONVOY_CPU_TARGET __attribute__((target("avx2,fma,f16c")))

namespace convoy::detail::cpu::avx2 {

inline constexpr InstructionSet kSet = InstructionSet::avx2;

using Floats = float __attribute__((vector_size(32)));
using Words = std::uint32_t __attribute__((vector_size(32)));
using Shorts = std::uint16_t __attribute__((vector_size(16)));

CONVOY_CPU_INLINE Floats zero() {
  Floats values;
  __asm__ volatile("vxorps %x0, %x0, %x0" : "=x"(values));
  return values;
}

CONVOY_CPU_INLINE Floats splat(float v) { return Floats{v, v, v, v, v, v, v, v}; }

CONVOY_CPU_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

CONVOY_CPU_INLINE Floats at_least(Floats values, Floats lower) {
  __asm__("vmaxps %0, %1, %0" : "+x"(values) : "x"(lower));
  return values;
}

CONVOY_CPU_INLINE Floats at_most(Floats values, Floats upper) {
  __asm__("vminps %0, %1, %0" : "+x"(values) : "x"(upper));
  return values;
}

CONVOY_CPU_INLINE Words is_less(Floats a, Floats b) {
  Words mask;
  __asm__("vcmpltps %2, %1, %0" : "=x"(mask) : "x"(a), "x"(b));
  return mask;
}

CONVOY_CPU_INLINE Floats from_halves(Shorts halves) {
  Floats values;
  __asm__("vcvtph2ps %1, %0" : "=x"(values) : "x"(halves));
  return values;
}

CONVOY_CPU_INLINE Shorts to_halves(Floats values) {
  Shorts halves;
  __asm__("vcvtps2ph $0, %1, %0" : "=x"(halves) : "x"(values));
  return halves;
}

CONVOY_CPU_INLINE Words extend(Shorts values) {
  Words words;
  __asm__("vpmovzxwd %1, %0" : "=x"(words) : "x"(values));
  return words;
}

CONVOY_CPU_INLINE Shorts shorten(Words values) {
  Shorts shorts;
  __asm__("vextracti128 $1, %1, %0\n\tvpackusdw %0, %x1, %0" : "=&x"(shorts) : "x"(values));
  return shorts;
}

CONVOY_CPU_INLINE Floats permute(Floats values, Words indices) {
  Floats permuted;
  __asm__("vpermps %1, %2, %0" : "=x"(permuted) : "x"(values), "x"(indices));
  return permuted;
}

#include "convoy/cpu/leaf/all.hpp"

}  // namespace convoy::detail::cpu::avx2

#undef CONVOY_CPU_TARGET
