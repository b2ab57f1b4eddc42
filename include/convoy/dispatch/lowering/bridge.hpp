// The one place where a problem's features meet an algorithm's. What the algorithm lacks is done by passes around it,
// or else the algorithm is refused.
#pragma once

#include <algorithm>
#include <cstddef>

#include "convoy/core/definition.hpp"
#include "convoy/dispatch/lowering/filter_gradient.hpp"
#include "convoy/dispatch/lowering/lone_windows.hpp"
#include "convoy/dispatch/lowering/lowering.hpp"
#include "convoy/dispatch/lowering/whole_passes.hpp"

namespace convoy::detail {

inline constexpr Features kBridgedFeatures = kDefinedFeatures | Feature::statistics;

/// Tries the ways in which one algorithm could run a problem, with passes or without, and keeps the fastest.
class Bridge {
 public:
  explicit Bridge(const PartPlanner& planner) : planner_(planner), info_(planner.algorithm.info()) {}

  [[nodiscard]] CONVOY_COLD Result<Estimate> estimate(const Request& request) const {
    Result<Estimate> as_given = with_given_strides(request);
    if (!KernelWithTapsAsPhases::may_pay(request.problem)) return as_given;
    Result<Estimate> phased =
        with_given_strides({KernelWithTapsAsPhases::strided(request.problem), request.device, request.options});
    if (!beats(phased, as_given)) return as_given;
    phased->kernel = make_kernel<KernelWithTapsAsPhases>(phased->kernel);
    return phased;
  }

 private:
  static bool beats(const Result<Estimate>& one, const Result<Estimate>& other) {
    return one.ok() && (!other.ok() || one->seconds < other->seconds);
  }

  [[nodiscard]] CONVOY_COLD Result<Estimate> with_given_strides(const Request& request) const {
    Result<Estimate> in_place = writing_in_place(request);
    if (info_.role == Role::general || !KernelWithTransposition::may_pay(request.problem)) return in_place;
    Result<Estimate> transposed = with_copy<KernelWithTransposition>(request);
    const bool pays =
        beats(transposed, in_place) && transposed->memory().workspace(false) <= workspace_bound(request.problem);
    return pays ? transposed : in_place;
  }

  [[nodiscard]] CONVOY_COLD Result<Estimate> writing_in_place(const Request& request) const {
    const Features needed = features_of(request.problem), lacking = needed.without(info_.features);
    if (needed.without(kPlainFeatures).is_empty() || (lacking.is_empty() && info_.role == Role::general))
      return planner_.algorithm.estimate(request);

    Result<Estimate> best = lacking.is_empty() ? planner_.algorithm.estimate(request) : unsupported("");
    const auto offer = [&](const Result<Estimate>& other) {
      // An algorithm that lacks a feature has no refusal of its own to report, so it takes that of the last route.
      if (beats(other, best) || (!best.ok() && !lacking.is_empty())) best = other;
    };
    if (needed.has(Feature::prologue) && lacking.without(Feature::prologue | Feature::statistics).is_empty())
      offer(with_copy<KernelWithPrologue>(request));
    if (best.ok() && !has_idle_frames(request.problem)) return best;
    if (needed.has(Feature::statistics)) {
      offer(with_statistics_pass(request));
    } else if (request.problem.pass == Pass::backward_filter) {
      offer(GradientByTaps::estimate(request, planner_));
    } else {
      offer(Lowering(request, planner_).estimate());
    }
    return best;
  }

  /// A lowering leaves out the depth taps that meet only zeros, which a kernel with depth would multiply.
  static bool has_idle_frames(const Problem& problem) {
    const SpatialAxis depth = spatial_axis(problem, kDepth);
    return problem.pass == Pass::forward && without_idle_taps({depth}).axis.taps < depth.taps;
  }

  template <class WithCopy>
  [[nodiscard]] CONVOY_COLD Result<Estimate> with_copy(const Request& request) const {
    const auto& [problem, device, options] = request;
    const TensorDesc& operand = WithCopy::operand(problem);
    const std::size_t bytes = WithCopy::staged_bytes(problem);
    if (bytes == 0 || bytes > planner_.passes.largest_stage() || !has_even_rows(operand))
      return unsupported("the tensor cannot be staged whole");
    CONVOY_TRY(check_workspace_limit({0, bytes}, options));
    Options left = options;
    left.workspace_limit -= bytes;
    left.dependent_launch = false;
    Result<Estimate> rest = with_given_strides({WithCopy::staged(problem), device, left});
    CONVOY_TRY(rest.status());
    CONVOY_TRY(check_workspace_limit(rest->memory(), left));
    rest->seconds += planner_.passes.seconds(1, static_cast<double>(operand.span_bytes() + bytes), device);
    rest->kernel = make_kernel<WithCopy>(rest->kernel, planner_.passes, request);
    return rest;
  }

  [[nodiscard]] CONVOY_COLD Result<Estimate> with_statistics_pass(const Request& request) const {
    const auto& [problem, device, options] = request;
    Result<Estimate> rest = with_given_strides({KernelWithStatistics::without_statistics(problem), device, options});
    CONVOY_TRY(rest.status());
    rest->seconds += planner_.passes.seconds(2, static_cast<double>(problem.y.span_bytes()), device);
    rest->kernel = make_kernel<KernelWithStatistics>(rest->kernel, planner_.passes, request);
    return rest;
  }

  const PartPlanner& planner_;
  AlgorithmInfo info_;
};

/// `passes` may be null. A fallback is never bridged, because it has no kernel until it is loaded.
inline Result<Estimate> estimate_with_passes(const Algorithm& algorithm, const Request& request,
                                             const Kernels::Algorithms& all, const Passes* passes) {
  if (request.problem.writes_nothing()) return algorithm.estimate(request);
  const AlgorithmInfo info = algorithm.info();
  const bool can_bridge = passes != nullptr && info.role != Role::fallback;
  CONVOY_TRY(
      check_features(features_of(request.problem), can_bridge ? info.features | kBridgedFeatures : info.features));
  return can_bridge ? Bridge({algorithm, all, *passes}).estimate(request) : algorithm.estimate(request);
}

}  // namespace convoy::detail
