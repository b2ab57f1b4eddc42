// The one-call form: check, find or make the choice, borrow scratch memory, launch.
#pragma once

#include <cstddef>
#include <memory>

#include "convoy/api/context.hpp"
#include "convoy/api/cpu_context.hpp"
#include "convoy/core/build.hpp"
#include "convoy/core/check_arguments.hpp"
#include "convoy/core/check_problem.hpp"
#include "convoy/dispatch/explain.hpp"
#include "convoy/dispatch/lowering/reshape.hpp"

namespace convoy {
namespace detail {

inline Result<std::shared_ptr<const Choice>> cached_choice(const Problem& problem, const Kernels& kernels,
                                                           const Options& options, const Site& site,
                                                           ContextState& context) {
  const std::string key = plan_key(problem, kernels, options, site);
  if (std::shared_ptr<const Choice> known = context.plans.find(key)) return known;
  auto made = choose(problem, kernels, options, site, context);
  CONVOY_TRY(made.status());
  log_choice(problem, **made);
  context.plans.insert(key, *made);
  return made;
}

inline Status check_one_call(const Call& call, const Options& options) {
  CONVOY_TRY(check_problem(call.problem));
  if (options.filter_is_prepared || !call.args.prepared_filter.empty()) {
    return invalid("the filter is prepared, which only a plan can use; pass w itself, or make a plan");
  }
  return check_arguments(call.problem, call.args, 0, 0);
}

/// This is a template so that convoy::kernels can compile it in place of each file that calls it.
template <class = void>
Status check_choose_and_launch(const Call& given, const Kernels& kernels, const Options& options,
                               ContextState& context) {
  CONVOY_TRY(check_one_call(given, options));
  const std::optional<Problem> in_2d = reshaped(given.problem);
  Call call{in_2d ? *in_2d : given.problem, given.args, given.stream, given.threads};
  const Result<Site> site = kernels.backend().current_site();
  CONVOY_TRY(site.status());
  if (call.problem.writes_nothing() && !call.problem.epilogue.amax) return {};
  const auto found = cached_choice(call.problem, kernels, options, *site, context);
  CONVOY_TRY(found.status());
  const Choice& choice = **found;
  CONVOY_TRY(choice.check_reachable(given.problem, call.args, 0));

  const std::size_t bytes = choice.memory.workspace(false);
  if (bytes == 0) return choice.launch(call);
  const auto allocator = context.allocator(kernels.backend(), site->ordinal);
  void* const scratch = allocator.ok() ? (*allocator)->allocate(bytes, call.stream) : nullptr;
  if (scratch != nullptr) {
    call.args.workspace = scratch;
    Status status = check_address("the allocator's memory", aligned_bytes(bytes), scratch);
    if (status.ok()) status = choice.launch(call);
    (*allocator)->deallocate(scratch, bytes, call.stream);
    return status;
  }

  Options without_workspace = options;
  without_workspace.workspace_limit = 0;
  const auto without_scratch = cached_choice(call.problem, kernels, without_workspace, *site, context);
  if (without_scratch.ok()) return (*without_scratch)->launch(call);
  return {StatusCode::out_of_memory,
          text(bytes, " bytes of scratch memory could not be had, and ", without_scratch.status().message())};
}

#if defined(CONVOY_PREBUILT_CALLS)
extern template Status check_choose_and_launch<>(const Call&, const Kernels&, const Options&, ContextState&);
#endif

}  // namespace detail

/// The one-call form for a problem whose types and layouts are values. It finds its own workspace.
template <class Default = detail::DefaultStream>
CONVOY_LOCAL Status run_once(const Problem& problem, const Arguments& args, const Kernels& kernels,
                             Stream stream = nullptr, const Options& options = {}) {
  if (!kernels.backend().is_gpu()) return detail::invalid("the kernels are the CPU's; pass a CpuContext, not a stream");
  return detail::check_choose_and_launch({problem, args, Default::resolve(stream)}, kernels, options,
                                         detail::context_of(options).state());
}

inline Status run_once(const Problem& problem, const Arguments& args, const Kernels& kernels, CpuContext& cpu,
                       const Options& options = {}) {
  if (kernels.backend().is_gpu()) return detail::invalid("the kernels are the GPU's; pass a stream, not a CpuContext");
  return detail::check_choose_and_launch({problem, args, nullptr, &cpu.threads()}, kernels, options, cpu.state());
}

}  // namespace convoy
