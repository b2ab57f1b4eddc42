// The dense filter gradients.
#include <algorithm>
#include <cmath>
#include <limits>

#include "bench/common/kernels.hpp"
#include "tests/support/gradient_harness.hpp"

namespace convoy::test {
namespace {

Array draw(const Index& extents, double least, std::uint64_t seed) {
  Random random(seed);
  Array array(extents);
  for (double& value : array.values) {
    value = round_to(DataType::fp32, std::uniform_real_distribution<double>(least, 1)(random));
  }
  return array;
}

/// dw from every dense algorithm that takes these values.
std::map<std::string, Array> gradients_of(const Case& c, const Array& x_values, const Array& dy_values,
                                          std::size_t workspace_limit = SIZE_MAX) {
  Buffer x(gpu(), Buffer::Kind::tensor, c.x, c.x_extents);
  Buffer dy(gpu(), Buffer::Kind::tensor, c.y, c.y_extents());
  Buffer dw(gpu(), Buffer::Kind::filter, c.w, c.w_extents);
  x.write(x_values);
  dy.write(dy_values);
  const Problem problem = Problem::backward_filter(x.tensor(), dy.tensor(), dw.filter(), c.conv());
  Arguments args;
  args.x = x.data();
  args.dy = dy.data();
  args.dw = dw.data();
  std::map<std::string, Array> results;
  for (const std::string& name : gpu().kernels(c.x.type).names(problem)) {
    if (name.rfind("gradient_", 0) != 0) continue;
    Options options;
    options.math = c.math;
    options.algorithm = name;
    options.workspace_limit = workspace_limit;
    dw.poison();
    const Status status = gpu().run_once(problem, args, options);
    if (status.code() == StatusCode::unsupported) continue;
    EXPECT_TRUE(is_ok(status)) << name;
    results[name] = dw.read_output();
  }
  EXPECT_FALSE(results.empty()) << c;
  return results;
}

class DenseFilterGradient : public ::testing::TestWithParam<DataType> {
 protected:
  void SetUp() override { require(gpu()); }

  /// In the type under test. FP32 may use TF32, so that every kernel takes part.
  static Case typed(const Case& c, Layout layout = NHWC) {
    Case result = c.as(GetParam(), layout);
    result.math = Math::tf32;
    return result;
  }

  static Takers check(const GradientCase& c) {
    Takers takers;
    if (HasFailure()) return takers;
    check_gradient(gpu(), c, takers, "gradient_");
    EXPECT_FALSE(takers.empty()) << c.forward;
    return takers;
  }

  static void check_with_bias(const Case& c) { check({c, DataType::fp32}); }

