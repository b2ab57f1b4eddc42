// The portable kernel's plan: one algorithm for each multiplier and size of tile.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "convoy/gpu/dense/wgrad/plan.cuh"
#include "convoy/gpu/dense/wgrad/sm80/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad)

template <class OwnMultiplier, int Rows, int Columns>
class PortablePlan {
 public:
  using Multiplier = OwnMultiplier;
  using T = typename Multiplier::Element;
  static constexpr Features kFeatures = Feature::groups | Feature::bias_gradient;

  static std::string name() { return text("gradient_", Multiplier::kName, "_", Rows, "x", Columns); }
  static InPlace in_place(const Request& /*request*/) { return {}; }

  static Status check(const Request& request) {
    CONVOY_TRY(Multiplier::check(request));
    if (Shape::kSharedBytes <= request.device.shared_memory_per_block) return {};
    return unsupported("it needs ", Shape::kSharedBytes, " bytes of shared memory");
  }

  static std::array<PortablePlan, 1> configurations(const Request& request, const GradientOperands<T>& operands) {
    return {PortablePlan(geometry_of(request.problem), operands.x().desc(), operands.dy().desc())};
  }

  /// The last fragments of a run are multiplied in the next, which makes that one up to a k-block longer.
  [[nodiscard]] Accumulation accumulation(int k_blocks) const {
    return Multiplier::accumulation((k_blocks + 1) * Shape::kPixels);
  }

  [[nodiscard]] Work work(const Device& device) const {
    const double multiplying = Fit::kSlowdown * Multiplier::clocks(device, Rows * Columns * Shape::kPixels);
    const double k_block = std::hypot(multiplying, Fit::kPerCopiedChannel * (Rows + Columns));
    const auto resident = static_cast<int>(device.shared_memory_per_multiprocessor / Shape::kSharedBytes);
    return {s_.tiling.tiles(),
            s_.tiling.k_blocks,
            s_.tiling.operations() * Multiplier::kMmasEach,
            k_block,
            k_block + Fit::kPerKBlock,
            Fit::kPerBlock + Fit::kPerAccumulator * Rows * Columns,
            std::clamp(resident, 1, Shape::kBlocksPerMultiprocessor)};
  }

  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(const Call& call, const GradientRows& rows, const GradientOutput<T>& output, SplitK split_k) const {
    PortableSchedule s = s_;
    const dim3 grid = s.tiling.split(split_k);
    return launch_kernel(kernel_, {grid, Shape::kThreads, Shape::kSharedBytes}, call.stream, s, rows, output);
  }

 private:
  using Shape = PortableShape<T, Rows, Columns>;

  /// In a multiprocessor's clocks, fitted on an H200.
  struct Fit {
    static constexpr double kSlowdown = by_multiplier<Multiplier>(1.1, 1.75, 1.45);  ///< Against the device's rate.
    static constexpr double kPerCopiedChannel = 2.45;
    static constexpr double kPerKBlock = 150;
    static constexpr double kPerBlock = 4000;
    static constexpr double kPerAccumulator = 0.15;
  };

  PortablePlan(const Geometry& g, const TensorDesc& x, const TensorDesc& dy)
      : s_{Tiling(g, {Rows, Columns, Shape::kPixels, kVectorChannels<T>}),
           static_cast<int>(g.h),
           static_cast<int>(g.w),
           static_cast<int>(x.shape.c() / g.groups),
           static_cast<int>(dy.shape.c() / g.groups),
           pixel_pitch(dy) * Traits<T>::kBytes} {}

  PortableSchedule s_;
  decltype(&portable_kernel<Multiplier, Shape>) kernel_ = portable_kernel<Multiplier, Shape>;
};

template <class Multiplier, int Rows, int Columns>
using Portable = DenseGradient<PortablePlan<Multiplier, Rows, Columns>>;

CONVOY_END_PER_FILE
