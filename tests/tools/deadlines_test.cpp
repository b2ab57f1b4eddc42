// The benchmark must end even if a call into cuDNN does not.
#include "bench/deadlines.hpp"

#include <stdexcept>

#include <gtest/gtest.h>

namespace convoy::bench {
namespace {

using Jobs = std::vector<std::function<int()>>;
using Values = std::vector<std::optional<int>>;

std::function<int()> giving(int value) {
  return [value] { return value; };
}

TEST(SideBySide, GivesEveryValueInOrderIfThereIsNoDeadline) {
  EXPECT_EQ(run_side_by_side(Jobs{giving(5), giving(6), giving(7)}, 2, {}), (Values{5, 6, 7}));
  EXPECT_EQ(run_side_by_side(Jobs{}, 2, {}), Values{});
}

TEST(SideBySide, BeginsOnlyOneJobOnEachThreadAfterTheFirstDeadline) {
  EXPECT_EQ(run_side_by_side(Jobs{giving(5), giving(6), giving(7)}, 2, {Deadline::clock::now()}),
            (Values{5, 6, std::nullopt}));
}

TEST(SideBySide, LeavesAStalledJobBehindButAwaitsOne) {
  std::promise<int> release;
  const auto stalled = [value = release.get_future().share()] { return value.get(); };
  const Deadline now = Deadline::clock::now();
  EXPECT_EQ(run_side_by_side(Jobs{stalled, giving(6)}, 2, {now, now}), (Values{std::nullopt, 6}));
  release.set_value(5);
}

TEST(SideBySide, PassesOnWhatAJobThrows) {
  const auto failing = []() -> int { throw std::runtime_error("no handle"); };
  EXPECT_THROW(run_side_by_side(Jobs{giving(5), failing}, 2, {}), std::runtime_error);
}

void outlive_a_watchdog() {
  const Watchdog watchdog(std::chrono::milliseconds(1), "it stalled");
  std::this_thread::sleep_for(std::chrono::minutes(1));
}

TEST(WatchdogDeathTest, EndsAStalledProgramAndNoOther) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(outlive_a_watchdog(), ::testing::ExitedWithCode(EXIT_FAILURE), "it stalled");
  const Watchdog dismissed(std::chrono::hours(1), "this test would take an hour if the destructor waited");
}

}  // namespace
}  // namespace convoy::bench
