#include <cmath>
#include <string>

#include "tests/support/gradient_harness.hpp"

namespace convoy::test {
namespace {

Case dilated(Case c, std::int64_t dilation) {
  c.movement.dilation = {dilation, dilation};
  return c;
}

/// A filter, stride and padding that the sliding kernels have a window for, on channels and columns that fill vectors.
Case random_common_case(int seed, DataType type) {
  CaseLimits limits;
  limits.most_inputs = 1;
  Case c = random_case(seed, type, limits);
  Random random(seed);
  const std::int64_t taps = pick(random, {3, 3, 3, 3, 5, 7});
  const std::int64_t stride = taps == 3 ? pick(random, {1, 1, 2}) : 1;
  const std::int64_t dilation = stride == 1 ? pick(random, {1, 1, 1, 2, 4, 12}) : 1;
  const std::int64_t reach = (taps - 1) * dilation;
  Movement& m = c.movement;
  m.groups = 4 * uniform(random, 1, pick(random, {3, 3, 45}));
  m.stride = {stride, stride};
  m.dilation = {dilation, dilation};
  m.pad_before = m.pad_after = {reach / 2, reach / 2};
  c.x_extents = {uniform(random, 1, 3), m.groups, uniform(random, 1, 30), uniform(random, 1, 20)};
  if (c.x.layout == NCHW) {
    c.x_extents[3] = pick(random, {4, 8, 16, 16}) * uniform(random, 1, 3);
  } else if (seed % 3 == 0) {
    m.pad_before = {uniform(random, 0, reach + 1), uniform(random, 0, reach + 1)};
    m.pad_after = {reach, reach + 1};
  }
  c.w_extents = {m.groups * pick(random, {1, 1, 1, 2, 2, 3}), 1, taps, taps};
  c.x.gaps = {};
  c.x.offset = 0;
  return c;
}

class Depthwise : public OnGpu {
 protected:
  void check(const Case& c) {
    if (HasFailure()) return;
    check_case(gpu(), c, takers_[0], "depthwise");
    check_case(gpu(), c.backward_data(), takers_[1], "depthwise");
    if (!is_integer(c.x.type)) check_gradient(gpu(), random_gradient_of(c), takers_[2], "depthwise");
    ++cases_;
  }

  void check_in_each_format(const Case& c) {
    for (const DataType type : {DataType::fp32, DataType::fp16, DataType::int8}) {
      for (const Layout layout : {NCHW, NHWC}) check(c.as(type, layout));
    }
  }

  void check_random_cases(DataType type) {
    CaseLimits limits;
    limits.most_inputs = 1;
    limits.most_outputs = 3;
    limits.groups = 24;
    limits.rows = limits.columns = 20;
    limits.taps = 11;
    for (int seed = 0; seed < scaled_count(50); ++seed) check(random_case(seed, type, limits));
    for (int seed = 0; seed < scaled_count(100); ++seed) check(random_common_case(seed, type));
    const bool has_bands = type != DataType::fp32 && has_tensor_cores(type);
    for (std::size_t pass = 0; pass < (is_integer(type) ? 2 : 3); ++pass) {
      EXPECT_EQ(takers_[pass]["depthwise_tiled"], cases_) << "pass " << pass;
      EXPECT_GE(takers_[pass]["depthwise_sliding"], cases_ / 10) << "pass " << pass;
      EXPECT_GE(takers_[pass]["depthwise_banded"], has_bands ? cases_ / 2 : 0) << "pass " << pass;
    }
  }

  int taken_by(const std::string& name, Pass pass) { return takers_[static_cast<std::size_t>(pass)][name]; }

  void TearDown() override {
    if (IsSkipped() || HasFailure()) return;
    EXPECT_EQ(takers_[0]["depthwise_tiled"], cases_);
  }

