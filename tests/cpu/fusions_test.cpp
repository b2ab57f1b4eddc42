// The calls around a fused convolution: statistics of any tensor, norms, and what the fusions refuse.
#include <cmath>

#include "convoy/api/cpu_norms.hpp"
#include "tests/support/case.hpp"

namespace convoy::test {
namespace {

using Floats = std::vector<float>;

class Norms : public ::testing::Test {
 protected:
  static constexpr std::int64_t kImages = 2, kChannels = 6, kPixels = 3 * 4 * 5, kCount = kImages * kChannels;

  Norms() : values(kCount * kPixels), moments(kCount), scale(kCount), shift(kCount) {
    Random random(1);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = std::normal_distribution<float>(1000 + static_cast<float>(i / kPixels % 5), 1)(random);
  }

  /// `set_of` numbers the planes that are normalised together.
  template <class SetOf>
  void check(const Norm& norm, SetOf set_of) {
    const Floats gamma{1, 2, 3, -1, 0.5F, 4}, beta{0, 1, 2, 3, 4, 5};
    const Tensor<const float, NCDHW> x{values.data(), {kImages, kChannels, 3, 4, 5}};
    ASSERT_TRUE(is_ok(channel_statistics(x, moments.data(), kCount, context)));
    ASSERT_TRUE(
        is_ok(norm_scale_shift(norm.epsilon(0.25F).gamma({gamma.data(), kChannels}).beta({beta.data(), kChannels}),
                               moments.data(), kImages, kChannels, scale.data(), shift.data(), context)));
    for (std::int64_t plane = 0; plane < kCount; ++plane) {
      std::vector<double> set;
      for (std::int64_t i = 0; i < kCount * kPixels; ++i) {
        if (set_of(i / kPixels) == set_of(plane)) set.push_back(values[i]);
      }
      double mean = 0, variance = 0;
      for (const double value : set) mean += value / set.size();
      for (const double value : set) variance += (value - mean) * (value - mean) / set.size();
      const double value = values[plane * kPixels], gain = gamma[plane % kChannels] / std::sqrt(variance + 0.25);
      // The mean and the shift are floats a thousand times the result's size.
      EXPECT_NEAR(scale[plane] * value + shift[plane], gain * (value - mean) + beta[plane % kChannels],
                  1000 * 0x1p-22 * std::fabs(gain));
    }
  }

