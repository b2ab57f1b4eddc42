// What every lowering shares: how it gets kernels for its plain 2-D parts, and how it lays out memory for them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>

#include "convoy/core/kernels.hpp"
#include "convoy/core/passes.hpp"

namespace convoy::detail {

/// Hands out the pieces of one buffer.
class Arena {
 public:
  std::size_t take(std::size_t bytes) {
    const std::size_t start = used_;
    used_ = static_cast<std::size_t>(saturating_add(used_, round_up(bytes, std::size_t{256})));
    return start;
  }

  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  std::size_t used_ = 0;
};

/// One candidate, as a lowering sees it.
struct PartPlanner {
  const Algorithm& algorithm;
  const Kernels::Algorithms& others;
  const Passes& passes;

  /// The candidate has to take the first part. Parts differ in their taps, so another that it declines goes to the best
  /// of the others. `own` is the workspace that the lowering has taken so far.
  CONVOY_COLD Result<Estimate> estimate(const Problem& part, const Request& whole, std::size_t own,
                                        bool is_first) const {
    Options options = whole.options;
    CONVOY_TRY(check_workspace_limit({0, own}, options));
    const std::size_t bound = workspace_bound(whole.problem);  // One stacked frame alone can exceed it.
    options.workspace_limit = std::min(options.workspace_limit, own < bound ? bound : own + bound) - own;
    options.workspace_limit -= options.workspace_limit % 512;  // An Arena rounds the kernel's two buffers up.
    options.dependent_launch = false;
    Result<Estimate> best = estimate_with(algorithm, {part, whole.device, options});
    if (best.ok() || is_first) return best;
    options.algorithm.clear();
    for (const Algorithm* other : others) {
      if (other->info().role == Role::fallback) continue;
      const Result<Estimate> one = estimate_with(*other, {part, whole.device, options});
      if (one.ok() && (!best.ok() || one->seconds < best->seconds)) best = one;
    }
    return best;
  }

 private:
  static Result<Estimate> estimate_with(const Algorithm& one, const Request& request) {
    if (request.problem.x.empty() && one.info().role != Role::general) return unsupported("x is empty");
    CONVOY_TRY(check_features(features_of(request.problem), one.info().features));
    Result<Estimate> estimate = one.estimate(request);
    if (estimate.ok()) CONVOY_TRY(check_workspace_limit(estimate->memory(), request.options));
    return estimate;
  }
};

/// Adds the launches of one part to the estimate for the whole.
inline void add_launches(Estimate& total, const Estimate& part, double launches) {
  if (total.executed_operations == 0) total.unit = part.unit;
  total.seconds += launches * part.seconds;
  total.executed_operations += launches * part.executed_operations;
}

}  // namespace convoy::detail
