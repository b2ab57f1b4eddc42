// Division by a number known at plan time, as one multiplication and a shift.
#pragma once

#include <cstdint>

#include "convoy/core/convert.hpp"
#include "convoy/gpu/arch/target.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

struct Quotient {
  int quotient;
  int remainder;
};

/// For a divisor of at least 1 and dividends from 0 to 2^31 - 1.
class Divisor {
 public:
  Divisor() = default;

  explicit Divisor(std::int64_t divisor) : divisor_(static_cast<int>(divisor)) {
    if (divisor <= 1) return;
    // The bits in divisor - 1, from a double's exponent. Planners make thousands of these.
    shift_ = static_cast<int>(bit_cast<std::uint64_t>(static_cast<double>(divisor - 1)) >> 52) - 1022;
    const auto excess = static_cast<std::uint64_t>((std::int64_t{1} << shift_) - divisor);
    multiplier_ = static_cast<std::uint32_t>((excess << 32) / static_cast<std::uint64_t>(divisor) + 1);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int value() const { return divisor_; }

  [[nodiscard]] CONVOY_DEVICE Quotient divide(int dividend) const {
    const auto n = static_cast<std::uint32_t>(dividend);
    const auto quotient = static_cast<int>((__umulhi(n, multiplier_) + n) >> shift_);
    return {quotient, dividend - quotient * divisor_};
  }

 private:
  int divisor_ = 1;
  std::uint32_t multiplier_ = 1;
  int shift_ = 0;
};

CONVOY_END_PER_FILE
