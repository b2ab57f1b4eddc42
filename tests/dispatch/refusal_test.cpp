// An invalid call is refused before any launch, with a message that names the argument, its value and the remedy.
#include <cmath>

#include "bench/common/shape_table.hpp"
#include "convoy/core/views.hpp"
#include "tests/support/instance.hpp"

namespace convoy::test {
namespace {

class Refusal : public OnEachMachine {
 protected:
  using Words = std::vector<std::string>;

  void SetUp() override {
    OnEachMachine::SetUp();
    if (IsSkipped() || HasFailure()) return;
    Case c = Case({2, 4, 8, 8}, {4, 4, 3, 3}, 1, 1).as(DataType::int8, NHWC);
    c.epilogue.bias = DataType::fp32;
    c.epilogue.residual_before = c.y;
    instance_ = std::make_unique<Instance>(machine(), c, Data::random);
    reset();
  }

  void reset() {
    problem = instance_->problem();
    args = instance_->arguments();
    options = {};
  }

  /// Checks the status and that the output is untouched, then undoes the mistake.
  ::testing::AssertionResult refused(const Status& status, const Words& words, StatusCode code) {
    reset();
    const Bytes output = instance_->output().raw();
    if (output != Bytes(output.size(), GuardedBytes::kPoison)) return ::testing::AssertionFailure() << "y was written";
    return is_refusal(status, words, code);
  }

  ::testing::AssertionResult call_refused(const Words& words, StatusCode code = StatusCode::invalid_argument) {
    return refused(machine().run_once(problem, args, options), words, code);
  }

  ::testing::AssertionResult run_refused(const Plan& plan, const Words& words) {
    return refused(machine().run(plan, args), words, StatusCode::invalid_argument);
  }

  /// Also gives `args` the plan's workspace.
  Plan make() {
    Result<Plan> plan = make_plan(problem, machine().kernels(DataType::int8), options);
    EXPECT_TRUE(is_ok(plan.status()));
    args.workspace = workspace_.emplace(machine(), plan->workspace_bytes()).data();
    args.workspace_bytes = plan->workspace_bytes();
    return *plan;
  }

  Problem problem;
  Arguments args;
  Options options;

