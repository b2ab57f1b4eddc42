// Hopper's warpgroup product: 64 x N sums gain A (64 rows) times B (N rows), 32 bytes deep, both from shared memory.
//
// Warp i of the four holds rows 16 i to 16 i + 15. A thread's sums 4 j to 4 j + 3 are those of mma.cuh for columns 8 j
// on.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/async_copy.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpSize;

/// Where a matrix lies in shared memory, and how.
struct MatrixDescriptor {
  std::uint32_t low, high;

  [[nodiscard]] CONVOY_HOST_DEVICE MatrixDescriptor moved(std::uint32_t sixteenths) const {
    return {low + sixteenths, high};
  }
  [[nodiscard]] CONVOY_DEVICE std::uint64_t bits() const { return std::uint64_t{high} << 32 | low; }
};

/// In sixteenths. A shared address also holds the block's rank in its cluster, which must not reach a descriptor.
CONVOY_DEVICE std::uint32_t matrix_address(const void* shared) { return shared_address(shared) / 16 & 0x3fff; }

/// For rows of 32, 64 or 128 bytes as TMA swizzles them, at address 0. Every 8 rows lie `pitch` rows
/// after the 8 before. The swizzle goes by the address, so a matrix may start at any row.
CONVOY_HOST_DEVICE constexpr MatrixDescriptor matrix_descriptor(std::uint32_t row_bytes, std::uint32_t pitch = 8) {
  const std::uint32_t swizzle = 3 - row_bytes / 64;
  const std::uint32_t eight_rows = pitch * row_bytes / 16;
  return {1U << 16, swizzle << 30 | eight_rows};
}

/// For a 16-bit B that lies the other way round: blocks of `depth` rows, each row 64 columns in 128 swizzled bytes.
template <class T>
struct Transposed {};

/// For an A and a B that both lie so.
template <class T>
struct BothTransposed {};

/// For an A that lies so and a B that does not.
template <class T>
struct FirstTransposed {};

/// For an FP8 product that replaces the sums.
template <class T>
struct Replacing {};

CONVOY_HOST_DEVICE constexpr MatrixDescriptor transposed_matrix_descriptor(std::uint32_t depth) {
  const std::uint32_t block = depth * 128 / 16;
  return {block << 16, matrix_descriptor(128).high};
}

// An instruction has to name each of its registers.
#define CONVOY_NAMES_32 "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17"
#define CONVOY_NAMES_48 CONVOY_NAMES_32 ", %18, %19, %20, %21, %22, %23, %24, %25"
#define CONVOY_NAMES_64 CONVOY_NAMES_48 ", %26, %27, %28, %29, %30, %31, %32, %33"
#define CONVOY_NAMES_80 CONVOY_NAMES_64 ", %34, %35, %36, %37, %38, %39, %40, %41"
#define CONVOY_NAMES_96 CONVOY_NAMES_80 ", %42, %43, %44, %45, %46, %47, %48, %49"
#define CONVOY_NAMES_112 CONVOY_NAMES_96 ", %50, %51, %52, %53, %54, %55, %56, %57"
#define CONVOY_NAMES_128 CONVOY_NAMES_112 ", %58, %59, %60, %61, %62, %63, %64, %65"
#define CONVOY_NAMES_144 CONVOY_NAMES_128 ", %66, %67, %68, %69, %70, %71, %72, %73"
#define CONVOY_NAMES_160 CONVOY_NAMES_144 ", %74, %75, %76, %77, %78, %79, %80, %81"
#define CONVOY_NAMES_176 CONVOY_NAMES_160 ", %82, %83, %84, %85, %86, %87, %88, %89"
#define CONVOY_NAMES_192 CONVOY_NAMES_176 ", %90, %91, %92, %93, %94, %95, %96, %97"
#define CONVOY_NAMES_208 CONVOY_NAMES_192 ", %98, %99, %100, %101, %102, %103, %104, %105"
#define CONVOY_FOUR(c, i) c(sums[i]), c(sums[(i) + 1]), c(sums[(i) + 2]), c(sums[(i) + 3])
#define CONVOY_EIGHT(c, i) CONVOY_FOUR(c, i), CONVOY_FOUR(c, (i) + 4)
#define CONVOY_SUMS_32(c) CONVOY_EIGHT(c, 0), CONVOY_EIGHT(c, 8)
#define CONVOY_SUMS_48(c) CONVOY_SUMS_32(c), CONVOY_EIGHT(c, 16)
#define CONVOY_SUMS_64(c) CONVOY_SUMS_48(c), CONVOY_EIGHT(c, 24)
#define CONVOY_SUMS_80(c) CONVOY_SUMS_64(c), CONVOY_EIGHT(c, 32)
#define CONVOY_SUMS_96(c) CONVOY_SUMS_80(c), CONVOY_EIGHT(c, 40)
#define CONVOY_SUMS_112(c) CONVOY_SUMS_96(c), CONVOY_EIGHT(c, 48)
#define CONVOY_SUMS_128(c) CONVOY_SUMS_112(c), CONVOY_EIGHT(c, 56)
#define CONVOY_SUMS_144(c) CONVOY_SUMS_128(c), CONVOY_EIGHT(c, 64)
#define CONVOY_SUMS_160(c) CONVOY_SUMS_144(c), CONVOY_EIGHT(c, 72)
#define CONVOY_SUMS_176(c) CONVOY_SUMS_160(c), CONVOY_EIGHT(c, 80)
#define CONVOY_SUMS_192(c) CONVOY_SUMS_176(c), CONVOY_EIGHT(c, 88)
#define CONVOY_SUMS_208(c) CONVOY_SUMS_192(c), CONVOY_EIGHT(c, 96)

