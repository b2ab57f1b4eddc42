// Finds cuDNN's fastest engine for a problem.
#pragma once

#include <optional>

#include "bench/gpu/contest.hpp"
#include "bench/gpu/operands.hpp"

namespace convoy::bench {

/// Empty if no engine gives the right result.
std::optional<Contestant> cudnn_at_its_best(const Operands& operands, const Run& run);

}  // namespace convoy::bench