 private:
  std::unique_ptr<Instance> instance_;
  std::optional<GuardedBytes> workspace_;
};

CONVOY_ON_EACH_MACHINE(Refusal);

TEST_P(Refusal, ASumOverTheLimit) {
  const auto plan_with = [&](Pass pass, std::int64_t depth) {
    const std::int64_t c = pass == Pass::forward ? depth : 1;
    const dev::Layer layer{"", {1, c, 1, 2}, {depth / c, c, 1, 2}, {}};
    return make_plan(layer.problem(pass, DataType::int8, NHWC), machine().kernels(DataType::int8)).status();
  };
  for (const Pass pass : {Pass::forward, Pass::backward_data}) {
    EXPECT_TRUE(is_ok(plan_with(pass, 1 << 27)));
    EXPECT_TRUE(is_refusal(plan_with(pass, (1 << 27) + 1), {"268435458 weights", "2^28"}, StatusCode::unsupported));
  }
}

TEST_P(Refusal, TheUnchangedCallIsAccepted) { EXPECT_TRUE(is_ok(machine().run_once(problem, args, options))); }

TEST_P(Refusal, NullPointers) {
  for (const auto& [name, field] :
       std::map<std::string, const void* Arguments::*>{{"x", &Arguments::x},
                                                       {"w", &Arguments::w},
                                                       {"bias", &Arguments::bias},
                                                       {"residual_before", &Arguments::residual_before}}) {
    args.*field = nullptr;
    EXPECT_TRUE(call_refused({name + " is a null pointer"}));
  }
  args.y = nullptr;
  EXPECT_TRUE(call_refused({"y is a null pointer"}));
}

TEST_P(Refusal, MismatchedExtents) {
  problem.y.shape[3] = 7;
  EXPECT_TRUE(call_refused({"y has extents {2, 4, 8, 7}", "{2, 4, 8, 8}", "output_shape"}));
  problem.w.shape[1] = 3;
  EXPECT_TRUE(call_refused({"w has extents {4, 3, 3, 3}", "{k, 4, r, s}"}));
  problem.epilogue.bias = ChannelValuesDesc{DataType::fp32, 5};
  EXPECT_TRUE(call_refused({"bias has 5 values", "4 output channels"}));
  problem.epilogue.residual_before = TensorDesc(DataType::int8, NHWC, {1, 4, 8, 8});
  EXPECT_TRUE(call_refused({"residual_before has extents {1, 4, 8, 8}", "zero strides"}));
  problem.w.channel_zero_points = 1;
  EXPECT_TRUE(call_refused({"w has 1 zero points", "4 output channels"}));
}

TEST_P(Refusal, ImpossibleGeometry) {
  const Conv2d conv = problem.conv;
  for (const auto& [wrong, words] :
       std::vector<std::pair<Conv2d, Words>>{{conv.stride(1, 0), {"stride 0 in width", "at least 1"}},
                                             {conv.dilation(-1), {"dilation -1 in height"}},
                                             {conv.padding_after(-2), {"padding 1 and -2"}},
                                             {conv.padding(INT64_MAX), {"overflow"}},
                                             {conv.groups(0), {"0 groups"}},
                                             {conv.groups(3), {"3 groups", "divide"}},
                                             {conv.dilation(5), {"w spans 11 pixels", "x has 10"}}}) {
    problem.conv = wrong;
    problem.y = TensorDesc(DataType::int8, NHWC, wrong.output_shape(problem.x.shape, problem.w.shape));
    EXPECT_TRUE(call_refused(words));
  }
}

TEST_P(Refusal, NegativeOrOverflowingExtents) {
  problem.x = TensorDesc(DataType::int8, NHWC, {2, 4, -8, 8});
  EXPECT_TRUE(call_refused({"x has extents {2, 4, -8, 8}", "negative"}));
  problem.x = TensorDesc(DataType::int8, NHWC, {INT64_MAX, 4, INT64_MAX, 8});
  EXPECT_TRUE(call_refused({"x has extents", "overflow"}));
  problem.w.strides[0] = INT64_MAX;
  EXPECT_TRUE(call_refused({"w has extents", "overflow"}));
  problem.x.strides[2] = -32;
  EXPECT_TRUE(call_refused({"x has strides", "-32", "negative"}));
}

TEST_P(Refusal, BadScalars) {
  for (const float scale : {0.0F, -1.0F, NAN, INFINITY}) {
    problem.y.quantization.scale = scale;
    EXPECT_TRUE(call_refused({"y has scale", "finite and positive"}));
  }
  problem.x.quantization.zero_point = 128;
  EXPECT_TRUE(call_refused({"x has zero point 128", "-128 and 127"}));
  problem.epilogue.alpha = NAN;
  EXPECT_TRUE(call_refused({"alpha is nan"}));
  problem.epilogue.lower = 7;
  problem.epilogue.upper = 6;
  EXPECT_TRUE(call_refused({"clamp has bounds 7 and 6"}));
}

TEST_P(Refusal, TypesThatDoNotGoTogether) {
  problem.w.type = DataType::fp16;
  EXPECT_TRUE(call_refused({"x is int8 and w is fp16"}, StatusCode::unsupported));
  problem.epilogue.bias = ChannelValuesDesc{DataType::int32, 4};
  EXPECT_TRUE(call_refused({"bias is int32", "real units"}));
}

TEST_P(Refusal, AnOutputThatOverlaps) {
  args.x = static_cast<char*>(args.y) + 16;
  EXPECT_TRUE(call_refused({"y at", "overlaps x"}));
  args.x = args.y;
  EXPECT_TRUE(call_refused({"overlaps x"}));
  args.bias = args.y;
  EXPECT_TRUE(call_refused({"overlaps bias"}));
  args.residual_before = args.y;
  problem.epilogue.residual_before = TensorDesc(DataType::int8, NCHW, problem.y.shape);
  EXPECT_TRUE(call_refused({"overlaps residual_before", "very same view"}));
  problem.y.strides[3] = 3;
  EXPECT_TRUE(call_refused({"overlaps itself"}));
}

TEST_P(Refusal, ASliceThatDoesNotExist) {
  problem.y = Tensor<std::int8_t, NHWC>{nullptr, problem.y.shape}.channels(2, 4).desc();
  EXPECT_TRUE(call_refused({"y is a slice of channels that its tensor does not have"}));
  problem.x = Tensor<std::int8_t, NCHW_VECT_C4>{nullptr, {2, 8, 8, 8}}.channels(2, 4).desc();
  EXPECT_TRUE(call_refused({"x is a slice that splits a VECT_C group"}));
}

TEST_P(Refusal, AnAlgorithmThatDoesNotExist) {
  options.algorithm = "fastest";
  EXPECT_TRUE(call_refused({"\"fastest\"", "direct"}));
}

TEST_P(Refusal, ArgumentsThatDoNotFitThePlan) {
  Plan plan = make();
  args.x = static_cast<const char*>(args.x) + 4;
  EXPECT_TRUE(run_refused(plan, {"x is at", "not aligned to 16 bytes as planned"}));
  plan = make();
  args.scale = args.bias;
  EXPECT_TRUE(run_refused(plan, {"scale is", "the problem has none"}));
  options.filter_is_prepared = true;
  plan = make();
  EXPECT_TRUE(run_refused(plan, {"prepared_filter is empty"}));
  EXPECT_TRUE(run_refused(Plan{}, {"the plan is empty"}));
}

TEST_P(Refusal, AnotherPlansPreparedFilter) {
  const Plan other = make();
  const Plan plan = make();
  const GuardedBytes buffer(machine(), other.prepared_filter_bytes());
  EXPECT_TRUE(is_refusal(machine().prepare_filter(other, args.w, buffer.data(), buffer.size() - 1).status(),
                         {"buffer_bytes is", "prepared_filter_bytes()"}));
  args.prepared_filter = *machine().prepare_filter(other, args.w, buffer.data(), buffer.size());
  EXPECT_TRUE(run_refused(plan, {"comes from another plan"}));
}

TEST_P(Refusal, APlanForTheOtherKindOfProcessor) {
  const Plan plan = make();
  CpuContext context;
  EXPECT_TRUE(refused(on_gpu() ? plan.run(args, context) : plan.run(args), {"the plan is for", "CpuContext"},
                      StatusCode::invalid_argument));
}

}  // namespace
}  // namespace convoy::test
