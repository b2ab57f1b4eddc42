// The banded kernels as dispatch sees them.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <type_traits>

#include "convoy/gpu/depthwise/band_planner.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

inline LaunchShape launch_shape_of(const BandTiling& t, int shared_bytes) {
  return {dim3(static_cast<unsigned>(t.channel_tiles.value() * t.parts)), kBandThreads,
          static_cast<std::size_t>(shared_bytes)};
}

template <class T, class Functor>
class CONVOY_LOCAL BandedKernel final : public Kernel {
 public:
  using Plan = BandedPlan;

  BandedKernel(const Problem& /*problem*/, const Plan& plan) : plan_(plan) {}

  [[nodiscard]] bool can_address(const TensorDesc& y) const {
    return BandedParams<T, 1>::Epilogue::can_step(y, plan_.lines.step(plan_.tiling.shape));
  }

  Status load(const Device& device) const override {
    return plan_.vector == 1 ? load_kernel(by_element_, device) : load_kernel(by_quad_, device);
  }

  Status launch(const Call& call) const override {
    return plan_.vector == 1 ? launch(by_element_, call) : launch(by_quad_, call);
  }

 private:
  template <class Function>
  Status launch(Function kernel, const Call& call) const {
    return launch_kernel(kernel, launch_shape_of(plan_.tiling, plan_.shared_bytes()), call.stream,
                         {plan_, call.problem, call.args}, functor_of<Functor>(call.problem));
  }

  Plan plan_;
  decltype(&banded_kernel<T, 1, Functor>) by_element_ = banded_kernel<T, 1, Functor>;
  decltype(&banded_kernel<T, 4, Functor>) by_quad_ = banded_kernel<T, 4, Functor>;
};

template <class T>
class CONVOY_LOCAL BandedGradientKernel final : public Kernel {
 public:
  using Plan = BandedGradientPlan;

  BandedGradientKernel(const Problem& problem, const Plan& plan)
      : plan_(plan), scratch_(PartialSums::workspace_bytes(problem, plan.tiling.parts)) {}

  [[nodiscard]] bool can_address(const TensorDesc& dy) const {
    return PlaneSource<T>::can_read(dy, plan_.tiling.shape);
  }

  Status load(const Device& device) const override {
    CONVOY_TRY(adder_.load(device));
    return load_kernel(kernel_, device);
  }

  [[nodiscard]] MemoryNeeds memory() const override { return {0, scratch_}; }

  Status launch(const Call& call) const override {
    const BandedGradientParams<T> params(plan_, call.problem, call.args);
    CONVOY_TRY(launch_kernel(kernel_, launch_shape_of(plan_.tiling, plan_.shared_bytes()), call.stream, params));
    return adder_.launch(params.sums, call.stream);
  }

 private:
  Plan plan_;
  std::size_t scratch_;
  decltype(&banded_gradient_kernel<T>) kernel_ = banded_gradient_kernel<T>;
  PartsAdder<> adder_;
};

/// For 16-bit and 8-bit types.
template <class T, class Functor, Pass P>
class CONVOY_LOCAL Banded final : public Algorithm {
  using Loaded = std::conditional_t<P == Pass::backward_filter, BandedGradientKernel<T>, BandedKernel<T, Functor>>;

 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("depthwise_banded", Role::tuned, P);
  }

  Result<Estimate> estimate(const Request& request) const override {
    const Problem& problem = request.problem;
    CONVOY_TRY(check_fits_family(problem));
    if (!std::is_integral_v<T> && !allows(request.options.math, Math::standard)) {
      return unsupported("the math mode is strict, and a NaN would spread along its row");
    }
    if (request.device.tensor_rate(data_type_of<PlaneElement<T>>) == 0) {
      return unsupported("this GPU, as compiled for, has no tensor cores for ", data_type_of<PlaneElement<T>>);
    }
    const auto rated = BandPlanner<typename Loaded::Plan>(request).best();
    if (!rated) return unsupported("the input under the filter does not fit in shared memory");
    const BandTiling& t = rated->plan.tiling;
    const auto kernel = std::make_shared<const Loaded>(problem, rated->plan);
    if (!PlaneSource<T>::can_read(problem.x, t.shape) || !kernel->can_address(problem.y)) {
      return unsupported("the rows of a tensor lie over 2^29 elements apart");
    }
    const double products =
        rated->work.products * kBlockRows * kBlockColumns * kStepColumns * t.places * t.channel_tiles.value();
    return Estimate{kLaunchSeconds + rated->seconds, 2 * products, kernel, Unit::tensor_cores};
  }
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
