// The one adapter between a kernel's planner and selection. A planner is a Method:
//
//   struct Example : Method<T, Functor, Pass::forward> {
//     using Config = ...;                      // One tile configuration, with whatever else its kernel needs.
//     static constexpr Unit kUnit = ...;
//     static constexpr Features kFeatures = ...;
//     static std::string name();
//     static Status search(const Request&, Search<Config>&);   // Declines, or offers configurations.
//     static std::shared_ptr<const Kernel> kernel(const Request&, const Config&);
//   };
//
// The adapter keeps the cheapest configuration that fits the workspace limit and the error bound.
#pragma once

#include <charconv>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "convoy/core/accumulation.hpp"
#include "convoy/core/algorithm.hpp"

namespace convoy::detail {

template <class T, class OwnFunctor, Pass P>
struct Method {
  using Element = T;
  using Functor = OwnFunctor;
  static constexpr Pass kPass = P;
  static constexpr Features kFeatures{};
  static constexpr bool kRoundsToTf32 = false;
};

struct Cost {
  double seconds;
  double executed_operations;  ///< With the padding of tiles.
  Accumulation accumulation;
  MemoryNeeds memory = {};
};

/// Sweeps and tests write "name#3" to force an algorithm's fourth configuration that fits. Without one this is -1.
CONVOY_OUT_OF_LINE inline int configuration_named(const std::string& algorithm) {
  const std::size_t mark = algorithm.find('#');
  int index = -1;
  if (mark != std::string::npos)
    std::from_chars(algorithm.data() + mark + 1, algorithm.data() + algorithm.size(), index);
  return index;
}

template <class Config>
class Search {
 public:
  struct Offer {
    Config config;
    Cost cost;
  };

  Search(const Request& request, const AccumulationLimit& limit)
      : options_(request.options), limit_(limit), only_(configuration_named(options_.algorithm)) {}

  /// For a planner that sizes its split-K by it.
  [[nodiscard]] const AccumulationLimit& limit() const { return limit_; }

  /// Of offers that cost the same, the first wins.
  void offer(const Config& config, const Cost& cost) {
    const bool fits = limit_.admits(cost.accumulation) &&
                      cost.memory.workspace(options_.filter_is_prepared) <= options_.workspace_limit;
    if (fits && only_ >= 0 && offers_++ != only_) return;
    if (fits && (!best_ || cost.seconds < best_->cost.seconds)) best_.emplace(Offer{config, cost});
    if (!fits && (!unfit_ || limit_.admits(cost.accumulation))) unfit_ = cost;
  }

  [[nodiscard]] const std::optional<Offer>& best() const { return best_; }

  /// Why there is no best.
  [[nodiscard]] Status refusal() const {
    if (!unfit_) return unsupported("none of its tile configurations fits this problem and this device");
    CONVOY_TRY(limit_.check(unfit_->accumulation));
    return check_workspace_limit(unfit_->memory, options_);
  }

 private:
  const Options& options_;
  AccumulationLimit limit_;
  int only_, offers_ = 0;
  std::optional<Offer> best_;
  std::optional<Cost> unfit_;
};

template <class M>
class CONVOY_LOCAL Tuned final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<typename M::Element, typename M::Functor>(name_.c_str(), Role::tuned, M::kPass, M::kFeatures);
  }

  Result<Estimate> estimate(const Request& request) const override {
    Search<typename M::Config> search(request, {request.problem, M::kRoundsToTf32});
    CONVOY_TRY(M::search(request, search));
    const auto& best = search.best();
    if (!best) return search.refusal();
    return Estimate{best->cost.seconds, best->cost.executed_operations, M::kernel(request, best->config), M::kUnit};
  }

 private:
  std::string name_ = M::name();
};

}  // namespace convoy::detail
