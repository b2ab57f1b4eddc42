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
#include "bench/gpu/settings.hpp"
#include "convoy/gpu/common/model/constants.hpp"

namespace convoy::bench {
namespace {

using Vector = std::vector<double>;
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
  const Result<detail::Estimate> estimate = m.algorithm->estimate({m.problem, device, m.options});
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

double dot(const Vector& a, const Vector& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

/// A sweep has the columns of depth for 2-D layers too.
dev::Layer in_own_rank(const dev::Layer& layer) {
  if (layer.x.d() > 1 || layer.y().d() > 1 || layer.w.t() > 1) return layer;
  return {layer.name, layer.x.with_rank(2), layer.w.with_rank(2), Conv2d(layer.conv), layer.count};
}

/// Gaussian elimination, for a positive definite matrix.
Vector solve(std::vector<Vector> matrix, Vector right) {
  for (std::size_t pivot = 0; pivot < right.size(); ++pivot) {
    for (std::size_t row = 0; row < right.size(); ++row) {
      const double factor = row == pivot ? 0 : matrix[row][pivot] / matrix[pivot][pivot];
      for (std::size_t column = pivot; column < right.size(); ++column)
        matrix[row][column] -= factor * matrix[pivot][column];
      right[row] -= factor * right[pivot];
    }
  }
  for (std::size_t i = 0; i < right.size(); ++i) right[i] /= matrix[i][i];
  return right;
}

/// A least-squares problem in the logarithms of estimated over measured times.
class Residuals {
 public:
  Residuals(const Measurements& measurements, const Device& device) : measurements_(measurements), device_(device) {
    const Vector best = best_seconds(measurements);
    totals_.resize(best.size());
    for (const Measurement& m : measurements) {
      // Only what is nearly the fastest has to be estimated well.
      weights_.push_back(estimate_of(m, device) < HUGE_VAL ? std::pow(best[m.contest] / m.seconds, 6) : 0);
      totals_[m.contest] += weights_.back();
    }
  }

  /// With the constants as they stand.
  [[nodiscard]] Vector operator()() const {
    constexpr double kForgivenShare = 0.6;  // An error that all candidates of a contest share changes no choice.
    Vector errors(measurements_.size());
    Vector means(totals_.size());
    for (std::size_t i = 0; i < errors.size(); ++i) {
      const Measurement& m = measurements_[i];
      if (weights_[i] == 0) continue;
      errors[i] = std::log(estimate_of(m, device_) / m.seconds);
      means[m.contest] += weights_[i] * errors[i] / totals_[m.contest];
    }
    for (std::size_t i = 0; i < errors.size(); ++i) {
      const std::size_t contest = measurements_[i].contest;
      if (weights_[i] > 0)
        errors[i] = (errors[i] - kForgivenShare * means[contest]) * std::sqrt(weights_[i] / totals_[contest]);
    }
    return errors;
  }

 private:
  const Measurements& measurements_;
  const Device& device_;
  Vector weights_, totals_;
};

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
    const Problem problem = run.fused_problem_of(layer);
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
  constexpr int kIterations = 6;
  constexpr double kNudge = 1e-3;
  constexpr double kPull = 2e-3;  // Holds each constant near its old value as far as the measurements allow.
  const Constants start = present_constants();
  const Residuals residuals(measurements, device);
  const auto at = [&](const Vector& point) {
    set_constants(start, point);
    return residuals();
  };
  Vector point(kCount);
  Vector errors = at(point);
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    std::vector<Vector> slopes;
    for (std::size_t i = 0; i < kCount; ++i) {
      Vector nudged = point;
      nudged[i] += kNudge;
      Vector& slope = slopes.emplace_back(at(nudged));
      for (std::size_t j = 0; j < errors.size(); ++j) slope[j] = (slope[j] - errors[j]) / kNudge;
    }
    // Levenberg and Marquardt's step, damped more and more until it improves the fit.
    for (const double damping : {0.003, 0.03, 0.3, 3.0, 30.0}) {
      std::vector<Vector> matrix(kCount, Vector(kCount));
      Vector gradient(kCount);
      for (std::size_t i = 0; i < kCount; ++i) {
        for (std::size_t j = 0; j < kCount; ++j)
          matrix[i][j] = dot(slopes[i], slopes[j]) + (i == j ? kPull + damping : 0);
        gradient[i] = dot(slopes[i], errors) + kPull * point[i];
      }
      Vector next = solve(matrix, gradient);
      for (std::size_t i = 0; i < kCount; ++i) next[i] = point[i] - next[i];
      const Vector next_errors = at(next);
      const bool improves =
          dot(next_errors, next_errors) + kPull * dot(next, next) < dot(errors, errors) + kPull * dot(point, point);
      if (!improves) continue;
      point = next;
      errors = next_errors;
      break;
    }
  }
  set_constants(start, point);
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
