// What every depthwise kernel's launch has in common, and where a filter gradient's totals go.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/method.hpp"
#include "convoy/gpu/common/indexing/frames.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/common/reduce/split_k.cuh"
#include "convoy/gpu/depthwise/correlation.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// The kernels read every operand in place and subtract both zero points as they load.
template <class T, class Functor, Pass P, Unit Executing = Unit::ordinary_cores>
struct DepthwiseMethod : Method<T, Functor, P> {
  static constexpr Unit kUnit = Executing;
  static constexpr Features kFeatures =
      Feature::groups | Feature::input_zero_point | Feature::filter_zero_point | Feature::bias_gradient;
};

/// Launches a forward pass or a data gradient. A Params is its Plan joined with one run's scalars and addresses.
template <class Params, class Functor>
class Launcher final : public Kernel {
 public:
  Launcher(void (*kernel)(Params, Functor), const typename Params::Plan& plan, const LaunchShape& shape)
      : kernel_(kernel), plan_(plan), shape_(shape) {}

  Status load(const Device& device) const override { return load_kernel(kernel_, device); }

  Status launch(const Call& call) const override {
    return launch_kernel(kernel_, shape_, call.stream, {plan_, call.problem, call.args},
                         functor_of<Functor>(call.problem));
  }

 private:
  void (*kernel_)(Params, Functor);
  typename Params::Plan plan_;
  LaunchShape shape_;
};

/// A block adds up its workers in groups of this many, which keeps that chain of additions short.
inline constexpr int kWorkersInGroup = 8;

/// Adds up one accumulator of each of a block's workers, which lie `step` apart in shared memory.
CONVOY_DEVICE float sum_over_workers(const float* from, int workers, int step) {
  float total = 0;
#pragma unroll 1
  for (int first = 0; first < workers; first += kWorkersInGroup) {
    float group = 0;
#pragma unroll
    for (int worker = first; worker < first + kWorkersInGroup; ++worker)
      group += worker < workers ? from[worker * step] : 0;
    total += group;
  }
  return total;
}

/// The chain of additions for one worker's `products`, and then sum_over_workers() and the second pass.
inline Accumulation chain_over_workers(std::int64_t products, int workers) {
  return Accumulation::on_ordinary_cores(products).then_added(kWorkersInGroup + ceil_div(workers, kWorkersInGroup) +
                                                              kClosingSums);
}

/// Takes a filter gradient's accumulators, and is the sink of its split-K reduction. A partial is laid out as
/// [tap][filter], and the bias counts as one more tap. With a single split, the first kernel writes the gradient
/// itself.
class GradientSink {
 public:
  using Element = float;

  GradientSink(const Problem& problem, const Arguments& args, int splits)
      : partials(args.workspace, splits > 1 ? splits : 0, quads_of(problem)),
        output_(problem, args),
        filters_(problem.w.shape.k()),
        columns_(problem.w.shape.s()),
        taps_(static_cast<int>(problem.w.shape.r() * problem.w.shape.s())) {}

  static MemoryNeeds memory(const Problem& problem, int splits) {
    return {0, splits > 1 ? Partials::bytes(splits, quads_of(problem)) : 0};
  }

  static double second_pass_seconds(const MemoryNeeds& memory, const Device& device) {
    return memory.scratch > 0 ? kLaunchSeconds + static_cast<double>(memory.scratch) / device.bytes_per_second : 0;
  }

  static int most_splits(const Request& request) {
    return std::max(1, Partials::most_splits(request.options, 0, quads_of(request.problem)));
  }

  [[nodiscard]] CONVOY_DEVICE bool has_bias() const { return output_.dbias != nullptr; }

  CONVOY_DEVICE void put(int split, int filter, int tap, float total) const {
    if (filter >= filters_.value()) return;
    if (partials.splits == 0) return store(filter, tap, total);
    reinterpret_cast<float*>(partials.of(split))[tap * filters_.value() + filter] = total;
  }

  /// The whole block calls it to put total_of(tap, filter) for each tap of `filters` that count from `first`.
  template <class TotalOf>
  CONVOY_DEVICE void put_each(int split, int first, const Divisor& filters, TotalOf total_of) const {
#pragma unroll 1
    for (int i = thread_index(); i < (taps_ + (has_bias() ? 1 : 0)) * filters.value(); i += block_threads()) {
      const auto [tap, filter] = filters.divide(i);
      if (first + filter < filters_.value()) put(split, first + filter, tap, total_of(tap, filter));
    }
  }

  [[nodiscard]] static CONVOY_DEVICE int source(int quad) { return quad; }
  [[nodiscard]] static CONVOY_DEVICE int locate(int quad) { return quad * kQuad; }

  CONVOY_DEVICE void store(int first, const Totals<float>& totals) const {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const auto [tap, filter] = filters_.divide(first + i);
      if (tap < taps_ + (has_bias() ? 1 : 0)) store(filter, tap, static_cast<float>(totals.value[i]));
    }
  }

  Partials partials;

 private:
  static std::int64_t quads_of(const Problem& problem) {
    return ceil_div(problem.w.shape.elements() + (problem.filter_gradient.bias ? problem.w.shape.k() : 0), kQuad);
  }

  CONVOY_DEVICE void store(int filter, int tap, float total) const {
    if (tap == taps_) return output_.store_bias(filter, total);
    const auto [r, s] = columns_.divide(tap);
    output_.store({filter, 0, r, s}, total);
  }

  GradientAccessor output_;
  Divisor filters_, columns_;
  int taps_;
};

/// Launches a filter gradient, whose Params has a `sink`, and then its reduction.
template <class Params>
class GradientLauncher final : public Kernel {
 public:
  GradientLauncher(void (*kernel)(Params), const typename Params::Plan& plan, const LaunchShape& shape,
                   const MemoryNeeds& memory)
      : kernel_(kernel), plan_(plan), shape_(shape), memory_(memory) {}

  [[nodiscard]] MemoryNeeds memory() const override { return memory_; }

  Status load(const Device& device) const override {
    CONVOY_TRY(reduction_.load(device));
    return load_kernel(kernel_, device);
  }

  Status launch(const Call& call) const override {
    const Params params(plan_, call.problem, call.args);
    CONVOY_TRY(launch_kernel(kernel_, shape_, call.stream, params));
    return reduction_.launch(params.sink.partials, params.sink, call.stream);
  }

 private:
  void (*kernel_)(Params);
  typename Params::Plan plan_;
  LaunchShape shape_;
  MemoryNeeds memory_;
  SplitKReduction<decltype(Params::sink)> reduction_;
};

CONVOY_END_PER_FILE
