// A choice in words, for Plan::explain() and for the CONVOY_LOG switch.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "convoy/core/counts.hpp"
#include "convoy/dispatch/selection.hpp"

namespace convoy::detail {

CONVOY_COLD inline std::string verdict_on(const Candidate& candidate, const Candidate& chosen, Basis basis) {
  if (!candidate.refusal.ok()) return text("declined: ", candidate.refusal.message());
  if (basis == Basis::tuning_cache) {
    return &candidate == &chosen ? "chosen: the tuning cache names it" : "not needed: the tuning cache names another";
  }
  if (basis == Basis::measurements) {
    if (!candidate.measured_seconds) return text("not timed: estimated ", candidate.estimate.seconds * 1e6, " us");
    return text(&candidate == &chosen ? "chosen" : "slower", ": measured ", *candidate.measured_seconds * 1e6, " us");
  }
  if (candidate.role() == Role::fallback) {
    return &candidate == &chosen ? "chosen: no tuned kernel is left" : "not needed: a tuned kernel takes the problem";
  }
  if (chosen.role() == Role::fallback) return "not needed: the fallback takes the problem";
  return text(&candidate == &chosen ? "chosen" : "slower", ": estimated ", candidate.estimate.seconds * 1e6, " us");
}

CONVOY_COLD inline std::string explain(const Problem& problem, const Choice& choice) {
  const Candidate& chosen = choice.chosen();
  std::string out =
      text(chosen.name(), " on ", choice.device.name, "\n  ", summary_of(problem), "\n", choice.kernel->passes());
  for (const Candidate& candidate : choice.ranking) {
    out += text("  ", candidate.name(), " ", verdict_on(candidate, chosen, choice.basis), "\n");
  }
  const Counts counts = choice.counts(problem);
  out += text("  operations: ", counts.nominal_operations(), " nominal, ", counts.executed_operations(),
              " executed on ", chosen.estimate.unit, "\n  bytes: ", counts.bytes(), ", and ",
              choice.memory.workspace(false), " of workspace\n  intensity: ", counts.intensity(),
              " operations a byte\n  roofline: ", roofline_seconds(problem, choice.device, choice.math) * 1e6, " us\n");
  if (!choice.tuning.ok()) out += text("  not tuned: ", choice.tuning.message(), "\n");
  if (!choice.device.build_advice.empty()) out += text("  note: ", choice.device.build_advice, "\n");
  return out;
}

/// CONVOY_LOG=1 prints a line for each choice, and CONVOY_LOG=2 its whole explanation.
CONVOY_COLD inline void log_choice(const Problem& problem, const Choice& choice) {
  const std::string_view level = environment("CONVOY_LOG");
  if (level.empty() || level == "0") return;
  const std::string entry =
      level == "2" ? explain(problem, choice) : text(choice.chosen().name(), " for ", summary_of(problem), "\n");
  std::fprintf(stderr, "convoy: %s", entry.c_str());
}

}  // namespace convoy::detail
