// The one place where a problem's features meet an algorithm's. What the algorithm lacks is done by passes around it,
// or else the algorithm is refused.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "convoy/dispatch/lowering/filter_gradient.hpp"
#include "convoy/dispatch/lowering/lowering.hpp"

namespace convoy::detail {

class KernelWithStatistics final : public Kernel {
 public:
  KernelWithStatistics(std::shared_ptr<const Kernel> kernel, const Passes& passes, const Request& request)
      : kernel_(std::move(kernel)), passes_(passes), multiprocessors_(request.device.multiprocessors) {
    const MemoryNeeds wanted{kernel_->memory().packed_filter, passes.statistics_scratch(request.problem.y)};
    if (check_workspace_limit(wanted, request.options).ok()) scratch_ = wanted.scratch;
  }

  [[nodiscard]] MemoryNeeds memory() const override {
    return {kernel_->memory().packed_filter, std::max(kernel_->memory().scratch, scratch_)};
  }

  [[nodiscard]] std::string passes() const override {
    return kernel_->passes() + "  a pass over y then finds its statistics\n";
  }

  CONVOY_COLD Status load(const Device& device) const override {
    CONVOY_TRY(kernel_->load(device));
    return passes_.load(device);
  }

  CONVOY_COLD Status pack_filter(const Call& call, void* packed) const override {
    return kernel_->pack_filter(call, packed);
  }

  CONVOY_COLD Status launch(const Call& call) const override {
    const Arguments& args = call.args;
    CONVOY_TRY(kernel_->launch(call));
    return passes_.run(StatisticsPass{call.problem.y, args.y, args.statistics, scratch_ > 0 ? args.workspace : nullptr},
                       {call.stream, call.threads, multiprocessors_});
  }

 private:
  std::shared_ptr<const Kernel> kernel_;
  const Passes& passes_;
  std::size_t scratch_ = 0;
  int multiprocessors_;
};

/// `passes` may be null. A fallback is never bridged, because it has no kernel until it is loaded.
inline Result<Estimate> estimate_with_passes(const Algorithm& algorithm, const Request& request,
                                             const Kernels::Algorithms& all, const Passes* passes) {
  const AlgorithmInfo info = algorithm.info();
  const Features lacking = features_of(request.problem).without(info.features);
  if (lacking.is_empty() || request.problem.writes_nothing()) return algorithm.estimate(request);
  const bool can_bridge = passes != nullptr && info.role != Role::fallback;
  CONVOY_TRY(check_features(lacking, can_bridge ? passes->features() : Features{}));

  const PartPlanner planner{algorithm, all, *passes};  // NOLINT(clang-analyzer-core.NonNullParamChecker): refused above
  if (request.problem.pass == Pass::backward_filter) return GradientByTaps::estimate(request, planner);
  if (!lacking.has(Feature::statistics)) return Lowering(request, planner).estimate();

  Problem without = request.problem;
  without.epilogue.statistics.reset();
  Result<Estimate> estimate = estimate_with_passes(algorithm, {without, request.device, request.options}, all, passes);
  CONVOY_TRY(estimate.status());
  estimate->seconds += passes->seconds(1, static_cast<double>(without.y.span_bytes()), request.device);
  estimate->kernel = make_kernel<KernelWithStatistics>(estimate->kernel, *passes, request);
  return estimate;
}

}  // namespace convoy::detail
