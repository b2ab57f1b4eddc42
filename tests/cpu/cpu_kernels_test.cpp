// The CPU's tuned kernels, on each instruction set that this processor has.
#include <cmath>
#include <cstdlib>

#include "tests/cpu/instruction_sets.hpp"
#include "tests/support/gradient_harness.hpp"

namespace convoy::test {
namespace {

using detail::cpu::InstructionSet;
using detail::cpu::traits_of;

class CpuKernels : public OnEachInstructionSet {
 protected:
  static bool has_fp16_arithmetic() { return traits_of(GetParam()).has_fp16_arithmetic; }

  /// An FP16 case also runs with FP16 sums, on small integers, which even those hold exactly.
  static void check(Case c, const std::string& algorithm, Takers& takers) {
    check_case(cpu(), c, takers, algorithm);
    if (c.x.type != DataType::fp16 || !has_fp16_arithmetic()) return;
    c.math = Math::fp16_accumulate;
    SCOPED_TRACE(::testing::Message() << c);
    Instance instance(cpu(), c, Data::small_integers);
    check_instance(cpu(), instance, takers, algorithm + "_fp16");
  }

  /// `adjust` makes a random case one for this algorithm, or at least likely to be.
  template <class Adjust>
  static void check_random(const std::string& algorithm, const CaseLimits& limits, const Adjust& adjust) {
    Takers takers;
    const int cases = scaled_count(120);
    for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
      Case c = random_case(seed, kOperandTypes.at(seed % 4), limits);
      adjust(c);
      check(seed % 3 == 2 && algorithm != "cpu_full_filter" ? c.backward_data() : c, algorithm, takers);
    }
    EXPECT_GE(takers[algorithm], cases / 3);
    if (algorithm == "cpu_full_filter") return;
    EXPECT_GE(takers[algorithm + "_fp16"], has_fp16_arithmetic() ? cases / 12 : 0);
    EXPECT_GE(takers[algorithm + "_dot"], has_dot_products() ? cases / 18 : 0);
  }

  static void check_everywhere(const Case& shape, const std::string& algorithm) {
    for (const DataType type : {DataType::fp32, DataType::fp16, DataType::int8}) {
      for (const Layout layout : {NHWC, NCHW}) {
        Takers takers;
        Case c = shape.as(type, layout);
        c.epilogue.bias = DataType::fp32;
        if (type == DataType::int8) c.x.quantization.zero_point = -3;
        check(c, algorithm, takers);
        EXPECT_EQ(takers[algorithm], 1) << c;
      }
    }
  }

  static Plan run(Instance& instance, Math math) {
    Options options;
    options.math = math;
    EXPECT_TRUE(is_ok(cpu().run_once(instance.problem(), instance.arguments(), options)));
    return *make_plan(instance.problem(), cpu().kernels(instance.problem().x.type), options);
  }
};

CONVOY_ON_EACH_INSTRUCTION_SET(CpuKernels);

TEST_P(CpuKernels, RandomGeneral) {
  CaseLimits limits;
  limits.batch = limits.groups = 2;
  limits.least_inputs = 8;
  limits.most_inputs = 24;
  limits.most_outputs = 70;
  limits.rows = 5;
  limits.taps = 3;
  check_random("cpu_implicit_gemm", limits, [](Case&) {});
}

TEST_P(CpuKernels, RandomPointwise) {
  CaseLimits limits;
  limits.batch = limits.groups = limits.stride = 2;
  limits.most_inputs = 40;
  limits.most_outputs = 140;
  limits.rows = 4;
  limits.columns = 20;
  limits.taps = 1;
  check_random("cpu_pointwise", limits, [](Case& c) {
    if (c.seed % 4 != 0) c.movement.pad_before = c.movement.pad_after = {0, 0};
  });
}

TEST_P(CpuKernels, RandomFewChannel) {
  CaseLimits limits;
  limits.batch = limits.groups = 2;
  limits.most_inputs = 4;
  limits.most_outputs = 7;
  limits.rows = 5;
  limits.columns = 70;
  check_random("cpu_few_channel", limits, [](Case&) {});
}

TEST_P(CpuKernels, RandomDepthwise) {
  CaseLimits limits;
  limits.batch = 2;
  limits.most_inputs = limits.most_outputs = 1;
  limits.rows = 6;
  limits.columns = 18;
  check_random("cpu_depthwise", limits, [](Case& c) {
    c.x_extents[1] = c.movement.groups = static_cast<std::int64_t>(2 + (c.seed * 7 % 75));
    c.w_extents[0] = c.movement.groups * (c.seed % 5 == 0 ? 2 : 1);
  });
}

/// Mostly packed NHWC in whole vectors, with groups of 1 to 16 channels, which is what a Slide takes.
Case with_groups_in_vectors(Case c) {
  const std::int64_t size = std::array{1, 1, 1, 2, 4, 8, 16}.at(c.seed % 7);
  c.x_extents[1] = c.w_extents[0] =
      static_cast<std::int64_t>(16 * (1 + (c.seed * 3 % 10))) + (c.seed % 5 == 0 ? size : 0);
  c.w_extents[1] = size;
  c.movement.groups = c.x_extents[1] / size;
  if (c.seed % 11 > 1) c.x.layout = c.y.layout = NHWC;
  return c;
}

CaseLimits few_pixels() {
  CaseLimits limits;
  limits.batch = limits.stride = limits.dilation = 2;
  limits.rows = 3;
  limits.columns = 10;
  return limits;
}

TEST_P(CpuKernels, DepthwiseBytesInWholeVectors) {
  CaseLimits limits;
  limits.most_inputs = limits.most_outputs = limits.groups = 1;
  limits.taps = 3;
  limits.stride = limits.dilation = 2;
  limits.odd_filter_types = false;
  Takers takers;
  const int cases = scaled_count(100);
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    Case c = random_case(seed, DataType::int8, limits);
    c.x_extents[1] = c.w_extents[0] = c.movement.groups = 16 * (1 + seed % 3);
    c.x_extents[3] += (3 - c.w_extents[3]) * c.movement.dilation[1];
    c.w_extents[3] = 3;
    c.x.layout = NHWC;
    if (seed % 2 == 0) c.y.layout = NHWC;
    check(seed % 5 == 4 ? c.backward_data() : c, "cpu_depthwise", takers);
  }
  EXPECT_EQ(takers["cpu_depthwise_dot"], has_dot_products() ? cases : 0);
}

