#include "bench/gpu/planned.hpp"

#include "bench/common/kernels.hpp"

namespace convoy::bench {
namespace {

/// The output's rounding, or several standard deviations of the sum's error.
double tolerance_of(const Run& run) {
  const std::string& dtype = run.dtype;
  // A folded filter's weights are rounded once more, and a prologue's result may round the other way.
  const double roundings = run.epilogue == "upsample" || run.epilogue == "norm_silu" || run.pass == "block" ? 2 : 1;
  if (dtype == "fp16") return run.math_mode() == Math::fp16_accumulate ? 6e-3 : roundings * 1e-3;
  if (dtype == "bf16") return roundings * 8e-3;
  if (dtype == "tf32" || dtype == "fp8") return 4e-3;
  return dtype == "fp32" ? 2e-5 : 0;
}

}  // namespace

Planned::Planned(const Problem& problem, const Operands& operands, const Run& run) {
  const Options options = run.options();
  const Result<Plan> made = make_plan(problem, dev::all_gpu_kernels(run.type()), options);
  check(made.status());
  plan = *made;

  const std::size_t pitch = detail::round_up(plan.prepared_filter_bytes(), std::size_t{256});
  const auto filters = allocate(pitch * static_cast<std::size_t>(operands.sets()));
  const auto workspace = allocate(plan.workspace_bytes());
  memory = {filters, workspace};
  for (int set = 0; set < operands.sets(); ++set) {
    Arguments& args = sets.emplace_back(operands.arguments(set));
    args.workspace = workspace.get();
    args.workspace_bytes = plan.workspace_bytes();
    if (!options.filter_is_prepared) continue;
    const auto prepared =
        plan.prepare_filter(args.w, filters.get() + static_cast<std::size_t>(set) * pitch, pitch, stream());
    check(prepared.status());
    args.prepared_filter = *prepared;
  }
}

void check_error(double error, const Plan& plan, const Run& run) {
  if (error > tolerance_of(run))
    throw std::runtime_error(detail::text(plan.algorithm(), " is WRONG: its error is ", error));
}

}  // namespace convoy::bench
