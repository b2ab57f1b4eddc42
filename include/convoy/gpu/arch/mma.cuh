// One warp's tensor-core product: a 16 x 8 block of sums gains A (16 rows) times B (8 columns), 32 bytes deep.
//
// With g = lane / 4 and t = lane % 4, and the depth counted in words, the fragments are the same for every type:
//   a = {A[g][t], A[g + 8][t], A[g][t + 4], A[g + 8][t + 4]}      b = {B[g][t], B[g][t + 4]}
//   the sums are those of rows g and g + 8 with columns 2t and 2t + 1.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/device.hpp"
#include "convoy/core/status.hpp"
#include "convoy/gpu/arch/fp8.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Whether any architecture being compiled has these instructions for T.
template <class T>
inline constexpr bool kMayHaveTensorCores =
    is_compiled_for(is_one_of<T, Half, std::int8_t, E4M3, E5M2> ? 750 : 800, INT32_MAX);

/// What these instructions reach of a Hopper GPU's peak, which takes wgmma.
inline constexpr double kMmaShareOfPeak = 0.6;

/// What they reach of one of the device's peak rates. Up to 2048 FP16 operations a clock, that is all of it.
inline double mma_rate(const Device& device, double peak) {
  const bool is_wide = device.tensor_fp16_rate > 3000 * device.multiprocessors * device.clock_hz;
  return is_wide ? kMmaShareOfPeak * peak : peak;
}

inline Status check_has_tensor_cores(const Device& device, DataType operand) {
  if (device.tensor_rate(operand) > 0) return {};
  return unsupported("this GPU, as compiled for, has no tensor cores for ", operand);
}

#define CONVOY_MMA(instruction, sum)                                                 \
  asm(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(top_left), sum(top_right), sum(bottom_left), sum(bottom_right)           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

#define CONVOY_SHALLOW_MMA(instruction, sum)                               \
  asm(instruction " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"   \
      : sum(top_left), sum(top_right), sum(bottom_left), sum(bottom_right) \
      : "r"(a[0]), "r"(a[1]), "r"(b))

/// Half as deep, with the first half of each fragment, for 16-bit types and INT8. Turing's for INT8 is half as tall
/// too.
template <class T, class Sum>
CONVOY_DEVICE void shallow_mma([[maybe_unused]] const Words<2>& a, [[maybe_unused]] std::uint32_t b,
                               [[maybe_unused]] Sum& top_left, [[maybe_unused]] Sum& top_right,
                               [[maybe_unused]] Sum& bottom_left, [[maybe_unused]] Sum& bottom_right) {
#if CONVOY_ARCH >= 750
  if constexpr (std::is_same_v<T, Half>) {
    CONVOY_SHALLOW_MMA("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (CONVOY_ARCH >= 800 && std::is_same_v<T, BFloat16>) {
    CONVOY_SHALLOW_MMA("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (CONVOY_ARCH >= 800 && std::is_same_v<T, std::int8_t>) {
    CONVOY_SHALLOW_MMA("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32", "+r");
  } else if constexpr (std::is_same_v<T, std::int8_t>) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%4}, {%6}, {%0, %1};\n\t"
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2, %3}, {%5}, {%6}, {%2, %3};"
        : "+r"(top_left), "+r"(top_right), "+r"(bottom_left), "+r"(bottom_right)
        : "r"(a[0]), "r"(a[1]), "r"(b));
  }
#endif
}

/// The instruction itself, for a type that is not FP8.
template <class T, class Sum>
CONVOY_DEVICE void plain_mma([[maybe_unused]] const Words<4>& a, [[maybe_unused]] const Words<2>& b,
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
#else  // Turing has only the shallow instructions.
#pragma unroll
  for (int half = 0; half < 2; ++half)
    shallow_mma<T>({{a[2 * half], a[2 * half + 1]}}, b[half], top_left, top_right, bottom_left, bottom_right);
#endif
}

/// Ada's instruction, which CUDA 12.4 added, keeps fewer bits of a sum than FP32 has, so it is given none to add to.
/// Hopper has that instruction only as wgmma.
template <class T>
CONVOY_DEVICE void fp8_mma(const Words<4>& a, const Words<2>& b, float (&sums)[4]) {
#if CONVOY_ARCH >= 890 && CONVOY_ARCH != 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
  float top_left = 0, top_right = 0, bottom_left = 0, bottom_right = 0;
  if constexpr (std::is_same_v<T, E4M3>) {
    CONVOY_MMA("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else {
    CONVOY_MMA("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f");
  }
  sums[0] += top_left;
  sums[1] += top_right;
  sums[2] += bottom_left;
  sums[3] += bottom_right;
#else
#pragma unroll
  for (int pair = 0; pair < 2; ++pair) {
    plain_mma<Half>(widen_pairs<E4M3>(a, pair), widen_pairs<T>(b, pair), sums[0], sums[1], sums[2], sums[3]);
  }
#endif
}

#undef CONVOY_MMA
#undef CONVOY_SHALLOW_MMA

/// T is B's type, with float for TF32. A has that of the filter which goes with it.
template <class T, class Sum>
CONVOY_DEVICE void mma(const Words<4>& a, const Words<2>& b, Sum& top_left, Sum& top_right, Sum& bottom_left,
                       Sum& bottom_right) {
  if constexpr (Traits<T>::kIsFp8) {
    float sums[4] = {top_left, top_right, bottom_left, bottom_right};
    fp8_mma<T>(a, b, sums);
    top_left = sums[0];
    top_right = sums[1];
    bottom_left = sums[2];
    bottom_right = sums[3];
  } else {
    plain_mma<T>(a, b, top_left, top_right, bottom_left, bottom_right);
  }
}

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
