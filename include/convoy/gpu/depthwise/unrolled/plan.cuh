// Plans the unrolled depthwise kernels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/depthwise/small/plan.cuh"
#include "convoy/gpu/depthwise/unrolled/gradient_kernel.cuh"
#include "convoy/gpu/depthwise/unrolled/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// Fitted on an H200, as one thread's instructions beside one for each product.
struct UnrolledCosts {
  static constexpr double kPerThread = 49, kPerLoad = 5.9, kPerLoadedByte = 0.87;
  static constexpr double kPerGradientLine = 49, kPerAccumulator = 8, kScaleOfGradient = 0.84;
  static constexpr double kClocksPerRound = 1500, kClocksToEndGradient = 1200, kClocksPerWorker = 10;  ///< Latencies.

  /// For a line's products, its inputs and so many other pieces.
  template <class Line>
  static constexpr double of_line(int other_loads) {
    return Line::kProducts +
           (Line::kSide * Line::kColumns + other_loads) * (kPerLoad + kPerLoadedByte * Line::kPieceBytes);
  }
};

inline Status check_has_line(const Problem& problem) {
  CONVOY_TRY(check_is_small(problem));
  const Correlation shape(problem);
  const int side = shape.columns.taps, stride = shape.columns.down;
  const bool has_line = (side == 3 && stride <= 2) || (side == 5 && stride == 1);
  if (has_line && shape.rows.taps == side && shape.columns.dilation == 1) return {};
  return unsupported("it is for 3 x 3 with a stride of 1 or 2 and 5 x 5 with 1, undilated along the rows");
}

template <class T, class Use>
auto with_line(const Correlation& shape, Use use) {
  if (shape.columns.taps == 5) return use(UnrolledLine<T, 5, 1>{});
  return shape.columns.down == 1 ? use(UnrolledLine<T, 3, 1>{}) : use(UnrolledLine<T, 3, 2>{});
}

template <class T, class Functor, Pass P>
struct Unrolled : DepthwiseMethod<T, Functor, P> {
  using Config = UnrolledWalk;
  static constexpr Features kFeatures = Feature::groups | Feature::input_zero_point;

  static std::string name() { return "depthwise_unrolled"; }

  static Status search(const Request& request, Search<Config>& search) {
    CONVOY_TRY(check_has_line(request.problem));
    const Correlation shape(request.problem);
    return with_line<T>(shape, [&](auto line) { return offer<decltype(line)>(request, shape, search); });
  }

  static std::shared_ptr<const Kernel> kernel(const Request& /*request*/, const Config& walk) {
    const LaunchShape shape{dim3(static_cast<unsigned>(ceil_div(walk.threads(), kUnrolledThreads))), kUnrolledThreads};
    return with_line<T>(walk.shape, [&](auto line) -> std::shared_ptr<const Kernel> {
      using Line = decltype(line);
      return make_kernel<Launcher<UnrolledParams<Line>, Functor>>(unrolled_kernel<Line, Functor>, walk, shape);
    });
  }

 private:
  template <class Line>
  static Status offer(const Request& request, const Correlation& shape, Search<Config>& search) {
    const Problem& problem = request.problem;
    if (!has_pieces(problem.x, true, Line::kPieceBytes) || !UnrolledParams<Line>::Epilogue::takes(problem, {0, 0, 1}))
      return unsupported("x, y and the addends are not of one kind, in aligned pieces of ", Line::kChannels,
                         " channels");
    CONVOY_TRY(check_has_packed_filter(problem, Line::kPieceBytes));

    constexpr double kInstructions = UnrolledCosts::kPerThread + UnrolledCosts::of_line<Line>(Line::kTaps);
    const UnrolledWalk walk(shape, Line::kChannels, Line::kPixels);
    const auto threads = static_cast<double>(walk.threads());
    search.offer(walk, {kLaunchSeconds + seconds_for(request.device, threads * kInstructions, nominal_bytes(problem)),
                        2 * threads * Line::kProducts, Accumulation::on_ordinary_cores(Line::kTaps)});
    return {};
  }
};