// The descriptors are listed as outputs only so that the sums' numbers are the same for every N.
#define CONVOY_WGMMA(n, types, flags, c)                                                                  \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {" CONVOY_NAMES_##n "}, %0, %1, " flags ";" \
               : "+l"(a), "+l"(b), CONVOY_SUMS_##n(c))

#define CONVOY_DEFINE_WGMMA(n)                                                                          \
  template <class B, class Sum>                                                                         \
  CONVOY_DEVICE void wgmma(Sum(&sums)[(n) / 2], MatrixDescriptor a_matrix, MatrixDescriptor b_matrix) { \
    std::uint64_t a = a_matrix.bits();                                                                  \
    std::uint64_t b = b_matrix.bits();                                                                  \
    if constexpr (std::is_same_v<B, Half>) {                                                            \
      CONVOY_WGMMA(n, "k16.f32.f16.f16", "1, 1, 1, 0, 0", "+f");                                        \
    } else if constexpr (std::is_same_v<B, BFloat16>) {                                                 \
      CONVOY_WGMMA(n, "k16.f32.bf16.bf16", "1, 1, 1, 0, 0", "+f");                                      \
    } else if constexpr (std::is_same_v<B, Transposed<Half>>) {                                         \
      CONVOY_WGMMA(n, "k16.f32.f16.f16", "1, 1, 1, 0, 1", "+f");                                        \
    } else if constexpr (std::is_same_v<B, Transposed<BFloat16>>) {                                     \
      CONVOY_WGMMA(n, "k16.f32.bf16.bf16", "1, 1, 1, 0, 1", "+f");                                      \
    } else if constexpr (std::is_same_v<B, BothTransposed<Half>>) {                                     \
      CONVOY_WGMMA(n, "k16.f32.f16.f16", "1, 1, 1, 1, 1", "+f");                                        \
    } else if constexpr (std::is_same_v<B, BothTransposed<BFloat16>>) {                                 \
      CONVOY_WGMMA(n, "k16.f32.bf16.bf16", "1, 1, 1, 1, 1", "+f");                                      \
    } else if constexpr (std::is_same_v<B, FirstTransposed<Half>>) {                                    \
      CONVOY_WGMMA(n, "k16.f32.f16.f16", "1, 1, 1, 1, 0", "+f");                                        \
    } else if constexpr (std::is_same_v<B, FirstTransposed<BFloat16>>) {                                \
      CONVOY_WGMMA(n, "k16.f32.bf16.bf16", "1, 1, 1, 1, 0", "+f");                                      \
    } else if constexpr (std::is_same_v<B, float>) {                                                    \
      CONVOY_WGMMA(n, "k8.f32.tf32.tf32", "1, 1, 1", "+f");                                             \
    } else if constexpr (std::is_same_v<B, E4M3>) {                                                     \
      CONVOY_WGMMA(n, "k32.f32.e4m3.e4m3", "1, 1, 1", "+f");                                            \
    } else if constexpr (std::is_same_v<B, E5M2>) {                                                     \
      CONVOY_WGMMA(n, "k32.f32.e5m2.e4m3", "1, 1, 1", "+f");                                            \
    } else if constexpr (std::is_same_v<B, Replacing<E4M3>>) {                                          \
      CONVOY_WGMMA(n, "k32.f32.e4m3.e4m3", "0, 1, 1", "=f");                                            \
    } else if constexpr (std::is_same_v<B, Replacing<E5M2>>) {                                          \
      CONVOY_WGMMA(n, "k32.f32.e5m2.e4m3", "0, 1, 1", "=f");                                            \
    } else if constexpr (std::is_same_v<B, std::int8_t>) {                                              \
      CONVOY_WGMMA(n, "k32.s32.s8.s8", "1", "+r");                                                      \
    } else {                                                                                            \
      CONVOY_WGMMA(n, "k32.s32.s8.u8", "1", "+r");                                                      \
    }                                                                                                   \
  }

