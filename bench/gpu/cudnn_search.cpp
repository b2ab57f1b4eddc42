#include "bench/gpu/cudnn_search.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <fstream>
#include <thread>

#include "bench/gpu/cudnn_engines.hpp"
#include "bench/gpu/results.hpp"
#include "convoy/cudnn/descriptor.hpp"
#include "convoy/dispatch/explain.hpp"

namespace convoy::bench {
namespace {

constexpr double kTolerance = 0.05;  // Lenient, so that Winograd and FFT may win. It rules out only a wrong result.

/// One for each thread that builds plans. The first also runs them.
const std::vector<cudnnHandle_t>& handles() {
  static const std::vector<cudnnHandle_t> all = [] {
    std::vector<cudnnHandle_t> made(std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
    for (cudnnHandle_t& handle : made) check(detail::cudnn::check(cudnnCreate(&handle), "cudnnCreate"));
    check(detail::cudnn::check(cudnnSetStream(made[0], stream()), "cudnnSetStream"));
    return made;
  }();
  return all;
}

struct Workspace {
  std::size_t bytes;
  std::shared_ptr<char> memory;
};

const Workspace& ample_workspace() {
  static const Workspace workspace = [] {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    const std::size_t bytes = std::min(free / 2, std::size_t{8} << 30);
    return Workspace{bytes, allocate(bytes)};
  }();
  return workspace;
}

/// Side by side, because some engines are compiled on the spot.
std::vector<BuiltEngine> build_all(const std::vector<Engine>& engines) {
  std::vector<BuiltEngine> built(engines.size());
  std::atomic<std::size_t> next{0};
  std::vector<std::thread> threads;
  for (std::size_t t = 0; t < std::min(handles().size(), engines.size()); ++t) {
    threads.emplace_back([&, t] {
      if (cudaSetDevice(0) != cudaSuccess) return;
      for (std::size_t i = next++; i < engines.size(); i = next++) built[i] = engines[i].build(handles()[t]);
    });
  }
  for (std::thread& thread : threads) thread.join();
  return built;
}

std::optional<Contestant> fastest_of(const std::vector<Engine>& engines, const Operands& operands) {
  const std::vector<BuiltEngine> built = build_all(engines);
  const auto launch_of = [&](std::size_t i) {
    return [&, i](int set) {
      Arguments args = operands.arguments(set);
      args.workspace = ample_workspace().memory.get();
      built[i].run(handles()[0], args);
    };
  };

  // A lone launch, which includes the host's time, tells which engines are worth a graph.
  std::vector<std::pair<double, std::size_t>> rough;
  for (std::size_t i = 0; i < built.size(); ++i) {
    if (!built[i].run || built[i].workspace_bytes > ample_workspace().bytes) continue;
    try {
      time_once([&] { launch_of(i)(0); });
      rough.emplace_back(time_once([&] { launch_of(i)(1); }), i);
    } catch (const std::runtime_error&) {
      check(cudaStreamSynchronize(stream()));  // A refusal is routine, a broken context is not.
    }
  }
  std::sort(rough.begin(), rough.end());

  std::optional<Contestant> best;
  double best_seconds = HUGE_VAL;
  for (const auto& [rough_seconds, i] : rough) {
    if (rough_seconds > 1.5 * best_seconds + 100e-6) break;
    try {
      const Replay replay(operands.sets(), launch_of(i));
      const double seconds = replay.median_seconds(3);
      if (seconds >= best_seconds || operands.error_of(replay) > kTolerance) continue;
      best_seconds = seconds;
      best = Contestant{engines[i].name, built[i].workspace_bytes, replay, std::make_shared<BuiltEngine>(built[i])};
    } catch (const std::runtime_error&) {
      check(cudaStreamSynchronize(stream()));
    }
  }
  return best;
}

/// The file has a line for each search: the key, a tab and the engine's name. A line that fits nothing costs a search.
std::string remembered(const std::string& path, const std::string& key) {
  std::ifstream file(path);
  std::string name;
  for (std::string line; std::getline(file, line);) {
    if (line.rfind(key + '\t', 0) == 0) name = line.substr(key.size() + 1, line.find('\r') - key.size() - 1);
  }
  return name;
}

}  // namespace

std::optional<Contestant> cudnn_at_its_best(const Operands& operands, const Run& run) {
  const Problem& problem = operands.problem();
  if (problem.w.shape.c() % problem.x.lanes != 0 || problem.w.shape.k() % problem.y.lanes != 0) return {};
  const std::string key = detail::text(gpu_name(), ", cuDNN ", cudnn_version(), ", ", run.pass, " ", run.dtype, ", ",
                                       detail::summary_of(problem));
  const std::string known = remembered(run.engines, key);

  std::vector<Engine> engines = legacy_engines(problem, run.dtype == "fp32");
  for (Engine& engine : graph_engines(handles()[0], problem, run.dtype == "fp32")) engines.push_back(std::move(engine));
  const auto winner = std::find_if(engines.begin(), engines.end(), [&](const Engine& e) { return e.name == known; });
  if (winner != engines.end()) {
    if (std::optional<Contestant> again = fastest_of({*winner}, operands)) return again;
  }
  std::optional<Contestant> best = fastest_of(engines, operands);
  if (best && !run.engines.empty() &&
      !(std::ofstream(run.engines, std::ios::app) << key << '\t' << best->algorithm << '\n')) {
    throw std::runtime_error("cannot write " + run.engines);
  }
  return best;
}

}  // namespace convoy::bench
