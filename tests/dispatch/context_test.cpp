// Plans, the one-call form and its context. The machine is a stand-in with two devices and a kernel that needs
// workspace, which reaches paths that the CPU and a single GPU cannot.
#include <cstdlib>
#include <cstring>

#include "tests/support/instance.hpp"
#include "tests/support/stand_in.hpp"

namespace convoy::test {
namespace {

constexpr std::size_t kScratchBytes = 64;

/// The general kernel under another name, said to be faster and to need scratch memory, which it overwrites.
struct Hungry final : detail::Algorithm {
  [[nodiscard]] detail::AlgorithmInfo info() const override {
    return {"hungry", detail::Role::tuned, DataType::fp32, nullptr};
  }

  Result<detail::Estimate> estimate(const detail::Request& request) const override {
    const auto overwrite = [](const detail::Call& call) { std::memset(call.args.workspace, 0, kScratchBytes); };
    return detail::Estimate{0, 1, detail::make_kernel<StandInKernel>(request, overwrite, kScratchBytes)};
  }
};

struct CountingAllocator final : Allocator {
  bool has_memory = true;
  int requests = 0;
  int outstanding = 0;
  alignas(16) std::array<char, kScratchBytes> memory{};

  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    EXPECT_EQ(bytes, kScratchBytes);
    ++requests;
    outstanding += has_memory ? 1 : 0;
    return has_memory ? memory.data() : nullptr;
  }

  void deallocate(void* /*memory*/, std::size_t /*bytes*/, Stream /*stream*/) override { --outstanding; }
};

class Dispatch : public ::testing::Test {
 protected:
  Status call(const Instance& i) { return run_once(i.problem(), i.arguments(), kernels, context, options); }
  static Instance of_width(std::int64_t width) { return {cpu(), Case({1, 2, 4, width}, {2, 2, 3, 3}), Data::random}; }

