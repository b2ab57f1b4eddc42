// The typed calls in 1-D and 3-D, and what they refuse.
#include <numeric>

#include "convoy/convoy.hpp"
#include "tests/support/machine.hpp"

namespace convoy::test {
namespace {

using Floats = std::vector<float>;

Floats counting(std::size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  return values;
}

class OtherRanks : public ::testing::Test {
 protected:
  CpuContext context;
};

TEST_F(OtherRanks, EveryPassIn1d) {
  Floats signal{1, 2, 3, 4}, taps{10, 1}, result(2), gradient(4), taps_gradient(2);
  const Tensor<float, NCW> x{signal.data(), {1, 1, 4}}, y{result.data(), {1, 1, 2}}, dx{gradient.data(), {1, 1, 4}};
  const Filter<float, KCS> w{taps.data(), {1, 1, 2}}, dw{taps_gradient.data(), {1, 1, 2}};
  const Conv1d conv = Conv1d{}.stride(2);
  ASSERT_TRUE(is_ok(conv1d(x, w, y, conv, context)));
  EXPECT_EQ(result, (Floats{12, 34}));
  ASSERT_TRUE(is_ok(conv1d_backward_data(y, w, dx, conv, context)));
  EXPECT_EQ(gradient, (Floats{120, 12, 340, 34}));
  ASSERT_TRUE(is_ok(conv_transpose1d(y, w, dx, conv, Epilogue{}.alpha(-1), context)));
  EXPECT_EQ(gradient, (Floats{-120, -12, -340, -34}));
  ASSERT_TRUE(is_ok(conv1d_backward_filter(x, y, dw, conv, context)));
  EXPECT_EQ(taps_gradient, (Floats{114, 160}));
}

TEST_F(OtherRanks, ASetterThatRunsAtCompileTimeLeavesTheDefaultsAlone) {
  constexpr Conv1d kLastAxisSet = Conv1d{}.stride(2).upsample(3);
  EXPECT_EQ(kLastAxisSet.output_shape({1, 1, 4}, {1, 1, 1}), (Shape1d{1, 1, 6}));
  const std::vector<Conv3d> defaults(1);
  EXPECT_EQ(defaults[0].output_shape({1, 1, 4, 4, 4}, {1, 1, 1, 1, 1}), (Shape3d{1, 1, 4, 4, 4}));
}

TEST_F(OtherRanks, ACausalLayerReadsAWindowOfALongerClip) {
  Floats clip = counting(6 * 2), taps{100, 10, 1}, whole(6 * 2), in_pieces(6 * 2);
  const Tensor<const float, NDHWC> x{clip.data(), {1, 1, 6, 1, 2}};
  const Filter<const float, KTRSC> w{taps.data(), {1, 1, 3, 1, 1}};
  const Tensor<float, NDHWC> y{in_pieces.data(), x.shape()};
  const Conv3d causal = Conv3d{}.padding_before(2, 0, 0);
  ASSERT_TRUE(is_ok(conv3d(x, w, Tensor<float, NDHWC>{whole.data(), x.shape()}, causal, context)));
  ASSERT_TRUE(is_ok(conv3d(x.frames(0, 2), w, y.frames(0, 2), causal, context)));
  ASSERT_TRUE(is_ok(conv3d(x.frames(0, 6), w, y.frames(2, 4), {}, context)));
  EXPECT_EQ(whole, (Floats{1, 2, 13, 24, 135, 246, 357, 468, 579, 690, 801, 912}));
  EXPECT_EQ(in_pieces, whole);
  EXPECT_TRUE(is_refusal(conv3d(x.frames(4, 3), w, y.frames(0, 1), {}, context), {"x is a window of frames"}));
}

TEST_F(OtherRanks, AFunctorSeesTheFrame) {
  Floats zeros(2 * 3 * 2), weight{1}, result(zeros.size());
  const Tensor<const float, NDHWC> x{zeros.data(), {2, 1, 3, 2, 1}};
  const auto place = [](float /*sum*/, Coordinates at) { return static_cast<float>(100 * at.n + 10 * at.d + at.h); };
  ASSERT_TRUE(is_ok(conv3d(x, Filter<const float, KTRSC>{weight.data(), {1, 1, 1, 1, 1}},
                           Tensor<float, NDHWC>{result.data(), x.shape()}, {}, Epilogue{}.activation(place), context)));
  EXPECT_EQ(result, (Floats{0, 1, 10, 11, 20, 21, 100, 101, 110, 111, 120, 121}));
}

TEST_F(OtherRanks, APlanCountsAndExplainsItsDepth) {
  const Tensor<float, NDHWC> x{nullptr, {2, 16, 4, 8, 8}};
  const Result<Plan> plan =
      plan_conv3d(x, Filter<float, KTRSC>{nullptr, {16, 16, 3, 3, 3}}, x, Conv3d{}.padding(1), {}, context);
  ASSERT_TRUE(is_ok(plan.status()));
  EXPECT_EQ(plan->counts().nominal_operations(), 2.0 * (2 * 16 * 4 * 8 * 8) * (16 * 27));
  EXPECT_EQ(plan->counts().bytes(), 4.0 * (2 * (2 * 16 * 4 * 8 * 8) + 16 * 16 * 27));
  EXPECT_NE(plan->explain().find("in depth stride 1 dilation 1 padding 1+1"), std::string::npos) << plan->explain();
}

TEST_F(OtherRanks, ConvertMovesEveryFrame) {
  const Floats source = counting(2 * 2 * 3 * 3 * 2);
  // Two of the three rows of each frame, so that frames and rows do not join.
  const Tensor<const float, NCDHW> from{source.data(), {2, 2, 3, 2, 2}, {36, 18, 6, 2, 1}};
  std::vector<Half> halves(2 * 2 * 3 * 2 * 2);
  const Tensor<Half, NDHWC> to{halves.data(), from.shape()};
  ASSERT_TRUE(is_ok(convert(from, to, context)));
  for (std::size_t i = 0; i < halves.size(); ++i) {
    const std::size_t c = i % 2, pixel = i / 2 % 4, d = i / 8 % 3, n = i / 24;
    EXPECT_EQ(to_float(halves[i]), source[36 * n + 18 * c + 6 * d + pixel]) << i;
  }
  const TensorDesc flat(DataType::fp16, NHWC, {2, 2, 6, 2});
  EXPECT_TRUE(is_refusal(convert(from.desc(), from.data(), flat, to.data(), context), {"to has extents {2, 2, 6, 2}"}));
}

TEST_F(OtherRanks, AMistakeIsNamed) {
  const TensorDesc x(DataType::fp32, NCDHW, {1, 4, 2, 8, 8});
  const FilterDesc w(DataType::fp32, KCTRS, {4, 4, 3, 3, 3});
  const auto planned = [](const Problem& problem) {
    return make_plan(problem, cpu().kernels(DataType::fp32)).status();
  };
  const Conv3d same = Conv3d{}.padding(1);
  EXPECT_TRUE(is_ok(planned(Problem::forward(x, w, x, same))));
  EXPECT_TRUE(is_refusal(planned(Problem::forward(x, w, x)), {"w spans 3 pixels in depth", "x has 2"}));
  EXPECT_TRUE(is_refusal(planned(Problem::forward(x, w, x, same.stride(0, 1, 1))), {"stride 0 in depth"}));
  EXPECT_TRUE(is_refusal(planned(Problem::forward(x, w, x, same.padding_after(0, 1, 1))), {"gives {1, 4, 1, 8, 8}"}));
  EXPECT_TRUE(is_refusal(planned(Problem::forward(x, w, x, Conv2d{}.padding(1))), {"Conv2d", "use a Conv3d"}));
  EXPECT_TRUE(
      is_refusal(planned(Problem::forward(x, {DataType::fp32, KCRS, {4, 4, 3, 3}}, x, same)), {"same number of axes"}));
  EXPECT_TRUE(
      is_refusal(planned(Problem::forward({DataType::fp32, NHWC, x.shape}, w, x, same)), {"its layout is nhwc"}));
  EXPECT_TRUE(
      is_refusal(planned(Problem::forward(x, {DataType::fp32, KCTRS, {4, 2, 3, 3, 3}}, x, same)), {"{k, 4, t, r, s}"}));
  EXPECT_TRUE(is_refusal(planned(Problem::backward_data(x, w, x, same.output_padding(1, 0, 0))),
                         {"output padding 1 in depth"}));
}

}  // namespace
}  // namespace convoy::test
