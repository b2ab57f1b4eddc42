// FP8 on every processor: each candidate against the reference, long sums, NaN, and what is refused.
#include <algorithm>
#include <cmath>

#include "tests/kernels/every_candidate.hpp"
#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

using Type = DataType;

class Fp8 : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { require(machine()); }

  static Machine& machine() { return GetParam() == "gpu" ? gpu() : cpu(); }
  static Case drawn(int seed, const CaseLimits& limits) {
    return random_case(seed, seed % 3 == 0 ? Type::e5m2 : Type::e4m3, limits);
  }

  /// On the GPU, an algorithm whose name starts with `expected` has to take a good share of the cases.
  template <class Make>
  static void check_random(int usual, const std::string& expected, Make make) {
    const int cases = scaled_count(usual);
    int taken = 0;
    for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
      const Takers takers = check_case(machine(), make(seed));
      const auto is_expected = [&](const auto& taker) {
        return GetParam() == "cpu" || taker.first.rfind(expected, 0) == 0;
      };
      taken += std::any_of(takers.begin(), takers.end(), is_expected) ? 1 : 0;
    }
    EXPECT_GE(taken, cases / 4);
  }

  /// Odd seeds have neither amax nor scales in memory, which some kernels have a shorter way for.
  static Case with_any_output(Case c, int seed) {
    c.seed = seed;
    c.y.type = std::array{Type::e4m3, Type::bf16, Type::fp32, Type::fp16, Type::e5m2}[seed % 5];
    c.epilogue.amax = c.scales_are_in_memory = seed % 2 == 0;
    c.x.quantization.scale = 0.5F;
    if (seed % 3 == 0) c.epilogue.residual_after = c.y;
    return c;
  }

  static Problem row_of(std::int64_t pixels, std::int64_t channels, std::int64_t outputs, std::int64_t taps = 1) {
    return Problem::forward({Type::e4m3, NHWC, {1, channels, taps, pixels + taps - 1}},
                            {Type::e4m3, KRSC, {outputs, channels, taps, taps}},
                            {Type::fp32, NHWC, {1, outputs, 1, pixels}});
  }
};

INSTANTIATE_TEST_SUITE_P(, Fp8, ::testing::Values("cpu", "gpu"), [](const auto& where) { return where.param; });

TEST_P(Fp8, DenseAndTransposed) {
  CaseLimits limits;
  limits.most_inputs = limits.most_outputs = 40;
  limits.rows = limits.columns = 7;
  limits.taps = 3;
  check_random(90, "gemm_mma", [&](int seed) {
    const Case c = seed % 5 < 2 ? in_random_rank(drawn(seed, limits)) : drawn(seed, limits);
    return seed % 4 == 1 ? c.backward_data() : c;
  });
}

TEST_P(Fp8, FewChannels) {
  CaseLimits limits;
  limits.most_inputs = 4;
  limits.most_outputs = 40;
  limits.groups = 1;
  check_random(60, "few_channel_mma", [&](int seed) { return drawn(seed, limits); });
}

TEST_P(Fp8, FirstLayersWithEveryOutput) {
  check_random(20, "few_channel_mma", [](int seed) {
    return with_any_output(Case({2, 3, 17, 32}, {40, 3, 3, 3}, 1 + seed % 3, 1).as(Type::e4m3, NHWC), seed);
  });
}

TEST_P(Fp8, NarrowGroups) {
  check_random(24, "grouped", [](int seed) {
    const std::int64_t width = std::array{4, 8, 16, 24}[seed % 4], taps = seed % 3 == 0 ? 1 : 3;
    Case c = Case({2, 4 * width, 9, 16}, {4 * width, width, taps, taps}, 1 + seed / 12 % 2, taps / 2)
                 .as(seed % 7 == 0 ? Type::e5m2 : Type::e4m3, seed % 6 == 5 ? NCHW : NHWC);
    c.movement.groups = 4;
    return with_any_output(seed % 8 == 1 ? c.backward_data() : c, seed);
  });
}

TEST_P(Fp8, Depthwise) {
  CaseLimits limits;
  limits.most_inputs = 1;
  limits.most_outputs = 2;
  limits.groups = 12;
  check_random(60, "depthwise", [&](int seed) {
    const Case c = seed % 5 < 2 ? in_random_rank(drawn(seed, limits)) : drawn(seed, limits);
    return seed % 4 == 1 ? c.backward_data() : c;
  });
}

TEST_P(Fp8, UsualDepthwiseLayersWithEveryOutput) {
  check_random(60, "depthwise_sliding", [](int seed) {
    const std::int64_t taps = 3 + seed / 5 % 3 * 2;
    const Case c = Case({2, 16, 11, 16}, {16, 1, taps, taps}, 1 + seed / 15 % 2, taps / 2)
                       .as(seed % 7 == 0 ? Type::e5m2 : Type::e4m3, seed % 4 == 3 ? NCHW : NHWC);
    return with_any_output(c, seed);
  });
}

TEST_P(Fp8, FusionsAndAPrologueThatQuantises) {
  CaseLimits limits;
  limits.most_inputs = 16;
  limits.rows = limits.columns = 6;
  limits.taps = 3;
  check_random(90, "gemm_mma", [&](int seed) {
    Case c = random_case(seed, Type::e4m3, limits);
    if (seed % 3 != 0) {
      c.x.type = std::array{Type::bf16, Type::fp16, Type::fp32}[seed / 3 % 3];
      c.x.quantization = {};
      c.prologue.quantized = seed % 2 == 0 ? 0.25F : 1;
    }
    return with_random_fusions(seed % 4 == 0 ? in_random_rank(c) : c);
  });
}

