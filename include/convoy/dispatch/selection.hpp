// How a kernel is chosen. The candidates are ranked by their estimates, which needs no device. The winner is then the
// one that the tuning cache names, or the fastest in a trial, or the first in the ranking that loads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "convoy/core/check_arguments.hpp"
#include "convoy/core/kernels.hpp"
#include "convoy/dispatch/context_state.hpp"
#include "convoy/dispatch/keys.hpp"
#include "convoy/dispatch/lowering/bridge.hpp"
#include "convoy/dispatch/tuning/cache.hpp"
#include "convoy/dispatch/tuning/trial.hpp"

namespace convoy::detail {

struct Candidate {
  const Algorithm* algorithm;
  Estimate estimate;
  Status refusal;  ///< Why it is out of the running; ok if it is not.
  std::optional<double> measured_seconds = std::nullopt;

  [[nodiscard]] const char* name() const { return algorithm->info().name; }
  [[nodiscard]] Role role() const { return algorithm->info().role; }
};

/// The name may be followed by a configuration's number (core/method.hpp).
inline bool is_name_of(std::string_view wanted, const char* algorithm) {
  return wanted.substr(0, wanted.find('#')) == algorithm;
}

/// No tuned kernel has to cope with the extents of an empty y. An empty dy still leaves a gradient to zero, which in
/// 3-D only the kernel that follows the whole definition can do with no workspace.
inline bool takes_empty_y(const AlgorithmInfo& info, const Problem& problem) {
  return info.role == Role::general ||
         (!problem.writes_nothing() && kDefinedFeatures.without(info.features).is_empty());
}

inline Candidate assess(const Algorithm* algorithm, const Request& request, const Kernels::Algorithms& all,
                        const Passes* passes) {
  const std::string& wanted = request.options.algorithm;
  const AlgorithmInfo info = algorithm->info();
  if (!wanted.empty() && !is_name_of(wanted, info.name))
    return {algorithm, {}, unsupported(wanted, " was asked for by name")};
  if (request.problem.y.empty() && !takes_empty_y(info, request.problem))
    return {algorithm, {}, unsupported("y is empty")};
  const Result<Estimate> estimate = estimate_with_passes(*algorithm, request, all, passes);
  if (!estimate.ok()) return {algorithm, {}, estimate.status()};
  return {algorithm, *estimate, check_workspace_limit(estimate->memory(), request.options)};
}

/// A gradient's workspace should stay under its operands and 64 MB, which copies with padded channels can exceed. Such
/// a kernel gives way if another one keeps the bound in at most twice the time.
inline void refuse_oversized_workspaces(std::vector<Candidate>& listed, const Request& request) {
  const Problem& problem = request.problem;
  if (problem.pass == Pass::forward) return;
  const auto is_oversized = [&](const Candidate& c) {
    return c.estimate.memory().workspace(request.options.filter_is_prepared) > workspace_bound(problem);
  };
  for (Candidate& one : listed) {
    if (!one.refusal.ok() || !is_oversized(one)) continue;
    const auto modest = std::find_if(listed.begin(), listed.end(), [&](const Candidate& c) {
      return c.refusal.ok() && !is_oversized(c) && c.estimate.seconds <= 2 * one.estimate.seconds;
    });
    if (modest == listed.end()) continue;
    one.refusal = unsupported("its workspace is over the operands and 64 MB, and that of ", modest->name(), " is not");
  }
}

/// Puts the candidates in the order in which to try them: the fastest first, a fallback just ahead of the general
/// kernel, and those that decline last.
inline std::vector<Candidate> rank_candidates(const Kernels::Algorithms& algorithms, const Request& request,
                                              const Passes* passes = nullptr) {
  std::vector<Candidate> listed;
  listed.reserve(algorithms.size());
  double general_seconds = 0;
  for (const Algorithm* algorithm : algorithms) {
    listed.push_back(assess(algorithm, request, algorithms, passes));
    if (listed.back().role() == Role::general) general_seconds = listed.back().estimate.seconds;
  }
  refuse_oversized_workspaces(listed, request);
  const auto order = [&](std::size_t index) {
    const Candidate& c = listed[index];
    const Role role = c.role();
    return std::tuple(!c.refusal.ok(), role == Role::fallback ? general_seconds : c.estimate.seconds, role);
  };
  std::vector<std::size_t> places;  // The order in the list settles a tie.
  for (std::size_t index = 0; index < listed.size(); ++index) {
    const auto is_ahead = [&](std::size_t a, std::size_t b) { return order(a) < order(b); };
    places.insert(std::upper_bound(places.begin(), places.end(), index, is_ahead), index);
  }
  std::vector<Candidate> ranking;
  ranking.reserve(listed.size());
  for (const std::size_t index : places) ranking.push_back(std::move(listed[index]));
  return ranking;
}

enum class Basis : std::uint8_t { estimates, measurements, tuning_cache };

/// The outcome of selection: a loaded kernel, and how it came to be chosen. Plans and the plan cache share it.
struct Choice {
  const Backend* backend = nullptr;
  Device device;
  Site site;
  Math math = Math::standard;
  std::vector<Candidate> ranking;
  std::size_t winner = 0;
  std::shared_ptr<const Kernel> kernel;
  MemoryNeeds memory;
  Basis basis = Basis::estimates;
  Status tuning;  ///< Why tuning or its cache had no say, though the options asked for it.

