// The general GPU kernel for what `direct` lacks: depth and the fusions, with no workspace or with a functor.
#pragma once

#include <algorithm>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/definition.hpp"
#include "convoy/gpu/runtime/items_kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

template <class Items, class Functor>
struct WithFunctor {
  Items items;
  Functor functor;

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const { return items.count(); }
  CONVOY_DEVICE void operator()(std::int64_t item) const { items(item, functor); }
};

template <class T, class Functor, Pass P>
class DirectByDefinition final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("direct_by_definition", Role::tuned, P, kPlainFeatures | kDefinedFeatures);
  }

  Result<Estimate> estimate(const Request& request) const override {
    // Nearly all the instructions compute addresses, and a thread waits for each product's loads.
    constexpr double kInstructionsPerProduct = 80, kInstructionsPerItem = 600, kClocksPerProduct = 800,
                     kClocksPerItem = 6400;
    const auto& [problem, device, options] = request;
    if (features_of(problem).without(kPlainFeatures).is_empty()) return unsupported("direct takes plain 2-D problems");
    const double products = nominal_operations(problem) / 2;
    const double items = 1.0 + (P == Pass::backward_filter ? problem.w.shape : problem.y.shape).elements();
    const double issuing = (kInstructionsPerProduct * products + kInstructionsPerItem * items) / (device.fp32_rate / 2);
    const double latency = (kClocksPerProduct * products / items + kClocksPerItem) / device.clock_hz;
    return Estimate{kLaunchSeconds + std::max(issuing, latency), 2 * products, make_kernel<Loaded>()};
  }

 private:
  struct Loaded final : Kernel {
    ItemsKernel<WithFunctor<Definition<T, P>, Functor>> kernel;

    Status load(const Device& device) const override { return kernel.load(device); }

    Status launch(const Call& call) const override {
      return kernel.launch(call.stream, {{call.problem, call.args}, functor_of<Functor>(call.problem)});
    }
  };
};

CONVOY_END_PER_FILE