TEST_P(Fp8, ALongPositiveSumKeepsItsPrecision) {
  constexpr std::int64_t kChannels = 2560, kTaps = 3, kPixels = 24, kOutputs = 32;
  Random random(5);
  const auto positive = [&](std::int64_t count) {
    std::vector<E4M3> values(count);
    for (E4M3& value : values) value = to_e4m3(std::uniform_real_distribution<float>(0, 1)(random));
    return values;
  };
  const std::vector<E4M3> x = positive(kTaps * (kPixels + kTaps - 1) * kChannels),
                          w = positive(kOutputs * kTaps * kTaps * kChannels);
  std::vector<double> sums(kPixels * kOutputs);
  for_each_index({kPixels, kOutputs, kTaps, kTaps * kChannels}, [&](const Index& at) {
    const auto [pixel, k, r, i] = at;
    sums[pixel * kOutputs + k] += double{to_float(x[(r * (kPixels + kTaps - 1) + pixel) * kChannels + i])} *
                                  to_float(w[(k * kTaps + r) * kTaps * kChannels + i]);
  });
  for (const auto& [name, y] :
       run_every_candidate<float>(machine(), row_of(kPixels, kChannels, kOutputs, kTaps), x, w)) {
    double errors = 0, squares = 0;
    for (std::size_t i = 0; i < sums.size(); ++i) {
      errors += std::pow(y[i] - sums[i], 2);
      squares += sums[i] * sums[i];
    }
    RecordProperty(name, detail::text(std::sqrt(errors / squares)));
    EXPECT_LT(std::sqrt(errors / squares), 1e-3) << name;
  }
}

TEST_P(Fp8, EveryValueComesThrough) {
  std::vector<E4M3> x(256);
  for (std::size_t bits = 0; bits < x.size(); ++bits) x[bits].bits = static_cast<std::uint8_t>(bits);
  for (const Type type : {Type::e4m3, Type::e5m2}) {
    Problem problem = row_of(256, 1, 1);
    problem.x.type = type;
    for (const auto& [name, y] : run_every_candidate<float>(machine(), problem, x, std::vector{to_e4m3(1)})) {
      for (std::size_t i = 0; i < x.size(); ++i) {
        const double wanted = decode(type, &x[i].bits);
        ASSERT_TRUE(y[i] == wanted || (std::isnan(y[i]) && std::isnan(wanted)))
            << name << ": " << y[i] << " for " << wanted;
      }
    }
  }
}

TEST_P(Fp8, AmaxIsTakenBeforeSaturationAndKeepsNan) {
  Case c = Case({1, 32, 4, 4}, {32, 32, 1, 1}).as(Type::e4m3, NHWC);
  c.epilogue.amax = true;
  for (const double value : {448.0, std::nan("")}) {
    Given given;
    given.w = Array(c.w_extents, 2);
    given.x = Array(c.x_extents, 1);
    (*given.x)[{0, 3, 2, 1}] = value;
    Instance instance(machine(), c, Data::small_integers, given);
    Takers takers;
    check_instance(machine(), instance, takers);
    EXPECT_FALSE(takers.empty());
  }
}

TEST_P(Fp8, TheAmaxOfNoOutputsIsZero) {
  Case c = Case({0, 32, 4, 4}, {32, 32, 1, 1}).as(Type::e4m3, NHWC);
  c.epilogue.amax = true;
  const Instance instance(machine(), c, Data::small_integers);
  ASSERT_TRUE(is_ok(machine().run_once(instance.problem(), instance.arguments(), {})));
  EXPECT_TRUE(instance.output_is_right());
}

TEST_P(Fp8, RefusalsNameTheRemedy) {
  const auto expect_refusal = [](const char* words, auto change) {
    Problem problem = row_of(8, 16, 16);
    change(problem);
    const Status status = make_plan(problem, machine().kernels(Type::e4m3)).status();
    EXPECT_NE(status.message().find(words), std::string::npos) << words << " is not in: " << status.message();
  };
  static const float kScale = 1;
  expect_refusal("make w e4m3", [](Problem& p) { p.w.type = Type::e5m2; });
  expect_refusal("let the prologue quantise", [](Problem& p) { p.x.type = Type::bf16; });
  expect_refusal("both bf16", [](Problem& p) { p.pass = Pass::backward_filter; });
  expect_refusal("make it fp32, fp16 or bf16", [](Problem& p) { p.y.type = Type::int8; });
  expect_refusal("zero point 3", [](Problem& p) { p.x.quantization.zero_point = 3; });
  expect_refusal("only FP8 tensors have one", [](Problem& p) { p.y.quantization.scale_data = &kScale; });
  expect_refusal("in real units", [](Problem& p) { p.epilogue.bias = {Type::e4m3, 16}; });
  expect_refusal("with a prologue", [](Problem& p) { p.prologue = Prologue{}.silu().desc(); });
  expect_refusal("with statistics", [](Problem& p) {
    p.y.type = Type::e4m3;
    p.epilogue.statistics = 16;
  });
  expect_refusal("only FP8 convolutions", [](Problem& p) {
    p.x.type = p.w.type = Type::bf16;
    p.epilogue.amax = true;
  });
  expect_refusal("let the next prologue quantise it", [](Problem& p) {
    p.x.type = p.w.type = Type::bf16;
    p.y.type = Type::e4m3;
  });
}

}  // namespace
}  // namespace convoy::test
