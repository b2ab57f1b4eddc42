// Summaries of repeated timings.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace convoy::bench {

inline double quantile(std::vector<double> values, double share) {
  std::sort(values.begin(), values.end());
  return values.at(static_cast<std::size_t>(share * static_cast<double>(values.size())));
}

inline double median(const std::vector<double>& values) { return quantile(values, 0.5); }

/// The interquartile range over the median.
inline double spread(const std::vector<double>& values) {
  return (quantile(values, 0.75) - quantile(values, 0.25)) / median(values);
}

}  // namespace convoy::bench