  Floats values;
  std::vector<Moments> moments;
  Floats scale, shift;
  CpuContext context;
};

TEST_F(Norms, Group) {
  check(Norm::group(2), [](std::int64_t plane) { return plane / 3; });
}

TEST_F(Norms, Instance) {
  check(Norm::instance(), [](std::int64_t plane) { return plane; });
}

TEST_F(Norms, Batch) {
  check(Norm::batch(), [](std::int64_t plane) { return plane % kChannels; });
}

TEST_F(Norms, AMistakeIsNamed) {
  const auto apply = [&](const Norm& norm, float* to) {
    return norm_scale_shift(norm, moments.data(), kImages, kChannels, scale.data(), to, context);
  };
  EXPECT_TRUE(is_refusal(apply(Norm::group(4), shift.data()), {"4 groups", "6 channels"}));
  EXPECT_TRUE(is_refusal(apply(Norm::batch().epsilon(-1), shift.data()), {"epsilon is -1"}));
  EXPECT_TRUE(is_refusal(apply(Norm::batch().gamma({values.data(), 5}), shift.data()), {"gamma has 5 values"}));
  EXPECT_TRUE(is_refusal(apply(Norm::batch(), scale.data()), {"scale", "overlaps shift"}));
  EXPECT_TRUE(is_refusal(apply(Norm::batch(), nullptr), {"shift is a null pointer"}));
  const Tensor<const float, NCW> x{values.data(), {kImages, kChannels, kPixels}};
  EXPECT_TRUE(is_refusal(channel_statistics(x, moments.data(), kChannels, context), {"room for 6 Moments", "2 x 6"}));
  EXPECT_TRUE(is_refusal(channel_statistics(x.frames(0, 0), moments.data(), kCount, context), {"at least one pixel"}));
  const std::int64_t too_many = std::int64_t{1} << 31;
  const Tensor<const float, NCW> broadcast{values.data(), {too_many, 1, 1}, {0, 0, 0}};
  EXPECT_TRUE(is_refusal(channel_statistics(broadcast, moments.data(), too_many, context), {"2^31", "split the batch"},
                         StatusCode::unsupported));
}

Status planned(const Problem& problem) { return make_plan(problem, cpu().kernels(problem.x.type)).status(); }

TEST(Fusions, AMistakeIsNamed) {
  const TensorDesc x(DataType::fp32, NHWC, {2, 4, 8, 8});
  const FilterDesc w(DataType::fp32, KRSC, {4, 4, 1, 1});
  const auto with = [&](const Prologue& prologue) {
    return planned(Problem::forward(x, w, x, {}, {}, prologue.desc()));
  };
  EXPECT_TRUE(is_ok(with(Prologue{}.scale({nullptr, DataType::fp32, 4}).shift({nullptr, DataType::bf16, 8}))));
  EXPECT_TRUE(is_refusal(with(Prologue{}.shift({nullptr, DataType::fp32, 2})), {"shift has 2 values", "4 channels"}));
  EXPECT_TRUE(is_refusal(with(Prologue{}.clamp(1, 0)), {"clamp has bounds"}));
  EXPECT_TRUE(is_refusal(planned(Problem::forward(x, w, x, Conv2d{}.upsample(0))), {"upsampling 0"}));
  EXPECT_TRUE(is_refusal(planned(Problem::forward(x, w, x, Conv2d{}.upsample(2))), {"gives {2, 4, 16, 16}"}));
  EXPECT_TRUE(
      is_refusal(planned(Problem::forward(x, w, x, Conv2d{}.pixel_shuffle(3))), {"shuffles 9", "4 output channels"}));
  EXPECT_TRUE(
      is_refusal(planned(Problem::forward(x, w, x, {}, Epilogue{}.statistics(nullptr, 4).desc())), {"room for 4"}));
  const TensorDesc bytes(DataType::int8, NHWC, x.shape);
  EXPECT_TRUE(is_refusal(
      planned(Problem::forward(bytes, {DataType::int8, KRSC, w.shape}, bytes, {}, {}, Prologue{}.relu().desc())),
      {"int8 with a prologue"}, StatusCode::unsupported));
}

TEST(Fusions, AGradientRefusesThemWithTheRemedy) {
  const TensorDesc x(DataType::fp32, NHWC, {2, 4, 8, 8});
  const FilterDesc w(DataType::fp32, KRSC, {4, 4, 1, 1});
  for (const Problem& plain : {Problem::backward_data(x, w, x), Problem::backward_filter(x, x, w)}) {
    const auto refuses = [&](const auto& change, const std::string& remedy) {
      Problem problem = plain;
      change(problem);
      return is_refusal(planned(problem), {"only the forward pass", remedy}, StatusCode::unsupported);
    };
    EXPECT_TRUE(refuses([](Problem& p) { p.conv = Conv2d{}.upsample(2); }, "give the upsampled tensor"));
    EXPECT_TRUE(refuses([](Problem& p) { p.conv = Conv2d{}.pixel_shuffle(2); }, "unshuffle dy"));
    EXPECT_TRUE(
        refuses([](Problem& p) { p.conv = Conv2d{}.padding_mode(PaddingMode::reflect); }, "give the padded tensor"));
    EXPECT_TRUE(refuses([](Problem& p) { p.prologue = Prologue{}.silu().desc(); }, "store the prologue's result"));
    EXPECT_TRUE(refuses([](Problem& p) { p.epilogue.statistics = 8; }, "channel_statistics()"));
  }
}

TEST(Fusions, StatisticsMayNotOverlapAnOperand) {
  Floats input(8), weight(1), output(8);
  const TensorDesc x(DataType::fp32, NCHW, {1, 1, 2, 4});
  const Problem problem =
      Problem::forward(x, {DataType::fp32, KCRS, {1, 1, 1, 1}}, x, {}, Epilogue{}.statistics(nullptr, 1).desc());
  Arguments args;
  args.x = input.data();
  args.w = weight.data();
  args.y = output.data();
  args.statistics = reinterpret_cast<Moments*>(&output[4]);
  EXPECT_TRUE(is_refusal(cpu().run_once(problem, args, {}), {"statistics", "overlaps y"}));
  args.statistics = reinterpret_cast<Moments*>(&input[4]);
  EXPECT_TRUE(is_refusal(cpu().run_once(problem, args, {}), {"statistics", "overlaps x"}));
}

// The sanitizer job runs this, and so finds an overflow in planning.
TEST(Fusions, ExtremeGeometryIsPlannedOrRefused) {
  int plans = 0;
  const int cases = scaled_count(3000);
  for (int seed = 0; seed < cases; ++seed) {
    Random random(seed);
    const auto number = [&](int usual) {
      return uniform(random, 0, 19) > 0 ? uniform(random, 1, usual)
                                        : (std::int64_t{1} << uniform(random, 1, 62)) + uniform(random, -1, 1);
    };
    const Pass pass = pick(random, {Pass::forward, Pass::forward, Pass::backward_data, Pass::backward_filter});
    const Shape3d x{number(3), 4, number(9), number(9), number(9)}, w{8, 4, number(3), number(3), number(3)};
    Conv3d conv =
        Conv3d{}.stride(number(2), 1, number(2)).dilation(number(2), number(1), 1).padding(number(2), 1, number(2));
    if (pass == Pass::forward) {
      conv = conv.upsample(number(2), number(2), number(2))
                 .pixel_shuffle(number(2), 1, number(2))
                 .padding_mode(pick(random, {PaddingMode::zeros, PaddingMode::reflect}));
    }
    const Layout layout = pick(random, {NCHW, NHWC});
    const Problem problem = dev::Layer{"", x, w, conv}.problem(pass, DataType::fp32, layout);
    const Status status = planned(problem);
    ASSERT_EQ(status.ok(), detail::check_problem(problem).ok()) << "seed " << seed << ": " << status.message();
    plans += status.ok() ? 1 : 0;
  }
  EXPECT_GT(plans, cases / 3);
}

}  // namespace
}  // namespace convoy::test
