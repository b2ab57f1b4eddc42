// The candidates for a first layer that reads images.
#pragma once

#include <memory>
#include <type_traits>

#include "convoy/api/image_plan.hpp"
#include "convoy/gpu/few_channel/image_source.cuh"
#include "convoy/gpu/few_channel/plan.cuh"
#include "convoy/gpu/preprocess/after_resizing.cuh"
#include "convoy/gpu/runtime/backend.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Ends the list in place of a general kernel, since the general form of this layer is two calls. It takes an empty
/// output, which is never launched, and otherwise says what to do.
template <class T, class Functor>
class UnfusedAdvice final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override { return algorithm_info<T, Functor>("fused", Role::general); }

  Result<Estimate> estimate(const Request& request) const override {
    if (request.problem.y.empty()) return Estimate{0, 0, make_kernel<Idle>()};
    const Status reason = few_channel::check_fits_family(request.problem);
    return unsupported(
        reason.ok() ? "no kernel that reads images fits the shared memory and the workspace limit" : reason.message(),
        "; call crop_mirror_normalize() and then conv2d()");
  }

 private:
  struct Idle final : Kernel {
    Status launch(const Call& /*call*/) const override { return {}; }
  };
};

template <class Functor, class... Operands>
const ImageKernels& image_candidates() {
  static const ImageKernels* const kernels = [] {
    namespace few = few_channel;
    Kernels::Algorithms direct, resized;
    const auto add = [&](const auto&... readers) {
      add_algorithms<std::decay_t<decltype(readers)>...>(direct);
      add_algorithms<preprocess::AfterResizing<std::decay_t<decltype(readers)>>...>(resized);
    };
    add(Tuned<few::FewChannel<few::TensorCoreMma<Operands>, Functor, few::ImageSource>>{}...);
    if constexpr ((kNeedsScalarKernels<Operands> || ...)) {
      add(Tuned<few::FewChannel<few::ScalarMma<Operands>, Functor, few::ImageSource>>{}...);
    }
    for (auto* list : {&direct, &resized}) add_algorithms<UnfusedAdvice<Operands, Functor>...>(*list);
    return new ImageKernels{{instance<CudaBackend>(), direct}, {instance<CudaBackend>(), resized}};
  }();
  return *kernels;
}

CONVOY_END_PER_FILE
