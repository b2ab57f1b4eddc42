// The contest for one convolution.
#include <algorithm>
#include <cmath>

#include "bench/common/kernels.hpp"
#include "bench/common/shape_table.hpp"
#include "bench/gpu/contest.hpp"
#include "bench/gpu/floor.hpp"
#include "bench/gpu/planned.hpp"
#include "bench/gpu/results.hpp"
#include "convoy/dispatch/lowering/reshape.hpp"

#if defined(CONVOY_USE_CUDNN)
#include "bench/gpu/cudnn_search.hpp"
#endif

namespace convoy::bench {
namespace {

Contestant convoy_side(const std::shared_ptr<const Operands>& operands, const Run& run) {
  Planned planned(operands->problem(), *operands, run);
  const Replay replay(operands->sets(), [&](int set) { planned.launch(set); });
  check_error(operands->error_of(replay), planned.plan, run);
  planned.memory.push_back(operands);
  return {planned.plan.algorithm(), planned.plan.workspace_bytes(), replay, planned.memory};
}

/// Times each candidate that takes the layer, in the order of their estimates.
void sweep(const dev::Layer& layer, const std::shared_ptr<const Operands>& operands, const Run& run, double floor) {
  constexpr int kReplays = 3;
  constexpr int kMostConfigurations = 256;
  constexpr double kUnpromisingRatio = 1.5;  // To the best estimate. Each algorithm's own choice runs even so.
  constexpr double kHopelessRatio = 20;  // The general kernel can take seconds, so it runs only where it has a chance.
  const Kernels& kernels = dev::all_gpu_kernels(run.type());
  const Result<Device> device = kernels.backend().describe(0);
  check(device.status());
  const Options options = run.options();
  const Problem problem = detail::reshaped(operands->problem()).value_or(operands->problem());
  const auto ranking = detail::rank_candidates(kernels.candidates(problem), {problem, *device, options});
  for (std::size_t rank = 0; rank < ranking.size() && ranking[rank].refusal.ok(); ++rank) {
    const detail::Candidate& candidate = ranking[rank];
    if (candidate.estimate.seconds > kHopelessRatio * ranking[0].estimate.seconds) continue;
    const bool is_tuned = candidate.role() == detail::Role::tuned;
    for (int index = 0; index < (is_tuned ? kMostConfigurations : 1); ++index) {
      Run forced = run;
      forced.algorithm = detail::text(candidate.name(), "#", index);
      const Result<detail::Estimate> estimate = candidate.algorithm->estimate({problem, *device, forced.options()});
      if (!estimate.ok()) break;
      if (estimate->seconds > std::max(kUnpromisingRatio * ranking[0].estimate.seconds, candidate.estimate.seconds))
        continue;
      Contestant side = convoy_side(operands, forced);
      side.algorithm = forced.algorithm;
      append_to_sweep(run, layer, {side, rank, estimate->seconds, side.replay.median_seconds(kReplays), floor});
    }
  }
}

Contest contest_of(const dev::Layer& layer, const Run& run) {
  const Problem problem = run.fused_problem_of(layer);
  check(detail::check_problem(problem));
  const double floor = floor_seconds(nominal_bytes(problem), nominal_operations(problem), run.dtype);
  const auto operands = std::make_shared<const Operands>(problem);
  if (!run.sweep.empty()) sweep(layer, operands, run, floor);
  Contest contest{convoy_side(operands, run), {}, floor};
  if (run.errors == "on") contest.convoy.normwise_error = operands->normwise_error_of(contest.convoy.replay);
#if defined(CONVOY_USE_CUDNN)
  if (run.cudnn == "on" && run.epilogue == "none") {
    // cuDNN is spared INT8's scale, which would rule out some of its fastest engines.
    const auto bare = is_integer(run.type()) ? std::make_shared<const Operands>(run.problem_of(layer)) : operands;
    contest.cudnn = cudnn_at_its_best(*bare, run);
    if (!contest.cudnn) return contest;
    contest.cudnn->kept.push_back(bare);
    if (run.errors == "on") contest.cudnn->normwise_error = bare->normwise_error_of(contest.cudnn->replay);
  }
#endif
  return contest;
}

}  // namespace

Result<std::vector<Entry>> convolution_entries(const Run& run) {
  if (run.pass == "backward_filter" && run.epilogue != "none") {
    return detail::invalid("a filter gradient has no epilogue; leave out --epilogue");
  }
  const Result<std::vector<dev::Layer>> layers = run.layers();
  CONVOY_TRY(layers.status());
  std::vector<Entry> entries;
  for (const dev::Layer& layer : *layers) {
    if (layer.x.n() == 0) continue;  // There is nothing to time.
    entries.push_back({layer.name, layer.count, layer.x.n(), [layer, run] { return contest_of(layer, run); }});
  }
  return entries;
}

}  // namespace convoy::bench
