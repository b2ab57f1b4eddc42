// What is particular to the portable dense kernels. implicit_gemm_test.cpp has the cases for the whole family.
#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

class PortableGemm : public ::testing::TestWithParam<DataType> {
 protected:
  void SetUp() override { require(gpu()); }

  /// Every kind of product takes part.
  static void check(Case c) {
    Takers takers;
    c.math = Math::tf32;
    for (const char* products : {"gemm_mma", "gemm_fma", "gemm_3xtf32"}) {
      if (!HasFailure()) check_case(gpu(), c, takers, products);
    }
    EXPECT_FALSE(takers.empty()) << c;
  }
};

INSTANTIATE_TEST_SUITE_P(, PortableGemm, ::testing::ValuesIn(kOperandTypes),
                         [](const auto& type) { return to_string(type.param); });

// The reductions are one step long, so none is split and the epilogue runs in registers.
TEST_P(PortableGemm, EveryActivationAndAddendAlongEachAxis) {
  for (int turn = 0; turn < 21; ++turn) {
    const Layout layout = std::array{NHWC, NCHW, NCHW_VECT_C32, NCHW}[turn % 4];
    Case c = Case({3, 16, 9, turn % 4 == 3 ? 7 : 12}, {turn % 2 == 0 ? 160 : 75, 16, 1, 1}).as(GetParam(), layout);
    if (is_integer(GetParam()) && turn % 3 != 0) c.y.quantization = {2, turn % 3 == 1 ? 0 : -9};
    Storage z = c.y;
    z.gaps = {0, 32, 0, 0};
    if (is_integer(z.type)) z.quantization = {0.5, 7};
    c.epilogue.activation = static_cast<Activation>(turn % 7);
    c.epilogue.bias = c.epilogue.scale = DataType::fp32;
    if (turn % 5 % 2 == 1) c.epilogue.residual_before = z;
    if (turn % 5 >= 2) c.epilogue.residual_after = z;
    if (turn % 5 == 2) c.epilogue.beta = -0.5F;
    if (turn % 5 == 4) c.epilogue.in_place = InPlace::residual_before;
    check(c);
  }
}

TEST_P(PortableGemm, GroupsAndPhasesInRegisters) {
  Case grouped({2, 96, 8, 8}, {120, 32, 3, 3}, 2, 1);
  grouped.movement.groups = 3;
  for (const Case& c : {grouped, Case({2, 40, 9, 12}, {32, 40, 3, 2}, 3, 1)}) {
    for (const Layout layout : {NHWC, NCHW}) {
      check(c.as(GetParam(), layout));
      check(c.backward_data().as(GetParam(), layout));
    }
  }
}

TEST_P(PortableGemm, ADataGradientWithALongReduction) {
  for (const Layout layout : {NHWC, NCHW}) {
    check(Case({1, 72, 5, 5}, {512, 72, 3, 3}, 1, 1).backward_data().as(GetParam(), layout));
  }
}

TEST_P(PortableGemm, ALongReductionIsSplitOnlyWithinTheWorkspaceLimit) {
  const Case c = Case({1, 512, 5, 5}, {72, 512, 3, 3}, 1, 1).as(GetParam(), NHWC);
  check(c);
  Instance instance(gpu(), c, Data::small_integers);
  const Problem& p = instance.problem();
  const Kernels& kernels = gpu().kernels(GetParam());
  const bool uses_tensor_cores = GetParam() != DataType::fp32 && has_tensor_cores(GetParam());
  Options options = instance.options(uses_tensor_cores ? "gemm_mma_64x64" : "gemm_fma_64x64");
  const Result<Plan> split = make_plan(p, kernels, options);
  ASSERT_TRUE(is_ok(split.status()));
  EXPECT_GT(split->workspace_bytes(), 0U);
  EXPECT_LE(split->workspace_bytes(),
            (p.x.span_bytes() + p.w.span_bytes() + p.y.span_bytes()) * (GetParam() == DataType::fp32 ? 2 : 1));

  options.workspace_limit = 0;
  const Result<Plan> whole = make_plan(p, kernels, options);
  instance.reset_output();
  ASSERT_TRUE(is_ok(gpu().run(*whole, instance.arguments())));
  EXPECT_TRUE(instance.output_is_right());
}

// One tile, whose reduction is split until it fills the GPU.
TEST_P(PortableGemm, AFilterAlmostAsLargeAsTheInput) {
  for (const Layout layout : {NHWC, NCHW}) check(Case({3, 16, 42, 41}, {5, 16, 40, 40}).as(GetParam(), layout));
}

}  // namespace
}  // namespace convoy::test
