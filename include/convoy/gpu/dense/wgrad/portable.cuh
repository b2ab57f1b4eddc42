// The portable kernel's plan: one algorithm for each kind of product and size of tile.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "convoy/gpu/dense/wgrad/algorithm.cuh"
#include "convoy/gpu/dense/wgrad/portable_kernel.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

template <class Products, int Rows, int Columns>
class CONVOY_LOCAL PortableMethod {
 public:
  using Element = typename Products::Element;
  static constexpr Unit kUnit = Products::kUnit;

  static std::string name() { return text("gradient_", Products::kName, "_", Rows, "x", Columns); }
  static InputNeeds needs(const Request& /*request*/) { return {}; }

  static Status check(const Request& request) {
    CONVOY_TRY(Products::check(request));
    if (Shape::kSharedBytes <= request.device.shared_memory_per_block) return {};
    return unsupported("it needs ", Shape::kSharedBytes, " bytes of shared memory");
  }

  static std::array<TileShape, 1> cuts(const Request& /*request*/) {
    return {{{Rows, Columns, Shape::kPixels, Input<Element>::kVectorChannels}}};
  }

  PortableMethod(const Request& request, const Inputs<Element>& /*inputs*/, const TileShape& shape)
      : g_(geometry_of(request.problem)), shape_(shape) {}

  /// The constants are fitted on an H200.
  [[nodiscard]] Work work(const Request& request) const {
    constexpr double kTensorSlowdown = Products::kProductsEach == 1 ? 1.1 : 1.75;
    constexpr double kProductSlowdown = Products::kUnit == Unit::tensor_cores ? kTensorSlowdown : 1.45;
    constexpr double kPerCopiedChannel = 2.45;
    constexpr double kPerStep = 150;
    constexpr double kPerBlock = 4000;
    constexpr double kPerSum = 0.15;
    const Device& device = request.device;
    const double products = kProductSlowdown * 2 * Rows * Columns * Shape::kPixels /
                            Products::operations_per_second(device) * device.multiprocessors * device.clock_hz;
    const double step = std::hypot(products, kPerCopiedChannel * (Rows + Columns));
    const auto fit = static_cast<int>(device.shared_memory_per_multiprocessor / Shape::kSharedBytes);
    return {shape_.tiles(g_),
            shape_.steps(g_),
            shape_.operations(g_) * Products::kProductsEach,
            step,
            step + kPerStep,
            kPerBlock + kPerSum * Rows * Columns,
            std::clamp(fit, 1, Shape::kBlocksPerMultiprocessor)};
  }

  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(const Call& call, const InputPixels& pixels, const SplitSums<Element>& sums) const {
    PortableSchedule s{Tiling(g_, shape_), static_cast<int>(g_.h), static_cast<int>(g_.w)};
    s.tiling.split(sums.split().parts());
    return launch_kernel(kernel_, {s.tiling.grid(), Shape::kThreads, Shape::kSharedBytes}, call.stream, s, pixels,
                         sums);
  }

 private:
  using Shape = PortableTile<Element, Rows, Columns>;

  Geometry g_;
  TileShape shape_;
  decltype(&portable_kernel<Products, Shape>) kernel_ = portable_kernel<Products, Shape>;
};

template <class Products, int Rows, int Columns>
using Portable = DenseGradient<PortableMethod<Products, Rows, Columns>>;

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
