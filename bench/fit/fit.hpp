// Fits the cost models' constants to measured times.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "convoy/core/kernels.hpp"

namespace convoy::bench {

/// One configuration of one algorithm, timed on one problem.
struct Measurement {
  Problem problem;
  Options options;  ///< Its `algorithm` names the configuration.
  const detail::Algorithm* algorithm;
  double seconds;
  std::size_t contest;  ///< Measurements of the same problem share this number, which counts from 0.
};

/// The rows of a file from convoy_bench --sweep. Those of algorithms that this build lacks are left out.
Result<std::vector<Measurement>> parse_sweep(std::string_view content);

/// The time of the measurement with the best estimate, over the best time of its contest.
struct Regret {
  double mean, worst;
};

Regret regret_of(const std::vector<Measurement>& measurements, const Device& device);

/// Changes detail::cost_constants so that the estimates follow the measurements, and above all their order within each
/// contest. A constant that the measurements say nothing about keeps its value.
void fit_constants(const std::vector<Measurement>& measurements, const Device& device);

/// `header` is the text of gpu/common/model/constants.hpp. Returns it with the present values.
Result<std::string> with_present_constants(const std::string& header);

}  // namespace convoy::bench
