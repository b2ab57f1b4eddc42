// A list of compiled algorithms, as a value. One .cu file can build it for plain C++ files to plan with.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/backend.hpp"
#include "convoy/core/method.hpp"
#include "convoy/core/passes.hpp"

namespace convoy {

/// A list comes from gpu_kernels() or cpu_kernels().
class Kernels {
 public:
  using Algorithms = std::vector<const detail::Algorithm*>;

  using PassesByType = std::array<const detail::Passes*, detail::kOperandTypes>;  ///< By operand_index().

  Kernels(const detail::Backend* backend, Algorithms algorithms, const PassesByType& passes = {})
      : backend_(backend), algorithms_(std::move(algorithms)), passes_(passes) {}

  [[nodiscard]] const detail::Backend& backend() const { return *backend_; }
  [[nodiscard]] const Algorithms& algorithms() const { return algorithms_; }

  /// Null if the list has none for this type of input.
  [[nodiscard]] const detail::Passes* passes(DataType input) const {
    return passes_[static_cast<std::size_t>(detail::operand_index(input))];
  }

  /// Gives the algorithms that were compiled for this problem's pass, operand type and activation functor.
  [[nodiscard]] Algorithms candidates(const Problem& problem) const {
    Algorithms matching;
    for (const detail::Algorithm* algorithm : algorithms_) {
      const detail::AlgorithmInfo info = algorithm->info();
      if (info.pass == problem.pass && info.operand == detail::operand_type(detail::convolved_type(problem)) &&
          info.functor_id == problem.epilogue.functor_id) {
        matching.push_back(algorithm);
      }
    }
    return matching;
  }

  /// The names that Options::algorithm accepts for this problem. Each may still decline it.
  [[nodiscard]] std::vector<std::string> names(const Problem& problem) const {
    std::vector<std::string> result;
    for (const detail::Algorithm* algorithm : candidates(problem)) result.emplace_back(algorithm->info().name);
    return result;
  }

  /// Joins these kernels with `more`, which are for the same kind of processor, so that one list serves several passes.
  [[nodiscard]] Kernels with(const Kernels& more) const {
    Kernels all = *this;
    if (more.backend_->is_gpu() != backend_->is_gpu()) return all;
    for (std::size_t type = 0; type < passes_.size(); ++type) {
      if (passes_[type] == nullptr) all.passes_[type] = more.passes_[type];
    }
    for (const detail::Algorithm* added : more.algorithms_) {
      const bool is_new = std::find(algorithms_.begin(), algorithms_.end(), added) == algorithms_.end();
      if (is_new) all.algorithms_.push_back(added);
    }
    return all;
  }

 private:
  const detail::Backend* backend_;
  Algorithms algorithms_;
  PassesByType passes_;
};

namespace detail {

/// Appends the algorithms that `list` does not have yet.
template <class... Added>
void add_algorithms(Kernels::Algorithms& list) {
  for (const Algorithm* added : {static_cast<const Algorithm*>(instance<Added>())...}) {
    if (std::find(list.begin(), list.end(), added) == list.end()) list.push_back(added);
  }
}

template <class... Methods>
void add_methods(Kernels::Algorithms& list) {
  add_algorithms<Tuned<Methods>...>(list);
}

}  // namespace detail
}  // namespace convoy
