// Plans the unrolled depthwise kernel.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "convoy/gpu/depthwise/small/plan.cuh"
#include "convoy/gpu/depthwise/unrolled/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// Fitted on an H200, as one thread's instructions beside one for each product.
struct UnrolledCosts {
  static constexpr double kPerThread = 49, kPerLoad = 5.9, kPerLoadedByte = 0.87;
};

template <class T, class Functor, Pass P>
struct Unrolled : DepthwiseMethod<T, Functor, P> {
  using Config = UnrolledWalk;
  static constexpr Features kFeatures = Feature::groups | Feature::input_zero_point;

  static std::string name() { return "depthwise_unrolled"; }

  static Status search(const Request& request, Search<Config>& search) {
    CONVOY_TRY(check_is_small(request.problem));
    const Correlation shape(request.problem);
    const int side = shape.columns.taps, stride = shape.columns.down;
    const bool has_line = (side == 3 && stride <= 2) || (side == 5 && stride == 1);
    if (!has_line || shape.rows.taps != side || shape.columns.dilation > 1)
      return unsupported("it is for 3 x 3 with a stride of 1 or 2 and 5 x 5 with 1, undilated along the rows");
    return with_line(shape, [&](auto line) { return offer<decltype(line)>(request, shape, search); });
  }

  static std::shared_ptr<const Kernel> kernel(const Request& /*request*/, const Config& walk) {
    const LaunchShape shape{dim3(static_cast<unsigned>(ceil_div(walk.threads(), kUnrolledThreads))), kUnrolledThreads};
    return with_line(walk.shape, [&](auto line) -> std::shared_ptr<const Kernel> {
      using Line = decltype(line);
      return make_kernel<Launcher<UnrolledParams<Line>, Functor>>(unrolled_kernel<Line, Functor>, walk, shape);
    });
  }

 private:
  template <class Use>
  static auto with_line(const Correlation& shape, Use use) {
    if (shape.columns.taps == 5) return use(UnrolledLine<T, 5, 1>{});
    return shape.columns.down == 1 ? use(UnrolledLine<T, 3, 1>{}) : use(UnrolledLine<T, 3, 2>{});
  }

  template <class Line>
  static Status offer(const Request& request, const Correlation& shape, Search<Config>& search) {
    const Problem& problem = request.problem;
    if (!has_pieces(problem.x, true, Line::kPieceBytes) || !UnrolledParams<Line>::Epilogue::takes(problem, {0, 0, 1}))
      return unsupported("x, y and the addends are not of one kind, in aligned pieces of ", Line::kChannels,
                         " channels");
    const Addressing w = addressing_of(problem.w);
    if (w.outer != Line::kTaps || w.row != Line::kSide || w.column != 1 || problem.w.alignment < Line::kPieceBytes)
      return unsupported("the filter is not packed and aligned to ", Line::kPieceBytes, " bytes");

    using Costs = UnrolledCosts;
    constexpr int kLoads = Line::kSide * Line::kColumns + Line::kTaps;
    constexpr int kProducts = Line::kPixels * Line::kChannels * Line::kTaps;
    constexpr double kInstructions =
        Costs::kPerThread + kProducts + kLoads * (Costs::kPerLoad + Costs::kPerLoadedByte * Line::kPieceBytes);
    const UnrolledWalk walk(shape, Line::kChannels, Line::kPixels);
    const auto threads = static_cast<double>(walk.threads());
    search.offer(walk, {kLaunchSeconds + seconds_for(request.device, threads * kInstructions, nominal_bytes(problem)),
                        2 * threads * kProducts, Accumulation::on_ordinary_cores(Line::kTaps)});
    return {};
  }
};

CONVOY_END_PER_FILE
