#include "convoy/core/overlap.hpp"

#include <set>

#include <gtest/gtest.h>

#include "tests/support/array.hpp"

namespace convoy::test {
namespace {

TensorDesc random_tensor(Random& random) {
  const auto draw = [&](int least, int most) {
    return Shape2d{uniform(random, least, most), uniform(random, least, most), uniform(random, least, most),
                   uniform(random, least, most)};
  };
  return {pick(random, {DataType::int8, DataType::fp16}), pick(random, {NCHW, NCHW, NCHW_VECT_C4}), draw(1, 3),
          draw(0, 40)};
}

std::multiset<std::int64_t> bytes_of(const TensorDesc& t, std::int64_t start) {
  std::multiset<std::int64_t> bytes;
  const Index extents{t.shape.n(), (t.shape.c() + t.lanes - 1) / t.lanes, t.shape.h(), t.shape.w()};
  const std::int64_t size = size_of(t.type);
  for_each_index(extents, [&](const Index& i) {
    const std::int64_t element = i[0] * t.strides[0] + i[1] * t.strides[1] + i[2] * t.strides[2] + i[3] * t.strides[3];
    for (std::int64_t byte = 0; byte < t.lanes * size; ++byte) bytes.insert(start + element * size + byte);
  });
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  Random random(1);
  const std::array<char, 200> memory{};
  int overlapping = 0;
  for (int trial = 0; trial < 10000; ++trial) {
    const TensorDesc a = random_tensor(random);
    const TensorDesc b = random_tensor(random);
    const std::int64_t b_start = uniform(random, 0, 199);
    const auto a_bytes = bytes_of(a, 100);
    const auto b_bytes = bytes_of(b, b_start);
    const bool shared = std::any_of(b_bytes.begin(), b_bytes.end(), [&](auto byte) { return a_bytes.count(byte) > 0; });
    ASSERT_EQ(detail::overlap(a, &memory[100], b, memory.data() + b_start), shared) << trial;
    ASSERT_EQ(detail::overlaps_itself(a), std::adjacent_find(a_bytes.begin(), a_bytes.end()) != a_bytes.end()) << trial;
    overlapping += shared ? 1 : 0;
  }
  EXPECT_GT(overlapping, 2000);
  EXPECT_LT(overlapping, 8000);
}

TEST(Overlap, LargeInterleavedSlicesAreToldApart) {
  const TensorDesc whole(DataType::int8, NHWC, {512, 96, 2048, 2048});
  const TensorDesc slice(DataType::int8, NHWC, {512, 48, 2048, 2048}, whole.strides);
  const TensorDesc halved(DataType::int8, NHWC, {512, 48, 1024, 1024}, Strides2d{whole.strides.n(), 1, 1024 * 96, 96});
  const std::array<char, 96> start{};
  EXPECT_FALSE(detail::overlap(slice, start.data(), slice, &start[48]));
  EXPECT_FALSE(detail::overlap(halved, start.data(), slice, &start[48]));
  EXPECT_TRUE(detail::overlap(slice, start.data(), slice, &start[47]));
  EXPECT_TRUE(detail::overlap(slice, start.data(), slice, &start[49]));
  EXPECT_FALSE(detail::overlaps_itself(slice));
}

}  // namespace
}  // namespace convoy::test
