// The general GPU kernel for a filter gradient. A block computes a few neighbouring sums: its threads share out dy's
// rows and columns, and add their parts in a tree. It takes every valid problem and needs no workspace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/direct_sum.hpp"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// How a block's threads are dealt out, innermost first. The rest go to rows. All are powers of two.
struct GradientShares {
  static constexpr int kThreads = 256;
  int sums = 1;
  int columns = 1;

  explicit GradientShares(const Problem& problem) {
    const bool channels_last = problem.x.strides.c() < problem.x.strides.w() || problem.x.lanes > 1;
    constexpr std::int64_t kEnoughBlocks = 256;
    const auto has_sums_to_spare = [&] { return problem.w.shape.elements() >= 2 * sums * kEnoughBlocks; };
    while (channels_last && sums < kWarpSize && has_sums_to_spare()) sums *= 2;
    while (sums * columns < kWarpSize && 2 * columns <= problem.y.shape.w()) columns *= 2;
    const auto has_idle_rows = [&] { return kThreads / sums / columns > problem.y.shape.n() * problem.y.shape.h(); };
    while (sums * columns < kThreads && has_idle_rows() && 2 * columns <= problem.y.shape.w()) columns *= 2;
    while (sums * columns < kThreads && has_idle_rows() && has_sums_to_spare()) sums *= 2;
  }
};

template <class T>
__global__ void direct_filter_gradient_kernel(const GradientSums<T> sums, const GradientShares shares) {
  constexpr int kThreads = GradientShares::kThreads;
  __shared__ double parts[kThreads];
  const int thread = static_cast<int>(threadIdx.x);
  const int part = thread / shares.sums;
  for (std::int64_t first = std::int64_t{blockIdx.x} * shares.sums; first < sums.count;
       first += std::int64_t{gridDim.x} * shares.sums) {
    const std::int64_t index = first + thread % shares.sums;
    parts[thread] = index < sums.count
                        ? sums.sum(index, {part / shares.columns, kThreads / shares.sums / shares.columns},
                                   {part % shares.columns, shares.columns})
                        : 0;
    for (int half = kThreads / 2; half >= shares.sums; half /= 2) {
      __syncthreads();
      if (thread < half) parts[thread] += parts[thread + half];
    }
    if (part == 0 && index < sums.count) sums.store(index, parts[thread]);
    __syncthreads();
  }
}

template <class T>
class DirectFilterGradient final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, NoFunctor>("direct", Role::general, Pass::backward_filter);
  }

  Result<Estimate> estimate(const Request& request) const override {
    constexpr double kLatencyClocks = 4400;  // For the first loads, and for the sums over the block.
    // Instructions for each product. A thread also spends a few hundred on every row that it starts.
    const double per_product =
        70 + 600.0 * GradientShares(request.problem).columns / static_cast<double>(request.problem.y.shape.w());
    const double operations = nominal_operations(request.problem);
    const auto blocks = static_cast<double>(request.problem.w.shape.elements() + 1);
    const double busy = std::min(1.0, blocks / (4 * request.device.multiprocessors));
    const double issuing = per_product * operations / (busy * request.device.fp32_rate);
    return Estimate{kLaunchSeconds + kLatencyClocks / request.device.clock_hz + issuing, operations,
                    make_kernel<Loaded>()};
  }

 private:
  struct Loaded final : Kernel {
    decltype(&direct_filter_gradient_kernel<T>) kernel = direct_filter_gradient_kernel<T>;

    Status load(const Device& device) const override { return load_kernel(kernel, device); }

    Status launch(const Call& call) const override {
      const GradientSums<T> sums(call.problem, call.args);
      const GradientShares shares(call.problem);
      const auto blocks = static_cast<unsigned>(std::min<std::int64_t>(ceil_div(sums.count, shares.sums), 1 << 22));
      return launch_kernel(kernel, {dim3(blocks), GradientShares::kThreads}, call.stream, sums, shares);
    }
  };
};

CONVOY_END_PER_FILE
