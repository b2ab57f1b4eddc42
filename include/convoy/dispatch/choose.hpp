// Chooses a kernel: the one that the tuning cache names, or the fastest in a trial, or the one with the best estimate.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "convoy/api/context.hpp"
#include "convoy/dispatch/choice.hpp"
#include "convoy/dispatch/tuning/cache.hpp"
#include "convoy/dispatch/tuning/trial.hpp"
#include "convoy/dispatch/tuning_key.hpp"

namespace convoy::detail {

/// A candidate that is estimated this many times slower than the best is not timed: the general kernel can take
/// seconds.
inline constexpr double kHopelessRatio = 8;

inline Status load_remembered(Choice& choice, const Request& request, Resources& resources) {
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
inline Status load_fastest(Choice& choice, const Request& request, ContextState& context) {
  const int ordinal = choice.device.ordinal;
  const auto allocator = context.allocator(*choice.backend, ordinal);
  CONVOY_TRY(allocator.status());
  const auto stopwatch = choice.backend->make_stopwatch(ordinal);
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
    if (!try_to_load(timed, index, request, context.resources(ordinal))) continue;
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
inline Status load_tuned(Choice& choice, const Request& request, ContextState& context) {
  const Options& options = request.options;
  if (!options.tune && options.tuning_cache == nullptr) return {};
  if (!options.algorithm.empty()) return unsupported("options.algorithm names the kernel");
  if (request.problem.x.empty() || request.problem.y.empty()) return unsupported("there is nothing to compute");
  if (options.tuning_cache != nullptr) {
    Status remembered = load_remembered(choice, request, context.resources(choice.device.ordinal));
    if (remembered.ok() || !options.tune) return remembered;
  }
  CONVOY_TRY(load_fastest(choice, request, context));
  if (options.tuning_cache != nullptr) options.tuning_cache->record(tuning_key(request), choice.chosen().name());
  return {};
}

/// The problem has been checked.
inline Result<std::shared_ptr<const Choice>> choose(const Problem& problem, const Kernels& kernels, Options options,
                                                    int ordinal, ContextState& context) {
  options.math = math_in_force(options);
  Result<Choice> choice = ranked_choice(problem, kernels, options, ordinal);
  CONVOY_TRY(choice.status());
  const Request request{problem, choice->device, options};
  choice->tuning = load_tuned(*choice, request, context);
  if (!choice->kernel) CONVOY_TRY(load_best_estimate(*choice, request, context.resources(ordinal)));
  for (Candidate& candidate : choice->ranking) candidate.estimate.kernel.reset();  // explain() needs only the figures.
  return std::make_shared<const Choice>(std::move(*choice));
}

}  // namespace convoy::detail
