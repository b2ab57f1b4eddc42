#include "bench/fit/fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>

#include "bench/common/csv.hpp"
#include "bench/common/kernels.hpp"
#include "bench/fit/optimizer.hpp"
#include "bench/gpu/settings.hpp"
#include "convoy/dispatch/lowering/bridge.hpp"
#include "convoy/dispatch/lowering/reshape.hpp"
#include "convoy/gpu/common/model/constants.hpp"

namespace convoy::bench {
namespace {

using Measurements = std::vector<Measurement>;

constexpr std::size_t kCount = sizeof(detail::CostConstants) / sizeof(double);
using Constants = std::array<double, kCount>;

Constants present_constants() {
  Constants values{};
  std::memcpy(values.data(), &detail::cost_constants, sizeof(values));
  return values;
}

/// The fit moves the constants' logarithms, which keeps them positive and gives them all one scale.
void set_constants(Constants values, const Vector& log_factors) {
  for (std::size_t i = 0; i < kCount; ++i) values[i] *= std::exp(log_factors[i]);
  std::memcpy(static_cast<void*>(&detail::cost_constants), values.data(), sizeof(values));
}

double estimate_of(const Measurement& m, const Device& device) {
  const DataType type = detail::convolved_type(m.problem);
  const Kernels& kernels = dev::all_gpu_kernels(type);
  const Result<detail::Estimate> estimate = detail::estimate_with_passes(
      *m.algorithm, {m.problem, device, m.options}, kernels.candidates(m.problem), kernels.passes(type));
  return estimate.ok() ? estimate->seconds : HUGE_VAL;
}

Vector best_seconds(const Measurements& measurements) {
  Vector best;
  for (const Measurement& m : measurements) {
    best.resize(std::max(best.size(), m.contest + 1), HUGE_VAL);
    best[m.contest] = std::min(best[m.contest], m.seconds);
  }
  return best;
}

/// A sweep has the columns of depth for 2-D layers too.
dev::Layer in_own_rank(const dev::Layer& layer) {
  if (layer.x.d() > 1 || layer.y().d() > 1 || layer.w.t() > 1) return layer;
  return {layer.name, layer.x.with_rank(2), layer.w.with_rank(2), Conv2d(layer.conv), layer.count};
}

/// The logarithms of the estimates, with the constants as they stand.
Vector log_estimates(const Measurements& measurements, const Device& device) {
  Vector logs;
  for (const Measurement& m : measurements) logs.push_back(std::log(estimate_of(m, device)));
  return logs;
}

}  // namespace

Result<Measurements> parse_sweep(std::string_view content) {
  const auto rows =
      dev::parse_csv(content, {"pass", "dtype", "layout", "epilogue", "math", "algorithm", "measured_us"});
  CONVOY_TRY(rows.status());
  const auto layers = dev::parse_shape_table(content);
  CONVOY_TRY(layers.status());
  Measurements measurements;
  std::map<std::string, std::size_t> contests;
  for (std::size_t i = 0; i < rows->size(); ++i) {
    const auto& [line, cells] = (*rows)[i];
    const dev::Layer layer = in_own_rank((*layers)[i]);
    Run run;
    for (const char* option : {"pass", "dtype", "layout", "epilogue", "math", "algorithm"}) {
      const Status status = set_option(run, detail::text("--", option), cells.at(option));
      if (!status.ok()) return detail::invalid("line ", line, ": ", status.message());
    }
    std::string microseconds = cells.at("measured_us");
    std::replace(microseconds.begin(), microseconds.end(), ',', '.');
    char* end = nullptr;
    const double seconds = std::strtod(microseconds.c_str(), &end) * 1e-6;
    if (*end != '\0' || !std::isfinite(seconds) || seconds <= 0) {
      return detail::invalid("line ", line, ": measured_us is \"", microseconds, "\"; it must be a positive number");
    }
    const Problem given = run.fused_problem_of(layer);
    const Problem problem = detail::reshaped(given).value_or(given);
    const std::string contest =
        detail::text(layer.name, layer.x, run.pass, run.dtype, run.layout, run.epilogue, run.math);
    for (const detail::Algorithm* algorithm : dev::all_gpu_kernels(run.type()).candidates(problem)) {
      if (run.algorithm.substr(0, run.algorithm.find('#')) != algorithm->info().name) continue;
      measurements.push_back(
          {problem, run.options(), algorithm, seconds, contests.emplace(contest, contests.size()).first->second});
    }
  }
  if (measurements.empty()) return detail::invalid("no row names an algorithm of this build");
  return measurements;
}

Regret regret_of(const Measurements& measurements, const Device& device) {
  const Vector best = best_seconds(measurements);
  Vector least_estimates(best.size(), HUGE_VAL);
  Vector chosen = best;
  for (const Measurement& m : measurements) {
    const double estimate = estimate_of(m, device);
    if (estimate >= least_estimates[m.contest]) continue;
    least_estimates[m.contest] = estimate;
    chosen[m.contest] = m.seconds;
  }
  Regret regret{0, 1};
  double contests = 0;
  for (std::size_t i = 0; i < best.size(); ++i) {
    if (best[i] == HUGE_VAL) continue;
    regret = {regret.mean + chosen[i] / best[i], std::max(regret.worst, chosen[i] / best[i])};
    ++contests;
  }
  return {regret.mean / contests, regret.worst};
}

void fit_constants(const Measurements& measurements, const Device& device) {
  Measurements offered;
  std::vector<Timing> timings;
  const Vector best = best_seconds(measurements);
  for (const Measurement& m : measurements) {
    if (estimate_of(m, device) == HUGE_VAL) continue;
    offered.push_back(m);
    timings.push_back({m.contest, std::log(m.seconds), std::log(m.seconds / best[m.contest])});
  }
  const Constants start = present_constants();
  const auto model = [&](const Vector& log_factors) {
    set_constants(start, log_factors);
    return log_estimates(offered, device);
  };
  set_constants(start, minimize_regret(timings, model, kCount));
}

Result<std::string> with_present_constants(const std::string& header) {
  const Constants values = present_constants();
  std::istringstream lines(header);
  std::string out;
  std::size_t count = 0;
  for (std::string line; std::getline(lines, line); out += line + '\n') {
    const std::size_t equals = line.find(" = ");
    if (line.rfind("    double ", 0) != 0 || equals == std::string::npos || ++count > kCount) continue;
    line.replace(equals + 3, line.find(';') - equals - 3, detail::text(values[count - 1]));
  }
  if (count == kCount) return out;
  return detail::invalid("the header has ", count, " constants and this build has ", kCount, "; build again");
}

}  // namespace convoy::bench
