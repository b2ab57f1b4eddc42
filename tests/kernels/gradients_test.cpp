// What every algorithm for a gradient or a transposed convolution has to do, on the CPU and on the GPU.
#include "convoy/convoy.hpp"
#include "tests/support/adjoint.hpp"
#include "tests/support/gradient_harness.hpp"

namespace convoy::test {
namespace {

class Gradients : public OnEachMachine {
 protected:
  static const char* general() { return on_gpu() ? "direct" : "cpu_direct"; }
};

CONVOY_ON_EACH_MACHINE(Gradients);

TEST_P(Gradients, RandomData) {
  Takers takers;
  const int cases = scaled_count(200);
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    check_case(machine(), random_case(seed, kOperandTypes.at(seed % 4)).backward_data(), takers);
  }
  EXPECT_EQ(takers[general()], cases);
}

TEST_P(Gradients, RandomFilter) {
  Takers takers;
  const int cases = scaled_count(150);
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    check_gradient(machine(), random_gradient_of(random_case(seed, kOperandTypes.at(seed % 3))), takers);
  }
  EXPECT_EQ(takers[general()], cases);
}

TEST_P(Gradients, ThePassesAreAdjoint) {
  CaseLimits depthwise;
  depthwise.most_inputs = 1;
  depthwise.most_outputs = 3;
  depthwise.groups = 16;
  for (int seed = 0; seed < scaled_count(100) && !HasFailure(); ++seed) {
    const Case drawn = random_case(seed, DataType::fp32, seed % 4 == 0 ? CaseLimits{} : depthwise);
    Case c(drawn.x_extents, drawn.w_extents);
    c.movement = drawn.movement;
    check_adjoint_identity(machine(), c.as(DataType::fp32, seed % 3 == 0 ? NCHW : NHWC));
  }
  for (const Layout layout : {NCHW, NHWC}) {
    check_adjoint_identity(machine(), Case({2, 16, 12, 16}, {32, 1, 3, 3}, 1, 1).as(DataType::fp32, layout));
    check_adjoint_identity(machine(), Case({2, 16, 12, 16}, {16, 1, 3, 3}, 2, 1).as(DataType::fp32, layout));
    check_adjoint_identity(machine(), Case({1, 65536, 2, 4}, {65536, 1, 3, 3}, 1, 1).as(DataType::fp32, layout));
  }
}

TEST_P(Gradients, DenseAndGroupedPassesAreAdjoint) {
  CaseLimits limits;
  limits.least_inputs = 2;
  limits.most_inputs = limits.most_outputs = 70;
  limits.rows = limits.columns = 8;
  limits.taps = 3;
  for (int seed = 0; seed < scaled_count(30) && !HasFailure(); ++seed) {
    const Case drawn = random_case(seed, DataType::fp32, limits);
    Case c(drawn.x_extents, drawn.w_extents);
    c.movement = drawn.movement;
    check_adjoint_identity(machine(), c.as(DataType::fp32, seed % 3 == 0 ? NCHW : NHWC));
  }
}

TEST_P(Gradients, AVocodersVeryLongTransposedFilter) {
  Case c({1, 1, 1, 11000}, {1000, 1, 1, 10000});
  c.movement.stride = {1, 1000};
  Instance instance(machine(), c.backward_data(), Data::small_integers);
  instance.reset_output();
  ASSERT_TRUE(is_ok(machine().run_once(instance.problem(), instance.arguments(), {})));
  EXPECT_TRUE(instance.output_is_right());
}

TEST_P(Gradients, AnEmptyBatchZeroesTheFilterGradient) {
  Takers takers;
  for (const bool accumulates : {false, true}) {
    check_gradient(machine(), {Case({0, 4, 5, 5}, {4, 1, 3, 3}), DataType::fp32, accumulates}, takers);
    check_gradient(machine(), {Case({2, 0, 5, 5}, {4, 0, 3, 3}), DataType::fp32, accumulates}, takers);
  }
  EXPECT_EQ(takers[general()], 4);
}

TEST_P(Gradients, OutputPaddingMayReachTheDilation) {
  Case c({1, 2, 3, 4}, {2, 3, 2, 2});
  c.transposed = true;
  c.movement.groups = 1;
  c.movement.dilation = {3, 2};
  c.movement.output_padding = {2, 1};
  EXPECT_EQ(c.y_extents(), (Index{1, 3, 8, 7}));
  EXPECT_EQ(check_case(machine(), c)[general()], 1);
}