TEST_P(CpuKernels, RandomGroupsInVectors) {
  Takers takers;
  const int cases = scaled_count(80);
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    const Case c = with_groups_in_vectors(random_case(seed, kOperandTypes.at(seed % 4), few_pixels()));
    check(seed % 3 == 2 ? c.backward_data() : c, c.w_extents[1] == 1 ? "cpu_depthwise" : "cpu_", takers);
  }
  EXPECT_GE(takers["cpu_depthwise"], cases / 3);
  EXPECT_GT(takers["cpu_few_channel"], 0);
}

TEST_P(CpuKernels, RandomFilterGradients) {
  Takers takers;
  CaseLimits limits = few_pixels();
  limits.most_inputs = limits.most_outputs = 30;
  limits.taps = 4;
  const int cases = scaled_count(40);
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    const Case c = random_case(seed, kOperandTypes.at(seed % 3), limits);
    check_gradient(cpu(), random_gradient_of(c), takers, "cpu_implicit_gemm");
    check_gradient(cpu(), random_gradient_of(with_groups_in_vectors(c)), takers, "cpu_depthwise");
  }
  EXPECT_EQ(takers["cpu_implicit_gemm"], cases);
  EXPECT_GE(takers["cpu_depthwise"], cases / 3);
}

TEST_P(CpuKernels, FilterGradientsInSeveralRunsAndTasks) {
  for (const auto& [shape, algorithm] : {std::pair{Case({2, 64, 9, 9}, {131, 64, 1, 1}), "cpu_implicit_gemm"},
                                         std::pair{Case({1, 32, 3, 230}, {32, 1, 3, 3}, 1, 1), "cpu_depthwise"},
                                         std::pair{Case({1, 33, 9, 30}, {33, 1, 17, 19}, 1, 8), "cpu_depthwise"}}) {
    Takers takers;
    check_gradient(cpu(), {shape.as(DataType::fp32, NHWC), DataType::fp32}, takers, algorithm);
    check_gradient(cpu(), {shape.as(DataType::fp16, NCHW), DataType::fp32}, takers, algorithm);
    EXPECT_EQ(takers[algorithm], 2);
  }
}

