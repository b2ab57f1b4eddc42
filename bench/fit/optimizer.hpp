// Finds the parameters under which a model of times picks the fastest of each contest's candidates.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace convoy::bench {

using Vector = std::vector<double>;

struct Timing {
  std::size_t contest;
  double log_seconds;
  double regret;  ///< The logarithm of its time over the best of its contest.
};

/// Gives the logarithm of each timing's estimate, for these parameters.
using Model = std::function<Vector(const Vector& parameters)>;

/// Starts from 0 in each of `count` parameters, and stays as near to that as the timings allow.
Vector minimize_regret(const std::vector<Timing>& timings, const Model& model, std::size_t count);

}  // namespace convoy::bench
