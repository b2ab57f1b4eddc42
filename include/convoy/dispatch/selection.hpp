// Ranks the candidates for a problem. A pure function of the problem, the options and the device's description.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/kernels.hpp"

namespace convoy::detail {

struct Candidate {
  const Algorithm* algorithm;
  Estimate estimate;
  Status refusal;  ///< Why it is out of the running; ok if it is not.
  std::optional<double> measured_seconds = std::nullopt;

  [[nodiscard]] const char* name() const { return algorithm->info().name; }
  [[nodiscard]] Role role() const { return algorithm->info().role; }
};

inline Candidate assess(const Algorithm* algorithm, const Request& request) {
  const std::string& wanted = request.options.algorithm;
  const AlgorithmInfo info = algorithm->info();
  if (!wanted.empty() && wanted != info.name) return {algorithm, {}, unsupported(wanted, " was asked for by name")};
  // An empty output is never launched, so only the general algorithm has to cope with its extents.
  if (request.problem.y.empty() && info.role != Role::general) return {algorithm, {}, unsupported("y is empty")};
  if (Status missing = check_features(request.problem, info.features); !missing.ok()) return {algorithm, {}, missing};
  const Result<Estimate> estimate = algorithm->estimate(request);
  if (!estimate.ok()) return {algorithm, {}, estimate.status()};
  return {algorithm, *estimate, check_workspace_limit(estimate->memory(), request.options)};
}

/// A gradient's workspace should stay under its operands and 64 MB, which copies with padded channels can exceed. Such
/// a kernel gives way if another one keeps the bound in at most twice the time.
inline void refuse_lavish_gradients(std::vector<Candidate>& listed, const Request& request) {
  const Problem& problem = request.problem;
  if (problem.pass == Pass::forward) return;
  const auto bytes = [](const ArrayDesc& desc) { return static_cast<double>(desc.span_bytes()); };
  const double bound = bytes(problem.x) + bytes(problem.w) + bytes(problem.y) + 64e6;
  const auto is_lavish = [&](const Candidate& c) {
    return static_cast<double>(c.estimate.memory().workspace(request.options.filter_is_prepared)) > bound;
  };
  for (Candidate& one : listed) {
    if (!one.refusal.ok() || !is_lavish(one)) continue;
    const auto modest = std::find_if(listed.begin(), listed.end(), [&](const Candidate& c) {
      return c.refusal.ok() && !is_lavish(c) && c.estimate.seconds <= 2 * one.estimate.seconds;
    });
    if (modest == listed.end()) continue;
    one.refusal = unsupported("its workspace is over the operands and 64 MB, and that of ", modest->name(), " is not");
  }
}

/// In the order in which to try them: fastest first, a fallback just ahead of the general kernel, refusals last.
inline std::vector<Candidate> rank_candidates(const Kernels::Algorithms& algorithms, const Request& request) {
  std::vector<Candidate> listed;
  listed.reserve(algorithms.size());
  double general_seconds = 0;
  for (const Algorithm* algorithm : algorithms) {
    listed.push_back(assess(algorithm, request));
    if (listed.back().role() == Role::general) general_seconds = listed.back().estimate.seconds;
  }
  refuse_lavish_gradients(listed, request);
  std::vector<std::tuple<bool, double, Role, std::size_t>> places;  // The order in the list settles a tie.
  places.reserve(listed.size());
  for (const Candidate& c : listed) {
    const Role role = c.role();
    places.emplace_back(!c.refusal.ok(), role == Role::fallback ? general_seconds : c.estimate.seconds, role,
                        places.size());
  }
  std::sort(places.begin(), places.end());
  std::vector<Candidate> ranking;
  ranking.reserve(listed.size());
  for (const auto& place : places) ranking.push_back(std::move(listed[std::get<std::size_t>(place)]));
  return ranking;
}

}  // namespace convoy::detail
