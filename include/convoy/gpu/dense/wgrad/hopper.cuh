// The plans of the Hopper kernels: one algorithm for each N. The constants are a multiprocessor's clocks, fitted on an
// H200.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "convoy/gpu/dense/wgrad/algorithm.cuh"
#include "convoy/gpu/dense/wgrad/hopper_fp32_kernel.cuh"
#include "convoy/gpu/dense/wgrad/hopper_kernel.cuh"
#include "convoy/gpu/dense/wgrad/panel_plan.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

template <class T>
Work hopper_work(const PanelPlan<T>& panels, double product_clocks, int tile_sums, int products_each = 1) {
  constexpr double kPerBlock = 3500;
  constexpr double kPerSum = 0.06;
  const double step = std::max(product_clocks, panels.copy_clocks());
  return {panels.tiles(),
          panels.steps(),
          panels.operations() * products_each,
          step,
          step,
          kPerBlock + kPerSum * tile_sums,
          1};
}

template <class T, int N>
class CONVOY_LOCAL HopperMethod {
 public:
  using Element = T;
  static constexpr Unit kUnit = Unit::tensor_cores;

  struct Cut {
    int down, across;  ///< Consumers in a tile.
    bool shares_panels;
  };

  static std::string name() { return text("gradient_wgmma_", N); }
  static Status check(const Request& request) { return PanelPlan<T>::check(request); }
  static InputNeeds needs(const Request& request) { return PanelPlan<T>::needs(request); }

  static std::vector<Cut> cuts(const Request& request) {
    std::vector<Cut> all{{1, 1, false}, {2, 1, false}, {1, 2, false}};
    if (N == kSharingTaps * kSide && PanelPlan<T>::may_share_panels(request)) {
      all.insert(all.end(), {{1, 1, true}, {2, 1, true}, {1, 2, true}});
    }
    return all;
  }

  HopperMethod(const Request& request, const Inputs<T>& inputs, const Cut& cut)
      : panels_(request, inputs, cut.down, cut.across * (cut.shares_panels ? 1 : N / kSide), cut.shares_panels),
        consumers_(cut.down * cut.across) {}

  [[nodiscard]] Work work(const Request& /*request*/) const {
    constexpr double kPerColumn = 2.35;
    return hopper_work(panels_, kPerColumn * consumers_ * N, consumers_ * N * kSide);
  }

  Status load(const Device& device) const {
    tensor_map_encoders();
    return load_kernel(kernel_, device, kHopperThreads);
  }

  Status launch(const Call& call, const InputPixels& pixels, const SplitSums<T>& sums) const {
    return panels_.launch(kernel_, consumers_ * kWarpgroupThreads + panels_.panels() * kWarpSize,
                          consumers_ * kSide * Consumer<T, N>::kStagePitch * 4, false, call, pixels, sums);
  }

 private:
  static constexpr int kSide = kPanelSide<T>;

  PanelPlan<T> panels_;
  int consumers_;
  decltype(&hopper_kernel<T, N>) kernel_ = hopper_kernel<T, N>;
};

template <int N, bool Compensated>
class CONVOY_LOCAL HopperFp32Method {
  using Tuning = HopperFp32Tuning;

 public:
  using Element = float;
  static constexpr Unit kUnit = Unit::tensor_cores;

  static std::string name() { return text("gradient_wgmma_", Compensated ? "3xtf32_" : "", N); }
  static InputNeeds needs(const Request& request) { return PanelPlan<float>::needs(request); }

  static Status check(const Request& request) {
    constexpr int kFewestProducts = 128;  // A whole step is summed with truncation, which a short sum would show.
    CONVOY_TRY(PanelPlan<float>::check(request));
    CONVOY_TRY((check_tensor_cores<float, Compensated>(request)));
    const Shape2d& dy = request.problem.y.shape;
    if (!Compensated || dy.elements() / dy.c() >= kFewestProducts) return {};
    return unsupported("a sum of under ", kFewestProducts, " products would miss the error bound");
  }

  /// dy's panels.
  static std::array<int, 1> cuts(const Request& /*request*/) { return {N / Tuning::kSide}; }

  HopperFp32Method(const Request& request, const Inputs<float>& inputs, int dy_panels)
      : panels_(request, inputs, dy_panels, Tuning::kXPanels, false, Compensated ? dy_panels : 0) {}

  [[nodiscard]] Work work(const Request& /*request*/) const {
    constexpr double kPerRow = Compensated ? 12.5 : 4.3;
    constexpr double kPerStep = Compensated ? 560 : 410;
    return hopper_work(panels_, kPerStep + kPerRow * N, N * Tuning::kXPanels * Tuning::kSide, Compensated ? 3 : 1);
  }

  Status load(const Device& device) const {
    tensor_map_encoders();
    return load_kernel(kernel_, device, Tuning::kThreads);
  }

  Status launch(const Call& call, const InputPixels& pixels, const SplitSums<float>& sums) const {
    return panels_.launch(kernel_, Tuning::kThreads, Tuning::kConsumingWarps / 4 * N * Tuning::kStagePitch * 4,
                          !Compensated, call, pixels, sums);
  }

 private:
  PanelPlan<float> panels_;
  decltype(&hopper_fp32_kernel<N, Compensated>) kernel_ = hopper_fp32_kernel<N, Compensated>;
};

template <class T, int N>
using Hopper = DenseGradient<HopperMethod<T, N>>;

template <int N, bool Compensated>
using HopperFp32 = DenseGradient<HopperFp32Method<N, Compensated>>;

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
