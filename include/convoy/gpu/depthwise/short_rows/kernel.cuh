// The forward pass and the data gradient for filters of one row, where no two rows of the image share an input: 1 x 1
// filters, and small 1-D problems, whose time is mostly latency. A thread takes one column of several rows, and reads
// its inputs and weights straight from global memory.
//
//   warps           8, all alike
//   barriers        none
//   shared memory   none
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/line_epilogue.cuh"
#include "convoy/gpu/depthwise/correlation.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

inline constexpr int kShortRowsThreads = 256;

/// A thread has one channel or, if the multiplier is 1, a piece of 4.
template <class T, int Channels>
struct ShortRowsParams {
  using Plan = Correlation;
  static constexpr int kRows = Channels == 1 ? 8 : 4;
  static constexpr int kTapsInFlight = Channels == 1 ? 2 : 1;
  using Epilogue = LineEpilogue<T, kRows, Channels, Channels == 1 ? Outputs::any : Outputs::native>;

  Correlation shape;
  bool channels_last;
  Divisor inner, outer, lines, fan_out;
  Upsampling row_inputs, column_inputs;
  TapSteps steps;
  const T* x;
  Addressing addressing;
  Decoder<T> decode;
  FilterReader<T> filter;
  Epilogue epilogue;

  ShortRowsParams(const Correlation& correlation, const Problem& problem, const Arguments& args)
      : shape(correlation),
        channels_last(has_channels_last(problem.y)),
        inner(channels_last ? stored_channels_of(problem) / Channels : shape.columns.outputs),
        outer(channels_last ? shape.columns.outputs : stored_channels_of(problem) / Channels),
        lines(lines_of(shape.rows)),
        fan_out(shape.fan_out),
        row_inputs(shape.rows),
        column_inputs(shape.columns),
        steps(shape.columns),
        x(static_cast<const T*>(args.x)),
        addressing(shape.addressing_for(problem.x)),
        decode(problem.x),
        filter(problem, args),
        epilogue(problem, args, line_step(shape)) {}

  /// Under upsampling, a thread's rows are those of one phase.
  static LineStep line_step(const Correlation& shape) { return shape.step_down(shape.rows.up); }
  static int lines_of(const Axis& rows) { return ceil_div(rows.outputs, kRows * rows.up) * rows.up; }
};

/// Adds the taps from `tap` on that are in flight together. The first of them meets `column`, and `inside` has a bit
/// for each of the rows that is not padding.
template <class T, int Channels, int Values>
CONVOY_DEVICE void add_taps(const ShortRowsParams<T, Channels>& p, const T* row, unsigned inside, int filter, int tap,
                            int column, Accumulator<T> (&accumulators)[Values]) {
  constexpr int kTaps = ShortRowsParams<T, Channels>::kTapsInFlight;
  constexpr int kBytes = Channels * Traits<T>::kBytes;
  const Axis& columns = p.shape.columns;
  const auto row_bytes = static_cast<int>(p.shape.rows.down * p.addressing.row * Traits<T>::kBytes);
  Accumulator<T> weights[kTaps][Channels] = {};
  Words<ceil_div(kBytes, 4)> inputs[kTaps][Values / Channels];
#pragma unroll
  for (int j = 0; j < kTaps; ++j, tap += p.steps.taps, column += p.steps.inputs) {
    const bool exists = tap < columns.taps && static_cast<unsigned>(column) < static_cast<unsigned>(columns.inputs);
    const auto* const from = reinterpret_cast<const char*>(row + column * p.addressing.column);
#pragma unroll
    for (int c = 0; c < Channels; ++c) {
      if (exists) weights[j][c] = p.filter.weight(filter + c, 0, tap);
    }
#pragma unroll
    for (int i = 0; i < Values / Channels; ++i) {
      inputs[j][i] = {{Traits<T>::kIsInteger ? p.decode.padding : 0}};
      if (exists && (inside >> i & 1) != 0) inputs[j][i] = load_constant_piece<kBytes>(advance(from, i, row_bytes));
    }
  }
#pragma unroll
  for (int i = 0; i < kTaps * Values; ++i) {
    const float input = p.decode(inputs[i / Values][i % Values / Channels], i % Channels);
    accumulators[i % Values] += weights[i / Values][i % Channels] * static_cast<Accumulator<T>>(input);
  }
}

template <class T, int Channels, class Functor>
__global__ void __launch_bounds__(kShortRowsThreads, 4)
    short_rows_kernel(const __grid_constant__ ShortRowsParams<T, Channels> p, const Functor functor) {
  using Params = ShortRowsParams<T, Channels>;
  const Axis& rows = p.shape.rows;
  const Axis& columns = p.shape.columns;
  const Quotient inner = p.inner.divide(static_cast<int>(blockIdx.x * kShortRowsThreads + threadIdx.x));
  const Quotient outer = p.outer.divide(inner.quotient);
  const auto [image, line_index] = p.lines.divide(outer.quotient);
  if (image >= p.shape.images) return;
  const auto [band, phase] = p.row_inputs.up.divide(line_index);
  const int row = band * Params::kRows * rows.up + phase;
  const int channel = (p.channels_last ? inner.remainder : outer.remainder) * Channels;
  const int column = p.channels_last ? outer.remainder : inner.remainder;

  const auto affine = p.epilogue.affine_of(channel);
  const Quotient top = p.row_inputs.input_at(row * rows.down - rows.pad);
  unsigned present = 0, inside = 0;
#pragma unroll
  for (int i = 0; i < Params::kRows; ++i) {
    if (row + i * rows.up < rows.outputs) present |= 1U << i;
    if (static_cast<unsigned>(top.quotient + i * rows.down) < static_cast<unsigned>(rows.inputs)) inside |= 1U << i;
  }
  const int start = column * columns.down - columns.pad;
  const int first_tap = p.column_inputs.first_tap(columns, start);
  const int first_input = p.column_inputs.input_at(start + first_tap * columns.dilation).quotient;
  const int group = p.fan_out.divide(channel).quotient;
  Accumulator<T> accumulators[Params::kRows * Channels] = {};
#pragma unroll 1
  for (int source = 0; source < p.shape.fan_in && group < p.shape.groups && top.remainder == 0; ++source) {
    const T* const first = p.x + p.addressing.offset({image, group * p.shape.fan_in + source, top.quotient, 0});
#pragma unroll 1
    for (int tap = first_tap, input = first_input; tap < columns.taps;
         tap += Params::kTapsInFlight * p.steps.taps, input += Params::kTapsInFlight * p.steps.inputs) {
      add_taps(p, first, inside, channel * p.shape.fan_in + source, tap, input, accumulators);
    }
  }
  p.epilogue.finish(accumulators, affine, p.shape.line_at(p.epilogue, image, channel, row, column, present), functor);
}

CONVOY_END_PER_FILE
