// An unfolded layer's plan: the parts of its batch, the kernel for its product, and what the copies add.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "convoy/core/kernels.hpp"
#include "convoy/gpu/few_channel/unfolded/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

/// These are estimates, and have not been fitted.
struct UnfoldedCosts {
  static constexpr double kShareOfBandwidth = 0.6, kLatencyClocks = 2500;
  static constexpr double kInstructionsPerEntry = 16, kInstructionsPerPixel = 25;
};

/// It is no Method, because its error bound and its unit are those of the kernel that it borrows from `Inner`.
template <class Inner, class T, class Functor, Pass P>
class Unfolded final : public Algorithm {
 public:
  Unfolded() { Inner::template add_to<P, T, Functor>(products_); }

  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("few_channel_unfolded", Role::tuned, P,
                                      Feature::input_zero_point | Feature::bias_gradient);
  }

  Result<Estimate> estimate(const Request& request) const override {
    // A forward matrix is that large only where windows overlap, which the family's own kernel does better.
    constexpr int kMostParts = P == Pass::forward ? 1 : 64;
    const auto& [problem, device, options] = request;
    CONVOY_TRY(check_fits_family(problem));
    const std::size_t allowed = workspace_bound(problem);
    Result<Estimate> best = estimate_in_parts(request, 1, allowed);
    // A matrix that only just fits leaves the product no room for its own copies and partials, so more parts may pay.
    for (int parts = 2; parts <= kMostParts; ++parts) {
      if (problem.x.shape.n() % parts != 0) continue;
      const Result<Estimate> one =
          estimate_in_parts({BatchParts(problem, parts).problem(), device, options}, parts, allowed);
      if (!one.ok()) continue;
      if (best.ok() && one->seconds >= best->seconds) break;
      best = one;
    }
    return best;
  }

 private:
  Result<Estimate> estimate_in_parts(const Request& part, int parts, std::size_t allowed) const {
    using Costs = UnfoldedCosts;
    const auto& [problem, device, options] = part;
    CONVOY_TRY(check_unfolds(problem));
    const Unfolding u(problem, parts);
    const std::size_t own = u.memory().workspace(options.filter_is_prepared);
    if (own > allowed) return unsupported("its matrix would be larger than the operands and 64 MB");
    CONVOY_TRY(check_workspace_limit(u.memory(), options));
    Options left = options;
    left.workspace_limit = std::min(options.workspace_limit, allowed) - own;

    const Problem product = u.product(problem);
    std::optional<Estimate> best;
    for (const Algorithm* algorithm : products_) {
      if (!check_features(features_of(product), algorithm->info().features).ok()) continue;
      const Result<Estimate> one = algorithm->estimate({product, device, left});
      if (one.ok() && check_workspace_limit(one->memory(), left).ok() && (!best || one->seconds < best->seconds))
        best = *one;
    }
    if (!best) return unsupported("no kernel takes its matrix product");

    const TensorDesc& image = image_of(problem);
    const auto pixels = static_cast<double>(image.shape.elements());
    const double instructions = Costs::kInstructionsPerEntry * static_cast<double>(u.matrix.span()) +
                                (P == Pass::backward_data ? Costs::kInstructionsPerPixel * pixels : 0);
    const double bytes = static_cast<double>(u.matrix.span_bytes()) + pixels * size_of(image.type);
    // A forward filter is usually prepared ahead, but a gradient copies the filter in every step.
    best->seconds +=
        (P == Pass::forward ? 1 : 2) * kLaunchSeconds + Costs::kLatencyClocks / device.clock_hz +
        std::max(instructions / (device.fp32_rate / 2), bytes / (Costs::kShareOfBandwidth * device.bytes_per_second));
    best->seconds *= parts;
    best->executed_operations *= parts;
    best->kernel = make_kernel<UnfoldedKernel<T, P>>(u, best->kernel);
    return *best;
  }

  Kernels::Algorithms products_;
};

CONVOY_END_PER_FILE
