// Time limits for calls that cannot be interrupted, as those into cuDNN cannot.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace convoy::bench {

using Deadline = std::chrono::steady_clock::time_point;

struct JobDeadlines {
  Deadline to_begin = Deadline::max();
  Deadline to_end = Deadline::max();
};

/// Runs the jobs in order on several threads, and gives no value for those that miss a deadline. Each thread begins at
/// least one, and at least one is awaited. A late job goes on unwatched, so it must own all that it uses.
/// What a job throws in time is thrown to the caller.
template <class Value>
std::vector<std::optional<Value>> run_side_by_side(std::vector<std::function<Value()>> jobs, std::size_t threads,
                                                   JobDeadlines deadlines) {
  struct Shared {
    std::mutex mutex;
    std::condition_variable has_changed;
    std::vector<std::function<Value()>> jobs;
    std::vector<std::optional<Value>> values;
    std::exception_ptr failure;
    std::size_t begun = 0, ended = 0;
  };
  const auto shared = std::make_shared<Shared>();
  shared->values.resize(jobs.size());
  shared->jobs = std::move(jobs);
  threads = shared->begun = std::min(threads, shared->jobs.size());
  const auto work = [shared, deadlines](std::size_t job) {
    for (bool has_job = true; has_job;) {
      std::optional<Value> value;
      std::exception_ptr failure;
      try {
        value = shared->jobs[job]();
      } catch (...) {
        failure = std::current_exception();
      }
      const std::scoped_lock lock(shared->mutex);
      shared->values[job] = std::move(value);
      if (failure) shared->failure = failure;
      ++shared->ended;
      has_job = shared->begun < shared->jobs.size() && Deadline::clock::now() < deadlines.to_begin;
      if (has_job) job = shared->begun++;
      shared->has_changed.notify_one();
    }
  };
  for (std::size_t first_job = 0; first_job < threads; ++first_job) std::thread(work, first_job).detach();

  std::unique_lock lock(shared->mutex);
  if (!shared->has_changed.wait_until(lock, deadlines.to_end, [&] { return shared->ended == shared->begun; }))
    shared->has_changed.wait(lock, [&] { return shared->ended > 0; });
  if (shared->failure) std::rethrow_exception(shared->failure);
  return shared->values;
}

/// Ends the program with a message if it lives longer than its limit.
class Watchdog {
 public:
  Watchdog(std::chrono::milliseconds limit, std::string message)
      : thread_([limit, message = std::move(message), dismissed = dismissal_.get_future()] {
          if (dismissed.wait_for(limit) == std::future_status::ready) return;
          std::fprintf(stderr, "%s\n", message.c_str());
          std::fflush(nullptr);
          std::_Exit(EXIT_FAILURE);
        }) {}

  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  ~Watchdog() {
    dismissal_.set_value();
    thread_.join();
  }

 private:
  std::promise<void> dismissal_;
  std::thread thread_;
};

}  // namespace convoy::bench
