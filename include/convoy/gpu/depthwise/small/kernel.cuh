// Depthwise layers so small that their time is the launch, one trip to memory, and the first use of each instruction.
// So both kernels are as short as they can be: they share nothing between threads' windows, and have all of a thread's
// loads in flight together. A tap in the padding reads the nearest pixel and is then left out, which needs no branch.
//
//                   forward and data gradient      filter gradient
//   warps           8; a thread has one output     32, which share the pixels of one tap of 8 filters
//   barriers        none                           one
//   shared memory   none                           each warp's sums
#pragma once

#include <cstdint>

#include "convoy/gpu/depthwise/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// The input that one tap of one output meets along an axis, or else the nearest one.
struct NearestInput {
  int index;
  bool exists;

  CONVOY_DEVICE NearestInput(const Axis& axis, int output, int tap) {
    const int position = output * axis.down + tap * axis.dilation - axis.pad;
    index = max(min(position, axis.inputs - 1), 0);
    exists = index == position && tap < axis.taps;
  }
};

/// An array without lanes whose offsets fit an int, which halves the instructions for an address.
template <class T>
struct SmallArray {
  const T* data;
  int outer, channel, row, column;

  SmallArray(const void* first, const Addressing& at)
      : data(static_cast<const T*>(first)),
        outer(static_cast<int>(at.outer)),
        channel(static_cast<int>(at.channel)),
        row(static_cast<int>(at.row)),
        column(static_cast<int>(at.column)) {}

  CONVOY_DEVICE T operator()(int n, int c, int h, int w) const {
    const int offset = n * outer + c * channel + h * row + w * column;
    const char* const address = advance(reinterpret_cast<const char*>(data), offset, sizeof(T));
    return element_of<T>(load_constant_piece<sizeof(T)>(address), 0);
  }
};

template <class T>
struct SmallParams {
  using Plan = Correlation;
  using Epilogue = LineEpilogue<T, 1, 1, Outputs::native>;
  static constexpr int kThreads = 256;

  bool channels_last;
  Divisor inner, middle, outer;  ///< Threads follow the order in which y lies.
  Correlation shape;
  SmallArray<T> x, w;
  DataType x_type;
  int x_zero_point;
  FilterAccessor filter;
  Epilogue epilogue;

  SmallParams(const Correlation& correlation, const Problem& problem, const Arguments& args)
      : SmallParams(correlation, problem, args, FilterReader<T>(problem, args).accessor()) {}

 private:
  SmallParams(const Correlation& correlation, const Problem& problem, const Arguments& args, const FilterAccessor& taps)
      : channels_last(has_channels_last(problem.y)),
        inner(channels_last ? correlation.groups : correlation.columns.outputs),
        middle(channels_last ? correlation.columns.outputs : correlation.rows.outputs),
        outer(channels_last ? correlation.rows.outputs : correlation.groups),
        shape(correlation),
        x(args.x, shape.addressing_for(problem.x)),
        w(static_cast<const T*>(taps.data) + taps.origin, taps.addressing),
        x_type(problem.x.type),
        x_zero_point(problem.x.quantization.zero_point),
        filter(taps),
        epilogue(problem, args, {}) {}
};

/// For filters of up to Side x Side taps.
template <class T, int Side, class Functor>
__global__ void __launch_bounds__(SmallParams<T>::kThreads)
    small_kernel(const __grid_constant__ SmallParams<T> p, const Functor functor) {
  const Axis& rows = p.shape.rows;
  const Axis& columns = p.shape.columns;
  const Quotient inner = p.inner.divide(static_cast<int>(blockIdx.x * SmallParams<T>::kThreads + threadIdx.x));
  const Quotient middle = p.middle.divide(inner.quotient);
  const auto [image, outer] = p.outer.divide(middle.quotient);
  if (image >= p.shape.images) return;
  const int channel = p.channels_last ? inner.remainder : outer;
  const int row = p.channels_last ? outer : middle.remainder;
  const int column = p.channels_last ? middle.remainder : inner.remainder;

  T inputs[Side * Side], weights[Side * Side];
#pragma unroll
  for (int i = 0; i < Side * Side; ++i) {
    const int r = i / Side, s = i % Side;
    inputs[i] = p.x(image, channel, NearestInput(rows, row, r).index, NearestInput(columns, column, s).index);
    weights[i] = p.w(channel, 0, min(r, rows.taps - 1), min(s, columns.taps - 1));
  }
  const auto affine = p.epilogue.affine_of(channel);
  const int w_zero_point = Traits<T>::kIsInteger ? p.filter.zero_point_of(channel) : 0;
  Accumulator<T> sum[1] = {};
#pragma unroll
  for (int i = 0; i < Side * Side; ++i) {
    const bool exists = NearestInput(rows, row, i / Side).exists && NearestInput(columns, column, i % Side).exists;
    const Accumulator<T> input = load_factor<T>(inputs, i, p.x_type, p.x_zero_point);
    const Accumulator<T> weight = load_factor<T>(weights, i, p.filter.type, w_zero_point);
    sum[0] = exists ? sum[0] + input * weight : sum[0];
  }
  p.epilogue.finish(sum, affine, p.shape.line_at(p.epilogue, image, channel, row, column, 1), functor);
}

