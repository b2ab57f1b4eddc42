// Plans the kernels for small depthwise layers.
#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "convoy/gpu/depthwise/small/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// Fitted on an H200. A round is one turn of the filter gradient's loop, and the counts are one thread's instructions.
struct SmallCosts {
  static constexpr double kPerThread = 100, kPerTap = 20, kClocksPerTap = 40;
  static constexpr double kPerGradientThread = 100, kPerRound = 90, kClocksPerRound = 600;
};

inline Status check_is_small(const Problem& problem) {
  constexpr std::size_t kMostBytes = 1 << 28;  // Offsets are ints.
  CONVOY_TRY(check_fits_family(problem));
  const Correlation shape(problem);
  if (shape.filters() != shape.groups || shape.rows.up * shape.columns.up > 1 || problem.x.lanes * problem.y.lanes > 1)
    return unsupported("it takes no multiplier, no VECT_C, and no data gradient with a stride");
  const auto outputs = static_cast<std::size_t>(problem.y.shape.elements());  // A gradient's dy may be broadcast.
  if (std::max({problem.x.span_bytes(), problem.w.span_bytes(), problem.y.span_bytes(), outputs}) > kMostBytes)
    return unsupported("an operand spans over 256 MiB");
  return {};
}

inline double small_seconds(const Request& request, double clocks, double instructions) {
  return kLaunchSeconds + clocks / request.device.clock_hz +
         seconds_for(request.device, instructions, nominal_bytes(request.problem));
}

template <class T, class Functor, Pass P>
struct Small : DepthwiseMethod<T, Functor, P> {
  using Params = SmallParams<T>;
  using Config = int;  ///< The side of the kernel's square of taps.

  static std::string name() { return "depthwise_small"; }

  static Status search(const Request& request, Search<Config>& search) {
    const Problem& problem = request.problem;
    CONVOY_TRY(check_is_small(problem));
    const Correlation shape(problem);
    const int side = std::max({shape.rows.taps | 1, shape.columns.taps | 1, 3}), taps = side * side;
    if (side > 5) return unsupported("the filter is larger than 5 x 5");
    if (!Params::Epilogue::takes(problem, {})) return unsupported("y or an addend is not of x's kind");
    const auto threads = static_cast<double>(problem.y.shape.elements());
    search.offer(side, {small_seconds(request, SmallCosts::kClocksPerTap * taps,
                                      threads * (SmallCosts::kPerThread + SmallCosts::kPerTap * taps)),
                        2 * threads * taps, Accumulation::on_ordinary_cores(shape.taps())});
    return {};
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, Config side) {
    const auto blocks = static_cast<unsigned>(ceil_div(request.problem.y.shape.elements(), Params::kThreads));
    return make_kernel<Launcher<Params, Functor>>(side == 3 ? small_kernel<T, 3, Functor> : small_kernel<T, 5, Functor>,
                                                  Correlation(request.problem),
                                                  LaunchShape{dim3(blocks), Params::kThreads});
  }
};

template <class T>
struct SmallGradient : DepthwiseMethod<T, NoFunctor, Pass::backward_filter> {
  using Params = SmallGradientParams<T>;
  using Config = LaunchShape;

  static std::string name() { return "depthwise_small"; }

  static Status search(const Request& request, Search<Config>& search) {
    constexpr int kAdditionsInTheTree = 7;
    const Problem& problem = request.problem;
    CONVOY_TRY(check_is_small(problem));
    const Correlation shape(problem);
    const int rounds = ceil_div(shape.images * shape.rows.outputs * shape.columns.outputs, Params::kPixelsAtOnce);
    const dim3 grid(ceil_div(shape.groups, Params::kFilters), shape.taps() + (problem.filter_gradient.bias ? 1 : 0));
    const double blocks = 1.0 * grid.x * grid.y;
    const double issuing_threads = std::max<double>(blocks, request.device.multiprocessors) * Params::kThreads;
    search.offer({grid, Params::kThreads},
                 {small_seconds(request, SmallCosts::kClocksPerRound * rounds,
                                issuing_threads * (SmallCosts::kPerGradientThread + SmallCosts::kPerRound * rounds)),
                  2 * blocks * Params::kFilters * Params::kPixelsAtOnce * rounds,
                  Accumulation::on_ordinary_cores(rounds * Params::kPixelsInFlight + kAdditionsInTheTree)});
    return {};
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return make_kernel<GradientLauncher<Params>>(small_gradient_kernel<T>, Correlation(request.problem), config,
                                                 MemoryNeeds{});
  }
};

CONVOY_END_PER_FILE
