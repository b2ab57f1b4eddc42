// Plans the kernel for filters of one row.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "convoy/gpu/depthwise/launch.cuh"
#include "convoy/gpu/depthwise/short_rows/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// One thread's instructions, fitted on an H200.
struct ShortRowsCosts {
  static constexpr double kPerThread = 170, kPerChannel = 30, kPerTap = 60;
};

template <class T, class Functor, Pass P>
class ShortRows : public DepthwiseMethod<T, Functor, P> {
 public:
  struct Config {
    int channels;  ///< Those of one thread.
    unsigned blocks;
  };

  static std::string name() { return "depthwise_short_rows"; }

  static Status search(const Request& request, Search<Config>& search) {
    const Problem& problem = request.problem;
    CONVOY_TRY(check_fits_family(problem));
    const Correlation shape(problem);
    if (shape.rows.taps != 1) return unsupported("the filter has more than one row");
    if (saturating_mul(shape.rows.down, shape.addressing_for(problem.x).row) > INT32_MAX / 4) {
      return unsupported("the rows of x lie over 2^29 elements apart");
    }
    offer<1>(request, shape, search);
    // With more taps, neighbouring threads' weights would lie too far apart.
    if (shape.taps() == 1 && shape.filters() == shape.groups && shape.groups % 4 == 0 && has_channels_last(problem.y) &&
        has_pieces(problem.x, true, 4 * Traits<T>::kBytes)) {
      offer<4>(request, shape, search);
    }
    return {};
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return config.channels == 1 ? make<1>(request, config) : make<4>(request, config);
  }

 private:
  template <int Channels>
  static void offer(const Request& request, const Correlation& shape, Search<Config>& search) {
    using Params = ShortRowsParams<T, Channels>;
    using Costs = ShortRowsCosts;
    const Problem& problem = request.problem;
    const double threads = static_cast<double>(shape.images) * Params::lines_of(shape.rows) * shape.columns.outputs *
                           stored_channels_of(problem) / Channels;
    if (threads > (1 << 30) || !Params::Epilogue::takes(problem, Params::line_step(shape))) return;
    const int taps =
        shape.fan_in * round_up(ceil_div(shape.columns.taps, TapSteps(shape.columns).taps), Params::kTapsInFlight);
    const double instructions = threads * (Costs::kPerThread + Costs::kPerChannel * Channels + Costs::kPerTap * taps);
    search.offer({Channels, static_cast<unsigned>(ceil_div(static_cast<int>(threads), kShortRowsThreads))},
                 {kLaunchSeconds + seconds_for(request.device, instructions, nominal_bytes(problem)),
                  2 * threads * Params::kRows * Channels * taps, Accumulation::on_ordinary_cores(taps)});
  }

  template <int Channels>
  static std::shared_ptr<const Kernel> make(const Request& request, const Config& config) {
    return make_kernel<Launcher<ShortRowsParams<T, Channels>, Functor>>(
        short_rows_kernel<T, Channels, Functor>, Correlation(request.problem),
        LaunchShape{dim3(config.blocks), kShortRowsThreads});
  }
};

CONVOY_END_PER_FILE
