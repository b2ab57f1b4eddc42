// The CPU's threads. This file is compiled without OpenMP, and with_openmp.cpp with it.
#include <atomic>
#include <functional>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#include "tests/cpu/with_openmp.hpp"
#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

/// Runs the tasks last to first, which shows any that depends on another.
void backwards(std::int64_t tasks, CpuTask task) {
  while (tasks > 0) task(--tasks);
}

void on_three_threads(std::int64_t tasks, CpuTask task) {
  std::atomic<std::int64_t> next{0};
  const auto work = [&] {
    for (std::int64_t index = next++; index < tasks; index = next++) task(index);
  };
  std::thread second(work), third(work);
  work();
  second.join();
  third.join();
}

Bytes result_of(Instance& instance, CpuContext& context) {
  instance.reset_output();
  const Problem& problem = instance.problem();
  EXPECT_TRUE(
      is_ok(run_once(problem, instance.arguments(), cpu().kernels(problem.x.type), context, instance.options())));
  return instance.output().raw();
}

/// Large enough to be shared out.
std::vector<Case> large_cases() {
  std::vector<Case> cases;
  for (const Case& shape : {Case({1, 80, 5, 5}, {80, 80, 3, 3}, 1, 1), Case({2, 48, 13, 11}, {40, 48, 1, 1}),
                            Case({1, 3, 21, 401}, {3, 3, 3, 3}, 1, 1), Case({1, 3, 5, 407}, {32, 3, 3, 3}, 2, 1),
                            Case({1, 136, 15, 14}, {136, 1, 3, 3}, 1, 1), Case({1, 48, 8, 8}, {96, 16, 3, 3}),
                            Case({2, 3, 90, 91}, {3, 3, 90, 91})}) {
    cases.push_back(shape.as(DataType::fp32, NHWC));
    cases.back().epilogue.bias = DataType::fp32;
    cases.back().epilogue.activation = Activation::clamp;
    cases.push_back(shape.as(DataType::fp16, NCHW));
    cases.back().math = Math::fp16_accumulate;
    cases.back().y.type = DataType::fp32;
    cases.back().epilogue.beta = 0.3F;
    cases.push_back(shape.as(DataType::fp16, NHWC));
    cases.back().epilogue.in_place = InPlace::residual_before;
    cases.back().epilogue.activation = Activation::silu;
  }
  for (const Case& shape :
       {Case({1, 64, 23, 22}, {64, 64, 3, 3}, 2, 1), Case({2, 160, 19, 30}, {160, 1, 3, 3}, 2, 1)}) {
    cases.push_back(shape.as(DataType::int8, NHWC));
    cases.push_back(shape.as(DataType::fp32, NHWC).backward_data());
  }
  return cases;
}

TEST(CpuThreads, ResultsDoNotDependOnThem) {
  for (const Case& c : large_cases()) {
    SCOPED_TRACE(::testing::Message() << c);
    Instance instance(cpu(), c, Data::random);
    CpuContext context;
    const Bytes alone = result_of(instance, context);
    if (c.math != Math::fp16_accumulate) {
      EXPECT_TRUE(instance.output_is_right());
    }
    for (const int count : {2, 64}) {
      int loops = 0;
      ASSERT_TRUE(is_ok(context.set_parallel_for(count, [&](std::int64_t tasks, CpuTask task) {
        ++loops;
        backwards(tasks, task);
      })));
      EXPECT_TRUE(result_of(instance, context) == alone) << count << " threads";
      EXPECT_GT(loops, 0);
    }
    ASSERT_TRUE(is_ok(context.set_parallel_for(7, on_three_threads)));
    EXPECT_TRUE(result_of(instance, context) == alone);
  }
}

