// Data gradients whose filter spans a whole axis, as over all of a spectrogram's bands or in a fully connected layer.
//
// Such an axis has one window, so each pixel of dx meets one tap, while a kernel at stride 1 would try them all. The
// stride means nothing there. Set to the filter's extent, it makes each tap a phase, and kernels skip the other phases'
// taps.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "convoy/core/algorithm.hpp"

namespace convoy::detail {

inline bool is_lone_window(const SpatialAxis& axis) {
  return axis.outputs == 1 && axis.conv.dilation == 1 && axis.conv.stride < axis.taps;
}

/// Each launch derives the inner problem anew, because a cached plan serves calls with other scalars.
class KernelWithTapsAsPhases final : public Kernel {
 public:
  static bool may_pay(const Problem& problem) {
    const auto is_lone = [&](int along) { return is_lone_window(spatial_axis(problem, along)); };
    return problem.pass == Pass::backward_data && (is_lone(kDepth) || is_lone(kHeight) || is_lone(kWidth));
  }

  CONVOY_COLD static Problem strided(Problem problem) {
    const auto movement = [&](int along) {
      SpatialAxis axis = spatial_axis(problem, along);
      if (is_lone_window(axis)) axis.conv.stride = axis.taps;
      return axis.conv;
    };
    const Conv3d conv = conv_of(movement(kDepth), movement(kHeight), movement(kWidth), problem.conv);
    problem.conv = conv_in_rank(conv, problem.x.shape.rank());
    return problem;
  }

  explicit KernelWithTapsAsPhases(std::shared_ptr<const Kernel> kernel) : kernel_(std::move(kernel)) {}

  [[nodiscard]] MemoryNeeds memory() const override { return kernel_->memory(); }

  [[nodiscard]] std::string passes() const override {
    return "  the filter spans a whole axis, whose taps run as the phases of a stride\n" + kernel_->passes();
  }

  CONVOY_COLD Status load(const Device& device) const override { return kernel_->load(device); }

  CONVOY_COLD Status pack_filter(const Call& call, void* packed) const override {
    return kernel_->pack_filter({strided(call.problem), call.args, call.stream, call.threads}, packed);
  }

  CONVOY_COLD Status launch(const Call& call) const override {
    return kernel_->launch({strided(call.problem), call.args, call.stream, call.threads});
  }

 private:
  std::shared_ptr<const Kernel> kernel_;
};

}  // namespace convoy::detail
