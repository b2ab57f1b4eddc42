// The outcome of selection: a loaded kernel, and how it came to be chosen. Plans and the plan cache share it.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "convoy/core/backend.hpp"
#include "convoy/core/check_arguments.hpp"
#include "convoy/dispatch/kernels.hpp"
#include "convoy/dispatch/selection.hpp"

namespace convoy::detail {

struct Choice {
  const Backend* backend = nullptr;
  Device device;
  Math math = Math::standard;
  std::vector<Candidate> ranking;
  std::size_t winner = 0;
  std::shared_ptr<const Kernel> kernel;
  MemoryNeeds memory;

  [[nodiscard]] const Candidate& chosen() const { return ranking[winner]; }

  Status check_reachable(const Problem& problem, const Arguments& args, std::size_t prepared_bytes) const {
    const auto check = [&](const char* name, const ArrayDesc& desc, const void* data) {
      return desc.empty() ? Status{} : backend->check_reachable(name, data, device.ordinal);
    };
    CONVOY_TRY(for_each_input(problem, args, prepared_bytes, check));
    return for_each_output(problem, args, check);
  }

  /// Packs the filter if it is raw and the kernel wants it packed, then launches. The arguments have been checked.
  Status launch(Call call) const {
    Arguments& args = call.args;
    const bool prepared = !args.prepared_filter.empty();
    if (prepared) {
      args.w = args.prepared_filter.data();
    } else if (memory.packed_filter > 0) {
      CONVOY_TRY(kernel->pack_filter(call, args.workspace));
      args.w = args.workspace;
    }
    args.workspace = static_cast<char*>(args.workspace) + memory.scratch_offset(prepared);
    args.workspace_bytes = memory.scratch;
    return kernel->launch(call);
  }
};

inline Status why_none_was_chosen(const std::vector<Candidate>& ranking, const std::string& wanted) {
  std::string names;
  for (const Candidate& candidate : ranking) {
    if (candidate.name() == wanted || (wanted.empty() && candidate.role() == Role::general)) {
      return {candidate.refusal.code(),
              text("algorithm ", candidate.name(), " cannot run this problem: ", candidate.refusal.message(),
                   wanted.empty() ? "" : "; leave options.algorithm empty")};
    }
    names += text(names.empty() ? "" : ", ", candidate.name());
  }
  return invalid("options.algorithm is \"", wanted, "\"; leave it empty or name one of: ", names);
}

/// Loads the best candidate that loads. The problem has been checked.
inline Result<std::shared_ptr<const Choice>> choose(const Problem& problem, const Kernels& kernels, Options options,
                                                    int ordinal, Resources& resources) {
  const Kernels::Algorithms algorithms = kernels.candidates(problem);
  if (algorithms.empty()) {
    return unsupported("the pass is ", problem.pass, " and x is ", problem.x.type,
                       problem.epilogue.functor ? " with a user's activation" : "",
                       ", for which these kernels were not compiled; add it where they are listed");
  }
  Result<Device> device = kernels.backend().describe(ordinal);
  CONVOY_TRY(device.status());

  auto choice = std::make_shared<Choice>();
  choice->backend = &kernels.backend();
  choice->device = std::move(*device);
  choice->math = options.math = math_in_force(options);
  const Request request{problem, choice->device, options};
  choice->ranking = rank_candidates(algorithms, request);
  for (Candidate& candidate : choice->ranking) {
    if (!candidate.refusal.ok()) break;
    const auto kernel = kernels.backend().load(*candidate.algorithm, request, resources);
    candidate.refusal = kernel.ok() ? check_workspace_limit((*kernel)->memory(), options) : kernel.status();
    if (candidate.refusal.ok()) {
      choice->kernel = *kernel;
      choice->memory = choice->kernel->memory();
      return std::shared_ptr<const Choice>(std::move(choice));
    }
    ++choice->winner;
  }
  return why_none_was_chosen(choice->ranking, options.algorithm);
}

}  // namespace convoy::detail
