// How a CPU kernel spreads its work.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#if defined(_OPENMP)
#include <omp.h>
#if __has_include(<unistd.h>) && !defined(_WIN32)
#include <pthread.h>
#define CONVOY_CAN_FORK
#endif
#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif
#endif

namespace convoy {

/// The body of a parallel loop, to be called with each index. Cheap to copy, and valid until that loop returns.
class CpuTask {
 public:
  template <class Body>
  static CpuTask referring_to(const Body& body) {
    return {&body, [](const void* erased, std::int64_t index) { (*static_cast<const Body*>(erased))(index); }};
  }

  void operator()(std::int64_t index) const { call_(body_, index); }

 private:
  using Call = void (*)(const void*, std::int64_t);

  CpuTask(const void* body, Call call) : body_(body), call_(call) {}

  const void* body_;
  Call call_;
};

namespace detail {

/// The calling thread alone, unless it is given a way to run a loop. Nothing in this class depends on _OPENMP.
class Threads {
 public:
  using Loop = void (*)(const Threads&, std::int64_t tasks, CpuTask);

  Threads() = default;
  Threads(Loop loop, int (*default_count)()) : loop_(loop), default_count_(default_count) {}

  template <class ParallelFor>
  Threads(int count, ParallelFor parallel_for)
      : loop_([](const Threads& self, std::int64_t tasks, CpuTask task) {
          (*static_cast<ParallelFor*>(self.parallel_for_.get()))(tasks, task);
        }),
        parallel_for_(std::make_shared<ParallelFor>(std::move(parallel_for))),
        count_(count) {}

  [[nodiscard]] bool is_parallel() const { return loop_ != nullptr; }
  [[nodiscard]] int count() const { return count_ > 0 ? count_ : default_count_(); }
  void set_count(int count) { count_ = count; }

  /// Calls body(task) for each task from 0 to tasks - 1, in any order, and returns when all are done.
  template <class Body>
  void for_each(std::int64_t tasks, const Body& body) const {
    if (tasks > 1 && count() > 1) return loop_(*this, tasks, CpuTask::referring_to(body));
    for (std::int64_t task = 0; task < tasks; ++task) body(task);
  }

 private:
  Loop loop_ = nullptr;
  int (*default_count_)() = [] { return 1; };
  std::shared_ptr<void> parallel_for_;
  int count_ = 0;
};

// The two forms have different symbols, so one program can link files compiled with and without OpenMP.
#if defined(_OPENMP)
inline namespace with_openmp {

/// A static schedule gives a thread the same data in each run, which is then still in its cache.
inline void openmp_team(int threads, std::int64_t tasks, CpuTask task) {
#pragma omp parallel for schedule(static, 1) num_threads(threads)
  for (std::int64_t index = 0; index < tasks; ++index) task(index);
}

#if defined(CONVOY_CAN_FORK)

/// GNU OpenMP keeps a team for each thread that starts loops. In a forked child the team is gone, and the thread that
/// forked would wait for it for ever. The handlers are registered at start-up, since any code may have made that team.
struct Forks {
  static inline std::atomic<bool> parent_had_threads{true}, lost_threads{false};

  static void before() {
#if __has_include(<sys/single_threaded.h>)
    parent_had_threads = __libc_single_threaded == 0;
#endif
  }

  static void in_child() { lost_threads = lost_threads || parent_had_threads; }

  static inline const bool kAreWatched = pthread_atfork(before, nullptr, in_child) == 0;
};

/// After such a fork a new thread leads each loop, and so gets a new team.
inline void openmp_loop(const Threads& threads, std::int64_t tasks, CpuTask task) {
  if (!Forks::kAreWatched || !Forks::lost_threads) return openmp_team(threads.count(), tasks, task);
  auto loop = [&, count = threads.count()] { openmp_team(count, tasks, task); };
  const auto start = [](void* erased) -> void* { return (*static_cast<decltype(loop)*>(erased))(), nullptr; };
  pthread_t leader{};
  if (pthread_create(&leader, nullptr, start, &loop) == 0) return static_cast<void>(pthread_join(leader, nullptr));
  Threads().for_each(tasks, task);
}

#else

inline void openmp_loop(const Threads& threads, std::int64_t tasks, CpuTask task) {
  openmp_team(threads.count(), tasks, task);
}

#endif

inline int openmp_count() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

inline Threads default_threads() { return {openmp_loop, openmp_count}; }

}  // namespace with_openmp
#else
inline namespace without_openmp {

inline Threads default_threads() { return {}; }

}  // namespace without_openmp
#endif

}  // namespace detail
}  // namespace convoy
