// FP32 products on TF32 tensor cores (Ootomo and Yokota, arXiv 2203.03341). Each operand is split into a high and a low
// part, and three products stand in for the four. A tensor core truncates its sums, so each short sum starts from zero
// there and joins the long one in an ordinary addition, which rounds.
#pragma once

#include <cstdint>

#include "convoy/core/accumulation.hpp"
#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/arch/mma.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline Status check_compensated_products(const Request& request) {
  if (!allows(request.options.math, Math::standard)) return unsupported("the math mode allows direct sums only");
  // A very short direct sum has next to no error, and the bound is a multiple of that.
  constexpr std::int64_t kFewestProducts = 24;
  if (reduction_length(request.problem) >= kFewestProducts) return {};
  return unsupported("a sum of under ", kFewestProducts, " products would miss the error bound");
}

template <int Count>
struct SplitWords {
  Words<Count> high, low;
};

/// What the tensor core reads of a number, since it ignores the last 13 bits. Cutting them cannot overflow.
CONVOY_DEVICE float high_part(std::uint32_t bits) { return __uint_as_float(bits & ~0x1fffU); }

/// Splits an MMA's `b`. The low part has to keep a NaN, because the high part of one may read as an infinity. An
/// infinity's low part is a NaN too.
template <int Count>
CONVOY_DEVICE SplitWords<Count> split_b(const Words<Count>& words) {
  SplitWords<Count> parts{words, {}};
#pragma unroll
  for (int i = 0; i < Count; ++i) parts.low[i] = __float_as_uint(__uint_as_float(words[i]) - high_part(words[i]));
  return parts;
}

/// Splits an MMA's `a`. Both low parts will be cut too, so this one is first raised by about what the two lose on
/// average. That addition rounds toward zero, which stops it at the largest float, and it is not done on the bits,
/// where a carry would turn a NaN into a zero.
CONVOY_DEVICE SplitWords<4> split_a(const Words<4>& words) {
  SplitWords<4> parts = split_b(words);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float raised = __fmaf_rz(__uint_as_float(parts.low[i]), 0x1p-10F, __uint_as_float(words[i]));
    parts.low[i] = __float_as_uint(raised - high_part(words[i]));
  }
  return parts;
}

/// As mma<float>().
CONVOY_DEVICE void compensated_mma(const Words<4>& a, const Words<2>& b, float& top_left, float& top_right,
                                   float& bottom_left, float& bottom_right) {
  const SplitWords<4> a_parts = split_a(a);
  const SplitWords<2> b_parts = split_b(b);
  float sum[4] = {};
  mma<float>(a_parts.low, b_parts.high, sum[0], sum[1], sum[2], sum[3]);
  mma<float>(a_parts.high, b_parts.low, sum[0], sum[1], sum[2], sum[3]);
  mma<float>(a_parts.high, b_parts.high, sum[0], sum[1], sum[2], sum[3]);
  top_left += sum[0];
  top_right += sum[1];
  bottom_left += sum[2];
  bottom_right += sum[3];
}

/// One `a` with several `b`, and `Depth` of each after another. The same term of all the sums is issued together, so
/// that none waits for the one before it. The small terms go first, where truncation costs nothing.
template <int Depth, int Count>
CONVOY_DEVICE void compensated_mma(const SplitWords<4> (&a)[Depth], const SplitWords<2> (&b)[Count][Depth],
                                   float (&sums)[Count][4]) {
#pragma unroll
  for (int term = 0; term < 3; ++term) {
#pragma unroll
    for (int i = 0; i < Depth * Count; ++i) {
      const SplitWords<4>& left = a[i / Count];
      const SplitWords<2>& right = b[i % Count][i / Count];
      float (&sum)[4] = sums[i % Count];
      mma<float>(term == 0 ? left.low : left.high, term == 1 ? right.low : right.high, sum[0], sum[1], sum[2], sum[3]);
    }
  }
}

template <class T, bool Compensated, class... Sum>
CONVOY_DEVICE void multiply_fragments(const Words<4>& a, const Words<2>& b, Sum&... sums) {
  if constexpr (Compensated) {
    compensated_mma(a, b, sums...);
  } else {
    mma<T>(a, b, sums...);
  }
}

/// Whether the device and the math mode allow multiply_fragments().
template <class T, bool Compensated>
Status check_tensor_cores(const Request& request) {
  if (Compensated) {
    CONVOY_TRY(check_compensated_products(request));
  } else if (Traits<T>::kIsFp32 && !allows(request.options.math, Math::tf32)) {
    return unsupported("the math mode forbids TF32");
  }
  return check_has_tensor_cores(request.device, data_type_of<T>);
}

CONVOY_END_PER_FILE
