#include "bench/gpu/cudnn_search.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "bench/gpu/cudnn_engines.hpp"
#include "bench/gpu/results.hpp"
#include "convoy/cudnn/descriptor.hpp"
#include "convoy/dispatch/keys.hpp"

namespace convoy::bench {
namespace {

constexpr double kTolerance = 0.05;  // Lenient, so that Winograd and FFT may win. It rules out only a wrong result.

constexpr std::chrono::minutes kStall{1};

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

std::chrono::milliseconds budget_of(const Run& run) {
  return std::chrono::seconds(std::min<std::int64_t>(run.search_seconds, 1'000'000));
}

/// An engine that launches kernels for each group would give a small layer a graph of up to a million nodes. It goes
/// round fewer sets, which can only be to its advantage.
Replay replay_of(const Launch& launch, int sets, bool is_short) {
  constexpr std::size_t kFewNodes = 8, kMostNodes = 1024;
  const std::size_t nodes = nodes_of(launch);
  if (nodes <= kFewNodes) return {sets, launch, is_short};
  return {std::clamp(static_cast<int>(kMostNodes / nodes), 1, sets), launch,
          is_short && nodes < kMostNodes / kFewNodes};
}

/// A launch that hangs takes the GPU with it, so no later layer could be measured.
Watchdog watchdog_for(const std::string& what, const Problem& problem, std::chrono::milliseconds limit) {
  return {limit, detail::text("convoy_bench: ", what, " stalls on ", detail::summary_of(problem),
                              "; measure this layer with --cudnn off")};
}

/// Builds begin in the first half of the budget, and one that outlasts the budget is left behind. The lone launches and
/// the replays then have a quarter each, but do not end before they have an engine to pass on.
std::optional<Contestant> fastest_of(const std::vector<Engine>& engines, const Operands& operands, const Run& run) {
  const Deadline begun = Deadline::clock::now();
  const std::chrono::milliseconds budget = budget_of(run);
  std::vector<BuiltEngine> built;
  bool is_cut_short = false;
  for (const std::optional<BuiltEngine>& one : build_all(engines, {begun + budget / 2, begun + budget})) {
    is_cut_short = is_cut_short || !one;
    built.push_back(one.value_or(BuiltEngine{}));
  }
  const Deadline half_time = std::max(begun + budget / 2, Deadline::clock::now());
  const auto stops_after = [&](int quarters) {
    const bool is_late = Deadline::clock::now() > half_time + quarters * budget / 4;
    is_cut_short = is_cut_short || is_late;
    return is_late;
  };
  const auto launch_of = [&](std::size_t i) {
    return [&, i](int set) {
      Arguments args = operands.arguments(set);
      args.workspace = ample_workspace().memory.get();
      built[i].run(cudnn_handle(), args);
    };
  };

  // A lone launch tells which engines are worth a graph. The host's share of it, which some engines make larger than
  // the GPU's, is not in a replay. But those that launch a kernel for each group would take minutes to capture.
  constexpr double kMostGainFromAGraph = 50;
  std::vector<std::pair<double, std::size_t>> rough;
  std::vector<bool> is_short(built.size());
  for (std::size_t i = 0; i < built.size(); ++i) {
    if (!built[i].run || built[i].workspace_bytes > ample_workspace().bytes) continue;
    if (!rough.empty() && stops_after(1)) break;
    const Watchdog watchdog = watchdog_for("a launch of cuDNN's " + engines[i].name, operands.problem(), kStall);
    try {
      time_once([&] { launch_of(i)(0); });
      std::chrono::duration<double> on_host{};
      const double seconds = time_once([&] {
        const auto start = std::chrono::steady_clock::now();
        launch_of(i)(1);
        on_host = std::chrono::steady_clock::now() - start;
      });
      rough.emplace_back(std::max(seconds - on_host.count(), seconds / kMostGainFromAGraph), i);
      is_short[i] = seconds < 2e-3;
    } catch (const std::runtime_error&) {
      check(cudaStreamSynchronize(stream()));  // A refusal is routine, a broken context is not.
    }
  }
  std::sort(rough.begin(), rough.end());

  std::optional<Contestant> best;
  double best_seconds = HUGE_VAL;
  for (const auto& [rough_seconds, i] : rough) {
    if (rough_seconds > 1.5 * best_seconds + 50e-6 || (best && stops_after(2))) break;
    const Watchdog watchdog = watchdog_for("the graph of cuDNN's " + engines[i].name, operands.problem(), kStall);
    try {
      const Replay replay = replay_of(launch_of(i), operands.sets(), is_short[i] || rough_seconds < 50e-6);
      const double seconds = replay.median_seconds(3);
      if (seconds >= best_seconds || operands.error_of(replay) > kTolerance) continue;
      best_seconds = seconds;
      best = Contestant{engines[i].name, built[i].workspace_bytes, replay, {std::make_shared<BuiltEngine>(built[i])}};
    } catch (const std::runtime_error&) {
      check(cudaStreamSynchronize(stream()));
    }
  }
  if (best) best->search_was_cut_short = is_cut_short;
  return best;
}

}  // namespace

std::optional<Contestant> cudnn_at_its_best(const Operands& operands, const Run& run) {
  const Problem& problem = operands.problem();
  if (problem.w.shape.c() % problem.x.lanes != 0 || problem.w.shape.k() % problem.y.lanes != 0) return {};
  std::string key = detail::text(gpu_name(), ", cuDNN ", cudnn_version(), ", ", run.pass, " ", run.dtype, ", ",
                                 detail::summary_of(problem));
  std::string known = remembered_engine(run.engines, key);
  const Watchdog watchdog = watchdog_for("cuDNN's search", problem, 4 * budget_of(run) + kStall);

  // A search that is cut short has then tried the heuristics' favourites and the legacy algorithms.
  constexpr std::ptrdiff_t kFavourites = 8;
  std::vector<Engine> engines = graph_engines(cudnn_handle(), problem, run.dtype == "fp32");
  const std::vector<Engine> others =
      is_fp8(problem.x.type) ? fused_engines(cudnn_handle(), problem) : legacy_engines(problem, run.dtype == "fp32");
  engines.insert(engines.begin() + std::min(kFavourites, engines.end() - engines.begin()), others.begin(),
                 others.end());
  if (run.math_mode() == Math::strict) {
    const auto is_barred = [](const Engine& engine) { return !engine.sums_directly; };
    engines.erase(std::remove_if(engines.begin(), engines.end(), is_barred), engines.end());
    key += ", strict";
    // Failing a search of its own, the winner among all engines will do, if it is left.
    if (const std::string own = remembered_engine(run.engines, key); !own.empty()) known = own;
  }
  const auto winner = std::find_if(engines.begin(), engines.end(), [&](const Engine& e) { return e.name == known; });
  if (winner != engines.end()) {
    if (std::optional<Contestant> again = fastest_of({*winner}, operands, run)) return again;
  }
  std::optional<Contestant> best = fastest_of(engines, operands, run);
  if (best && !best->search_was_cut_short) remember_engine(run.engines, key, best->algorithm);
  return best;
}

}  // namespace convoy::bench