 private:
  std::array<Takers, 3> takers_;  ///< For each pass.
  int cases_ = 0;
};

TEST_F(Depthwise, RandomFp32) { check_random_cases(DataType::fp32); }
TEST_F(Depthwise, RandomFp16) { check_random_cases(DataType::fp16); }
TEST_F(Depthwise, RandomBf16) { check_random_cases(DataType::bf16); }
TEST_F(Depthwise, RandomInt8) { check_random_cases(DataType::int8); }

TEST_F(Depthwise, NchwRowsOfEightAndFourColumnsSlideInEveryType) {
  for (const Case& layer : {Case({2, 6, 13, 24}, {6, 1, 3, 3}, 1, 1), Case({2, 6, 13, 40}, {12, 1, 3, 3}, 2, 1),
                            Case({1, 5, 9, 8}, {5, 1, 5, 5}, 1, 2), Case({3, 7, 11, 28}, {7, 1, 3, 3}, 1, 1)}) {
    for (const DataType type : {DataType::fp32, DataType::fp16, DataType::bf16, DataType::int8})
      check(layer.as(type, NCHW));
    Case shifted = layer.as(DataType::int8, NCHW);
    shifted.x.type = DataType::uint8;
    shifted.x.quantization.zero_point = 121;
    check(shifted);
  }
  EXPECT_EQ(taken_by("depthwise_sliding", Pass::forward), 20);
}

TEST_F(Depthwise, LargeFilters) {
  check_in_each_format(Case({2, 8, 36, 40}, {8, 1, 31, 31}, 1, 15));
  check_in_each_format(Case({3, 40, 7, 7}, {40, 1, 13, 13}, 1, 6));
  EXPECT_EQ(taken_by("depthwise_banded", Pass::forward), 8);
  EXPECT_EQ(taken_by("depthwise_banded", Pass::backward_filter), 4);
}

TEST_F(Depthwise, RandomWideImages) {
  CaseLimits limits;
  limits.batch = 2;
  limits.most_inputs = limits.most_outputs = 1;
  limits.groups = 9;
  limits.rows = 40;
  limits.columns = 150;
  limits.taps = 9;
  limits.stride = limits.dilation = 2;
  const int count = scaled_count(24);
  for (int seed = 0; seed < count; ++seed)
    check(random_case(seed, seed % 3 == 0 ? DataType::int8 : DataType::fp16, limits));
  EXPECT_GE(taken_by("depthwise_banded", Pass::backward_data), count / 2);
}

TEST_F(Depthwise, RandomOneDimension) {
  CaseLimits limits;
  limits.batch = 20;
  limits.most_inputs = 1;
  limits.most_outputs = 2;
  limits.groups = 12;
  limits.columns = 40;
  limits.taps = 9;
  const int count = scaled_count(60);
  for (int seed = 0; seed < count; ++seed) {
    Case c = random_case(seed, kOperandTypes[static_cast<std::size_t>(seed) % kOperandTypes.size()], limits);
    c.x_extents[2] = c.w_extents[2] = 1;
    if (seed % 3 == 0) {
      c.x_extents[3] = 48;
      c.w_extents[3] = 4;
      c.movement.stride[1] = c.movement.dilation[1] = 1;
      c.movement.pad_before[1] = 3;
    }
    c.movement.pad_before[0] = c.movement.pad_after[0] = 0;
    check(c);
  }
  EXPECT_EQ(taken_by("depthwise_short_rows", Pass::forward), count);
  EXPECT_EQ(taken_by("depthwise_short_rows", Pass::backward_data), count);
}

TEST_F(Depthwise, SumsOfBytesBeyondFp32AreExact) {
  struct Extreme {
    int x, zero_point, w;
  };
  for (const auto [x, zero_point, w] : {Extreme{127, -128, 127}, {-128, 0, -128}, {-128, 0, 127}, {-128, 127, 127}}) {
    Case c = Case({1, 4, 36, 36}, {4, 1, 32, 32}).as(DataType::int8, zero_point < 0 ? NHWC : NCHW);
    c.x.quantization.zero_point = zero_point;
    c.y.type = DataType::int32;
    Given given;
    given.x = Array(c.x_extents, x);
    given.w = Array(c.w_extents, w);
    Instance instance(gpu(), c, Data::small_integers, given);
    Takers takers;
    check_instance(gpu(), instance, takers, "depthwise");
    EXPECT_EQ(takers["depthwise_banded"], 1) << c;
  }
}

TEST_F(Depthwise, StrictModeKeepsNanInItsWindows) {
  for (const Layout layout : {NCHW, NHWC}) {
    Case c = Case({2, 8, 9, 16}, {8, 1, 7, 7}, 1, 3).as(DataType::fp16, layout);
    c.math = Math::strict;
    Given given;
    given.x.emplace(c.x_extents, 1)[{0, 3, 4, 7}] = NAN;
    Instance instance(gpu(), c, Data::small_integers, given);
    Takers takers;
    check_instance(gpu(), instance, takers, "depthwise");
    EXPECT_EQ(takers["depthwise_tiled"], 1);
  }
}

TEST_F(Depthwise, LargeDilationsAndStrides) {
  for (const std::int64_t dilation : {12, 36})
    check_in_each_format(dilated(Case({1, 8, 40, 64}, {8, 1, 3, 3}, 1, dilation), dilation));
  check_in_each_format(Case({2, 6, 30, 33}, {12, 1, 2, 3}, 7, 1));
}

TEST_F(Depthwise, OneDimension) {
  Case causal({11, 24, 1, 200}, {24, 1, 1, 4});
  causal.movement.pad_before = {0, 3};
  check_in_each_format(causal);
  for (const Pass pass : {Pass::forward, Pass::backward_data, Pass::backward_filter})
    EXPECT_EQ(taken_by("depthwise_sliding", pass), 4);
  Case upsampling({16, 64, 1, 96}, {64, 1, 1, 6});  // Its data gradient has an output padding of 1.
  upsampling.movement.stride = {1, 3};
  upsampling.movement.pad_before = upsampling.movement.pad_after = {0, 2};
  check_in_each_format(upsampling);
}

TEST_F(Depthwise, ChannelsThatFillNoVector) {
  for (const std::int64_t stride : {1, 2}) {
    for (const std::int64_t multiplier : {1, 3}) {
      check(Case({2, 58, 11, 19}, {58 * multiplier, 1, 3, 3}, stride, 1).as(DataType::fp16, NHWC));
      check(Case({2, 57, 11, 19}, {57 * multiplier, 1, 3, 3}, stride, 1).as(DataType::fp32, NHWC));
    }
  }
  EXPECT_EQ(taken_by("depthwise_sliding", Pass::forward), 8);
  EXPECT_EQ(taken_by("depthwise_sliding", Pass::backward_filter), 8);
}

TEST_F(Depthwise, ManyChannels) {
  for (const Layout layout : {NCHW, NHWC})
    check(Case({1, 65536, 1, 8}, {65536, 1, 3, 3}, 1, 1).as(DataType::fp16, layout));
}

TEST_F(Depthwise, MoreItemsThanWorkers) {
  check(Case({300, 256, 2, 13}, {256, 1, 3, 3}, 1, 1).as(DataType::fp32, NHWC));
}

TEST_F(Depthwise, MoreTilesThanBlocks) {
  check(Case({24, 1700, 3, 2}, {1700, 1, 3, 1}, 1, 1).as(DataType::fp16, NHWC));
}

TEST_F(Depthwise, BytesInGroupsOfLanes) {
  for (const Layout layout : {NCHW_VECT_C4, NCHW_VECT_C32}) {
    Case c = Case({2, 38, 9, 16}, {38, 1, 3, 3}, 1, 1).as(DataType::int8, layout);
    c.epilogue.scale = c.epilogue.bias = DataType::fp32;
    check(c);
  }
}

}  // namespace
}  // namespace convoy::test