  StandInMachine backend;
  Kernels kernels{&backend, {detail::instance<Hungry>(), detail::instance<CpuDirect>()}};
  std::shared_ptr<CountingAllocator> allocator = std::make_shared<CountingAllocator>();
  CpuContext context{allocator, 3};
  Options options;
  Instance instance = of_width(4);
};

TEST_F(Dispatch, TheOneCallFormBorrowsScratchFromTheUsersAllocator) {
  ASSERT_TRUE(is_ok(call(instance)));
  EXPECT_TRUE(instance.output_is_right());
  EXPECT_EQ(allocator->requests, 1);
  EXPECT_EQ(allocator->outstanding, 0);
}

TEST_F(Dispatch, WithoutScratchMemoryItReplansWithNoWorkspace) {
  allocator->has_memory = false;
  ASSERT_TRUE(is_ok(call(instance)));
  EXPECT_TRUE(instance.output_is_right());
  EXPECT_EQ(allocator->requests, 1);
  options.algorithm = "hungry";
  EXPECT_TRUE(is_refusal(call(instance), {"64 bytes of scratch memory", "hungry"}, StatusCode::out_of_memory));
}

TEST_F(Dispatch, TheCacheIsBoundedAndKeyedByStructureAndDevice) {
  ASSERT_TRUE(is_ok(call(instance)));
  ASSERT_TRUE(is_ok(call(of_width(4))));
  EXPECT_EQ(context.cached_plans(), 1U);
  backend.current = 1;
  ASSERT_TRUE(is_ok(call(instance)));
  EXPECT_EQ(context.cached_plans(), 2U);
  for (int width = 5; width < 10; ++width) ASSERT_TRUE(is_ok(call(of_width(width))));
  EXPECT_EQ(context.cached_plans(), 3U);
}

TEST_F(Dispatch, ACachedChoiceRunsWithEachCallsOwnScalarsAndFilter) {
  for (const float alpha : {2.0F, 3.0F}) {
    Case c({1, 2, 4, 4}, {2, 2, 3, 3});
    c.epilogue.alpha = alpha;
    c.seed = static_cast<std::uint64_t>(alpha);
    const Instance scaled(cpu(), c, Data::random);
    ASSERT_TRUE(is_ok(call(scaled)));
    EXPECT_TRUE(scaled.output_is_right());
  }
  EXPECT_EQ(context.cached_plans(), 1U);
}

TEST_F(Dispatch, APlanRefusesABadWorkspaceAndAnotherDevice) {
  const Result<Plan> plan = make_plan(instance.problem(), kernels, options);
  Arguments args = instance.arguments();
  args.workspace = allocator->memory.data();
  args.workspace_bytes = kScratchBytes - 1;
  EXPECT_TRUE(is_refusal(plan->run(args, context), {"workspace_bytes is 63", "give the 64"}));
  args.workspace_bytes = kScratchBytes;
  backend.current = 1;
  EXPECT_TRUE(is_refusal(plan->run(args, context), {"current device is 1", "cudaSetDevice(0)"}));
  backend.current = 0;
  EXPECT_TRUE(is_ok(plan->run(args, context)));
  args.workspace = args.y;
  EXPECT_TRUE(is_refusal(plan->run(args, context), {"workspace at", "overlaps y"}));
  args.workspace = &allocator->memory[4];
  EXPECT_TRUE(is_refusal(plan->run(args, context), {"workspace is at", "aligned"}));
  EXPECT_EQ(allocator->requests, 0);
}

TEST_F(Dispatch, ExplainNamesTheWinnerTheLosersAndTheCounts) {
  options.workspace_limit = 10;
  const std::string text = make_plan(instance.problem(), kernels, options)->explain();
  for (const char* words : {"cpu_direct on stand-in", "cpu_direct chosen", "288 nominal, 288 executed", "bytes: 304",
                            "roofline", "hungry declined: it needs 64 bytes of workspace and the limit is 10"}) {
    EXPECT_NE(text.find(words), std::string::npos) << words << " is not in\n" << text;
  }
}

TEST_F(Dispatch, AFeatureThatNoTunedKernelListsGoesToTheGeneralKernel) {
  EXPECT_STREQ(make_plan(instance.problem(), kernels, options)->algorithm(), "hungry");
  const Instance grouped(cpu(), Case({1, 4, 4, 4}, {4, 2, 3, 3}), Data::random);
  const Result<Plan> plan = make_plan(grouped.problem(), kernels, options);
  EXPECT_STREQ(plan->algorithm(), "cpu_direct");
  EXPECT_NE(plan->explain().find("hungry declined: it does not implement several groups"), std::string::npos);
  ASSERT_TRUE(is_ok(call(grouped)));
  EXPECT_TRUE(grouped.output_is_right());
}

TEST_F(Dispatch, ASliceOfYThatDoesNotExistIsNamedAsThat) {
  const Tensor<float, NCHW> y{nullptr, {1, 32, 4, 4}};
  const Problem problem = Problem::forward(y.desc(), {DataType::fp32, KCRS, {16, 32, 1, 1}}, y.channels(24, 16).desc());
  EXPECT_TRUE(is_refusal(make_plan(problem, kernels).status(), {"y is a slice of channels", "first + count"}));
}

TEST_F(Dispatch, ASecondResidualInOnePlaceIsRefused) {
  Problem problem = instance.problem();
  const Tensor<float, NCHW> z{nullptr, problem.y.shape};
  problem.epilogue = Epilogue{}.residual_after(z).residual_before(z).desc();
  EXPECT_TRUE(is_ok(make_plan(problem, kernels).status()));
  problem.epilogue = Epilogue{}.residual_after(z).relu().residual_after(z).desc();
  EXPECT_TRUE(is_refusal(make_plan(problem, kernels).status(), {"residual_after is given twice", "add the two"}));
  problem.epilogue = Epilogue{}.residual_before(z).residual_before(z).relu().desc();
  EXPECT_TRUE(is_refusal(make_plan(problem, kernels).status(), {"residual_before is given twice"}));
}

TEST_F(Dispatch, KernelsOfAnotherTypeAreNeverUsed) {
  const Instance half(cpu(), Case({1, 2, 4, 4}, {2, 2, 3, 3}).as(DataType::fp16, NCHW), Data::random);
  EXPECT_TRUE(is_refusal(call(half), {"x is fp16", "not compiled"}, StatusCode::unsupported));
}

TEST_F(Dispatch, LogsEachChoiceOnceAndOnlyWhenAsked) {
  const auto log_of = [&](const Instance& i) {
    ::testing::internal::CaptureStderr();
    EXPECT_TRUE(is_ok(call(i)));
    return ::testing::internal::GetCapturedStderr();
  };
  unsetenv("CONVOY_LOG");
  EXPECT_EQ(log_of(of_width(5)), "");
  setenv("CONVOY_LOG", "1", 1);
  EXPECT_EQ(log_of(instance).rfind("convoy: hungry for x fp32 nchw {1, 2, 4, 4}", 0), 0U);
  EXPECT_EQ(log_of(instance), "");
  setenv("CONVOY_LOG", "2", 1);
  EXPECT_NE(log_of(of_width(6)).find("cpu_direct slower"), std::string::npos);
  unsetenv("CONVOY_LOG");
}

}  // namespace
}  // namespace convoy::test
