#include "convoy/core/convert.hpp"

#include <cmath>
#include <limits>

#include <gtest/gtest.h>

#include "tests/support/array.hpp"

namespace convoy::test {
namespace {

double value_of(DataType type, std::uint16_t bits) { return decode(type, reinterpret_cast<unsigned char*>(&bits)); }

bool same(double a, double b) { return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b); }

TEST(Convert, TheTestsOwnFormatsMatchKnownEncodings) {
  EXPECT_EQ(value_of(DataType::fp16, 0x3c00), 1);
  EXPECT_EQ(value_of(DataType::fp16, 0xfbff), -65504);
  EXPECT_EQ(value_of(DataType::fp16, 0x0001), 0x1p-24);
  EXPECT_EQ(value_of(DataType::bf16, 0x4049), 3.140625);
  EXPECT_EQ(round_to(DataType::fp16, 2049), 2048);
  EXPECT_EQ(round_to(DataType::fp16, 65520), HUGE_VAL);
}

TEST(Convert, WidensEvery16BitValueExactly) {
  for (int i = 0; i < 0x10000; ++i) {
    const auto bits = static_cast<std::uint16_t>(i);
    ASSERT_TRUE(same(to_float(Half{bits}), value_of(DataType::fp16, bits))) << i;
    ASSERT_TRUE(same(to_float(BFloat16{bits}), value_of(DataType::bf16, bits))) << i;
  }
}

TEST(Convert, NarrowsToNearestAtAndAroundEveryTie) {
  for (std::uint32_t high = 0; high < 1U << 20; ++high) {
    for (const std::uint32_t low : {0U, 1U, 0xfffU}) {
      const auto value = detail::bit_cast<float>(high << 12 | low);
      ASSERT_TRUE(same(to_float(to_half(value)), round_to(DataType::fp16, value))) << value;
      ASSERT_TRUE(same(to_float(to_bfloat16(value)), round_to(DataType::bf16, value))) << value;
    }
  }
}

TEST(Convert, QuantizingRoundsTiesToEvenBeforeItAddsTheZeroPoint) {
  const auto quantize = [](float value) { return detail::quantize(value, {2, 3}, DataType::int8); };
  EXPECT_EQ(quantize(1), 3);
  EXPECT_EQ(quantize(3), 5);
  EXPECT_EQ(quantize(-1), 3);
  EXPECT_EQ(quantize(1e30F), 127);
  EXPECT_EQ(quantize(-std::numeric_limits<float>::infinity()), -128);
  EXPECT_EQ(quantize(std::numeric_limits<float>::quiet_NaN()), 3);
  EXPECT_EQ(detail::quantize(3e9F, {}, DataType::int32), INT32_MAX);
}

}  // namespace
}  // namespace convoy::test
