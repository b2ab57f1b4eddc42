// How tuning times a kernel.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>

#include "convoy/core/config.hpp"
#include "convoy/core/status.hpp"

namespace convoy::detail {

class Stopwatch {
 public:
  /// Other work on the machine can only slow a round down, so the fastest counts.
  static constexpr int kRounds = 4;

  virtual ~Stopwatch() = default;

  /// Where timed work is queued. It is not the caller's, who may be capturing theirs.
  [[nodiscard]] virtual Stream stream() const = 0;

  /// The time that one call of `work` takes in a round of `calls`.
  virtual Result<double> seconds(int calls, const std::function<Status()>& work) = 0;
};

class HostStopwatch final : public Stopwatch {
 public:
  [[nodiscard]] Stream stream() const override { return nullptr; }

  Result<double> seconds(int calls, const std::function<Status()>& work) override {
    double best = HUGE_VAL;
    for (int round = 0; round < kRounds; ++round) {
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call) CONVOY_TRY(work());
      best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best / calls;
  }
};

}  // namespace convoy::detail
