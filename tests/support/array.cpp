#include "tests/support/array.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace convoy::test {
namespace {

struct FloatFormat {
  int fraction_bits, exponent_bits;

  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] std::uint32_t top_exponent() const { return (1U << exponent_bits) - 1; }

  /// Of the binade that holds the value; subnormal numbers share the lowest normal one.
  [[nodiscard]] int exponent_of(double value) const {
    return std::max(value == 0 ? -1000 : std::ilogb(value), 1 - bias());
  }
};

FloatFormat format_of(DataType type) {
  if (type == DataType::fp16) return {10, 5};
  if (type == DataType::e4m3) return {3, 4};
  if (type == DataType::e5m2) return {2, 5};
  return type == DataType::bf16 ? FloatFormat{7, 8} : FloatFormat{23, 8};
}

}  // namespace

double epsilon_of(DataType type) { return is_integer(type) ? 0 : std::ldexp(1, -format_of(type).fraction_bits); }

double round_to(DataType type, double value) {
  if (type == DataType::int8) return std::clamp(std::nearbyint(value), -128.0, 127.0);
  if (type == DataType::uint8) return std::clamp(std::nearbyint(value), 0.0, 255.0);
  if (type == DataType::int32) return std::clamp(std::nearbyint(value), -2147483648.0, 2147483647.0);
  if (is_fp8(type))
    value = type == DataType::e4m3 ? std::clamp(value, -448.0, 448.0) : std::clamp(value, -57344.0, 57344.0);
  if (!std::isfinite(value)) return value;
  const FloatFormat format = format_of(type);
  const double step = std::ldexp(1, format.exponent_of(value) - format.fraction_bits);
  const double rounded = std::nearbyint(value / step) * step;
  return !is_fp8(type) && format.exponent_of(rounded) > format.bias() ? std::copysign(HUGE_VAL, value) : rounded;
}

void encode(DataType type, double value, unsigned char* bytes) {
  std::uint32_t bits = 0;
  if (is_integer(type)) {
    bits = static_cast<std::uint32_t>(static_cast<std::int64_t>(value));
  } else {
    const FloatFormat format = format_of(type);
    if (std::isfinite(value)) {
      // The hidden bit of a normal number carries into the exponent field, which is why that starts one lower.
      const int exponent = format.exponent_of(value);
      bits = (static_cast<std::uint32_t>(exponent + format.bias() - 1) << format.fraction_bits) +
             static_cast<std::uint32_t>(std::ldexp(std::fabs(value), format.fraction_bits - exponent));
    } else {
      bits = format.top_exponent() << format.fraction_bits | (std::isnan(value) ? (1U << format.fraction_bits) - 1 : 0);
    }
    if (std::signbit(value)) bits |= 1U << (format.fraction_bits + format.exponent_bits);
  }
  std::memcpy(bytes, &bits, static_cast<std::size_t>(size_of(type)));
}

double decode(DataType type, const unsigned char* bytes) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, bytes, static_cast<std::size_t>(size_of(type)));
  if (type == DataType::uint8) return bits;
  if (type == DataType::int8) return static_cast<std::int8_t>(bits);
  if (type == DataType::int32) return static_cast<std::int32_t>(bits);
  const FloatFormat format = format_of(type);
  const std::uint32_t fraction = bits & ((1U << format.fraction_bits) - 1);
  const std::uint32_t exponent = bits >> format.fraction_bits & format.top_exponent();
  double magnitude = fraction == 0 ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  if (exponent != format.top_exponent() || (type == DataType::e4m3 && fraction != 7)) {
    magnitude = std::ldexp(fraction + (exponent > 0 ? 1U << format.fraction_bits : 0),
                           static_cast<int>(std::max(exponent, 1U)) - format.bias() - format.fraction_bits);
  }
  return (bits >> (format.fraction_bits + format.exponent_bits) & 1) != 0 ? -magnitude : magnitude;
}

}  // namespace convoy::test
