// The few-channel family as dispatch sees it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/few_channel/cut_model.cuh"
#include "convoy/gpu/few_channel/kernel.cuh"
#include "convoy/gpu/few_channel/scalar_products.cuh"
#include "convoy/gpu/few_channel/tensor_core_products.cuh"
#include "convoy/gpu/few_channel/tensor_source.cuh"

namespace convoy::detail::CONVOY_GPU::few_channel {

inline Status check_fits_family(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  if (g.c < 1 || g.c > kMaxChannels) return unsupported("x has ", g.c, " channels, not 1 to ", kMaxChannels);
  if (g.groups != 1) return unsupported("it has ", g.groups, " groups");
  if (problem.w.type == DataType::uint8 || problem.w.has_zero_point()) {
    return unsupported("the filter is uint8 or has a zero point");
  }
  // Offsets are 64-bit but coordinates are not, and a tile may overhang the image by up to 2^11 strides.
  if (std::max({g.n, g.k, g.rows.padded(g.h), g.columns.padded(g.w)}) > (1 << 29) ||
      std::max({g.rows.stride, g.columns.stride, g.rows.dilation, g.columns.dilation, saturating_mul(g.r, g.s)}) >
          (1 << 16)) {
    return unsupported("an extent is over 2^29, or a stride, a dilation or the number of taps over 2^16");
  }
  if (std::max(g.rows.window(g.r), g.columns.window(g.s)) > (1 << 12)) {
    return unsupported("the filter spans over 2^12 pixels");
  }
  return {};
}

template <class Products, class Source, class Functor>
class CONVOY_LOCAL LoadedKernel final : public Kernel {
 public:
  LoadedKernel(const Geometry& g, const FittedCut& cut) : schedule_(g, cut) {}

  Status load(const Device& device) const override {
    CONVOY_TRY(load_kernel(pack_, device));
    return load_kernel(convolve_, device);
  }

  [[nodiscard]] MemoryNeeds memory() const override {
    return {static_cast<std::size_t>(schedule_.packed_words()) * sizeof(std::uint32_t)};
  }

  Status pack_filter(const Call& call, void* packed) const override {
    const Shape2d& w = call.problem.w.shape;
    return launch_kernel(pack_, grid_stride_shape(schedule_.packed_words()), call.stream, schedule_.products,
                         {call.problem, call.args}, static_cast<int>(w.c()), static_cast<int>(w.k()),
                         static_cast<std::uint32_t*>(packed), schedule_.packed_words());
  }

  Status launch(const Call& call) const override {
    return launch_kernel(convolve_, schedule_.launch_shape(), call.stream, schedule_, {call.problem, call.args},
                         static_cast<const std::uint32_t*>(call.args.w), {call.problem, call.args},
                         functor_of<Functor>(call.problem));
  }

 private:
  Schedule<Products> schedule_;
  decltype(&pack_kernel<Products>) pack_ = pack_kernel<Products>;
  decltype(&convolve_kernel<Products, Source, Functor>) convolve_ = convolve_kernel<Products, Source, Functor>;
};

template <class Products, class Functor, template <class> class Source = TensorSource>
class CONVOY_LOCAL FewChannel final : public Algorithm {
  using Element = typename Products::Element;
  using Loaded = LoadedKernel<Products, Source<Element>, Functor>;

 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<Element, Functor>(Products::kName, Role::tuned);
  }

  Result<Estimate> estimate(const Request& request) const override {
    CONVOY_TRY(check_fits_family(request.problem));
    CONVOY_TRY(Source<Element>::check(request.problem));
    CONVOY_TRY(Products::check(request));
    const auto rated = CutModel<Products>(request.problem, request.device).best();
    if (!rated) return unsupported("the input under the filter does not fit in shared memory");
    return Estimate{rated->seconds, rated->executed_operations,
                    make_kernel<Loaded>(geometry_of(request.problem), rated->cut), Products::kUnit};
  }
};

}  // namespace convoy::detail::CONVOY_GPU::few_channel
