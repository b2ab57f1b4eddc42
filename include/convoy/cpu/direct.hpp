// The general CPU kernel: every output by its definition, in the order in which y lies.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/bound_epilogue.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/direct_sum.hpp"

namespace convoy::detail::cpu {

template <class T, class Functor, Pass P = Pass::forward>
class Direct final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("cpu_direct", Role::general, P);
  }

  Result<Estimate> estimate(const Request& request) const override {
    constexpr double kOperationsPerSecond = 1e9;  // One scalar multiply-add, with its addressing, in about 2 ns.
    constexpr double kSecondsPerOutput = 3e-8;    // Its coordinates take divisions, and its epilogue branches.
    const double operations = nominal_operations(request.problem);
    const auto outputs = static_cast<double>(request.problem.y.shape.elements());
    return Estimate{operations / kOperationsPerSecond + outputs * kSecondsPerOutput, operations, make_kernel<Loaded>()};
  }

 private:
  struct Loaded final : Kernel {
    Status launch(const Call& call) const override {
      if constexpr (P == Pass::backward_filter) {
        const GradientSums<T> sums(call.problem, call.args);
        call.threads->for_each(sums.count, [&](std::int64_t i) { sums.store(i, sums.sum(i, {}, {})); });
      } else {
        compute_outputs(call);
      }
      return {};
    }
  };

  static void compute_outputs(const Call& call) {
    const OutputSum<T, P> sum(call.problem, call.args);
    const BoundEpilogue epilogue(call.problem, call.args);
    const OutputOrder outputs(call.problem.y);
    constexpr std::int64_t kTaskOutputs = 256;
    call.threads->for_each(ceil_div(outputs.count, kTaskOutputs), [&](std::int64_t task) {
      for (std::int64_t i = task * kTaskOutputs; i < std::min((task + 1) * kTaskOutputs, outputs.count); ++i) {
        const Coordinates at = outputs[i];
        epilogue.finish(sum(at), at, functor_of<Functor>(call.problem));
      }
    });
  }
};

}  // namespace convoy::detail::cpu
