// Problems in 1-D and 3-D, and those with fusions. Every candidate takes them, with passes around it if need be.
#include <cmath>

#include "tests/support/adjoint.hpp"
#include "tests/support/gradient_harness.hpp"

namespace convoy::test {
namespace {

class Lowered : public OnEachMachine {
 protected:
  static constexpr CaseLimits kSmall{3, 1, 9, 9, 3, 5, 9, 3, 3, 2};

  static int tuned_share(const Takers& takers) {
    int count = 0;
    for (const auto& [name, cases] : takers) count += name.find("direct") == std::string::npos ? cases : 0;
    return count;
  }

  /// `make` turns a random 2-D case into the one to check. Most have to reach a tuned kernel.
  template <class Make>
  static void check_random(int usual, Make make) {
    Takers takers;
    const int cases = scaled_count(usual);
    for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
      make(random_case(seed, kOperandTypes[seed % kOperandTypes.size()], kSmall), takers);
    }
    EXPECT_GE(tuned_share(takers), cases * 2 / 3);
  }

  static Case volume(const Index& frame, std::int64_t frames, const Index& tap, std::int64_t taps,
                     std::int64_t padding) {
    Case c(frame, tap, 1, padding);
    c.set_depth({frames, taps, 1, 1, padding, padding});
    return c;
  }

