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

template <class T, class Functor, Pass P>
class CONVOY_LOCAL Tiled final : public Algorithm {
  static constexpr bool kIsGradient = P == Pass::backward_filter;

 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("depthwise_tiled", Role::tuned, P);
  }

  Result<Estimate> estimate(const Request& request) const override {
    const auto planned = plan(request);
    CONVOY_TRY(planned.status());
    const Loaded& kernel = **planned;
    return Estimate{kLaunchSeconds + kernel.rated.seconds, 2 * kernel.rated.products, kernel.memory()};
  }

  Result<std::shared_ptr<const Kernel>> load(const Request& request, Resources& /*resources*/) const override {
    const auto planned = plan(request);
    CONVOY_TRY(planned.status());
    if constexpr (kIsGradient) {
      CONVOY_TRY(load_kernel(add_parts_kernel<PartialSums>, request.device));
      CONVOY_TRY(load_kernel(tiled_gradient_kernel<T>, request.device));
    } else {
      CONVOY_TRY(load_kernel(tiled_kernel<T, Functor>, request.device));
    }
    return std::shared_ptr<const Kernel>(*planned);
  }

 private:
  struct Loaded final : Kernel {
    RatedTiling rated;
    std::size_t scratch;

    Loaded(const Problem& problem, const RatedTiling& best)
        : rated(best), scratch(PartialSums::workspace_bytes(problem, best.tiling.parts)) {}

    [[nodiscard]] MemoryNeeds memory() const override { return {0, scratch}; }

    Status launch(const Call& call) const override {
      const LaunchShape shape{dim3(static_cast<unsigned>(rated.blocks)), kTiledThreads, rated.shared_bytes};
      if constexpr (kIsGradient) {
        const TiledGradientParams<T> params(rated.tiling, call.problem, call.args);
        CONVOY_TRY(launch_kernel(tiled_gradient_kernel<T>, shape, call.stream, params));
        return add_parts(params.sums, call.stream);
      } else {
        return launch_kernel(tiled_kernel<T, Functor>, shape, call.stream, {rated.tiling, call.problem, call.args},
                             functor_of<Functor>(call.problem));
      }
    }
  };

  static Result<std::shared_ptr<const Loaded>> plan(const Request& request) {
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
    return std::make_shared<const Loaded>(problem, *rated);
  }
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
