// The outcome of selection: a loaded kernel, and how it came to be chosen. Plans and the plan cache share it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "convoy/core/backend.hpp"
#include "convoy/core/check_arguments.hpp"
#include "convoy/core/kernels.hpp"
#include "convoy/dispatch/selection.hpp"

namespace convoy::detail {

enum class Basis : std::uint8_t { estimates, measurements, tuning_cache };

struct Choice {
  const Backend* backend = nullptr;
  Device device;
  Math math = Math::standard;
  std::vector<Candidate> ranking;
  std::size_t winner = 0;
  std::shared_ptr<const Kernel> kernel;
  MemoryNeeds memory;
  Basis basis = Basis::estimates;
  Status tuning;  ///< Why tuning or its cache had no say, though the options asked for it.

  [[nodiscard]] const Candidate& chosen() const { return ranking[winner]; }

  [[nodiscard]] Counts counts(const Problem& problem) const {
    return {problem, chosen().estimate.executed_operations, chosen().estimate.unit};
  }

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

/// A choice with its ranking, but no kernel yet. The problem has been checked.
inline Result<Choice> ranked_choice(const Problem& problem, const Kernels& kernels, const Options& options,
                                    int ordinal) {
  const Kernels::Algorithms algorithms = kernels.candidates(problem);
  if (algorithms.empty()) {
    return unsupported("the pass is ", problem.pass, " and x is ", problem.x.type,
                       problem.epilogue.functor ? " with a user's activation" : "",
                       ", for which these kernels were not compiled; add it where they are listed");
  }
  Result<Device> device = kernels.backend().describe(ordinal);
  CONVOY_TRY(device.status());
  Choice choice;
  choice.backend = &kernels.backend();
  choice.device = std::move(*device);
  choice.math = options.math;
  choice.ranking = rank_candidates(algorithms, {problem, choice.device, options});
  return choice;
}

/// Makes one candidate the winner if it loads, and otherwise notes why it does not.
inline bool try_to_load(Choice& choice, std::size_t index, const Request& request, Resources& resources) {
  Candidate& candidate = choice.ranking[index];
  if (!candidate.refusal.ok()) return false;
  const auto kernel = choice.backend->load(*candidate.algorithm, request, candidate.estimate, resources);
  candidate.refusal = kernel.ok() ? check_workspace_limit((*kernel)->memory(), request.options) : kernel.status();
  if (!candidate.refusal.ok()) return false;
  choice.winner = index;
  choice.kernel = *kernel;
  choice.memory = choice.kernel->memory();
  return true;
}

inline Status load_best_estimate(Choice& choice, const Request& request, Resources& resources) {
  for (std::size_t index = 0; index < choice.ranking.size(); ++index) {
    if (try_to_load(choice, index, request, resources)) return {};
  }
  return why_none_was_chosen(choice.ranking, request.options.algorithm);
}

}  // namespace convoy::detail
