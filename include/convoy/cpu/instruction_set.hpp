// The instruction sets that the CPU's kernels are compiled for, and which of them this processor has.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "convoy/core/options.hpp"
#include "convoy/core/status.hpp"

// The vector layers are written in GNU C++. Any other compiler gets the scalar one. So does g++ for Windows, which
// spills vectors with aligned stores to a stack that it does not align (GCC bug 54412).
#if defined(__GNUC__) && defined(__x86_64__) && (defined(__clang__) || !defined(_WIN32))
#define CONVOY_CPU_X86
#if __GNUC__ >= 12 || __clang_major__ >= 14  // Older ones come with assemblers that lack these instructions.
#define CONVOY_CPU_AVX512_FP16
#define CONVOY_CPU_AVX_VNNI
#endif
#elif defined(__GNUC__) && defined(__AARCH64EL__)
#define CONVOY_CPU_ARM
#if defined(__linux__)
#include <sys/auxv.h>
#endif
#endif

namespace convoy::detail::cpu {

/// Of those that one processor has, a later one is better.
enum class InstructionSet : std::uint8_t { scalar, avx2, avx512, avx512_fp16, neon, neon_fp16 };

struct InstructionSetTraits {
  InstructionSet set;
  const char* name;
  int lanes;         ///< Floats in a vector.
  int tile_vectors;  ///< The width of the widest tile whose sums fit in the registers.
  bool has_fp16_arithmetic;
  int integers_per_word;  ///< Without dot products: two of 16 bits, or one as a float.
};

inline constexpr std::array<InstructionSetTraits, 6> kInstructionSets{{
    {InstructionSet::scalar, "scalar", 1, 2, false, 1},
    {InstructionSet::avx2, "avx2", 8, 2, false, 2},
    {InstructionSet::avx512, "avx512", 16, 4, false, 2},
    {InstructionSet::avx512_fp16, "avx512_fp16", 16, 4, true, 2},
    {InstructionSet::neon, "neon", 4, 4, false, 1},
    {InstructionSet::neon_fp16, "neon_fp16", 4, 4, true, 1},
}};

constexpr const InstructionSetTraits& traits_of(InstructionSet set) {
  return kInstructionSets[static_cast<std::size_t>(set)];
}

#if defined(CONVOY_CPU_X86)

struct CpuidRegisters {
  std::uint32_t a, b, c, d;
};

inline CpuidRegisters cpuid(std::uint32_t leaf, std::uint32_t subleaf = 0) {
  CpuidRegisters r{};
  __asm__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(subleaf));
  return r;
}

inline bool detect_dot_products(InstructionSet set) {
  constexpr std::uint32_t kAvx512Vnni = 1U << 11;
#if defined(CONVOY_CPU_AVX_VNNI)
  constexpr std::uint32_t kAvxVnni = 1U << 4;
  if (set == InstructionSet::avx2) return cpuid(7).a >= 1 && (cpuid(7, 1).a & kAvxVnni) != 0;
#endif
  return set >= InstructionSet::avx512 && (cpuid(7).c & kAvx512Vnni) != 0;
}

inline InstructionSet detect_instruction_set() {
  const auto has = [](std::uint32_t bits, std::uint32_t wanted) { return (bits & wanted) == wanted; };
  constexpr std::uint32_t kFmaOsxsaveAvxF16c = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29;
  constexpr std::uint32_t kAvx2 = 1U << 5;
  constexpr std::uint32_t kAvx512FDqBwVl = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
  constexpr std::uint32_t kYmmState = 0x06, kZmmState = 0xe6;

  if (cpuid(0).a < 7 || !has(cpuid(1).c, kFmaOsxsaveAvxF16c)) return InstructionSet::scalar;
  std::uint32_t saved_by_system = 0;
  __asm__ volatile("xgetbv" : "=a"(saved_by_system) : "c"(0) : "edx");
  const CpuidRegisters extended = cpuid(7);
  if (!has(saved_by_system, kYmmState) || !has(extended.b, kAvx2)) return InstructionSet::scalar;
  if (!has(saved_by_system, kZmmState) || !has(extended.b, kAvx512FDqBwVl)) return InstructionSet::avx2;
#if defined(CONVOY_CPU_AVX512_FP16)
  constexpr std::uint32_t kAvx512Fp16 = 1U << 23;
  if (has(extended.d, kAvx512Fp16)) return InstructionSet::avx512_fp16;
#endif
  return InstructionSet::avx512;
}

#elif defined(CONVOY_CPU_ARM)

inline bool detect_dot_products([[maybe_unused]] InstructionSet set) {
#if defined(__ARM_FEATURE_DOTPROD)
  return set != InstructionSet::scalar;
#elif defined(__linux__)
  constexpr unsigned long kAsimdDotProduct = 1UL << 20;
  return set != InstructionSet::scalar && (getauxval(AT_HWCAP) & kAsimdDotProduct) != 0;
#else
  return false;
#endif
}

inline InstructionSet detect_instruction_set() {
#if defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
  return InstructionSet::neon_fp16;
#elif defined(__linux__)
  constexpr unsigned long kAsimdHalfPrecision = 1UL << 10;
  return (getauxval(AT_HWCAP) & kAsimdHalfPrecision) != 0 ? InstructionSet::neon_fp16 : InstructionSet::neon;
#else
  return InstructionSet::neon;
#endif
}

#else

inline bool detect_dot_products(InstructionSet /*set*/) { return false; }
inline InstructionSet detect_instruction_set() { return InstructionSet::scalar; }

#endif

inline InstructionSet best_instruction_set() {
  static const InstructionSet best = detect_instruction_set();  // In a virtual machine, asking takes a trap.
  return best;
}

inline bool is_available(InstructionSet set) {
  const InstructionSet best = best_instruction_set();
  const bool same_family = (set >= InstructionSet::neon) == (best >= InstructionSet::neon);
  return set == InstructionSet::scalar || (same_family && set <= best);
}

/// The best one, or the one that CONVOY_CPU_ISA names.
inline Result<InstructionSet> instruction_set_in_force() {
  const std::string_view wanted = environment("CONVOY_CPU_ISA");
  if (wanted.empty()) return best_instruction_set();
  for (const InstructionSetTraits& traits : kInstructionSets) {
    if (wanted == traits.name && is_available(traits.set)) return traits.set;
  }
  std::string names;
  for (const InstructionSetTraits& traits : kInstructionSets) {
    if (is_available(traits.set)) names += text(names.empty() ? "" : ", ", traits.name);
  }
  return invalid("CONVOY_CPU_ISA is \"", wanted, "\"; unset it or name one that this processor has: ", names);
}

}  // namespace convoy::detail::cpu
