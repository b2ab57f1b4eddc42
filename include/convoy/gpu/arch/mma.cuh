// One warp's tensor-core product: a 16 x 8 block of sums gains A (16 rows) times B (8 columns), 32 bytes deep.
//
// With g = lane / 4 and t = lane % 4, and the depth counted in words, the fragments are the same for every type:
//   a = {A[g][t], A[g + 8][t], A[g][t + 4], A[g + 8][t + 4]}      b = {B[g][t], B[g][t + 4]}
//   the sums are those of rows g and g + 8 with columns 2t and 2t + 1.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/device.hpp"
#include "convoy/gpu/arch/vector.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Whether any architecture being compiled has these instructions for T.
template <class T>
inline constexpr bool kMayHaveTensorCores = is_compiled_for(is_one_of<T, Half, std::int8_t> ? 750 : 800, INT32_MAX);

/// What these instructions reach of a Hopper GPU's peak, which takes wgmma.
inline constexpr double kMmaShareOfPeak = 0.6;

/// What they reach of one of the device's peak rates. Up to 2048 FP16 operations a clock, that is all of it.
inline double mma_rate(const Device& device, double peak) {
  const bool is_wide = device.tensor_fp16_rate > 3000 * device.multiprocessors * device.clock_hz;
  return is_wide ? kMmaShareOfPeak * peak : peak;
}

#define CONVOY_MMA(instruction, sum)                                                 \
  asm(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(top_left), sum(top_right), sum(bottom_left), sum(bottom_right)           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/// T is Half, BFloat16, int8_t, or float for TF32.
template <class T, class Sum>
CONVOY_DEVICE void mma([[maybe_unused]] const Words<4>& a, [[maybe_unused]] const Words<2>& b,
                       [[maybe_unused]] Sum& top_left, [[maybe_unused]] Sum& top_right,
                       [[maybe_unused]] Sum& bottom_left, [[maybe_unused]] Sum& bottom_right) {
#if CONVOY_ARCH >= 800
  if constexpr (std::is_same_v<T, Half>) {
    CONVOY_MMA("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    CONVOY_MMA("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (std::is_same_v<T, float>) {
    CONVOY_MMA("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  } else {
    CONVOY_MMA("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", "+r");
  }
#elif CONVOY_ARCH >= 750  // Turing's instructions are half as deep, and for INT8 half as tall.
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if constexpr (std::is_same_v<T, Half>) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(top_left), "+f"(top_right), "+f"(bottom_left), "+f"(bottom_right)
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    } else if constexpr (std::is_same_v<T, std::int8_t>) {
      asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%4}, {%6}, {%0, %1};\n\t"
          "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2, %3}, {%5}, {%6}, {%2, %3};"
          : "+r"(top_left), "+r"(top_right), "+r"(bottom_left), "+r"(bottom_right)
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    }
  }
#endif
}

#undef CONVOY_MMA

/// As mma<Half>(), with the four sums in FP16.
CONVOY_DEVICE void mma_with_fp16_sums([[maybe_unused]] const Words<4>& a, [[maybe_unused]] const Words<2>& b,
                                      [[maybe_unused]] Words<2>& sums) {
#if CONVOY_ARCH >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
      : "+r"(sums[0]), "+r"(sums[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#elif CONVOY_ARCH >= 750
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
        : "+r"(sums[0]), "+r"(sums[1])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#endif
}

CONVOY_END_PER_FILE
