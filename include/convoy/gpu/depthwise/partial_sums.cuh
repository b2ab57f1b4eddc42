// The end of a filter gradient. Blocks that share a channel write their sums side by side into the workspace, and a
// second kernel adds those in a fixed order. Where a channel has only one block, that writes the gradient itself.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/depthwise/correlation.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

/// The sums of a filter are its taps in order, then its bias.
class PartialSums {
 public:
  PartialSums(const Problem& problem, const Arguments& args, int parts)
      : output_(problem, args),
        partials_(static_cast<float*>(args.workspace)),
        parts_(parts),
        filters_(problem.w.shape.k()),
        columns_(problem.w.shape.s()),
        taps_(static_cast<int>(problem.w.shape.r() * problem.w.shape.s())),
        count_(count_of(problem)) {}

  static std::int64_t count_of(const Problem& problem) {
    return problem.w.shape.elements() + (problem.filter_gradient.bias ? problem.w.shape.k() : 0);
  }

  static std::size_t workspace_bytes(const Problem& problem, int parts) {
    return parts == 1 ? 0 : static_cast<std::size_t>(parts * count_of(problem)) * sizeof(float);
  }

  static int most_parts(const Request& request) {
    constexpr std::size_t kMostBytes = 16'000'000;
    const std::size_t floats = std::min(request.options.workspace_limit, kMostBytes) / sizeof(float);
    return std::max(1, static_cast<int>(floats / static_cast<std::size_t>(count_of(request.problem))));
  }

  [[nodiscard]] CONVOY_HOST_DEVICE bool has_bias() const { return output_.dbias != nullptr; }
  [[nodiscard]] CONVOY_HOST_DEVICE int parts() const { return parts_; }
  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const { return count_; }

  CONVOY_DEVICE void put(int part, int filter, int tap, float sum) const {
    if (filter >= filters_.value()) return;
    if (parts_ == 1) return store(filter, tap, sum);
    partials_[part * count_ + tap * filters_.value() + filter] = sum;
  }

  [[nodiscard]] CONVOY_DEVICE float partial(int part, int index) const { return partials_[part * count_ + index]; }

  CONVOY_DEVICE void store_total(int index, float sum) const {
    const auto [tap, filter] = filters_.divide(index);
    store(filter, tap, sum);
  }

 private:
  CONVOY_DEVICE void store(int filter, int tap, float sum) const {
    if (tap == taps_) return output_.store_bias(filter, sum);
    const auto [r, s] = columns_.divide(tap);
    output_.store({filter, 0, r, s}, sum);
  }

  GradientAccessor output_;
  float* partials_;
  int parts_;
  Divisor filters_, columns_;
  int taps_;
  std::int64_t count_;
};

/// A block has 32 neighbouring sums, and each of its warps a share of their parts. It is a template only so that a
/// header can define it.
template <class Sums>
__global__ void add_parts_kernel(const Sums sums) {
  __shared__ float shares[kWarpSize][kWarpSize];
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int warp = static_cast<int>(threadIdx.x / kWarpSize);
  const int warps = static_cast<int>(blockDim.x / kWarpSize);
  const int index = static_cast<int>(blockIdx.x) * kWarpSize + lane;
  float total = 0;
  if (index < sums.count()) {
#pragma unroll 8
    for (int part = warp; part < sums.parts(); part += warps) total += sums.partial(part, index);
  }
  shares[warp][lane] = total;
  __syncthreads();
  if (warp > 0 || index >= sums.count()) return;
  for (int other = 1; other < warps; ++other) total += shares[other][lane];
  sums.store_total(index, total);
}

template <class Sums = PartialSums>
class PartsAdder {
 public:
  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(const Sums& sums, Stream stream) const {
    if (sums.parts() == 1) return {};
    const int warps = std::min(ceil_div(sums.parts(), 8), kWarpSize);
    const auto blocks = static_cast<unsigned>(ceil_div(sums.count(), kWarpSize));
    return launch_kernel(kernel_, {dim3(blocks), warps * kWarpSize}, stream, sums);
  }

 private:
  void (*kernel_)(Sums) = add_parts_kernel<Sums>;
};

/// Leaves the kernel out of a file that has no filter gradient.
template <bool IsGradient>
using PartsAdderIf = std::conditional_t<IsGradient, PartsAdder<>, std::nullptr_t>;

}  // namespace convoy::detail::CONVOY_GPU::depthwise
