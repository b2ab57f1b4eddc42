// The forward pass and the data gradient of small 1-D problems, whose time is mostly latency. A thread takes one output
// of several images, and reads its inputs and weights straight from global memory: nothing waits for a barrier.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/depthwise/line_epilogue.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

template <class T>
struct ShortRowsParams {
  static constexpr int kThreads = 256;
  static constexpr int kImages = 8;
  static constexpr int kTapsInFlight = 2;
  static constexpr LineStep kLineStep{1, 0, 0};
  using Epilogue = LineEpilogue<T, kImages, 1, false>;

  Correlation shape;
  bool channels_last;
  Divisor inner, outer, fan_out;
  Upsampling inputs;
  TapSteps steps;
  const T* x;
  Addressing addressing;
  Decoder<T> decode;
  FilterReader<T> filter;
  Epilogue epilogue;

  ShortRowsParams(const Problem& problem, const Arguments& args)
      : shape(problem),
        channels_last(has_channels_last(problem.y)),
        inner(channels_last ? round_up(problem.y.shape.c(), problem.y.lanes) : shape.columns.outputs),
        outer(channels_last ? shape.columns.outputs : round_up(problem.y.shape.c(), problem.y.lanes)),
        fan_out(shape.fan_out),
        inputs(shape.columns),
        steps(shape.columns),
        x(static_cast<const T*>(args.x)),
        addressing(addressing_of(problem.x)),
        decode(problem.x),
        filter(problem, args),
        epilogue(problem, args, kLineStep) {}

  static std::int64_t threads_for(const Problem& problem) {
    const Shape2d& y = problem.y.shape;
    return saturating_mul(ceil_div(y.n(), kImages) * y.w(), round_up(y.c(), problem.y.lanes));
  }
};

/// Adds the taps from `tap` on that are in flight together. The first of them meets `column`.
template <class T, int Images>
CONVOY_DEVICE void add_taps(const ShortRowsParams<T>& p, const T* row, int images, int filter, int tap, int column,
                            Accumulator<T> (&sums)[Images]) {
  constexpr int kTaps = ShortRowsParams<T>::kTapsInFlight;
  const Axis& columns = p.shape.columns;
  const auto image_bytes = static_cast<int>(p.addressing.outer * sizeof(T));
  Accumulator<T> weights[kTaps] = {};
  Words<1> inputs[kTaps][Images];
#pragma unroll
  for (int j = 0; j < kTaps; ++j, tap += p.steps.taps, column += p.steps.inputs) {
    const bool exists = tap < columns.taps && static_cast<unsigned>(column) < static_cast<unsigned>(columns.inputs);
    const auto* const from = reinterpret_cast<const char*>(row + column * p.addressing.column);
    if (exists) weights[j] = p.filter.weight(filter, 0, tap);
#pragma unroll
    for (int i = 0; i < Images; ++i)
      inputs[j][i][0] = exists && i < images ? load_constant_bits<sizeof(T)>(advance(from, i, image_bytes)) : 0;
  }
#pragma unroll
  for (int i = 0; i < kTaps * Images; ++i)
    sums[i % Images] += weights[i / Images] * static_cast<Accumulator<T>>(p.decode(inputs[i / Images][i % Images], 0));
}

template <class T, class Functor>
__global__ void __launch_bounds__(ShortRowsParams<T>::kThreads, 4)
    short_rows_kernel(const __grid_constant__ ShortRowsParams<T> p, const Functor functor) {
  using Params = ShortRowsParams<T>;
  const Axis& columns = p.shape.columns;
  const Quotient inner = p.inner.divide(static_cast<int>(blockIdx.x * Params::kThreads + threadIdx.x));
  const Quotient outer = p.outer.divide(inner.quotient);
  const int channel = p.channels_last ? inner.remainder : outer.remainder;
  const int column = p.channels_last ? outer.remainder : inner.remainder;
  const int image = outer.quotient * Params::kImages;
  const int images = min(p.shape.images - image, Params::kImages);
  if (images <= 0) return;

  const auto affine = p.epilogue.affine_of(channel);
  const int start = column * columns.down - columns.pad;
  const int first_tap = p.inputs.first_tap(columns, start);
  const int first_input = p.inputs.input_at(start + first_tap * columns.dilation).quotient;
  const int group = p.fan_out.divide(channel).quotient;
  Accumulator<T> sums[Params::kImages] = {};
#pragma unroll 1
  for (int source = 0; source < p.shape.fan_in && group < p.shape.groups; ++source) {
    const T* const row = p.x + p.addressing.offset({image, group * p.shape.fan_in + source, 0, 0});
#pragma unroll 1
    for (int tap = first_tap, input = first_input; tap < columns.taps;
         tap += Params::kTapsInFlight * p.steps.taps, input += Params::kTapsInFlight * p.steps.inputs) {
      add_taps(p, row, images, channel * p.shape.fan_in + source, tap, input, sums);
    }
  }
  const Line line{image, channel, 0, column, (1U << images) - 1, p.epilogue.address_of(image, channel, 0, column)};
  p.epilogue.finish(sums, affine, line, functor);
}

template <class T, class Functor, Pass P>
class CONVOY_LOCAL ShortRows final : public Algorithm {
  using Params = ShortRowsParams<T>;

 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("depthwise_short_rows", Role::tuned, P);
  }

  Result<Estimate> estimate(const Request& request) const override {
    const Problem& problem = request.problem;
    CONVOY_TRY(check_fits_family(problem));
    const Correlation shape = Correlation(problem).with_images_as_rows();
    if (!shape.images_as_rows) return unsupported("it is not 1-D");
    const auto threads = static_cast<double>(Params::threads_for(problem));
    if (threads > (1 << 30) || addressing_of(problem.x).outer > INT32_MAX / 4 ||
        !Params::Epilogue::can_step(problem.y, Params::kLineStep)) {
      return unsupported("it has over 2^33 outputs, or images over 2^29 elements apart");
    }
    const int taps =
        shape.fan_in * round_up(ceil_div(shape.columns.taps, TapSteps(shape.columns).taps), Params::kTapsInFlight);
    const double instructions = threads * (170 + 60.0 * taps);
    return Estimate{kLaunchSeconds + seconds_for(request.device, instructions, nominal_bytes(problem)),
                    2 * threads * Params::kImages * taps, make_kernel<Loaded>()};
  }

 private:
  struct Loaded final : Kernel {
    decltype(&short_rows_kernel<T, Functor>) kernel = short_rows_kernel<T, Functor>;

    Status load(const Device& device) const override { return load_kernel(kernel, device); }

    Status launch(const Call& call) const override {
      const auto blocks = static_cast<unsigned>(ceil_div(Params::threads_for(call.problem), Params::kThreads));
      return launch_kernel(kernel, {dim3(blocks), Params::kThreads}, call.stream, {call.problem, call.args},
                           functor_of<Functor>(call.problem));
    }
  };
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
