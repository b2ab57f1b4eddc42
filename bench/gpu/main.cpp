// convoy_bench: times convoy beside cuDNN at its best. docs/performance.md gives the method.
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

#include "bench/gpu/charts.hpp"
#include "bench/gpu/contest.hpp"
#include "bench/gpu/preprocessing.hpp"
#include "bench/gpu/results.hpp"
#include "bench/gpu/settings.hpp"
#include "convoy/dispatch/keys.hpp"

namespace convoy::bench {
namespace {

constexpr int kReplays = 15;

/// Results prints a table that suits two contestants. Google Benchmark's own report is there with --benchmark_out.
struct SilentReporter final : benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

Result<std::vector<Entry>> entries_of(const Run& run) {
  if (run.pass == "cmn" || run.pass == "cmn_calls") return cmn_entries(run);
  if (run.pass == "block") return block_entries(run);
  if (run.pass == "fused") return fused_entries(run);
  return run.pass == "convert" ? conversion_entries(run) : convolution_entries(run);
}

class Suite {
 public:
  Status add(const Run& run) {
    const Result<std::vector<Entry>> entries = entries_of(run);
    CONVOY_TRY(entries.status());
    for (const Entry& entry : *entries) {
      const std::string name =
          detail::text(run.table(), "/", entry.name, "/", run.pass, "/", run.dtype, "/", run.layout);
      benchmark::RegisterBenchmark(name.c_str(),
                                   [this, &run, entry](benchmark::State& state) { measure(state, run, entry); })
          ->UseManualTime()
          ->Iterations(kReplays)
          ->Unit(benchmark::kMicrosecond);
    }
    layers_ += entries->size();
    return {};
  }

  Status run_all() {
    SilentReporter reporter;
    const std::size_t count = benchmark::RunSpecifiedBenchmarks(&reporter);
    results_.end_run();
    results_.print_summary();
    if (count == 0) return detail::invalid("there is no layer to measure");
    return failures_ == 0 ? Status{} : detail::invalid(failures_, " layer(s) failed");
  }

 private:
  void measure(benchmark::State& state, const Run& run, const Entry& entry) {
    if (std::exchange(current_, &run) != &run) results_.end_run();
    progress_.show(layers_, entry.name);
    try {
      const Contest contest = entry.prepare();
      Timings timings;
      for ([[maybe_unused]] auto replay : state) {
        state.SetIterationTime(timings.convoy.emplace_back(contest.convoy.replay.seconds()));
        if (contest.cudnn) timings.cudnn.push_back(contest.cudnn->replay.seconds());
      }
      state.SetLabel(contest.convoy.algorithm);
      Progress::clear();
      results_.add(run, entry, contest, timings);
    } catch (const std::exception& error) {
      Progress::clear();
      std::printf("%-26s failed: %s\n", entry.name.c_str(), error.what());
      state.SkipWithError(error.what());
      ++failures_;
    }
  }

  Results results_;
  Progress progress_;
  std::size_t layers_ = 0;
  const Run* current_ = nullptr;
  int failures_ = 0;
};

Status run_benchmarks(const std::vector<Run>& runs) {
  Suite suite;
  for (const Run& run : runs) CONVOY_TRY(suite.add(run));
  if (const cudaError_t error = cudaSetDevice(0); error != cudaSuccess) {
    return {StatusCode::no_device, detail::text("it needs a GPU: ", cudaGetErrorString(error))};
  }
  for (const Run& run : runs) CONVOY_TRY(open_csv_files(run));
  std::printf("%s, cuDNN %s\n", gpu_name().c_str(), cudnn_version().empty() ? "absent" : cudnn_version().c_str());
  return suite.run_all();
}

Status list(const Run& run) {
  const auto entries = entries_of(run);
  CONVOY_TRY(entries.status());
  std::printf("%s: %zu rows\n", run.title().c_str(), entries->size());
  if (!run.is_convolution()) {
    for (const Entry& entry : *entries) std::printf("  %s\n", entry.name.c_str());
    return {};
  }
  const auto layers = run.layers();
  for (const dev::Layer& layer : *layers) {
    const Problem problem = run.problem_of(layer);
    std::puts(detail::text("  ", layer.count, " of ", layer.name, ": ", detail::summary_of(problem)).c_str());
  }
  return {};
}

Status carry_out(const Settings& settings) {
  if (settings.task == Task::list) {
    for (const Run& run : settings.runs) CONVOY_TRY(list(run));
    return {};
  }
  if (settings.task == Task::measure) CONVOY_TRY(run_benchmarks(settings.runs));
  return draw_charts(settings.runs);
}

Status run_command(const std::vector<std::string>& arguments) try {
  const Result<Settings> settings = parse_settings(arguments);
  return settings.ok() ? carry_out(*settings) : detail::invalid(settings.status().message(), "\n", kUsage);
} catch (const std::exception& error) {
  return detail::invalid(error.what());
}

}  // namespace
}  // namespace convoy::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv, [] { std::fputs(convoy::bench::kUsage, stdout); });
  const convoy::Status status = convoy::bench::run_command({argv + 1, argv + argc});
  if (!status.ok()) std::fprintf(stderr, "convoy_bench: %s\n", status.message().c_str());
  // A thread may still be building one of cuDNN's engines, so no static object may be destroyed.
  std::fflush(nullptr);
  std::_Exit(status.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
}