  static Device device() { return *gpu().kernels(GetParam()).backend().describe(0); }
};

INSTANTIATE_TEST_SUITE_P(, DenseFilterGradient, ::testing::Values(DataType::fp32, DataType::fp16, DataType::bf16),
                         [](const auto& type) { return to_string(type.param); });

TEST_P(DenseFilterGradient, RandomCases) {
  CaseLimits limits;
  limits.least_inputs = 5;
  limits.most_inputs = 90;
  limits.most_outputs = 150;
  limits.groups = 1;
  limits.rows = 14;
  limits.columns = 20;
  limits.taps = 3;
  for (int seed = 0; seed < scaled_count(24); ++seed) {
    GradientCase c = random_gradient_of(random_case(seed, GetParam(), limits));
    if (GetParam() == DataType::fp32) c.forward.math = Math::tf32;
    EXPECT_EQ(check(c)["gradient_wgmma_128"], device().has_wgmma ? 1 : 0) << c.forward;
  }
}

TEST_P(DenseFilterGradient, RandomFirstLayers) {
  CaseLimits limits;
  limits.most_inputs = 4;
  limits.most_outputs = 100;
  limits.groups = 1;
  limits.rows = 30;
  limits.columns = 70;
  limits.taps = 7;
  for (int seed = 0; seed < scaled_count(20); ++seed) {
    GradientCase c = random_gradient_of(random_case(seed, GetParam(), limits));
    c.forward.math = Math::tf32;
    EXPECT_EQ(check(c)["gradient_few_channel_mma"], has_tensor_cores(GetParam()) ? 1 : 0) << c.forward;
  }
}

TEST_P(DenseFilterGradient, FirstLayersWithManyStepsOrManyTaps) {
  check_with_bias(typed(Case({5, 1, 250, 390}, {8, 1, 3, 2})));
  check_with_bias(typed(Case({3, 3, 45, 45}, {64, 3, 7, 7}, 2, 3), NCHW));
  check_with_bias(typed(Case({1, 4, 35, 51}, {40, 4, 15, 15}, 4)));
}

TEST_P(DenseFilterGradient, Groups) {
  for (const Layout layout : {NHWC, NCHW}) {
    for (const auto& [inputs, outputs] : {std::pair{72, 136}, {67, 70}}) {
      Case c = typed(Case({2, 3 * inputs, 5, 6}, {3 * outputs, inputs, 2, 3}, 1, 1), layout);
      check_with_bias(c);
      c.x.gaps = c.y.gaps = {0, 8, 1, 3};
      check_with_bias(c);
    }
  }
  check_with_bias(typed(Case({2, 2 * 80, 4, 5}, {2 * 3, 80, 2, 2})));
  check_with_bias(typed(Case({2, 2, 4, 5}, {2 * 70, 1, 2, 2})));
  check_with_bias(typed(Case({1, 150 * 72, 3, 3}, {150 * 8, 72, 1, 1})));
}

TEST_P(DenseFilterGradient, RingsGoRoundAndPartsAreUneven) {
  for (const Layout layout : {NHWC, NCHW}) check_with_bias(typed(Case({3, 8, 240, 190}, {8, 8, 1, 1}), layout));
  check_with_bias(typed(Case({1, 8, 170, 110}, {8, 8, 3, 3}, 1, 1)));
}

TEST_P(DenseFilterGradient, EveryConfigurationOnHopper) {
  if (!device().has_wgmma) GTEST_SKIP() << "it needs Hopper";
  for (const Case& c :
       {typed(Case({3, 200, 19, 21}, {139, 200, 1, 1})), typed(Case({2, 40, 20, 29}, {24, 40, 1, 3}, 1, 1)),
        typed(Case({9, 2 * 72, 8, 15}, {2 * 70, 72, 1, 1}), NCHW)}) {
    Takers takers = check_gradient_configurations(gpu(), {c, DataType::fp32, c.x_extents[0] == 2}, "gradient_wgmma");
    EXPECT_GE(takers["gradient_wgmma_128"], GetParam() == DataType::fp32 ? 2 : 6) << c;
  }
}

TEST_P(DenseFilterGradient, EveryFilterLayoutTypeAndPlace) {
  for (const FilterLayout layout : {KCRS, KRSC, RSCK}) {
    for (const DataType type : {GetParam(), DataType::fp32}) {
      for (const std::int64_t batch : {1, 40}) {
        GradientCase c{typed(Case({batch, 24, 7, 6}, {40, 24, 2, 2})), type, batch == 1, -0.5F};
        c.forward.w.filter_layout = layout;
        c.forward.w.type = type;
        check(c);
        c.accumulates = !c.accumulates;
        c.forward.w.gaps = {0, 4, 1, 0};
        c.forward.w.offset = layout == KRSC && type == DataType::fp32 ? 2 : 0;
        check(c);
      }
    }
  }
}

TEST_P(DenseFilterGradient, RowsOfThreeTapsWithEveryPadding) {
  for (const auto& [left, right, dilation] :
       {std::array{1, 1, 1}, {0, 0, 1}, {0, 2, 1}, {3, 0, 2}, {5, 4, 1}, {2, 7, 5}}) {
    Case c = typed(Case({2, 72, 9, 47}, {24, 72, 2, 3}));
    c.movement.stride = {2, 1};
    c.movement.dilation = {1, dilation};
    c.movement.pad_before = {1, left};
    c.movement.pad_after = {0, right};
    c.movement.flip = left == 3;
    check_with_bias(c);
  }
}

TEST_P(DenseFilterGradient, PlanesOfEveryAlignment) {
  for (const std::int64_t width : {7, 14, 28, 56}) {
    check_with_bias(typed(Case({3, 150, 6, width}, {141, 150, 1, 1}), NCHW));
    check_with_bias(typed(Case({3, 21, 6, width}, {70, 21, 3, 3}, 1, 1), NCHW));
  }
  Case grouped = typed(Case({2, 134, 8, 9}, {140, 67, 1, 1}), NCHW);
  grouped.x.gaps = grouped.y.gaps = {0, 1, 1, 0};
  check_with_bias(grouped);
  Case mixed = typed(Case({40, 16, 4, 26}, {8, 16, 1, 1}), NCHW);
  mixed.x.layout = NHWC;
  check_with_bias(mixed);
}

TEST_P(DenseFilterGradient, UnusualGeometry) {
  Case slices({2, 48, 6, 5}, {16, 48, 1, 1});
  slices.x.gaps = slices.y.gaps = {0, 16, 0, 0};
  for (const Case& c : {slices, Case({2, 45, 1, 700}, {9, 45, 1, 9}, 3), Case({2, 16, 40, 40}, {32, 16, 2, 2}, 13),
                        Case({1, 16, 3, 3}, {16, 16, 1, 1}, 1, 4), Case({1, 1100, 1, 1}, {1300, 1100, 1, 1})}) {
    check_with_bias(typed(c));
  }
}

TEST_P(DenseFilterGradient, AlignedNhwcNeedsNoWorkspace) {
  for (const std::int64_t channels : {3, 136}) {
    if (channels == 3 && !has_tensor_cores(GetParam())) continue;
    Case c = typed(Case({3, channels, 20, 21}, {72, channels, 3, 3}, 1, 1));
    c.w.type = DataType::fp32;
    c.w.filter_layout = KCRS;
    Array x = draw(c.x_extents, -1, 1);
    Array dy = draw(c.y_extents(), -1, 2);
    for (Array* array : {&x, &dy}) {
      for (double& value : array->values) value = std::round(3 * value);
    }
    const Array expected = filter_gradient(x, dy, c.w_extents, c.movement);
    for (const auto& [name, dw] : gradients_of(c, x, dy, 0)) EXPECT_TRUE(dw.values == expected.values) << name;
  }
}

TEST_P(DenseFilterGradient, ResNetRunsOnTheseKernelsInBoundedWorkspace) {
  auto layers = dev::read_shape_table(CONVOY_SOURCE_DIR "/bench/shapes/resnet50.csv");
  ASSERT_TRUE(is_ok(layers.status()));
  const DataType type = GetParam();
  for (dev::Layer& layer : *layers) {
    layer.x[0] = 64;
    for (const auto& [layout, filter_layout] : {std::pair{NHWC, KRSC}, {NCHW, KCRS}}) {
      const Problem problem = Problem::backward_filter({type, layout, layer.x}, {type, layout, layer.y()},
                                                       {type, filter_layout, layer.w}, layer.conv);
      for (const Math math : {Math::strict, Math::standard, Math::tf32}) {
        Options options;
        options.math = math;
        const Result<Plan> plan = make_plan(problem, dev::all_gpu_kernels(type), options);
        ASSERT_TRUE(is_ok(plan.status()));
        const std::string name = plan->algorithm();
        EXPECT_TRUE(name.rfind("gradient_", 0) == 0 || name == "few_channel_unfolded") << layer.name << ' ' << name;
        const std::size_t operands = problem.x.span_bytes() + problem.y.span_bytes() + problem.w.span_bytes();
        EXPECT_LT(plan->workspace_bytes(), operands + 64'000'000) << layer.name << ' ' << plan->algorithm();
      }
    }
  }
}

TEST_P(DenseFilterGradient, AnInfiniteGradientStaysNonFiniteAndKeepsToItsFilter) {
  for (const std::int64_t channels : {3, 24}) {
    const Case c = typed(Case({4, channels, 20, 21}, {16, channels, 3, 3}, 1, 1));
    Array dy(c.y_extents(), 1);
    dy[{2, 5, 7, 9}] = std::numeric_limits<double>::infinity();
    for (const auto& [name, dw] : gradients_of(c, Array(c.x_extents, 0.5), dy)) {
      const Array& values = dw;
      int wrong = 0;
      for_each_index(c.w_extents, [&](const Index& at) { wrong += std::isfinite(values[at]) == (at[0] == 5) ? 1 : 0; });
      EXPECT_EQ(wrong, 0) << name;
    }
  }
}

TEST_P(DenseFilterGradient, InStrictModeANanReachesOnlyTheTapsThatSeeIt) {
  for (const std::int64_t channels : {3, 64}) {
    Case c = typed(Case({2, channels, 9, 61}, {16, channels, 3, 3}));
    c.math = Math::strict;
    Array x(c.x_extents, 1);
    x[{1, 2, 8, 60}] = std::numeric_limits<double>::quiet_NaN();
    for (const auto& [name, dw] : gradients_of(c, x, Array(c.y_extents(), 1))) {
      EXPECT_EQ(std::count_if(dw.values.begin(), dw.values.end(), [](double v) { return std::isnan(v); }), 16) << name;
    }
  }
}

using DenseFilterGradientAccuracy = OnGpu;

/// The normwise error of FP32 products, against that of one FP32 sum for each weight.
TEST_F(DenseFilterGradientAccuracy, StaysWithinTheBoundOfEachMode) {
  for (const auto& [channels, pixels] : {std::pair{4, 24}, {4, 4000}, {16, 24}, {16, 128}, {16, 4000}}) {
    for (const double least : {-1.0, 0.0}) {
      Case c = Case({1, channels, 1, pixels}, {24, channels, 1, 1}).as(DataType::fp32, NHWC);
      const Array x = draw(c.x_extents, least, 1);
      const Array dy = draw(c.y_extents(), least, 2);
      const Array exact = filter_gradient(x, dy, c.w_extents, c.movement);
      const auto error_of = [&](const Array& dw) {
        double squares = 0;
        for_each_index(exact.extents, [&](const Index& at) { squares += std::pow(dw[at] - exact[at], 2); });
        return std::sqrt(squares);
      };
      Array direct(c.w_extents);
      for_each_index({24, channels, 1, pixels}, [&](const Index& at) {
        double& sum = direct[{at[0], at[1], 0, 0}];
        sum = static_cast<float>(sum + dy[{0, at[0], 0, at[3]}] * x[{0, at[1], 0, at[3]}]);
      });
      for (const auto& [name, dw] : gradients_of(c, x, dy)) {
        EXPECT_LE(error_of(dw), 5 * error_of(direct)) << name << " on " << c;
        std::cout << name << ", " << pixels << " products from " << least << ": " << error_of(dw) / error_of(direct)
                  << " times the direct sum's error\n";
      }
      // Truncating the operands instead of rounding them would miss this.
      c.math = Math::tf32;
      const double allowed = epsilon_of(DataType::fp16) / 2 * error_of(Array(c.w_extents));
      for (const auto& [name, dw] : gradients_of(c, x, dy)) EXPECT_LE(error_of(dw), allowed) << name << " on " << c;
    }
  }
}

}  // namespace
}  // namespace convoy::test