// NOLINTBEGIN(bugprone-branch-clone): the check does not look into assembly
// wgmma<B>(sums, a, b) takes B's element type, with float for TF32. A has the same, but is always signed. In FP8
// the type is A's, and B is E4M3.
CONVOY_DEFINE_WGMMA(32)
CONVOY_DEFINE_WGMMA(64)
CONVOY_DEFINE_WGMMA(80)
CONVOY_DEFINE_WGMMA(96)
CONVOY_DEFINE_WGMMA(112)
CONVOY_DEFINE_WGMMA(128)
CONVOY_DEFINE_WGMMA(144)
CONVOY_DEFINE_WGMMA(160)
CONVOY_DEFINE_WGMMA(176)
CONVOY_DEFINE_WGMMA(192)
CONVOY_DEFINE_WGMMA(208)

// For TF32 with A in registers, as in mma.cuh, which must stay untouched until the product has been waited for. Unless
// it `adds`, the product replaces the sums.
#define CONVOY_DEFINE_REGISTER_WGMMA(n, a_names)                                                              \
  CONVOY_DEVICE void wgmma(float (&sums)[(n) / 2], const Words<4>& a, MatrixDescriptor b_matrix, bool adds) { \
    std::uint32_t keeps = adds ? 1 : 0;                                                                       \
    std::uint64_t b = b_matrix.bits();                                                                        \
    asm volatile(                                                                                             \
        "{\n\t.reg .pred adds;\n\tsetp.ne.b32 adds, %0, 0;\n\t"                                               \
        "wgmma.mma_async.sync.aligned.m64n" #n "k8.f32.tf32.tf32 {" CONVOY_NAMES_##n "}, {" a_names           \
                                                                                     "}, %1, adds, 1, 1;\n}"  \
        : "+r"(keeps), "+l"(b), CONVOY_SUMS_##n("+f")                                                         \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                                        \
  }

CONVOY_DEFINE_REGISTER_WGMMA(64, "%34, %35, %36, %37")
CONVOY_DEFINE_REGISTER_WGMMA(96, "%50, %51, %52, %53")
CONVOY_DEFINE_REGISTER_WGMMA(128, "%66, %67, %68, %69")

#undef CONVOY_DEFINE_REGISTER_WGMMA
#undef CONVOY_DEFINE_WGMMA
#undef CONVOY_WGMMA

CONVOY_DEVICE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CONVOY_DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
CONVOY_DEVICE void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of these registers across this point, since it cannot see when wgmma writes.
template <class Sum, int Count>
CONVOY_DEVICE void pin_registers(Sum (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {  // NOLINT(modernize-loop-convert): nvcc does not always unroll a long range
    if constexpr (std::is_integral_v<Sum>) {
      asm volatile("" : "+r"(sums[i])::"memory");
    } else {
      asm volatile("" : "+f"(sums[i])::"memory");
    }
  }
}

// NOLINTEND(bugprone-branch-clone)

// A whole warpgroup gives registers back, or takes them.
template <int Registers>
CONVOY_DEVICE void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
CONVOY_DEVICE void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

CONVOY_END_PER_FILE