template <class T>
struct SmallGradientParams {
  using Plan = Correlation;
  static constexpr int kThreads = kWarpSize * kWarpSize;
  static constexpr int kFilters = 8;
  static constexpr int kPixelsInFlight = 2;
  static constexpr int kPixelsAtOnce = kThreads / kFilters * kPixelsInFlight;

  Divisor columns, rows, row_taps;
  int pixels;
  Correlation shape;
  SmallArray<T> x, dy;
  GradientSink sink;

  SmallGradientParams(const Correlation& correlation, const Problem& problem, const Arguments& args)
      : columns(correlation.columns.outputs),
        rows(correlation.rows.outputs),
        row_taps(correlation.columns.taps),
        pixels(correlation.images * rows.value() * columns.value()),
        shape(correlation),
        x(args.x, shape.addressing_for(problem.x)),
        dy(args.dy, shape.addressing_for(problem.y)),
        sink(problem, args, 1) {}
};

/// The blocks of the tap after the last sum the bias's gradient.
template <class T>
__global__ void __launch_bounds__(SmallGradientParams<T>::kThreads)
    small_gradient_kernel(const __grid_constant__ SmallGradientParams<T> p) {
  using Params = SmallGradientParams<T>;
  constexpr int kFilters = Params::kFilters;
  __shared__ float warp_sums[kFilters][kWarpSize + 1];
  const int first_filter = static_cast<int>(blockIdx.x) * kFilters, tap = static_cast<int>(blockIdx.y);
  const int filter = min(first_filter + thread_index() % kFilters, p.shape.groups - 1);
  const auto [r, s] = p.row_taps.divide(tap);
  const bool is_bias = r == p.shape.rows.taps;
  float sum = 0;
#pragma unroll 1
  for (int first = thread_index() / kFilters; first < p.pixels; first += Params::kPixelsAtOnce) {
#pragma unroll
    for (int i = 0; i < Params::kPixelsInFlight; ++i) {
      const int pixel = first + i * (Params::kThreads / kFilters);
      const auto [line, column] = p.columns.divide(min(pixel, p.pixels - 1));
      const auto [n, row] = p.rows.divide(line);
      const NearestInput h(p.shape.rows, row, r), w(p.shape.columns, column, s);
      const float input = to_float(p.x(n, filter, h.index, w.index)), gradient = to_float(p.dy(n, filter, row, column));
      const bool counts = pixel < p.pixels && (is_bias || (h.exists && w.exists));
      sum = counts ? fmaf(is_bias ? 1 : input, gradient, sum) : sum;
    }
  }
  const auto add_lanes_from = [&](int first_bit) {
#pragma unroll
    for (int bit = first_bit; bit < kWarpSize; bit *= 2) sum += __shfl_xor_sync(kAllLanes, sum, bit);
  };
  const int warp = thread_index() / kWarpSize;
  add_lanes_from(kFilters);
  if (lane_index() < kFilters) warp_sums[lane_index()][warp] = sum;
  __syncthreads();
  if (warp >= kFilters) return;
  sum = warp_sums[warp][lane_index()];
  add_lanes_from(1);
  if (lane_index() == 0) p.sink.put(0, first_filter + warp, tap, sum);
}

CONVOY_END_PER_FILE
