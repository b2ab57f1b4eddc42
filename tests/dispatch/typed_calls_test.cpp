// The typed calls as a plain C++ program writes them.
#include "convoy/convoy.hpp"
#include "tests/support/machine.hpp"

namespace convoy::test {
namespace {

class TypedCpuCalls : public ::testing::Test {
 protected:
  std::vector<float> data{1, -2, 0, 0, 3, 4, 0, 0};  // Two pixels of four channels.
  std::vector<float> weights{1, 1, 2, 0};
  Tensor<float, NHWC> whole{data.data(), {1, 4, 1, 2}};
  Tensor<const float, NHWC> x = whole.channels(0, 2);
  Tensor<float, NHWC> y = whole.channels(2, 2);
  Filter<const float, KRSC> w{weights.data(), {2, 2, 1, 1}};
  CpuContext context;
};

TEST_F(TypedCpuCalls, DisjointSlicesOfOneBufferMayBeInputAndOutput) {
  const std::array<Half, 2> bias{to_half(0.5F), to_half(10)};
  ASSERT_TRUE(
      is_ok(conv2d(x, w, y, {}, Epilogue{}.bias({bias.data(), bias.size()}).relu().residual_after(x), context)));
  EXPECT_EQ(data, (std::vector<float>{1, -2, 1, 10, 3, 4, 10.5, 20}));
}

TEST_F(TypedCpuCalls, AFunctorSeesItsStateAndTheCoordinates) {
  for (const float gain : {1.0F, 2.0F}) {
    const auto functor = [gain](float value, Coordinates at) {
      return gain * value + static_cast<float>(100 * at.c + 1000 * at.w);
    };
    ASSERT_TRUE(is_ok(conv2d(x, w, y, {}, Epilogue{}.relu().activation(functor), context)));
    EXPECT_EQ(data, (std::vector<float>{1, -2, -gain, 100 + 2 * gain, 3, 4, 1000 + 7 * gain, 1100 + 6 * gain}));
  }
}

TEST_F(TypedCpuCalls, APreparedFilterOutlivesTheOriginal) {
  const Result<Plan> plan = plan_conv2d(x, w, y, {}, Epilogue{}, context);
  ASSERT_TRUE(is_ok(plan.status()));
  std::vector<char> packed(plan->prepared_filter_bytes());
  std::vector<char> workspace(plan->workspace_bytes());
  Arguments args;
  args.x = x.data();
  args.y = y.data();
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  args.prepared_filter = *plan->prepare_filter(w.data(), packed.data(), packed.size(), context);
  std::fill(weights.begin(), weights.end(), 0);
  ASSERT_TRUE(is_ok(plan->run(args, context)));
  EXPECT_EQ(data, (std::vector<float>{1, -2, -1, 2, 3, 4, 7, 6}));
}

TEST_F(TypedCpuCalls, QuantizedViewsCarryTheirScalesAndZeroPoints) {
  const std::array<std::uint8_t, 2> input{130, 120};
  const std::array<std::uint8_t, 2> filter{7, 1};
  const std::array<std::uint8_t, 2> filter_zeros{4, 2};
  std::array<std::int8_t, 4> output{};
  ASSERT_TRUE(is_ok(
      conv2d(Tensor<const std::uint8_t, NCHW>{input.data(), {1, 1, 1, 2}}.quantized(0.5F, 128),
             Filter<const std::uint8_t, KCRS>{filter.data(), {2, 1, 1, 1}}.with_zero_points(filter_zeros.data(), 2),
             Tensor<std::int8_t, NCHW>{output.data(), {1, 2, 1, 2}}.quantized(0.25F, -1), {}, context)));
  EXPECT_EQ(output, (std::array<std::int8_t, 4>{11, -49, -5, 15}));
}

}  // namespace
}  // namespace convoy::test