TEST_P(CpuKernels, BytesAreRequantisedInEveryLayout) {
  for (const Layout layout : kLayouts) {
    for (const Case& shape : {Case({1, 36, 4, 19}, {64, 36, 3, 3}, 1, 1), Case({1, 64, 5, 19}, {64, 1, 3, 3}, 1, 1)}) {
      Case c = shape.as(DataType::int8, layout);
      c.x.type = c.y.type = layout == NCHW_VECT_C4 ? DataType::int8 : DataType::uint8;
      c.x.quantization = {0.5F, 101};
      c.y.quantization = {0.25F, 77};
      c.epilogue.scale = c.epilogue.bias = DataType::fp32;
      c.epilogue.activation = Activation::clamp;
      Takers takers;
      const std::string algorithm = c.movement.groups == 1 ? "cpu_implicit_gemm" : "cpu_depthwise";
      check(c, algorithm, takers);
      EXPECT_EQ(takers[algorithm], 1);
      EXPECT_EQ(takers[algorithm + "_dot"], has_dot_products() ? 1 : 0);
    }
  }
}

TEST_P(CpuKernels, RandomFullFilter) {
  CaseLimits limits;
  limits.groups = limits.dilation = 1;
  limits.most_inputs = 30;
  check_random("cpu_full_filter", limits, [](Case& c) {
    c.movement.pad_before = c.movement.pad_after = {0, 0};
    c.x_extents = {c.x_extents[0], c.w_extents[1], c.w_extents[2], c.w_extents[3]};
  });
}

TEST_P(CpuKernels, SeveralChunksAndBatchesOfPanels) {
  check_everywhere(Case({1, 83, 5, 4}, {150, 83, 3, 3}, 1, 1), "cpu_implicit_gemm");
  check_everywhere(Case({1, 700, 3, 5}, {70, 700, 1, 1}), "cpu_pointwise");
  check_everywhere(Case({1, 300, 9, 9}, {300, 1, 3, 3}, 1, 1), "cpu_depthwise");
  check_everywhere(Case({1, 32, 7, 9}, {32, 1, 23, 21}, 1, 10), "cpu_depthwise");
}

TEST_P(CpuKernels, SeveralBlocksAndStrips) {
  check_everywhere(Case({2, 3, 5, 403}, {16, 3, 3, 3}, 2, 1), "cpu_few_channel");
  check_everywhere(Case({1, 3, 61, 101}, {3, 3, 3, 3}, 1, 1), "cpu_few_channel");
  check_everywhere(Case({1, 3, 111, 127}, {1, 3, 1, 1}), "cpu_pointwise");
  check_everywhere(Case({2, 3, 80, 71}, {2, 3, 80, 71}), "cpu_full_filter");
}

TEST_P(CpuKernels, WindowsFarApartOrFarWiderThanAPatch) {
  Case dilated({1, 8, 9, 300}, {16, 8, 3, 3});
  dilated.movement.dilation = {200, 140};
  dilated.movement.pad_before = dilated.movement.pad_after = {200, 0};
  check_everywhere(dilated, "cpu_implicit_gemm");
  check_everywhere(Case({1, 8, 5, 5}, {16, 8, 3, 3}, std::int64_t{1} << 40, 1), "cpu_implicit_gemm");
}

TEST_P(CpuKernels, SmoothActivationsHoldOverTheWholeRange) {
  for (const Activation activation : {Activation::silu, Activation::gelu, Activation::sigmoid}) {
    Case c = Case({1, 1, 1, 2000}, {1, 1, 1, 1}).as(DataType::fp32, NCHW);
    c.epilogue.activation = activation;
    Given given;
    given.w = Array(c.w_extents, 1);
    std::vector<double>& x = given.x.emplace(c.x_extents).values;
    for (std::size_t i = 0; i < x.size(); ++i)
      x[i] = static_cast<float>(std::sinh((static_cast<double>(i) - 1000) / 100));
    x.front() = -3e38F;
    x.back() = 3e38F;
    Instance instance(cpu(), c, Data::random, given);
    ASSERT_TRUE(is_ok(cpu().run_once(instance.problem(), instance.arguments(), instance.options("cpu_pointwise"))));
    const Array y = instance.output().read_output();
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double expected = instance.expected().values[i];
      ASSERT_NEAR(y.values[i], expected, 4e-7 * std::max(1.0, std::fabs(expected))) << "at " << x[i];
    }
  }
}

TEST_P(CpuKernels, LongSumsNeitherOverflowNorStall) {
  // In FP16 a sum of ones would stop at 2048, and one of these inputs would pass 65504.
  for (const Case& shape : {Case({1, 3, 512, 512}, {1, 3, 512, 512}), Case({1, 3, 41, 42}, {2, 3, 40, 40}),
                            Case({1, 4096, 2, 2}, {32, 4096, 1, 1})}) {
    Case c = shape.as(DataType::fp16, NHWC);
    c.y.type = DataType::fp32;
    Given given;
    given.x = Array(c.x_extents, 128);
    given.w = Array(c.w_extents, 1);
    Instance instance(cpu(), c, Data::small_integers, given);
    run(instance, Math::fp16_accumulate);
    EXPECT_TRUE(instance.output_is_right()) << c;
  }
}