TEST(CpuThreads, FilterGradientsDoNotDependOnThem) {
  for (const Case& shape : {Case({2, 24, 15, 14}, {40, 24, 3, 3}, 1, 1), Case({2, 48, 30, 31}, {48, 1, 5, 5}, 1, 2),
                            Case({2, 40, 30, 31}, {40, 4, 3, 3}, 2, 1)}) {
    const Case c = shape.as(DataType::fp32, NHWC);
    const Instance forward(cpu(), c, Data::random);
    const Problem& p = forward.problem();
    ASSERT_TRUE(is_ok(cpu().run_once(p, forward.arguments(), {})));  // Its output serves as dy.
    const auto gradients_on = [&](int threads) {
      std::vector<float> results(p.w.span() + p.w.shape.k());
      Arguments args;
      args.x = forward.arguments().x;
      args.dy = forward.arguments().y;
      args.dw = results.data();
      args.dbias = &results[p.w.span()];
      CpuContext context;
      std::int64_t most_tasks = 0;
      EXPECT_TRUE(is_ok(context.set_parallel_for(threads, [&](std::int64_t tasks, CpuTask task) {
        most_tasks = std::max(most_tasks, tasks);
        on_three_threads(tasks, task);
      })));
      const FilterGradientDesc with_bias{1, false, ChannelValuesDesc{DataType::fp32, p.w.shape.k()}};
      EXPECT_TRUE(is_ok(run_once(Problem::backward_filter(p.x, p.y, p.w, p.conv, with_bias), args,
                                 cpu().kernels(p.x.type), context, {})));
      EXPECT_EQ(most_tasks > 1, threads > 1);
      return results;
    };
    for (const int threads : {2, 64}) EXPECT_TRUE(gradients_on(threads) == gradients_on(1)) << c;
  }
}

TEST(CpuThreads, BadSettingsAreRefusedAndChangeNothing) {
  CpuContext context;
  EXPECT_TRUE(is_refusal(context.set_thread_count(0), {"thread count is 0"}));
  EXPECT_TRUE(is_refusal(context.set_thread_count(2), {"-fopenmp", "set_parallel_for"}, StatusCode::unsupported));
  EXPECT_TRUE(is_refusal(context.set_parallel_for(-1, backwards), {"thread count is -1"}));
  EXPECT_TRUE(is_refusal(context.set_parallel_for(2, std::function<void(std::int64_t, CpuTask)>()), {"empty"}));
  EXPECT_EQ(context.thread_count(), 1);
  ASSERT_TRUE(is_ok(context.set_parallel_for(2, [](std::int64_t tasks, CpuTask task) { backwards(tasks, task); })));
  ASSERT_TRUE(is_ok(context.set_thread_count(3)));
  EXPECT_EQ(context.thread_count(), 3);
}

TEST(CpuThreads, TheFileThatMakesAContextDecidesOnOpenMp) {
  CpuContext threaded = context_from_openmp_file();
  if (!other_file_has_openmp()) GTEST_SKIP() << "this compiler has no OpenMP";
  ASSERT_TRUE(is_ok(threaded.set_thread_count(3)));
  std::vector<std::thread::id> runners(3);
  threaded.threads().for_each(3, [&](std::int64_t task) { runners.at(task) = std::this_thread::get_id(); });
  EXPECT_NE(runners[0], runners[1]);
  EXPECT_NE(runners[1], runners[2]);

  CpuContext plain;
  EXPECT_EQ(plain.thread_count(), 1);
  Instance instance(cpu(), large_cases().front(), Data::random);
  EXPECT_TRUE(result_of(instance, threaded) == result_of(instance, plain));
  EXPECT_TRUE(instance.output_is_right());
}

TEST(CpuThreads, AForkedChildStillHasOpenMp) {
  CpuContext threaded = context_from_openmp_file();
  if (!other_file_has_openmp()) GTEST_SKIP() << "this compiler has no OpenMP";
  ASSERT_TRUE(is_ok(threaded.set_thread_count(2)));
  Instance instance(cpu(), large_cases().front(), Data::random);
  const Bytes in_parent = result_of(instance, threaded);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);  // Ends a child that hangs.
    std::array<std::thread::id, 2> runners;
    threaded.threads().for_each(2, [&](std::int64_t task) { runners.at(task) = std::this_thread::get_id(); });
    _exit(runners[0] != runners[1] && result_of(instance, threaded) == in_parent ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace convoy::test
