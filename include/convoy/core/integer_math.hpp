// Integer helpers. The saturating ones let sizes be computed from unchecked input and judged afterwards.
#pragma once

#include <cstdint>

#include "convoy/core/config.hpp"

namespace convoy::detail {

/// Every valid extent, stride and size in bytes is below this, so a few of them can be added without overflow.
inline constexpr std::int64_t kTooLarge = std::int64_t{1} << 60;

constexpr std::int64_t clamp_size(std::int64_t a) {
  if (a < 0) return 0;
  return a < kTooLarge ? a : kTooLarge;
}

constexpr std::int64_t saturating_add(std::int64_t a, std::int64_t b) {
  return clamp_size(clamp_size(a) + clamp_size(b));
}

constexpr std::int64_t saturating_mul(std::int64_t a, std::int64_t b) {
  if (a <= 0 || b <= 0) return 0;
  if ((a | b) < (std::int64_t{1} << 30)) return a * b;  // Spares the common case a division.
  return a > kTooLarge / b ? kTooLarge : a * b;
}

/// This needs a >= 0 and b > 0.
template <class A, class B>
CONVOY_HOST_DEVICE constexpr auto ceil_div(A a, B b) {
  return a / b + (a % b != 0 ? 1 : 0);
}

template <class A, class B>
CONVOY_HOST_DEVICE constexpr auto round_up(A a, B multiple) {
  return ceil_div(a, multiple) * multiple;
}

/// The smallest size that cuts `extent` into no more pieces than `most` does.
constexpr int balanced(std::int64_t extent, int most) {
  return static_cast<int>(ceil_div(extent, ceil_div(extent, most)));
}

/// The widest access that any kernel makes, and so the most alignment that matters.
inline constexpr int kFullAlignment = 16;

/// The largest power of two, up to kFullAlignment, that divides an address or a stride in bytes.
constexpr int alignment_of(std::uint64_t bytes) {
  const std::uint64_t bits = bytes | kFullAlignment;
  return static_cast<int>(bits & (~bits + 1));
}

inline int alignment_of(const void* pointer) { return alignment_of(reinterpret_cast<std::uintptr_t>(pointer)); }

}  // namespace convoy::detail
