#include "bench/fit/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

namespace convoy::bench {
namespace {

using Matrix = std::vector<Vector>;

constexpr double kPull = 1e-4;  // What a parameter's square adds to the loss.

double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

Vector moved(Vector from, double distance, const Vector& direction) {
  for (std::size_t i = 0; i < from.size(); ++i) from[i] += distance * direction[i];
  return from;
}

/// Gaussian elimination, for a positive definite matrix to whose diagonal `damping` is added.
Vector solve(Matrix matrix, double damping, Vector right) {
  for (std::size_t i = 0; i < right.size(); ++i) matrix[i][i] += damping;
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

/// The mean over the contests of two terms. One is the regret of a choice that is drawn at random among estimates
/// within a few percent of the least, which unlike the real choice's has a slope. The other is the squared error of the
/// fastest candidates' estimates, which keeps them comparable with those of models that are not being fitted.
class Loss {
 public:
  struct Value {
    double total = 0;
    Vector slopes;  ///< By each logarithm of an estimate.
  };

  explicit Loss(const std::vector<Timing>& timings) : timings_(timings) {
    constexpr double kErrorWeight = 1.5, kFocus = 4;
    std::set<std::size_t> contests;
    for (const Timing& t : timings) contests.insert(t.contest);
    slots_ = contests.empty() ? 0 : *contests.rbegin() + 1;
    share_ = 1 / static_cast<double>(contests.size());
    for (const Timing& t : timings) error_weights_.push_back(std::exp(-kFocus * t.regret));
    normalize(error_weights_);
    for (double& weight : error_weights_) weight *= kErrorWeight * share_;
  }

  [[nodiscard]] const Vector& error_weights() const { return error_weights_; }

  [[nodiscard]] Value operator()(const Vector& logs) const {
    const Vector chances = chances_of(logs);
    Vector expected(slots_);
    for (std::size_t i = 0; i < logs.size(); ++i) expected[timings_[i].contest] += chances[i] * penalty(timings_[i]);
    Value value{share_ * std::accumulate(expected.begin(), expected.end(), 0.0), Vector(logs.size())};
    for (std::size_t i = 0; i < logs.size(); ++i) {
      const Timing& t = timings_[i];
      const double error = logs[i] - t.log_seconds;
      value.total += error_weights_[i] * error * error;
      value.slopes[i] =
          2 * error_weights_[i] * error + share_ * chances[i] * (expected[t.contest] - penalty(t)) / kTemperature;
    }
    return value;
  }

 private:
  static constexpr double kTemperature = 0.02;

  /// Users remember the slow layer, so one large loss counts for more than several small ones.
  static double penalty(const Timing& t) { return t.regret + 6 * t.regret * t.regret; }

  /// Makes each contest's values add up to 1.
  void normalize(Vector& values) const {
    Vector sums(slots_);
    for (std::size_t i = 0; i < values.size(); ++i) sums[timings_[i].contest] += values[i];
    for (std::size_t i = 0; i < values.size(); ++i) values[i] /= sums[timings_[i].contest];
  }

  [[nodiscard]] Vector chances_of(Vector logs) const {
    Vector least(slots_, HUGE_VAL);
    for (std::size_t i = 0; i < logs.size(); ++i)
      least[timings_[i].contest] = std::min(least[timings_[i].contest], logs[i]);
    for (std::size_t i = 0; i < logs.size(); ++i)
      logs[i] = std::exp((least[timings_[i].contest] - logs[i]) / kTemperature);
    normalize(logs);
    return logs;
  }

  const std::vector<Timing>& timings_;
  Vector error_weights_;
  std::size_t slots_;
  double share_;
};

/// The model to first order around one point. It takes a run of the planners for each parameter to make, and none to
/// use.
class Linearized {
 public:
  Linearized(const Model& model, const Vector& center) : center_(center), logs_(model(center)) {
    constexpr double kNudge = 1e-3;
    for (std::size_t i = 0; i < center.size(); ++i) {
      Vector nudged = center;
      nudged[i] += kNudge;
      slopes_.push_back(moved(Vector(logs_.size()), 1 / kNudge, moved(model(nudged), -1, logs_)));
    }
  }

  /// Descends by damped Gauss-Newton steps. Their curvature is that of the squared errors alone.
  [[nodiscard]] Vector descend(const Loss& loss) const {
    constexpr int kSteps = 100;
    const Matrix curvature = curvature_of(loss.error_weights());
    Vector point = center_;
    Loss::Value value = loss(logs_);
    double damping = 1e-2;
    for (int step = 0; step < kSteps; ++step) {
      const Vector next = moved(point, -1, solve(curvature, damping, gradient(point, value)));
      const Loss::Value there = loss(at(next));
      const bool improves = there.total + restraint(next) < value.total + restraint(point);
      damping *= improves ? 0.5 : 3;
      if (!improves) continue;
      point = next;
      value = there;
    }
    return point;
  }

 private:
  static constexpr double kTrust = 1e-3;  // Keeps a descent where the first order still holds.

  [[nodiscard]] Vector at(const Vector& point) const {
    Vector logs = logs_;
    for (std::size_t i = 0; i < point.size(); ++i) logs = moved(std::move(logs), point[i] - center_[i], slopes_[i]);
    return logs;
  }

  [[nodiscard]] double restraint(const Vector& point) const {
    const Vector away = moved(point, -1, center_);
    return kPull * dot(point, point) + kTrust * dot(away, away);
  }

  [[nodiscard]] Vector gradient(Vector point, const Loss::Value& value) const {
    for (std::size_t i = 0; i < point.size(); ++i)
      point[i] = dot(slopes_[i], value.slopes) + 2 * kPull * point[i] + 2 * kTrust * (point[i] - center_[i]);
    return point;
  }

  [[nodiscard]] Matrix curvature_of(const Vector& weights) const {
    Matrix curvature(slopes_.size());
    for (std::size_t i = 0; i < slopes_.size(); ++i) {
      Vector weighted = slopes_[i];
      for (std::size_t k = 0; k < weights.size(); ++k) weighted[k] *= 2 * weights[k];
      for (const Vector& other : slopes_) curvature[i].push_back(dot(weighted, other));
      curvature[i][i] += 2 * (kPull + kTrust);
    }
    return curvature;
  }

  Vector center_, logs_;
  Matrix slopes_;
};

}  // namespace

Vector minimize_regret(const std::vector<Timing>& timings, const Model& model, std::size_t count) {
  constexpr int kRounds = 6;
  const Loss loss(timings);
  const auto true_loss = [&](const Vector& point) { return loss(model(point)).total + kPull * dot(point, point); };
  Vector point(count);
  for (int round = 0; round < kRounds; ++round) {
    const Vector step = moved(Linearized(model, point).descend(loss), -1, point);
    const double before = true_loss(point);
    for (const double length : {1.0, 0.5, 0.25, 0.125}) {
      if (!(true_loss(moved(point, length, step)) < before)) continue;
      point = moved(point, length, step);
      break;
    }
  }
  return point;
}

}  // namespace convoy::bench
