#include <cmath>
#include <string>

#include "tests/support/gradient_harness.hpp"
#include "tests/support/small_gpu.hpp"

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
  const std::int64_t stride = taps < 7 ? pick(random, {1, 1, 2}) : 1;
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
  if (seed % 4 != 0) {  // The sliding and flat kernels take outputs and residuals of the input's own kind only.
    Storage like_x;
    like_x.type = type;
    like_x.layout = c.x.layout;
    if (detail::operand_type(c.y.type) != type) c.y = like_x;
    if (c.epilogue.residual_before) c.epilogue.residual_before = like_x;
    if (c.epilogue.residual_after) c.epilogue.residual_after = like_x;
  }
  return c;
}

/// Keeps y and the residuals of x's own kind, which the kernels for common layers need.
void vary_flip_bytes_and_epilogue(Case& c, int seed) {
  c.movement.flip = seed % 5 < 2;
  if (is_integer(c.x.type) && seed / 4 % 2 == 0) c.x.type = DataType::uint8;
  if (is_integer(c.x.type)) c.x.quantization.zero_point = seed % 5 + (c.x.type == DataType::uint8 ? 121 : 0);
  if (seed % 7 < 4) c.epilogue.bias = c.epilogue.scale = DataType::fp32;
  if (seed % 7 < 3) c.epilogue.activation = seed % 7 == 0 ? Activation::silu : Activation::clamp;
  if (seed % 7 == 1) c.epilogue.residual_before = c.y;
  if (seed % 7 == 2) c.epilogue.residual_after = c.y;
}