TEST_P(CpuKernels, Fp16AccumulationIsNativeOrIgnored) {
  Case c = Case({1, 64, 6, 6}, {64, 64, 3, 3}).as(DataType::fp16, NHWC);
  c.y.type = DataType::fp32;
  Instance instance(cpu(), c, Data::random);
  EXPECT_STREQ(run(instance, Math::standard).algorithm(), "cpu_implicit_gemm");
  const Bytes by_default = instance.output().raw();
  const Plan plan = run(instance, Math::fp16_accumulate);
  const Bytes permitted = instance.output().raw();
  if (has_fp16_arithmetic()) {
    EXPECT_STREQ(plan.algorithm(), "cpu_implicit_gemm_fp16");
    const Array y = instance.output().read_output();
    double error = 0, norm = 0;
    for (std::size_t i = 0; i < y.values.size(); ++i) {
      error += std::pow(y.values[i] - instance.expected().values[i], 2);
      norm += std::pow(instance.expected().values[i], 2);
    }
    EXPECT_GT(std::sqrt(error / norm), 1e-4);
    EXPECT_LT(std::sqrt(error / norm), 3e-3);
  } else {
    EXPECT_STREQ(plan.algorithm(), "cpu_implicit_gemm");
    EXPECT_TRUE(permitted == by_default);
    EXPECT_NE(plan.explain().find("FP16 accumulation is ignored"), std::string::npos) << plan.explain();
  }
  const ScopedVariable variable("CONVOY_FP16_ACCUMULATE", "1");
  run(instance, Math::standard);
  EXPECT_TRUE(instance.output().raw() == permitted);
  run(instance, Math::strict);
  EXPECT_TRUE(instance.output().raw() == by_default);
}

TEST_P(CpuKernels, ExplainNamesTheKindOfShapeAndTheInstructionSet) {
  for (const auto& [c, algorithm] : {std::pair{Case({1, 16, 9, 9}, {16, 16, 1, 1}), "cpu_pointwise"},
                                     std::pair{Case({1, 3, 9, 9}, {4, 3, 9, 9}), "cpu_full_filter"},
                                     std::pair{Case({1, 3, 9, 9}, {16, 3, 3, 3}), "cpu_few_channel"},
                                     std::pair{Case({1, 16, 9, 9}, {16, 1, 3, 3}), "cpu_depthwise"},
                                     std::pair{Case({1, 16, 9, 9}, {16, 16, 3, 3}), "cpu_implicit_gemm"},
                                     std::pair{Case({1, 1, 129, 128}, {1, 1, 128, 128}), "cpu_direct"}}) {
    Instance instance(cpu(), c.as(DataType::fp16, NHWC), Data::random);
    const std::string text = run(instance, Math::strict).explain();
    EXPECT_EQ(text.rfind(detail::text(algorithm, " on CPU (", traits_of(GetParam()).name, ")"), 0), 0U) << text;
    EXPECT_TRUE(instance.output_is_right());
  }
}

TEST(CpuInstructionSet, AnUnknownOrAbsentOneIsRefused) {
  const Instance instance(cpu(), Case({1, 2, 4, 4}, {2, 2, 3, 3}), Data::random);
  ASSERT_TRUE(is_ok(cpu().run_once(instance.problem(), instance.arguments(), {})));  // A cached plan must not hide it.
  for (const char* name : {"sse9", detail::cpu::is_available(InstructionSet::neon) ? "avx2" : "neon"}) {
    const ScopedVariable variable("CONVOY_CPU_ISA", name);
    EXPECT_TRUE(
        is_refusal(cpu().run_once(instance.problem(), instance.arguments(), {}), {"CONVOY_CPU_ISA", name, "scalar"}));
  }
}

// An emulator's job names the set that its processor should be found to have, lest the tests above be skipped unseen.
TEST(CpuInstructionSet, TheBestIsTheExpectedOne) {
  const char* expected = std::getenv("CONVOY_EXPECT_CPU_ISA");
  if (expected == nullptr) GTEST_SKIP() << "CONVOY_EXPECT_CPU_ISA is not set";
  const InstructionSet best = detail::cpu::best_instruction_set();
  EXPECT_EQ(detail::text(traits_of(best).name, detail::cpu::detect_dot_products(best) ? "+dot" : ""), expected);
}

}  // namespace
}  // namespace convoy::test
