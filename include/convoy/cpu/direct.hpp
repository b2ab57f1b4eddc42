// The general CPU kernel: every output by its definition, in the order in which y lies.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/definition.hpp"

namespace convoy::detail::cpu {

template <class T, class Functor, Pass P = Pass::forward>
class Direct final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("cpu_direct", Role::general, P, kDefinedFeatures);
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
      constexpr std::int64_t kTaskItems = P == Pass::backward_filter ? 1 : 256;
      const Definition<T, P> items(call.problem, call.args);
      call.threads->for_each(ceil_div(items.count(), kTaskItems), [&](std::int64_t task) {
        for (std::int64_t i = task * kTaskItems; i < std::min((task + 1) * kTaskItems, items.count()); ++i)
          items(i, functor_of<Functor>(call.problem));
      });
      return {};
    }
  };
};

}  // namespace convoy::detail::cpu