class GradientCalls : public ::testing::Test {
 protected:
  std::array<float, 4> x_data{1, 2, 3, 4};
  std::array<float, 2> w_data{10, 1};
  std::array<float, 2> y_data{1, -2};
  float bias = 5;
  Tensor<float, NCHW> x{x_data.data(), {1, 1, 1, 4}};
  Filter<float, KCRS> w{w_data.data(), {1, 1, 1, 2}};
  Tensor<float, NCHW> y{y_data.data(), {1, 1, 1, 2}};
  Conv2d conv = Conv2d{}.stride(2);
  CpuContext context;
};

TEST_F(GradientCalls, Data) {
  ASSERT_TRUE(is_ok(conv2d_backward_data(y, w, x, conv, context)));
  EXPECT_EQ(x_data, (std::array<float, 4>{10, 1, -20, -2}));
  ASSERT_TRUE(is_ok(conv_transpose2d(y, w, x, conv, Epilogue{}.bias({&bias, 1}).relu(), context)));
  EXPECT_EQ(x_data, (std::array<float, 4>{15, 6, 0, 3}));
  EXPECT_TRUE(is_ok(plan_conv2d_backward_data(y, w, x, conv, Epilogue{}, context).status()));
}

TEST_F(GradientCalls, Filter) {
  ASSERT_TRUE(is_ok(conv2d_backward_filter(x, y, w, conv, FilterGradient{}.bias(&bias, 1).accumulate(), context)));
  EXPECT_EQ(w_data, (std::array<float, 2>{5, -5}));
  EXPECT_EQ(bias, 4);
  const Result<Plan> plan = plan_conv2d_backward_filter(x, y, w, conv, {}, context);
  Arguments args;
  args.x = x.data();
  args.dy = y.data();
  args.dw = w.data();
  ASSERT_TRUE(is_ok(plan->run(args, context)));
  EXPECT_EQ(w_data, (std::array<float, 2>{-5, -6}));
  args.y = y.data();
  EXPECT_TRUE(is_refusal(plan->run(args, context), {"set x, dy and dw"}));
  EXPECT_TRUE(is_refusal(plan->prepare_filter(w.data(), x.data(), 16, context).status(), {"nothing to prepare"}));
}

TEST_F(GradientCalls, Refusals) {
  const auto filter_call = [&](const FilterGradient& gradient) {
    return conv2d_backward_filter(x, y, w, conv, gradient, context);
  };
  EXPECT_TRUE(is_refusal(filter_call(FilterGradient{}.bias(&bias, 2)), {"dbias has 2 values"}));
  EXPECT_TRUE(is_refusal(filter_call(FilterGradient{}.bias<float>(nullptr, 1)), {"dbias is a null pointer"}));
  EXPECT_TRUE(is_refusal(filter_call(FilterGradient{}.bias(w.data() + 1, 1)), {"dbias", "overlaps dw"}));
  EXPECT_TRUE(is_refusal(filter_call(FilterGradient{}.bias(y.data(), 1)), {"dbias", "overlaps dy"}));
  EXPECT_TRUE(is_refusal(conv2d_backward_filter(x, y, w, Conv2d{}, context), {"dy has extents", "{1, 1, 1, 3}"}));
  EXPECT_TRUE(is_refusal(conv2d_backward_data(y, w, x, Conv2d{}, context), {"dx", "{1, 1, 1, 3}"}));
  EXPECT_TRUE(is_refusal(conv_transpose2d(y, w, x, conv.output_padding(0, 1), context), {"{1, 1, 1, 5}"}));
  EXPECT_TRUE(is_refusal(conv_transpose2d(y, w, x, conv.output_padding(2), context), {"output padding 2"}));
  EXPECT_TRUE(is_refusal(conv_transpose2d(y, w, x, conv.stride(0), context), {"stride 0"}));
  EXPECT_TRUE(is_refusal(conv_transpose2d(y, w, x, conv.groups(0), context), {"0 groups"}));
  EXPECT_EQ(x_data, (std::array<float, 4>{1, 2, 3, 4}));
  EXPECT_EQ(w_data, (std::array<float, 2>{10, 1}));
}

}  // namespace
}  // namespace convoy::test
