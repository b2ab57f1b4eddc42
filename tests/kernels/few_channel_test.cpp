#include <cmath>

#include "tests/support/gradient_harness.hpp"

namespace convoy::test {
namespace {

class FewChannel : public OnGpu {
 protected:
  static void check(const Case& c) {
    if (HasFailure()) return;
    Takers takers;
    check_case(gpu(), c, takers, "few_channel");
    const bool may_use_tensor_cores = c.x.type != DataType::fp32 || c.math == Math::tf32;
    EXPECT_EQ(takers[may_use_tensor_cores && has_tensor_cores(c.x.type) ? "few_channel_mma" : "few_channel_fma"], 1)
        << c;
  }

  static void check_unfolded(const Case& c) {
    if (HasFailure()) return;
    Takers takers;
    check_case(gpu(), c, takers, "few_channel_unfolded");
    EXPECT_EQ(takers["few_channel_unfolded"], 1) << c;
  }

  static void check_unfolded(const GradientCase& c) {
    if (HasFailure()) return;
    Takers takers;
    check_gradient(gpu(), c, takers, "few_channel_unfolded");
    EXPECT_EQ(takers["few_channel_unfolded"], 1) << c.forward;
  }

  static void check_random_cases(DataType type) {
    CaseLimits limits;
    limits.most_inputs = 4;
    limits.most_outputs = 100;
    limits.groups = 1;
    limits.rows = 20;
    limits.columns = 70;
    limits.taps = 8;
    limits.stride = 5;
    limits.odd_filter_types = false;
    for (int seed = 0; seed < scaled_count(100); ++seed) {
      Case c = random_case(seed, type, limits);
      if (seed % 2 == 0) c.math = Math::tf32;
      check(c);
    }
  }
};

TEST_F(FewChannel, RandomFp32) { check_random_cases(DataType::fp32); }
TEST_F(FewChannel, RandomFp16) { check_random_cases(DataType::fp16); }
TEST_F(FewChannel, RandomInt8) { check_random_cases(DataType::int8); }
TEST_F(FewChannel, RandomBf16) { check_random_cases(DataType::bf16); }

TEST_F(FewChannel, TheBenchmarksLayersOnSmallerImages) {
  const auto layers = dev::read_shape_table(CONVOY_SOURCE_DIR "/bench/shapes/stems.csv");
  for (dev::Layer layer : *layers) {
    layer.x = {2, layer.x.c(), 37, std::min<std::int64_t>(layer.x.w(), 256)};
    for (const DataType type : {DataType::fp32, DataType::fp16, DataType::int8}) {
      for (const Layout layout : {NCHW, NHWC, NCHW_VECT_C4}) check(Case(layer).as(type, layout));
    }
  }
}

// Those of the operands' type are read in vectors, along whichever side of a block is contiguous.
TEST_F(FewChannel, AlignedResidualsInEveryLayout) {
  int seed = 0;
  for (const Case& geometry : {Case({2, 3, 9, 40}, {36, 3, 3, 3}, 1, 1), Case({2, 3, 9, 21}, {36, 3, 3, 3}, 1, 1),
                               Case({1, 2, 5, 16}, {34, 2, 3, 3}, 1, 1)}) {
    for (const DataType type : kOperandTypes) {
      for (const Layout layout : {NCHW, NHWC, NCHW_VECT_C4}) {
        for (int addends = 1; addends < 8; ++addends) {
          Case c = geometry.as(type, layout);
          c.epilogue.bias = DataType::fp32;
          c.epilogue.activation =
              std::array{Activation::identity, Activation::clamp, Activation::leaky_relu}[++seed % 3];
          if (seed % 2 == 0) c.epilogue.upper = HUGE_VALF;
          if ((addends & 1) != 0) c.epilogue.residual_before = c.y;
          if ((addends & 2) != 0) c.epilogue.residual_after = geometry.as(type, layout == NHWC ? NCHW : NHWC).y;
          if ((addends & 4) != 0) c.epilogue.beta = -0.5F;
          check(c);
        }
      }
    }
  }
}

TEST_F(FewChannel, RandomLayersUnfoldInEveryPass) {
  CaseLimits limits;
  limits.most_inputs = 4;
  limits.most_outputs = 70;
  limits.groups = limits.dilation = 1;
  limits.rows = limits.columns = 20;
  limits.taps = limits.stride = 7;
  limits.odd_filter_types = false;
  for (int seed = 0; seed < scaled_count(60); ++seed) {
    const Case c = random_case(seed, kOperandTypes[static_cast<std::size_t>(seed) % kOperandTypes.size()], limits);
    check_unfolded(c);
    if (is_integer(c.x.type)) continue;
    check_unfolded(c.backward_data());
    check_unfolded(random_gradient_of(c));
  }
}

TEST_F(FewChannel, PatchEmbeddingsUnfoldInBothDirections) {
  for (const Case& layer : {Case({2, 3, 64, 160}, {96, 3, 16, 16}, 16), Case({2, 3, 45, 31}, {40, 3, 14, 14}, 14)}) {
    for (const Layout layout : {NCHW, NHWC}) {
      check_unfolded(layer.as(DataType::fp16, layout));
      check_unfolded(layer.as(DataType::fp16, layout).backward_data());
      check_unfolded(GradientCase{layer.as(DataType::fp16, layout), DataType::fp32});
    }
  }
}

// The matrix would take over 90 MB, and the odd extents leave the second part of the batch less aligned than the
// first.
TEST_F(FewChannel, ALargeMatrixIsUnfoldedInPartsOfTheBatch) {
  Case c = Case({6, 3, 161, 159}, {2, 3, 7, 7}, 1, 3).as(DataType::fp32, NHWC);
  check_unfolded(GradientCase{c, DataType::fp32, true});
  c.epilogue.beta = 0.5F;
  check_unfolded(c.backward_data());
  c = c.backward_data();
  c.epilogue.residual_before = c.y;
  check_unfolded(c);
}

// Each image is a part of its own, and only the first starts at a multiple of 16 bytes.
TEST_F(FewChannel, SingleImagesAreUnfoldedAtAnyAlignment) {
  check_unfolded(Case({3, 3, 271, 269}, {3, 3, 7, 7}, 1, 3).as(DataType::fp16, NCHW).backward_data());
}

TEST_F(FewChannel, UnusualGeometry) {
  Case dilated({1, 2, 70, 90}, {5, 2, 3, 3}, 2, 24);
  dilated.movement.dilation = {24, 21};
  for (const Case& c :
       {Case({1, 3, 64, 64}, {40, 3, 32, 32}, 32), Case({1, 1, 40, 44}, {3, 1, 31, 31}, 1, 15),
        Case({2, 4, 300, 700}, {8, 4, 1, 2}, 299), Case({1, 1, 1, 9000}, {33, 1, 1, 251}, 5), dilated}) {
    for (const DataType type : {DataType::fp32, DataType::fp16, DataType::int8}) check(c.as(type, NCHW));
  }
}

}  // namespace
}  // namespace convoy::test
