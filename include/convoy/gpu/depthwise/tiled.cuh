// The tiled kernels as dispatch sees them.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <type_traits>

#include "convoy/gpu/depthwise/tile_planner.cuh"
#include "convoy/gpu/depthwise/tiled_gradient_kernel.cuh"
#include "convoy/gpu/depthwise/tiled_kernel.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

template <class T, class Functor, bool IsGradient>
class CONVOY_LOCAL TiledKernel final : public Kernel {
 public:
  TiledKernel(const Problem& problem, const RatedTiling& rated)
      : tiling_(rated.tiling),
        shape_{dim3(static_cast<unsigned>(rated.blocks)), kTiledThreads, rated.shared_bytes},
        scratch_(PartialSums::workspace_bytes(problem, tiling_.parts)) {}

  [[nodiscard]] MemoryNeeds memory() const override { return {0, scratch_}; }

  Status load(const Device& device) const override {
    if constexpr (IsGradient) CONVOY_TRY(adder_.load(device));
    return load_kernel(kernel_, device);
  }

  Status launch(const Call& call) const override {
    if constexpr (IsGradient) {
      const TiledGradientParams<T> params(tiling_, call.problem, call.args);
      CONVOY_TRY(launch_kernel(kernel_, shape_, call.stream, params));
      return adder_.launch(params.sums, call.stream);
    } else {
      return launch_kernel(kernel_, shape_, call.stream, {tiling_, call.problem, call.args},
                           functor_of<Functor>(call.problem));
    }
  }

 private:
  static auto kernel() {
    if constexpr (IsGradient) {
      return tiled_gradient_kernel<T>;
    } else {
      return tiled_kernel<T, Functor>;
    }
  }

  Tiling tiling_;
  LaunchShape shape_;
  std::size_t scratch_;
  decltype(kernel()) kernel_ = kernel();
  PartsAdderIf<IsGradient> adder_{};
};

template <class T, class Functor, Pass P>
class CONVOY_LOCAL Tiled final : public Algorithm {
  static constexpr bool kIsGradient = P == Pass::backward_filter;

 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("depthwise_tiled", Role::tuned, P);
  }

  Result<Estimate> estimate(const Request& request) const override {
    const Problem& problem = request.problem;
    CONVOY_TRY(check_fits_family(problem));
    const std::optional<RatedTiling> rated = TilePlanner(request).best();
    if (!rated) return unsupported("the input under the filter does not fit in shared memory");
    const Tiling& t = rated->tiling;
    if (!kIsGradient && !TiledParams<T>::Epilogue::can_step(problem.y, TiledParams<T>::line_step(t))) {
      return unsupported("the rows of y lie over 2^29 elements apart");
    }
    if (std::is_integral_v<T>) {
      const int largest_weight = problem.w.type == DataType::int8 && !problem.w.has_zero_point() ? 128 : 255;
      const double products =
          static_cast<double>(std::min(t.chains.links, kMostLinks)) * t.shape.columns.taps * t.shape.fan_in;
      if (products * 255 * largest_weight > 0x1p24) return unsupported("the filter is too wide for exact sums in FP32");
    }
    return Estimate{kLaunchSeconds + rated->seconds, 2 * rated->products,
                    make_kernel<TiledKernel<T, Functor, kIsGradient>>(problem, *rated)};
  }
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
