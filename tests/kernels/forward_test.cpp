// What every forward algorithm has to do, on the CPU and on the GPU.
#include <cmath>
#include <numeric>

#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

class Forward : public OnEachMachine {
 protected:
  static const char* general() { return on_gpu() ? "direct" : "cpu_direct"; }

  static void check_random_cases(DataType type) {
    Takers takers;
    const int cases = scaled_count(150);
    for (int seed = 0; seed < cases && !HasFailure(); ++seed) check_case(machine(), random_case(seed, type), takers);
    EXPECT_EQ(takers[general()], cases);
  }

  static void check_given(const Case& c, const Given& given) {
    SCOPED_TRACE(::testing::Message() << c);
    Instance instance(machine(), c, Data::small_integers, given);
    Takers takers;
    check_instance(machine(), instance, takers);
  }
};

CONVOY_ON_EACH_MACHINE(Forward);

TEST_P(Forward, RandomFp32) { check_random_cases(DataType::fp32); }
TEST_P(Forward, RandomFp16) { check_random_cases(DataType::fp16); }
TEST_P(Forward, RandomBf16) { check_random_cases(DataType::bf16); }
TEST_P(Forward, RandomInt8) { check_random_cases(DataType::int8); }

TEST_P(Forward, EmptyAxes) {
  Case no_inputs({2, 0, 4, 4}, {3, 0, 3, 3});
  no_inputs.epilogue.bias = DataType::fp32;
  for (const Case& c : {Case({0, 3, 3, 3}, {3, 3, 3, 3}), Case({1, 3, 3, 3}, {0, 3, 3, 3}), no_inputs,
                        Case({1, 3, 0, 4}, {2, 3, 1, 1}, 1, 1)}) {
    for (const Layout layout : kLayouts) EXPECT_EQ(check_case(machine(), c.as(DataType::fp16, layout))[general()], 1);
  }
}

TEST_P(Forward, BatchAndChannelsOver65535) {
  for (const Case& c : {Case({65537, 2, 1, 2}, {1, 2, 1, 2}), Case({1, 2, 1, 2}, {65537, 2, 1, 1}),
                        Case({1, 65537, 1, 4}, {65537, 1, 1, 2})}) {
    EXPECT_EQ(check_case(machine(), c.as(DataType::fp16, NHWC))[general()], 1);
  }
}

TEST_P(Forward, StrictModeKeepsNanAndInfinityInTheirWindows) {
  for (const DataType type : {DataType::fp32, DataType::fp16, DataType::bf16}) {
    for (const std::int64_t channels : {1, 3, 16}) {
      for (const Activation activation : {Activation::identity, Activation::clamp, Activation::leaky_relu}) {
        Case c = Case({2, channels, 9, 16}, {8, channels, 3, 3}, 1, 1).as(type, NHWC);
        c.math = Math::strict;
        c.epilogue.activation = activation;
        Given given;
        given.w = Array(c.w_extents, 1);
        Array& x = given.x.emplace(c.x_extents, 1);
        x[{0, 0, 0, 0}] = NAN;
        x[{0, 0, 4, 7}] = HUGE_VAL;
        x[{1, channels - 1, 8, 15}] = -HUGE_VAL;
        check_given(c, given);
      }
    }
  }
}

TEST_P(Forward, NanSurvivesEveryActivationAndQuantizesToTheZeroPoint) {
  for (int activation = 0; activation < static_cast<int>(Activation::functor); ++activation) {
    for (const DataType output : {DataType::fp16, DataType::int8, DataType::uint8}) {
      Case c = Case({1, 1, 1, 8}, {4, 1, 1, 1}).as(DataType::fp16, NHWC);
      c.epilogue.activation = static_cast<Activation>(activation);
      c.y.type = output;
      c.y.quantization.zero_point = output == DataType::uint8 ? 77 : 0;
      Given given;
      given.x = Array(c.x_extents, NAN);
      check_given(c, given);
    }
  }
}

TEST_P(Forward, Fp16OverflowsToInfinityAndBytesSaturate) {
  for (const DataType output : {DataType::fp16, DataType::int8, DataType::uint8}) {
    Case c = Case({1, 2, 2, 8}, {4, 2, 1, 1}).as(DataType::fp16, NCHW);
    c.y.type = output;
    c.y.quantization = output == DataType::fp16 ? Quantization{} : Quantization{0.3F, 5};
    Given given;
    given.w = Array(c.w_extents, 60000);
    Array& x = given.x.emplace(c.x_extents, 60000);
    for (std::int64_t i = 0; i < 8; ++i) x[{0, 0, 1, i}] = x[{0, 1, 1, i}] = i < 4 ? -60000 : -HUGE_VAL;
    check_given(c, given);
  }
}

TEST_P(Forward, AnIntegerOutputIsDividedByItsScaleSoTiesGoToEven) {
  for (const float scale : {6.0F, 14.0F, 82.0F}) {  // Their reciprocals are inexact.
    Case c = Case({1, 1, 1, 256}, {4, 1, 1, 1}).as(DataType::int8, NHWC);
    c.y.quantization = {scale, 1};
    Given given;
    given.w = Array(c.w_extents, scale / 2);
    Array& x = given.x.emplace(c.x_extents);
    std::iota(x.values.begin(), x.values.end(), -128);
    check_given(c, given);
  }
}

TEST_P(Forward, AnInt32OutputIsTheExactSumBeyondWhatAFloatHolds) {
  Case c = Case({1, 3, 21, 24}, {4, 3, 21, 21}).as(DataType::int8, NHWC);
  c.y.type = DataType::int32;
  Given given;
  given.x = Array(c.x_extents, 127);
  given.w = Array(c.w_extents, 127);
  const Instance instance(machine(), c, Data::small_integers, given);
  ASSERT_NE(instance.expected().values[0], round_to(DataType::fp32, instance.expected().values[0]));
  check_given(c, given);
}

TEST_P(Forward, EveryProblemRunsWithoutWorkspace) {
  for (const DataType type : kOperandTypes) {
    Instance instance(machine(), Case({1, 3, 32, 32}, {32, 3, 3, 3}).as(type, NHWC), Data::random);
    Options options;
    options.workspace_limit = 0;
    const Result<Plan> plan = make_plan(instance.problem(), machine().kernels(type), options);
    EXPECT_EQ(plan->workspace_bytes(), 0U);
    ASSERT_TRUE(is_ok(machine().run(*plan, instance.arguments())));
    EXPECT_TRUE(instance.output_is_right());
  }
}

}  // namespace
}  // namespace convoy::test
