#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

class ImplicitGemm : public ::testing::TestWithParam<DataType> {
 protected:
  void SetUp() override { require(gpu()); }

  /// In the type under test. FP32 may use TF32, so that every kernel takes part.
  static void check(Case c) {
    if (HasFailure()) return;
    c.math = Math::tf32;
    Takers takers;
    check_case(gpu(), c, takers, "gemm");
    EXPECT_FALSE(takers.empty()) << c;
    const bool is_hopper = gpu().kernels(GetParam()).backend().describe(0)->has_warpgroup_mma;
    const bool has_short_strides = std::max(c.movement.stride[0], c.movement.stride[1]) <= 8;
    EXPECT_EQ(takers["gemm_wgmma_192"], is_hopper && has_short_strides ? 1 : 0) << c;
  }

  static void check_as(const Case& c, Layout layout = NHWC) { check(c.as(GetParam(), layout)); }
};

INSTANTIATE_TEST_SUITE_P(, ImplicitGemm, ::testing::ValuesIn(kOperandTypes),
                         [](const auto& type) { return to_string(type.param); });

TEST_P(ImplicitGemm, RandomCases) {
  CaseLimits limits;
  limits.most_inputs = 80;
  limits.most_outputs = 150;
  limits.groups = 1;
  limits.rows = 14;
  limits.columns = 20;
  limits.taps = 3;
  limits.odd_filter_types = false;
  for (int seed = 0; seed < scaled_count(40); ++seed) check(random_case(seed, GetParam(), limits));
}

TEST_P(ImplicitGemm, AlignedNhwcToEveryOutputTypeWithBiasAndActivation) {
  for (const DataType output : {DataType::fp32, DataType::fp16, DataType::bf16, DataType::int8, DataType::uint8}) {
    Case c = Case({3, 32, 9, 11}, {144, 32, 3, 1}, 1, 1).as(GetParam(), NHWC);
    c.y.type = output;
    c.y.gaps = {0, 16, 0, 0};
    if (output == DataType::uint8) c.y.quantization = {2, 101};
    c.epilogue.bias = c.epilogue.scale = DataType::fp32;
    c.epilogue.activation = size_of(output) == 2 ? Activation::clamp : Activation::leaky_relu;
    check(c);
  }
}

TEST_P(ImplicitGemm, EveryLayoutOnPlanesOfEveryAlignment) {
  for (const std::int64_t width : {7, 14, 28, 56}) {
    for (const Layout layout : kLayouts) check_as(Case({3, 72, 3, width}, {96, 72, 1, 1}), layout);
  }
}

TEST_P(ImplicitGemm, MoreTilesThanMultiprocessors) {
  for (const Layout layout : {NHWC, NCHW}) check_as(Case({1, 16, 120, 120}, {130, 16, 1, 1}), layout);
}

TEST_P(ImplicitGemm, FewPixelsAndALongReduction) {
  Case with_residual({1, 256, 7, 7}, {96, 256, 3, 3}, 1, 1);
  with_residual.epilogue.in_place = InPlace::residual_before;
  for (const Layout layout : kLayouts) check_as(with_residual, layout);
  check_as(Case({1, 1024, 5, 3}, {255, 1024, 1, 1}));
  check_as(Case({2, 1024, 9, 8}, {40, 1024, 1, 1}), NCHW);
  check_as(Case({1, 2048, 1, 1}, {10, 2048, 1, 1}));
}

TEST_P(ImplicitGemm, UnusualGeometry) {
  Case uneven({2, 64, 17, 23}, {64, 64, 3, 5}, 2);
  uneven.movement.pad_before = {0, 7};
  uneven.movement.pad_after = {4, 1};
  uneven.movement.dilation = {3, 2};
  uneven.movement.flip = true;
  Case slice({2, 48, 6, 5}, {16, 48, 1, 1});
  slice.x.gaps = slice.w.gaps = {0, 16, 0, 0};
  for (const Case& c : {uneven, slice, Case({2, 45, 1, 700}, {9, 45, 1, 9}, 3),
                        Case({2, 16, 40, 40}, {32, 16, 2, 2}, 13), Case({1, 16, 3, 3}, {16, 16, 1, 1}, 1, 4)}) {
    check_as(c);
  }
}

}  // namespace
}  // namespace convoy::test