/// Each of the first channels has one NaN or infinity: in a corner, at an edge, or in the middle.
Array ones_with_non_finite_edges(const Index& extents) {
  Array x(extents, 1);
  x[{0, 0, 0, 0}] = NAN;
  x[{1, 1, extents[2] - 1, extents[3] - 1}] = HUGE_VAL;
  x[{0, 2, 1, extents[3] - 1}] = NAN;
  x[{0, 3, extents[2] / 2, extents[3] / 2}] = -HUGE_VAL;
  return x;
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
      EXPECT_GE(takers_[pass]["depthwise_small"], cases_ / 10) << "pass " << pass;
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

TEST_F(Depthwise, NchwRowsOfWholeVectorsSlideInEveryType) {
  for (const Case& layer : {Case({2, 6, 13, 24}, {6, 1, 3, 3}, 1, 1), Case({2, 6, 13, 40}, {12, 1, 3, 3}, 2, 1),
                            Case({1, 5, 9, 8}, {5, 1, 5, 5}, 1, 2), Case({3, 7, 11, 32}, {7, 1, 3, 3}, 1, 1)}) {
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

TEST_F(Depthwise, RandomVolumesNeedNoPass) {
  SmallGpu without_passes(SmallGpu::Age::same);
  CaseLimits limits;
  limits.most_inputs = 1;
  limits.most_outputs = 2;
  limits.groups = 12;
  const int count = scaled_count(80);
  int taken = 0;
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    const Case c = in_random_rank(random_case(seed, kOperandTypes.at(seed % 4), limits));
    Takers takers;
    check_case(without_passes, seed % 3 == 0 ? c.backward_data() : c, takers, "depthwise_tiled");
    taken += takers.empty() ? 0 : 1;
  }
  EXPECT_GE(taken, count / 2);
}

TEST_F(Depthwise, CubesSlide) {
  SmallGpu without_passes(SmallGpu::Age::same);
  for (int seed = 0; seed < scaled_count(36) && !HasFailure(); ++seed) {
    const bool is_planar = seed % 4 == 3, is_gradient = seed % 5 == 2;
    const std::int64_t stride = is_planar || is_gradient ? 1 : 1 + seed / 2 % 2;
    Case c({2, 6, 5 + seed % 7, is_planar ? 16 : 3 + seed % 17}, {6, 1, 3, 3}, stride, 1);
    c.movement.groups = 6;
    c.set_depth({5, 3, is_gradient ? 1 : 1 + seed / 3 % 2, seed % 7 == 0 ? 2 : 1, seed % 3, seed % 2});
    c = c.as(kOperandTypes.at(seed % 3), is_planar ? NCHW : NHWC);
    c.seed = seed;
    if (seed % 2 == 0) c.epilogue.residual_after = c.y;
    Takers takers;
    check_case(without_passes, is_gradient ? c.backward_data() : c, takers, "depthwise_sliding");
    EXPECT_FALSE(takers.empty()) << c;
  }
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

TEST_F(Depthwise, ANonFiniteInputReachesOnlyTheOutputsAndTapsThatMeetIt) {
  for (const Case& shape : {Case({2, 8, 9, 16}, {8, 1, 7, 7}, 1, 3), Case({2, 8, 10, 13}, {8, 1, 3, 3}, 1, 1),
                            Case({2, 8, 12, 14}, {8, 1, 5, 5}, 2, 2), Case({2, 8, 10, 16}, {16, 1, 3, 3}, 2, 0)}) {
    for (const Layout layout : {NCHW, NHWC}) {
      const Case forward = shape.as(DataType::fp16, layout);
      Takers takers;
      for (const Case& c : {forward, forward.backward_data()}) {
        Given given;
        given.x = ones_with_non_finite_edges(c.x_extents);
        given.w.emplace(c.w_extents, 1);
        Instance instance(gpu(), c, Data::small_integers, given);
        check_instance(gpu(), instance, takers, "depthwise");
      }
      check_gradient(gpu(), {forward, {}, false, 1, ones_with_non_finite_edges(forward.x_extents)}, takers,
                     "depthwise");
      EXPECT_EQ(takers["depthwise_banded"], has_tensor_cores(DataType::fp16) ? 3 : 0);
      EXPECT_GE(takers["depthwise_sliding"], layout == NHWC ? 2 : 0);
      const bool has_diagonal = layout == NHWC && shape.w_extents[2] > 3 && has_tensor_cores(DataType::fp16);
      EXPECT_GE(takers["depthwise_diagonal"], has_diagonal ? 2 : 0);
    }
  }
}

TEST_F(Depthwise, PackedPlanesOfAnySizeAndAlignment) {
  const int count = scaled_count(90);
  for (int seed = 0; seed < count; ++seed) {
    Random random(seed);
    const bool is_1d = seed % 3 == 0;
    const std::int64_t taps = is_1d ? uniform(random, 1, 14) : pick(random, {3, 5});
    const std::int64_t channels = uniform(random, 1, pick(random, {3, 40}));
    const std::int64_t side = pick(random, {5, 20, channels > 3 ? 20 : 150});
    Case c = Case({uniform(random, 1, 3), channels, is_1d ? 1 : taps + uniform(random, 0, side),
                   taps + uniform(random, 0, is_1d ? side * 60 : side)},
                  {channels, 1, is_1d ? 1 : taps, taps}, uniform(random, 1, is_1d ? 3 : 2))
                 .as(kOperandTypes[static_cast<std::size_t>(seed) % kOperandTypes.size()], NCHW);
    c.movement.groups = channels;
    c.movement.pad_before = {is_1d ? 0 : uniform(random, 0, taps), uniform(random, 0, taps)};
    c.movement.pad_after = {is_1d ? 0 : uniform(random, 0, taps), uniform(random, 0, taps)};
    c.x.offset = uniform(random, 0, 7);
    if (is_integer(c.x.type)) c.x.quantization.zero_point = seed % 5;
    if (seed % 5 == 0) c.y.offset = 1;
    if (seed % 7 < 4) c.epilogue.bias = c.epilogue.scale = DataType::fp32;
    if (seed % 7 < 3) c.epilogue.activation = seed % 7 == 0 ? Activation::silu : Activation::clamp;
    if (seed % 7 == 1) c.epilogue.residual_before = c.y;
    check(c);
  }
  EXPECT_EQ(taken_by("depthwise_flat", Pass::forward), count);
  EXPECT_GE(taken_by("depthwise_flat", Pass::backward_data), count / 4);
}

TEST_F(Depthwise, RandomUnrolledLines) {
  const int count = scaled_count(120);
  int unstrided = 0;
  for (int seed = 0; seed < count; ++seed) {
    Random random(seed);
    const std::int64_t taps = pick(random, {3, 3, 5}), channels = 4 * uniform(random, 1, pick(random, {3, 45}));
    Case c = Case({uniform(random, 1, 5), channels, 2 * taps + uniform(random, 0, 12), taps + uniform(random, 0, 12)},
                  {channels, 1, taps, taps})
                 .as(kOperandTypes[static_cast<std::size_t>(seed) % kOperandTypes.size()], NHWC);
    Movement& m = c.movement;
    if (seed % 3 == 0) m.stride = {uniform(random, 1, 3), taps == 3 ? uniform(random, 1, 2) : 1};
    unstrided += m.stride[0] * m.stride[1] == 1 ? 1 : 0;
    m.dilation = {uniform(random, 1, 2), 1};
    m.pad_before = {uniform(random, 0, taps), uniform(random, 0, taps)};
    m.pad_after = {uniform(random, 0, taps), uniform(random, 0, taps)};
    vary_flip_bytes_and_epilogue(c, seed);
    check(c);
  }
  EXPECT_EQ(taken_by("depthwise_unrolled", Pass::forward), count);
  EXPECT_EQ(taken_by("depthwise_unrolled", Pass::backward_data), unstrided);
  EXPECT_GE(taken_by("depthwise_unrolled", Pass::backward_filter), count / 2);
}

// The last band is partly empty, and a thread has several lines, with and without a second pass.
TEST_F(Depthwise, EveryBandAndSplitOfTheUnrolledGradient) {
  for (const DataType type : {DataType::fp32, DataType::fp16, DataType::bf16}) {
    for (const auto& [taps, stride] : {std::pair{3, 1}, std::pair{3, 2}, std::pair{5, 1}}) {
      const Case c = Case({21, 148, 17, 21}, {148, 1, taps, taps}, stride, taps / 2).as(type, NHWC);
      Takers takers = check_gradient_configurations(gpu(), {c, DataType::fp32, stride == 2}, "depthwise_unrolled");
      EXPECT_GE(takers["depthwise_unrolled"], 7) << c;
    }
  }
}

TEST_F(Depthwise, RandomDiagonalMmas) {
  if (!has_tensor_cores(DataType::bf16)) GTEST_SKIP() << "the GPU has no tensor cores for every type";
  const int count = scaled_count(120);
  int unstrided = 0, floating = 0;
  for (int seed = 0; seed < count; ++seed) {
    Random random(seed);
    const std::int64_t taps = pick(random, {5, 7}), stride = pick(random, {1, 1, 2});
    const std::int64_t channels = 4 * uniform(random, 1, pick(random, {5, 40}));
    const DataType type = std::array{DataType::fp16, DataType::bf16, DataType::int8}.at(seed % 3);
    Case c = Case({uniform(random, 1, 5), channels, uniform(random, 1, 24), uniform(random, 1, pick(random, {9, 50}))},
                  {channels, 1, taps, taps}, stride, taps / 2)
                 .as(type, type == DataType::int8 && channels % 32 == 0 ? NCHW_VECT_C32 : NHWC);
    c.w.filter_layout = KRSC;
    Movement& m = c.movement;
    if (seed % 2 == 0 && std::min(c.x_extents[2], c.x_extents[3]) >= taps) {
      m.pad_before = {uniform(random, 0, taps + 1), uniform(random, 0, taps + 1)};
      m.pad_after = {uniform(random, 0, taps + 1), uniform(random, 0, taps + 1)};
    }
    vary_flip_bytes_and_epilogue(c, seed);
    unstrided += stride == 1 ? 1 : 0;
    floating += is_integer(type) ? 0 : 1;
    check(c);
  }
  EXPECT_EQ(taken_by("depthwise_diagonal", Pass::forward), count);
  EXPECT_EQ(taken_by("depthwise_diagonal", Pass::backward_data), unstrided);
  EXPECT_EQ(taken_by("depthwise_diagonal", Pass::backward_filter), floating);
}

// The last band and the last tile are partly empty. In the first layer there are many strips, and in the second a block
// has several items.
TEST_F(Depthwise, EveryBlockAndStripOfTheDiagonalKernels) {
  for (const Index& x : {Index{3, 88, 37, 21}, Index{171, 264, 3, 9}}) {
    for (const auto& [taps, stride] : {std::pair{5, 2}, std::pair{7, 1}}) {
      const Case c = Case(x, {x[1], 1, taps, taps}, stride, taps / 2).as(DataType::fp16, NHWC);
      if (!has_tensor_cores(c.x.type)) GTEST_SKIP() << "the GPU has no tensor cores";
      EXPECT_GE(check_configurations(gpu(), c, "depthwise_diagonal"), 4) << c;
      EXPECT_GE(check_configurations(gpu(), c.as(DataType::int8, NHWC), "depthwise_diagonal"), 4) << c;
      Takers takers = check_gradient_configurations(gpu(), {c, DataType::fp32, stride == 2}, "depthwise_diagonal");
      EXPECT_GE(takers["depthwise_diagonal"], 4) << c;
    }
  }
}

TEST_F(Depthwise, FiltersOfOneTap) {
  for (const std::int64_t stride : {1, 2, 3})
    check_in_each_format(Case({3, 24, 19, 22}, {24, 1, 1, 1}, stride, stride - 1));
  EXPECT_EQ(taken_by("depthwise_short_rows", Pass::forward), 18);
  EXPECT_EQ(taken_by("depthwise_short_rows", Pass::backward_data), 18);
}

TEST_F(Depthwise, FiveByFiveWithStrideTwoSlidesInEveryPass) {
  for (const DataType type : {DataType::fp32, DataType::fp16}) {
    for (const std::int64_t padding : {1, 2}) check(Case({2, 24, 21, 30}, {24, 1, 5, 5}, 2, padding).as(type, NHWC));
  }
  for (const Pass pass : {Pass::forward, Pass::backward_data, Pass::backward_filter})
    EXPECT_EQ(taken_by("depthwise_sliding", pass), 4);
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
