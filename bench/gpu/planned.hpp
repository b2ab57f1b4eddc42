// A plan with its workspace and its prepared filters, ready to run on any of a convolution's sets of operands.
#pragma once

#include <memory>
#include <vector>

#include "bench/gpu/operands.hpp"
#include "bench/gpu/settings.hpp"
#include "convoy/api/plan.hpp"

namespace convoy::bench {

struct Planned {
  Plan plan;
  std::vector<Arguments> sets;
  std::vector<std::shared_ptr<const void>> memory;

  Planned(const Problem& problem, const Operands& operands, const Run& run);

  void launch(int set) const { check(plan.run(sets[static_cast<std::size_t>(set)], stream())); }
};

/// Throws unless `error`, from Expected::worst_error(), is within the rounding of the run's type.
void check_error(double error, const Plan& plan, const Run& run);

}  // namespace convoy::bench
