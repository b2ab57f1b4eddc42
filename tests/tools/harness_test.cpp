// The harness is only worth trusting if it fails on the faults that it is there for.
#include <gtest/gtest-spi.h>

#include "tests/support/instance.hpp"

namespace convoy::test {
namespace {

TEST(Reference, MatchesASumWorkedOutByHand) {
  Array x({1, 1, 2, 3});
  x.values = {1, 2, 3, 4, 5, 6};
  Array w({1, 1, 1, 2});
  w.values = {10, 1};
  Movement movement;
  movement.stride = {1, 2};
  movement.pad_before = {0, 1};
  EXPECT_EQ(convolve(x, w, movement).values, (std::vector<double>{1, 23, 4, 56}));
  movement.flip = true;
  EXPECT_EQ(convolve(x, w, movement).values, (std::vector<double>{10, 32, 40, 65}));
}

TEST(Harness, NoticesAnUnwrittenOrSlightlyWrongOutput) {
  for (const Data data : {Data::small_integers, Data::random}) {
    Instance instance(cpu(), Case({1, 3, 8, 8}, {4, 3, 3, 3}), data);
    EXPECT_FALSE(instance.output_is_right());
    Array y = instance.expected();
    instance.output().write(y);
    EXPECT_TRUE(instance.output_is_right());
    y.values[17] = round_to(DataType::fp32, y.values[17] + 1e-4);
    instance.output().write(y);
    EXPECT_FALSE(instance.output_is_right());
  }
}

TEST(Harness, NoticesAWriteBesideTheOutput) {
  Storage slice;
  slice.gaps = {0, 0, 0, 1};
  Buffer buffer(cpu(), Buffer::Kind::tensor, slice, {1, 1, 2, 2});
  auto* const floats = static_cast<float*>(buffer.data());
  floats[2] = 0;
  EXPECT_NONFATAL_FAILURE(static_cast<void>(buffer.read_output()), "between the elements");
  buffer.poison();
  floats[5] = 0;
  EXPECT_NONFATAL_FAILURE(static_cast<void>(buffer.read_output()), "after the buffer");
}

}  // namespace
}  // namespace convoy::test