  static std::string explanation(const Case& c) {
    const Instance instance(machine(), c, Data::small_integers);
    const Result<Plan> plan = make_plan(instance.problem(), machine().kernels(c.x.type), instance.options());
    EXPECT_TRUE(is_ok(plan.status()));
    return plan->explain();
  }
};

INSTANTIATE_TEST_SUITE_P(, Lowered, ::testing::Values("cpu", "cpu_with_gpu_passes", "gpu"),
                         [](const auto& where) { return where.param; });

TEST_P(Lowered, RandomForward) {
  check_random(240, [](const Case& c, Takers& takers) { check_case(machine(), in_random_rank(c), takers); });
}

TEST_P(Lowered, RandomDataGradients) {
  check_random(240,
               [](const Case& c, Takers& takers) { check_case(machine(), in_random_rank(c).backward_data(), takers); });
}

TEST_P(Lowered, RandomFilterGradients) {
  check_random(180, [](const Case& c, Takers& takers) {
    const Case in_floats = is_integer(c.x.type) ? random_case(c.seed, DataType::fp32, kSmall) : c;
    check_gradient(machine(), random_gradient_of(in_random_rank(in_floats)), takers);
  });
}

TEST_P(Lowered, RandomFusions) {
  check_random(480, [](const Case& c, Takers& takers) {
    check_case(machine(), with_random_fusions(c.seed % 3 == 0 ? in_random_rank(c) : c), takers);
  });
}

TEST_P(Lowered, ThePassesAreAdjoint) {
  for (int seed = 0; seed < scaled_count(60) && !HasFailure(); ++seed) {
    Case c = in_random_rank(random_case(seed, DataType::fp32, kSmall));
    c.x = c.y = c.w = {};
    c.x.layout = c.y.layout = seed % 2 == 0 ? NHWC : NCHW;
    check_adjoint_identity(machine(), c);
  }
}

TEST_P(Lowered, AProblemOfLowerRankRunsAsOne2dConvolution) {
  Case patches = volume({6, 3, 4, 4}, 2, {16, 3, 4, 4}, 2, 0);
  Case within_frames = volume({2, 16, 5, 6}, 4, {16, 16, 3, 3}, 1, 0);
  Case through_frames = volume({2, 16, 5, 6}, 4, {16, 16, 1, 1}, 3, 0);
  through_frames.depth.pad_before = 2;
  for (const Case& c :
       {patches.as(DataType::fp16, NCHW), patches.as(DataType::fp16, NHWC), within_frames.as(DataType::fp16, NHWC),
        through_frames.as(DataType::fp16, NCHW), through_frames.as(DataType::fp16, NHWC)}) {
    for (const Case& pass : {c, c.backward_data()}) {
      EXPECT_EQ(explanation(pass).find("runs as"), std::string::npos) << pass;
      EXPECT_GT(tuned_share(check_case(machine(), pass)), 0);
    }
    Takers takers;
    check_gradient(machine(), {c, DataType::fp32}, takers);
  }
}

TEST_P(Lowered, ACausalLayerSkipsTheTapsThatMeetOnlyZeros) {
  Case first_frame = volume({1, 16, 6, 6}, 1, {16, 16, 3, 3}, 3, 1).as(DataType::bf16, NHWC);
  first_frame.depth.pad_before = 2;
  first_frame.depth.pad_after = 0;
  const std::string how = explanation(first_frame);
  EXPECT_NE(how.find("runs as 1 plain"), std::string::npos) << how;
  EXPECT_EQ(how.find("stage x"), std::string::npos) << how;
  check_case(machine(), first_frame);
}

TEST_P(Lowered, UpsamplingIsFoldedUnlessTheModeIsStrict) {
  Case c = Case({1, 32, 16, 16}, {32, 32, 3, 3}, 1, 1).as(DataType::bf16, NHWC);
  c.resampling[kHeight].upsampling = c.resampling[kWidth].upsampling = 2;
  const std::string folded = explanation(c);
  EXPECT_NE(folded.find("runs as 4 plain 2-D convolution(s), with the upsampling folded"), std::string::npos) << folded;
  check_case(machine(), c);
  c.math = Math::strict;
  EXPECT_EQ(explanation(c).find("upsampling folded"), std::string::npos);
  check_case(machine(), c);
}

// The tensors are large enough for the pass to pay on a GPU. A gap between channels and a whole epilogue must survive
// it.
TEST_P(Lowered, AStridedDataGradientReachesPlanesThroughChannelsLast) {
  int transposed = 0;
  for (const DataType type : {DataType::fp16, DataType::fp32, DataType::int8}) {
    Case image = Case({4, 72, 63, 62}, {16, 72, 1, 1}, 2).as(type, NCHW), clip = image;
    clip.x_extents = {2, 72, 31, 30};
    clip.set_depth({8, 2, 2, 1, 0, 0});
    for (Case c : {image.backward_data(), clip.backward_data()}) {
      c.y.gaps[1] = 3;
      c.epilogue.bias = DataType::fp32;
      c.epilogue.activation = Activation::clamp;
      transposed += static_cast<int>(explanation(c).find("transposes them") != std::string::npos);
      check_case(machine(), c);
    }
  }
  EXPECT_TRUE(transposed > 0 || GetParam() != "gpu");
}

TEST_P(Lowered, TheTapsOfAFilterThatSpansAnAxisRunAsPhases) {
  const Case bands({2, 16, 24, 50}, {32, 16, 24, 3});
  const Case padded({9, 16, 10, 10}, {32, 16, 11, 12}, 2, 1);
  const Case frames = volume({2, 16, 12, 12}, 9, {16, 16, 3, 3}, 9, 0);
  int phased = 0;
  for (const DataType type : kOperandTypes) {
    for (const Case& layer : {bands, padded, frames}) {
      Case c = layer.as(type, type == DataType::bf16 ? NCHW : NHWC).backward_data();
      c.epilogue.bias = DataType::fp32;
      c.epilogue.beta = 1;
      phased += static_cast<int>(explanation(c).find("phases of a stride") != std::string::npos);
      check_case(machine(), c);
    }
  }
  EXPECT_GT(phased, 0);
}

TEST_P(Lowered, FoldedWeightsDoNotOverflow) {
  Case c = Case({1, 8, 4, 4}, {8, 8, 3, 3}, 1, 1).as(DataType::fp16, NHWC);
  c.resampling[kHeight].upsampling = c.resampling[kWidth].upsampling = 2;
  Given given;
  given.w = Array(c.w_extents, 0x1p15);
  given.x = Array(c.x_extents, 0x1p-10);
  Instance instance(machine(), c, Data::small_integers, given);
  Takers takers;
  check_instance(machine(), instance, takers);
  EXPECT_GT(tuned_share(takers), 0);
}

TEST_P(Lowered, StatisticsSurviveAMeanOfAThousandDeviations) {
  for (const Layout layout : {NCHW, NHWC}) {
    Case c = Case({2, 8, 96, 101}, {35, 8, 1, 1}).as(DataType::fp32, layout);
    c.epilogue.bias = DataType::fp32;
    c.epilogue.statistics = true;
    Given given;
    given.bias = Array({1, 35, 1, 1}, 1000);  // The sums of random data have a deviation near 1.
    Instance instance(machine(), c, Data::random, given);
    Takers takers;
    check_instance(machine(), instance, takers);
  }
}

TEST_P(Lowered, EmptyAxes) {
  Case no_inputs = volume({2, 0, 4, 4}, 3, {3, 0, 3, 3}, 3, 1);
  no_inputs.epilogue.bias = DataType::fp32;
  for (const Case& c : {volume({0, 3, 3, 3}, 3, {3, 3, 3, 3}, 3, 1), no_inputs}) {
    for (const Layout layout : {NCHW, NHWC}) {
      check_case(machine(), c.as(DataType::fp16, layout));
      Takers takers;
      check_gradient(machine(), {c.as(DataType::fp16, layout), DataType::fp32}, takers);
      EXPECT_FALSE(takers.empty());
    }
  }
}

TEST_P(Lowered, TuningTimesAFusedProblem) {
  Case c = volume({1, 16, 6, 6}, 3, {16, 16, 3, 3}, 3, 1).as(DataType::fp32, NHWC);
  c.prologue.scale = c.prologue.shift = DataType::fp32;
  c.epilogue.statistics = true;
  Instance instance(machine(), c, Data::small_integers);
  Options options;
  options.tune = true;
  EXPECT_TRUE(make_plan(instance.problem(), machine().kernels(c.x.type), options)->is_tuned());
  ASSERT_TRUE(is_ok(machine().run_once(instance.problem(), instance.arguments(), options)));
  EXPECT_TRUE(instance.output_is_right());
}

}  // namespace
}  // namespace convoy::test
