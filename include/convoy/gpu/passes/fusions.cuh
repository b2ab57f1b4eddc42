// The GPU's passes for a prologue, upsampling, the padding modes and statistics, and its general kernel for the whole
// definition. Each gives a thread one item of the arithmetic that the CPU's tests check.
//
// None of this has run on a GPU, so no list of candidates has it but the tests' own (tests/support/tested_kernels.cu).
#pragma once

#include "convoy/core/definition.hpp"
#include "convoy/core/statistics_items.hpp"
#include "convoy/gpu/passes/copies.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

template <class Items>
__global__ void items_kernel(const Items items) {
  for (std::int64_t i = first_item(); i < items.count(); i += item_step()) items(i);
}

template <class Items>
class ItemsKernel {
 public:
  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(Stream stream, const Items& items) const {
    return items.count() == 0 ? Status{} : launch_kernel(kernel_, grid_stride_shape(items.count()), stream, items);
  }

 private:
  void (*kernel_)(Items) = items_kernel<Items>;
};

template <class T>
class FusionPasses final : public CopyPasses<T> {
 public:
  [[nodiscard]] Features features() const override { return kDefinedFeatures | Feature::statistics; }

  Status load(const Device& device) const override {
    CONVOY_TRY(input_.load(device));
    CONVOY_TRY(fold_.load(device));
    CONVOY_TRY(statistics_.load(device));
    return CopyPasses<T>::load(device);
  }

  Status run(const InputPass& pass, const Queue& queue) const override {
    return input_.launch(queue.stream, InputPassItems(pass));
  }

  Status run(const FilterFold& pass, const Queue& queue) const override { return fold_.launch(queue.stream, pass); }

  Status run(const StatisticsPass& pass, const Queue& queue) const override {
    CONVOY_TRY(statistics_.launch(queue.stream, {pass, false}));
    return statistics_.launch(queue.stream, {pass, true});
  }

  [[nodiscard]] std::size_t statistics_scratch(const TensorDesc& desc) const override {
    return StatisticsItems::scratch_for(desc);
  }

 private:
  ItemsKernel<InputPassItems> input_;
  ItemsKernel<FilterFold> fold_;
  ItemsKernel<StatisticsItems> statistics_;
};

template <class Items, class Functor>
struct WithFunctor {
  Items items;
  Functor functor;

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const { return items.count(); }
  CONVOY_DEVICE void operator()(std::int64_t item) const { items(item, functor); }
};

/// It takes what `direct` cannot: a 3-D or fused problem with no workspace, or with a functor.
template <class T, class Functor, Pass P>
class DirectByDefinition final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("direct_by_definition", Role::tuned, P, kPlainFeatures | kDefinedFeatures);
  }

  Result<Estimate> estimate(const Request& request) const override {
    constexpr double kInstructionsPerOperation = 40;
    const Problem& problem = request.problem;
    if (features_of(problem).without(kPlainFeatures).is_empty()) return unsupported("direct takes plain 2-D problems");
    const double operations = nominal_operations(problem);
    return Estimate{kLaunchSeconds + kInstructionsPerOperation * operations / request.device.fp32_rate, operations,
                    make_kernel<Loaded>()};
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
