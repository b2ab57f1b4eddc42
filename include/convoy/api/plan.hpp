// A convolution made ready once and run many times.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "convoy/api/context.hpp"
#include "convoy/api/cpu_context.hpp"
#include "convoy/core/build.hpp"
#include "convoy/core/check_arguments.hpp"
#include "convoy/core/check_problem.hpp"
#include "convoy/dispatch/explain.hpp"
#include "convoy/dispatch/lowering/reshape.hpp"

namespace convoy {

/// A plan never changes, so copies are cheap and threads may share one. It comes from plan_conv2d() or make_plan().
class Plan {
 public:
  /// An empty plan, which refuses to run.
  Plan() = default;

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const char* algorithm() const { return choice_ ? choice_->chosen().name() : ""; }

  /// The chosen kernel, why each other one lost, the operations, the bytes and the roofline time.
  [[nodiscard]] std::string explain() const {
    return choice_ ? detail::explain(as_run(), *choice_) : "an empty plan\n";
  }

  /// The operations and the bytes, as a value that adds up over a network. All 0 for an empty plan.
  [[nodiscard]] Counts counts() const { return choice_ ? choice_->counts(problem_) : Counts{}; }

  /// The least time that the device's peak rates allow.
  [[nodiscard]] double roofline_seconds() const {
    return choice_ ? convoy::roofline_seconds(problem_, choice_->device, choice_->math) : 0;
  }

  /// Whether the kernel was chosen by timing, now or in the tuning cache. If not, explain() says why.
  [[nodiscard]] bool is_tuned() const { return choice_ && choice_->basis != detail::Basis::estimates; }

  /// This many bytes are enough for any run. A run with a prepared filter may need less.
  [[nodiscard]] std::size_t workspace_bytes() const {
    return choice_ ? choice_->memory.workspace(needs_prepared_filter_) : 0;
  }

  [[nodiscard]] std::size_t prepared_filter_bytes() const {
    if (!choice_ || problem_.pass == Pass::backward_filter) return 0;
    return choice_->memory.packed_filter > 0 ? choice_->memory.packed_filter : problem_.w.span_bytes();
  }

  /// Repacks a constant filter into `buffer`, which is aligned to 16 bytes. Once that is done, `w` is not needed.
  template <class Default = detail::DefaultStream>
  Result<PreparedFilter> prepare_filter(const void* w, void* buffer, std::size_t buffer_bytes,
                                        Stream stream = nullptr) const {
    CONVOY_TRY(check_device(true));
    return prepare(w, buffer, buffer_bytes, {as_run(), {}, Default::resolve(stream)});
  }

  Result<PreparedFilter> prepare_filter(const void* w, void* buffer, std::size_t buffer_bytes, CpuContext& cpu) const {
    CONVOY_TRY(check_device(false));
    return prepare(w, buffer, buffer_bytes, {as_run(), {}, nullptr, &cpu.threads()});
  }

  /// A run never allocates, synchronises or compiles, so a CUDA graph can capture it.
  template <class Default = detail::DefaultStream>
  Status run(const Arguments& args, Stream stream = nullptr) const {
    CONVOY_TRY(check_device(true));
    return check_and_launch({as_run(), args, Default::resolve(stream)});
  }

  Status run(const Arguments& args, CpuContext& cpu) const {
    CONVOY_TRY(check_device(false));
    return check_and_launch({as_run(), args, nullptr, &cpu.threads()});
  }

  /// Only convoy itself calls this.
  Plan(Problem problem, std::shared_ptr<const detail::Choice> choice, bool needs_prepared_filter)
      : problem_(std::move(problem)),
        in_2d_(detail::reshaped(problem_)),
        choice_(std::move(choice)),
        needs_prepared_filter_(needs_prepared_filter) {}

 private:
  [[nodiscard]] const Problem& as_run() const { return in_2d_ ? *in_2d_ : problem_; }

  Status check_device(bool called_for_gpu) const {
    if (!choice_) return detail::invalid("the plan is empty; check the status of the call that made it");
    if (choice_->backend->is_gpu() != called_for_gpu) {
      return detail::invalid("the plan is for ", choice_->device.name, "; pass it ",
                             called_for_gpu ? "a CpuContext, not a stream" : "a stream, not a CpuContext");
    }
    const Result<detail::Site> current = choice_->backend->current_site();
    CONVOY_TRY(current.status());
    if (const int planned = choice_->site.ordinal; current->ordinal != planned) {
      return detail::invalid("the current device is ", current->ordinal, " but the plan is for device ", planned,
                             "; call cudaSetDevice(", planned, ") first, or make a plan for each device");
    }
    if (current->driver_context == choice_->site.driver_context) return {};
    return detail::invalid(
        "the plan was made before cudaDeviceReset(), or in another context of the CUDA driver; make it again");
  }