  [[nodiscard]] const Candidate& chosen() const { return ranking[winner]; }

  [[nodiscard]] Counts counts(const Problem& problem) const {
    return {problem, chosen().estimate.executed_operations, chosen().estimate.unit};
  }

  Status check_reachable(const Problem& problem, const Arguments& args, std::size_t prepared_bytes) const {
    const auto check = [&](const char* name, const ArrayDesc& desc, const void* data) {
      return desc.empty() ? Status{} : backend->check_reachable(name, data, device.ordinal);
    };
    CONVOY_TRY(for_each_input(problem, args, prepared_bytes, check));
    return for_each_output(problem, args, check);
  }

  /// Packs the filter if it is raw and the kernel wants it packed, then launches. The arguments have been checked.
  Status launch(Call call) const {
    Arguments& args = call.args;
    if (call.problem.epilogue.amax) CONVOY_TRY(backend->clear(args.amax, sizeof(float), call.stream));
    if (call.problem.writes_nothing()) return {};
    const bool prepared = !args.prepared_filter.empty();
    if (prepared) {
      args.w = args.prepared_filter.data();
    } else if (memory.packed_filter > 0) {
      CONVOY_TRY(kernel->pack_filter(call, args.workspace));
      args.w = args.workspace;
    }
    args.workspace = static_cast<char*>(args.workspace) + memory.scratch_offset(prepared);
    args.workspace_bytes = memory.scratch;
    return kernel->launch(call);
  }
};

CONVOY_COLD inline Status why_none_was_chosen(const std::vector<Candidate>& ranking, const std::string& wanted) {
  std::string names;
  for (const Candidate& candidate : ranking) {
    if (is_name_of(wanted, candidate.name()) || (wanted.empty() && candidate.role() == Role::general)) {
      return {candidate.refusal.code(),
              text("algorithm ", candidate.name(), " cannot run this problem: ", candidate.refusal.message(),
                   wanted.empty() ? "" : "; leave options.algorithm empty")};
    }
    names += text(names.empty() ? "" : ", ", candidate.name());
  }
  return invalid("options.algorithm is \"", wanted, "\"; leave it empty or name one of: ", names);
}

/// Makes one candidate the winner if it loads, and otherwise notes why it does not.
CONVOY_COLD inline bool try_to_load(Choice& choice, std::size_t index, const Request& request, Resources& resources) {
  Candidate& candidate = choice.ranking[index];
  if (!candidate.refusal.ok()) return false;
  const auto kernel = choice.backend->load(*candidate.algorithm, request, candidate.estimate, resources);
  candidate.refusal = kernel.ok() ? check_workspace_limit((*kernel)->memory(), request.options) : kernel.status();
  if (!candidate.refusal.ok()) return false;
  choice.winner = index;
  choice.kernel = *kernel;
  choice.memory = choice.kernel->memory();
  return true;
}

CONVOY_COLD inline Status load_best_estimate(Choice& choice, const Request& request, Resources& resources) {
  for (std::size_t index = 0; index < choice.ranking.size(); ++index) {
    if (try_to_load(choice, index, request, resources)) return {};
  }
  return why_none_was_chosen(choice.ranking, request.options.algorithm);
}

/// A candidate that is estimated this many times slower than the best is not timed: the general kernel can take
/// seconds.
inline constexpr double kHopelessRatio = 8;

CONVOY_COLD inline Status load_remembered(Choice& choice, const Request& request, Resources& resources) {
  const std::string name = request.options.tuning_cache->find(tuning_key(request));
  if (name.empty()) return unsupported("the tuning cache has no winner for this problem and device");
  for (std::size_t index = 0; index < choice.ranking.size(); ++index) {
    if (name != choice.ranking[index].name() || !try_to_load(choice, index, request, resources)) continue;
    choice.basis = Basis::tuning_cache;
    return {};
  }
  return unsupported("the tuning cache names ", name, ", which is not compiled in or declines");
}

/// A failure leaves the choice as it was. That includes a lack of memory for any one candidate, since the winner among
/// the others would be remembered long after the shortage.
CONVOY_COLD inline Status load_fastest(Choice& choice, const Request& request, ContextState& context) {
  const auto allocator = context.allocator(*choice.backend, choice.site.ordinal);
  CONVOY_TRY(allocator.status());
  const auto stopwatch = choice.backend->make_stopwatch(choice.device.ordinal);
  CONVOY_TRY(stopwatch.status());
  Trial trial(request.problem, *choice.backend, *allocator, *stopwatch);
  CONVOY_TRY(trial.make_operands());

  Choice timed = choice;
  std::optional<double> best_estimate;
  std::optional<std::size_t> fastest;
  std::shared_ptr<const Kernel> kernel;
  for (std::size_t index = 0; index < timed.ranking.size(); ++index) {
    Candidate& candidate = timed.ranking[index];
    if (best_estimate && candidate.estimate.seconds > kHopelessRatio * *best_estimate) continue;
    if (!try_to_load(timed, index, request, context.resources(choice.site))) continue;
    const Result<double> seconds = trial.seconds(*timed.kernel, request.options.filter_is_prepared);
    if (!seconds.ok()) return {seconds.status().code(), text(candidate.name(), ": ", seconds.status().message())};
    candidate.measured_seconds = *seconds;
    if (!best_estimate) best_estimate = candidate.role() == Role::fallback ? *seconds : candidate.estimate.seconds;
    if (fastest && timed.ranking[*fastest].measured_seconds <= *seconds) continue;
    fastest = index;
    kernel = timed.kernel;
  }
  if (!fastest) return unsupported("no candidate loads");
  choice.ranking = std::move(timed.ranking);
  choice.winner = *fastest;
  choice.kernel = kernel;
  choice.memory = kernel->memory();
  choice.basis = Basis::measurements;
  return {};
}

/// Leaves the choice without a kernel if the options ask for no tuning, or if it fails.
CONVOY_COLD inline Status load_tuned(Choice& choice, const Request& request, ContextState& context) {
  const Options& options = request.options;
  if (!options.tune && options.tuning_cache == nullptr) return {};
  if (!options.algorithm.empty()) return unsupported("options.algorithm names the kernel");
  if (request.problem.x.empty() || request.problem.y.empty()) return unsupported("there is nothing to compute");
  if (options.tuning_cache != nullptr) {
    Status remembered = load_remembered(choice, request, context.resources(choice.site));
    if (remembered.ok() || !options.tune) return remembered;
  }
  CONVOY_TRY(load_fastest(choice, request, context));
  if (options.tuning_cache != nullptr) options.tuning_cache->record(tuning_key(request), choice.chosen().name());
  return {};
}

/// The problem has been checked.
CONVOY_COLD inline Result<std::shared_ptr<const Choice>> choose(const Problem& problem, const Kernels& kernels,
                                                                Options options, const Site& site,
                                                                ContextState& context) {
  const Kernels::Algorithms algorithms = kernels.candidates(problem);
  if (algorithms.empty()) {
    return unsupported("the pass is ", problem.pass, " and x is ", convolved_type(problem),
                       problem.epilogue.functor ? " with a user's activation" : "",
                       ", for which these kernels were not compiled; add it where they are listed");
  }
  Result<Device> device = kernels.backend().describe(site.ordinal);
  CONVOY_TRY(device.status());
  const auto choice = std::make_shared<Choice>();
  choice->backend = &kernels.backend();
  choice->device = std::move(*device);
  choice->site = site;
  choice->math = options.math = math_in_force(options);

  const Request request{problem, choice->device, options};
  choice->ranking = rank_candidates(algorithms, request, kernels.passes(convolved_type(problem)));
  choice->tuning = load_tuned(*choice, request, context);
  if (!choice->kernel) CONVOY_TRY(load_best_estimate(*choice, request, context.resources(site)));
  for (Candidate& candidate : choice->ranking) candidate.estimate.kernel.reset();  // explain() needs only the figures.
  return std::shared_ptr<const Choice>(choice);
}

}  // namespace convoy::detail
