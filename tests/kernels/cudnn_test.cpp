#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

class CudnnFallback : public OnGpu {
 protected:
  void SetUp() override {
#if !defined(CONVOY_USE_CUDNN)
    GTEST_SKIP() << "built without cuDNN";
#endif
    OnGpu::SetUp();
  }

  /// The fallback and the general kernel alone, as for a problem that no tuned kernel takes.
  static Kernels untuned(DataType type) {
    Kernels::Algorithms list;
    for (const detail::Algorithm* algorithm : gpu().kernels(type).algorithms()) {
      if (algorithm->info().role != detail::Role::tuned) list.push_back(algorithm);
    }
    return {&gpu().kernels(type).backend(), list};
  }

  static Case dense(DataType type, Layout layout) {
    return Case({2, 32, 14, 14}, {64, 32, 3, 3}, 1, 1).as(type, layout);
  }

  static std::string chosen_for(const Case& c) {
    const Instance instance(gpu(), c, Data::random);
    return make_plan(instance.problem(), untuned(c.x.type), instance.options())->algorithm();
  }
};

TEST_F(CudnnFallback, IsChosenWhereOnlyTheGeneralKernelIsLeft) {
  for (const DataType type : kOperandTypes) EXPECT_EQ(chosen_for(dense(type, NHWC)), "cudnn") << to_string(type);
}

TEST_F(CudnnFallback, TakesVolumes) {
  for (const Layout layout : {NCHW, NHWC}) {
    Case c = dense(DataType::fp16, layout);
    c.set_depth({5, 3, 2, 1, 1, 1});
    EXPECT_EQ(chosen_for(c), "cudnn");
    c.movement.flip = true;
    c.epilogue.bias = DataType::fp32;
    c.epilogue.residual_after = c.y;
    Takers takers;
    check_case(gpu(), c, takers, "cudnn");
    EXPECT_FALSE(takers.empty());
  }
}

TEST_F(CudnnFallback, IsNotChosenOverATunedKernel) {
  const Instance instance(gpu(), Case({1, 3, 64, 64}, {32, 3, 3, 3}).as(DataType::fp16, NHWC), Data::random);
  const Result<Plan> plan = make_plan(instance.problem(), gpu().kernels(DataType::fp16));
  EXPECT_STREQ(plan->algorithm(), "few_channel_mma");
}

TEST_F(CudnnFallback, SelectionMovesOnWhereItDeclinesOrFailsToPlan) {
  Case zero_point = dense(DataType::int8, NHWC);
  zero_point.x.quantization.zero_point = 3;
  EXPECT_EQ(chosen_for(zero_point), "direct");

  Case with_bias = dense(DataType::fp32, NHWC);
  with_bias.epilogue.bias = DataType::fp32;
  const Instance instance(gpu(), with_bias, Data::random);
  Options options;
  options.workspace_limit = 0;
  const Result<Plan> plan = make_plan(instance.problem(), untuned(DataType::fp32), options);
  EXPECT_STREQ(plan->algorithm(), "direct");
  EXPECT_NE(plan->explain().find("cudnn declined: cuDNN has no engine"), std::string::npos) << plan->explain();
}

TEST_F(CudnnFallback, DeclinesASumThatCouldDrift) {
  for (const DataType type : kOperandTypes) {
    const Shape2d long_sum{1, 16384, 3, 3};
    const Problem problem = Problem::forward({type, NHWC, long_sum}, {type, KRSC, {16, 16384, 3, 3}},
                                             {DataType::fp32, NHWC, {1, 16, 1, 1}});
    const Result<Plan> plan = make_plan(problem, untuned(type));
    EXPECT_STREQ(plan->algorithm(), "direct");
    EXPECT_NE(plan->explain().find("cudnn declined: it adds 147456 products"), std::string::npos) << plan->explain();
  }
}

TEST_F(CudnnFallback, IsRightBareAndWithItsExtraKernels) {
  for (const DataType type : kOperandTypes) {
    for (const Layout layout : {NHWC, NCHW}) {
      if (type == DataType::int8 && layout == NCHW) continue;
      Case c = dense(type, layout);
      SCOPED_TRACE(::testing::Message() << c);
      Takers takers;
      check_case(gpu(), c, takers, "cudnn");
      c.w.filter_layout = RSCK;
      c.movement.flip = true;
      c.y.gaps = {0, 8, 0, 0};
      c.epilogue.bias = c.epilogue.scale = DataType::fp32;
      c.epilogue.activation = Activation::leaky_relu;
      c.epilogue.in_place = InPlace::residual_after;
      check_case(gpu(), c, takers, "cudnn");
      EXPECT_EQ(takers["cudnn"], 2);
    }
  }
}

TEST_F(CudnnFallback, GivesTf32OnlyWhenAsked) {
  constexpr double kNotTf32 = 1 + 0x1p-12;  // TF32 rounds it to 1. Sums of up to 2048 of them are exact in FP32.
  for (const Math math : {Math::strict, Math::standard, Math::tf32}) {
    Case c = Case({8, 128, 16, 16}, {128, 128, 3, 3}).as(DataType::fp32, NHWC);
    c.math = math;
    Given given;
    given.x = Array(c.x_extents, kNotTf32);
    given.w = Array(c.w_extents, 1);
    Instance instance(gpu(), c, Data::small_integers, given);
    ASSERT_TRUE(is_ok(gpu().run_once(instance.problem(), instance.arguments(), instance.options("cudnn"))));
    const double sum = instance.output().read_output().values[0];
    const Result<Device> device = gpu().kernels(DataType::fp32).backend().describe(0);
    if (math != Math::tf32) {
      EXPECT_EQ(sum, 128 * 9 * kNotTf32);
    } else if (device->tensor_tf32_rate > 0) {
      EXPECT_EQ(sum, 128 * 9) << "this data should reveal TF32";
    }
  }
}

}  // namespace
}  // namespace convoy::test