  Result<PreparedFilter> prepare(const void* w, void* buffer, std::size_t buffer_bytes, detail::Call call) const {
    if (problem_.pass == Pass::backward_filter) {
      return detail::invalid("the plan is for a filter gradient, which reads no filter; there is nothing to prepare");
    }
    const std::size_t needed = prepared_filter_bytes();
    if (buffer_bytes < needed) {
      return detail::invalid("buffer_bytes is ", buffer_bytes, "; give the ", needed, " of prepared_filter_bytes()");
    }
    const TensorDesc packed = detail::aligned_bytes(needed);
    CONVOY_TRY(detail::check_address("w", problem_.w, w));
    CONVOY_TRY(detail::check_address("buffer", packed, buffer));
    if (detail::overlap(packed, buffer, problem_.w, w)) {
      return detail::invalid("buffer at ", buffer, " overlaps w at ", w, "; give it memory of its own");
    }
    if (needed > 0) {
      const detail::Backend& backend = *choice_->backend;
      CONVOY_TRY(backend.check_reachable("w", w, choice_->device.ordinal));
      CONVOY_TRY(backend.check_reachable("buffer", buffer, choice_->device.ordinal));
      call.args.w = w;
      CONVOY_TRY(choice_->memory.packed_filter > 0 ? choice_->kernel->pack_filter(call, buffer)
                                                   : backend.copy(buffer, w, needed, call.stream));
    }
    PreparedFilter prepared;
    prepared.data_ = buffer;
    prepared.plan_ = choice_;
    return prepared;
  }

  Status check_and_launch(const detail::Call& call) const {
    const Arguments& args = call.args;
    const bool prepared = !args.prepared_filter.empty();
    if (prepared && args.prepared_filter.plan_ != choice_) {
      return detail::invalid("prepared_filter at ", args.prepared_filter.data(),
                             " comes from another plan; prepare it with this one");
    }
    if (!prepared && needs_prepared_filter_) {
      return detail::invalid(
          "prepared_filter is empty, but options.filter_is_prepared promised one; "
          "set it from prepare_filter()");
    }
    const std::size_t workspace = choice_->memory.workspace(prepared);
    if (args.workspace_bytes < workspace) {
      return detail::invalid("workspace_bytes is ", args.workspace_bytes, "; give the ", workspace,
                             " that this run needs, or plan with a lower options.workspace_limit");
    }
    CONVOY_TRY(detail::check_arguments(problem_, args, prepared_filter_bytes(), workspace));
    if (problem_.writes_nothing() && !problem_.epilogue.amax) return {};
#if !defined(NDEBUG)  // Asking the driver about each pointer costs more than a launch.
    CONVOY_TRY(choice_->check_reachable(problem_, args, prepared_filter_bytes()));
    if (workspace > 0) {
      CONVOY_TRY(choice_->backend->check_reachable("workspace", args.workspace, choice_->device.ordinal));
    }
#endif
    return choice_->launch(call);
  }

  Problem problem_;
  std::optional<Problem> in_2d_;  ///< What the kernel was chosen for, if the problem was reshaped.
  std::shared_ptr<const detail::Choice> choice_;
  bool needs_prepared_filter_ = false;
};

namespace detail {

/// This is a template so that convoy::kernels can compile it in place of each file that calls it.
template <class = void>
Result<std::shared_ptr<const Choice>> check_and_choose(const Problem& problem, const Kernels& kernels,
                                                       const Options& options, Context& context) {
  CONVOY_TRY(check_problem(problem));
  if (options.filter_is_prepared && problem.pass == Pass::backward_filter) {
    return invalid("options.filter_is_prepared is set, but a filter gradient reads no filter; clear it");
  }
  const Result<Site> site = kernels.backend().current_site();
  CONVOY_TRY(site.status());
  const Problem as_run = reshaped(problem).value_or(problem);
  auto choice = choose(as_run, kernels, options, *site, context.state());
  if (choice.ok()) log_choice(as_run, **choice);
  return choice;
}

#if defined(CONVOY_PREBUILT_CALLS)
extern template Result<std::shared_ptr<const Choice>> check_and_choose<>(const Problem&, const Kernels&, const Options&,
                                                                         Context&);
#endif

}  // namespace detail

/// Plans a problem whose types and layouts are values, for the current device.
CONVOY_LOCAL inline Result<Plan> make_plan(const Problem& problem, const Kernels& kernels,
                                           const Options& options = {}) {
  const auto choice = detail::check_and_choose(problem, kernels, options, detail::context_of(options));
  CONVOY_TRY(choice.status());
  return Plan(problem, *choice, options.filter_is_prepared);
}

}  // namespace convoy
