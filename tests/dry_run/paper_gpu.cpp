#include "tests/dry_run/paper_gpu.hpp"

#include <cmath>

#include "bench/common/kernels.hpp"
#include "tests/dry_run/runtime.hpp"

namespace convoy::test {
namespace {

/// Hands out addresses that do not overlap, each no more aligned than its plan was promised.
class AddressSpace {
 public:
  void* take(std::size_t bytes, int alignment = detail::kFullAlignment) {
    const auto step = static_cast<std::uintptr_t>(alignment);
    const std::uintptr_t address = detail::round_up(next_, 2 * step) + step;
    next_ = address + std::min(bytes, kMostBytes);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): nothing follows it
  }

  void* take(const ArrayDesc& desc) { return take(desc.span_bytes(), desc.alignment); }

  /// Whether a GPU of the foreseeable future could hold it all.
  [[nodiscard]] bool is_plausible() const { return next_ < kMostBytes; }

 private:
  static constexpr std::size_t kMostBytes = std::size_t{1} << 42;

  std::uintptr_t next_ = 1 << 20;
};

Arguments arguments_for(const Plan& plan, AddressSpace& space) {
  const Problem& problem = plan.problem();
  const auto channel_values = [&](bool is_there) {
    return is_there ? space.take(sizeof(float) * static_cast<std::size_t>(detail::summed_channels(problem))) : nullptr;
  };
  Arguments args;
  args.x = space.take(problem.x);
  args.workspace_bytes = plan.workspace_bytes();
  args.workspace = space.take(args.workspace_bytes);
  if (problem.pass == Pass::backward_filter) {
    args.dy = space.take(problem.y);
    args.dw = space.take(problem.w);
    args.dbias = channel_values(problem.filter_gradient.bias.has_value());
    return args;
  }
  const EpilogueDesc& e = problem.epilogue;
  args.w = space.take(problem.w);
  args.y = space.take(problem.y);
  args.scale = channel_values(e.scale.has_value());
  args.bias = channel_values(e.bias.has_value());
  args.filter_zero_points = channel_values(problem.w.channel_zero_points.has_value());
  if (problem.prologue.scale) args.input_scale = space.take(detail::flat_array(*problem.prologue.scale));
  if (problem.prologue.shift) args.input_shift = space.take(detail::flat_array(*problem.prologue.shift));
  if (e.statistics) args.statistics = static_cast<Moments*>(space.take(detail::array_of_moments(*e.statistics)));
  if (e.amax) args.amax = static_cast<float*>(space.take(sizeof(float)));
  if (e.residual_before) args.residual_before = space.take(*e.residual_before);
  if (e.residual_after) args.residual_after = space.take(*e.residual_after);
  return args;
}

Status check_figures(const Plan& plan, const Options& options) {
  if (plan.workspace_bytes() > options.workspace_limit) {
    return detail::invalid("its workspace of ", plan.workspace_bytes(), " bytes is over the limit");
  }
  const double executed = plan.counts().executed_operations();
  return executed >= 0 && std::isfinite(executed) ? Status{} : detail::invalid("it counts ", executed, " operations");
}

/// The host walks over every frame that it stages, which for millions of them takes minutes under the sanitizers.
bool stages_a_long_clip(const Plan& plan) {
  return plan.problem().y.shape.d() > 4096 && plan.explain().find("stage x") != std::string::npos;
}

}  // namespace

Status run_on_made_up_addresses(const Plan& plan, const Options& options) {
  AddressSpace space;
  Arguments args = arguments_for(plan, space);
  void* const packed = space.take(plan.prepared_filter_bytes());
  RuntimeRecord& record = runtime_record();
  if (!space.is_plausible() || (record.runs == Runs::abridged && stages_a_long_clip(plan))) return {};
  const auto run = [&] {
    if (options.filter_is_prepared) {
      const Result<PreparedFilter> prepared = plan.prepare_filter(args.w, packed, plan.prepared_filter_bytes());
      CONVOY_TRY(prepared.status());
      args.prepared_filter = *prepared;
    }
    record.launches = 0;
    return plan.run(args);
  };
  record.launches = 0;
  const Status status = run();
  if (!record.is_cut_short()) CONVOY_TRY(status);
  if (!record.broken_rule.empty()) return detail::invalid(record.broken_rule);
  if ((record.launches == 0) == plan.problem().writes_nothing()) return {};
  return detail::invalid("it launched ", record.launches, " kernels");
}

Kernels PaperGpu::kernels(DataType input) const {
  const Kernels& usual = dev::all_gpu_kernels(input);
  Kernels::PassesByType passes;
  passes.fill(usual.passes(input));
  return {this, usual.algorithms(), passes};
}

Result<Plan> PaperGpu::dry_run(const Problem& problem, const Options& options) const {
  runtime_record() = {device_, {}, 0, {}, runs_};
  Result<Plan> plan = make_plan(problem, kernels(detail::convolved_type(problem)), options);
  CONVOY_TRY(plan.status());
  Status status = check_figures(*plan, options);
  if (status.ok()) status = run_on_made_up_addresses(*plan, options);
  if (status.ok()) return plan;
  return Status(StatusCode::cuda_error, detail::text(plan->algorithm(), " on ", device_.name, ": ", status.message()));
}

}  // namespace convoy::test
