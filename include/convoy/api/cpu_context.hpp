// The CPU's counterpart of a stream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "convoy/api/context.hpp"
#include "convoy/core/status.hpp"
#include "convoy/core/threads.hpp"

namespace convoy {

/// Takes the place of the stream in a call that runs on the CPU. Such a call returns when its output is complete.
/// Results never depend on the threads. Do not change those while a call is using the context.
class CpuContext : public Context {
 public:
  /// Uses OpenMP if the file that constructs it is compiled with OpenMP, and otherwise the calling thread. Leave out
  /// `threads`: it is an argument only so that the caller's file decides.
  CpuContext(detail::Threads threads = detail::default_threads()) : threads_(std::move(threads)) {}

  explicit CpuContext(std::shared_ptr<Allocator> allocator, std::size_t max_plans = kDefaultMaxPlans,
                      detail::Threads threads = detail::default_threads())
      : Context(std::move(allocator), max_plans), threads_(std::move(threads)) {}

  [[nodiscard]] int thread_count() const { return threads_.count(); }

  /// Replaces OpenMP's own number, or the one given to set_parallel_for().
  Status set_thread_count(int count) {
    CONVOY_TRY(check_count(count));
    if (count > 1 && !threads_.is_parallel()) {
      return detail::unsupported("the thread count is ", count,
                                 ", but this context has no threads; construct it in a file compiled with OpenMP "
                                 "(-fopenmp), or call set_parallel_for()");
    }
    threads_.set_count(count);
    return {};
  }

  /// Runs on your own `count` threads. `parallel_for(std::int64_t tasks, CpuTask task)` must call task(i) once for each
  /// i below `tasks`, on any threads and in any order, and return when all those calls have.
  template <class ParallelFor>
  Status set_parallel_for(int count, ParallelFor parallel_for) {
    static_assert(std::is_invocable_v<ParallelFor&, std::int64_t, CpuTask>,
                  "convoy: parallel_for must be callable as parallel_for(std::int64_t tasks, convoy::CpuTask task)");
    CONVOY_TRY(check_count(count));
    if constexpr (std::is_constructible_v<bool, ParallelFor> && !std::is_empty_v<ParallelFor>) {
      if (!static_cast<bool>(parallel_for)) return detail::invalid("parallel_for is empty; pass a function");
    }
    threads_ = detail::Threads(count, std::move(parallel_for));
    return {};
  }

  /// For convoy's own use.
  [[nodiscard]] const detail::Threads& threads() const { return threads_; }

 private:
  static Status check_count(int count) {
    return count > 0 ? Status{} : detail::invalid("the thread count is ", count, "; it must be at least 1");
  }

  detail::Threads threads_;
};

}  // namespace convoy