template <class T>
struct UnrolledGradient : DepthwiseMethod<T, NoFunctor, Pass::backward_filter> {
  using Config = UnrolledGradientWalk;

  static std::string name() { return "depthwise_unrolled"; }

  static Status search(const Request& request, Search<Config>& search) {
    CONVOY_TRY(check_has_line(request.problem));
    const Correlation shape(request.problem);
    return with_line<T>(shape, [&](auto line) { return offer<decltype(line)>(request, shape, search); });
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& walk) {
    return with_line<T>(walk.shape, [&](auto line) -> std::shared_ptr<const Kernel> {
      using Params = UnrolledGradientParams<decltype(line)>;
      const LaunchShape shape{dim3(static_cast<unsigned>(walk.blocks())), Config::kThreads, Params::kSharedBytes};
      return make_kernel<GradientLauncher<Params>>(unrolled_gradient_kernel<decltype(line)>, walk, shape,
                                                   GradientSink::memory(request.problem, walk.splits));
    });
  }

 private:
  /// Narrow bands make more blocks without a second pass, and wide ones read whole cache lines.
  template <class Line>
  static Status offer(const Request& request, const Correlation& shape, Search<Config>& search) {
    const Problem& problem = request.problem;
    if (!has_pieces(problem.x, true, Line::kPieceBytes) || !has_pieces(problem.y, true, Line::kPieceBytes))
      return unsupported("x and dy are not in aligned pieces of ", Line::kChannels, " channels");
    if (UnrolledGradientParams<Line>::kSharedBytes > request.device.shared_memory_per_block)
      return unsupported("the accumulators do not fit in shared memory");
    int last_bands = 0;
    for (const int band_bytes : {16, 32, 64, 128, 256}) {
      Config walk(shape, Line::kChannels, Line::kPixels, band_bytes / Line::kPieceBytes);
      if (std::exchange(last_bands, walk.bands.value()) == walk.bands.value()) continue;
      int last_splits = 0;
      for (const int blocks_each : {0, 1, 2, 4}) {
        const int wanted = blocks_each * request.device.multiprocessors / walk.bands.value();
        walk.split(std::clamp(wanted, 1, GradientSink::most_splits(request)));
        if (std::exchange(last_splits, walk.splits) != walk.splits) search.offer(walk, cost_of<Line>(request, walk));
      }
    }
    return {};
  }

  template <class Line>
  static Cost cost_of(const Request& request, const Config& walk) {
    using Costs = UnrolledCosts;
    using Params = UnrolledGradientParams<Line>;
    const Problem& problem = request.problem;
    const Device& device = request.device;
    const int turns = ceil_div(walk.blocks(), device.multiprocessors);
    const double per_thread = Costs::kPerAccumulator * Params::kAccumulators +
                              walk.rounds * (Costs::kPerGradientLine + Costs::of_line<Line>(Line::kPixels));
    const double scatter = traffic_factor(problem.x, walk.band_pieces.value() * Line::kChannels, Line::kColumns);
    const double instructions = per_thread * Config::kThreads * turns * device.multiprocessors;
    const double busy =
        std::max(Costs::kScaleOfGradient * seconds_for(device, instructions, scatter * nominal_bytes(problem)),
                 memory_seconds(problem, device, 1));
    const double waiting = ceil_div(turns, Params::kResidentBlocks) * Costs::kClocksPerRound * walk.rounds;
    const double ending = Costs::kClocksToEndGradient + Costs::kClocksPerWorker * walk.workers;
    const MemoryNeeds memory = GradientSink::memory(problem, walk.splits);
    return {kLaunchSeconds + std::hypot(busy, waiting / device.clock_hz) + ending / device.clock_hz +
                GradientSink::second_pass_seconds(memory, device),
            2.0 * walk.blocks() * Config::kThreads * walk.rounds * Line::kProducts,
            chain_over_workers(std::int64_t{walk.rounds} * Line::kPixels, walk.workers), memory};
  }
};

CONVOY_END_PER_FILE
