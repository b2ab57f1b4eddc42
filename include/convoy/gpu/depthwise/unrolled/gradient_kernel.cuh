// The filter gradient of the same short layers. A block has a band of channels and a run of lines. A thread keeps the
// sums of a few channels, and has all of one line's operands in flight at a time.
//
//   warps           8, all alike
//   barriers        one of the whole block, once the accumulators are in shared memory
//   shared memory   the accumulators
#pragma once

#include "convoy/gpu/depthwise/launch.cuh"
#include "convoy/gpu/depthwise/unrolled/line.cuh"
#include "convoy/gpu/depthwise/unrolled/source.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// Threads count through a band's pieces of channels and then through the workers, which take neighbouring lines. Lines
/// count down the rows first, so that the L1 cache serves the inputs that workers share.
struct UnrolledGradientWalk : BandsOfLines {
  static constexpr int kThreads = 256;

  int workers = kThreads / band_pieces.value();
  int rounds = 1, splits = 1;

  using BandsOfLines::BandsOfLines;

  void split(int most_splits) {
    rounds = ceil_div(ceil_div(lines, workers), most_splits);
    splits = ceil_div(lines, rounds * workers);
  }

  [[nodiscard]] int blocks() const { return bands.value() * splits; }
};

template <class Line>
struct UnrolledGradientParams {
  using Plan = UnrolledGradientWalk;
  static constexpr int kAccumulators = (Line::kTaps + 1) * Line::kChannels;  ///< The bias counts as one more tap.
  static constexpr int kStagedPitch = Plan::kThreads + 1;
  static constexpr int kSharedBytes = kAccumulators * kStagedPitch * int{sizeof(float)};
  static constexpr int kResidentBlocks = Traits<typename Line::Element>::kIsFp32 ? 1 : 2;

  Divisor bands, band_pieces, band_filters, rows, row_lines;
  int workers, lines, rounds, channels, output_width;
  LineSource source;
  PixelGrid dy;
  GradientSink sink;

  UnrolledGradientParams(const Plan& walk, const Problem& problem, const Arguments& args)
      : bands(walk.bands),
        band_pieces(walk.band_pieces),
        band_filters(walk.band_pieces.value() * Line::kChannels),
        rows(walk.rows),
        row_lines(walk.row_lines),
        workers(walk.workers),
        lines(walk.lines),
        rounds(walk.rounds),
        channels(walk.shape.groups),
        output_width(walk.shape.columns.outputs),
        source(walk.shape, {problem.x, args.x}, false),
        dy(problem.y, args.dy),
        sink(problem, args, walk.splits) {}
};

/// Adds one line's products to `sums`, which has the channels innermost.
template <class Line>
CONVOY_DEVICE void add_line(const UnrolledGradientParams<Line>& p, int line, int channel, float* sums) {
  using T = typename Line::Element;
  constexpr int kSide = Line::kSide, kChannels = Line::kChannels, kPixels = Line::kPixels;
  const auto [strip, row] = p.rows.divide(line);
  const auto [image, across] = p.row_lines.divide(strip);
  const int column = across * kPixels;

  typename Line::Inputs inputs;
  p.source.template load<Line>(inputs, image, channel, row, column);
  typename Line::Piece dy[kPixels];
  const char* const first =
      as_base(advance(p.dy.top_of(image, column, channel * Traits<T>::kBytes), row, p.dy.row_bytes));
#pragma unroll
  for (int pixel = 0; pixel < kPixels; ++pixel)
    dy[pixel] = load_if<Line::kPieceWords>(column + pixel < p.output_width, advance(first, pixel, p.dy.column_bytes));

#pragma unroll
  for (int pixel = 0; pixel < kPixels; ++pixel) {
    // The zeros of a missing pixel would carry an infinity or a NaN in x to taps that never meet it.
    if (pixel > 0 && column + pixel >= p.output_width) break;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const float gradient = float_of<T>(dy[pixel], c);
#pragma unroll
      for (int tap = 0; tap < Line::kTaps; ++tap) {
        const float input = float_of<T>(inputs[tap / kSide][pixel * Line::kStride + tap % kSide], c);
        sums[tap * kChannels + c] = fmaf(input, gradient, sums[tap * kChannels + c]);
      }
      sums[Line::kTaps * kChannels + c] += gradient;
    }
  }
}

template <class Line>
__global__ void __launch_bounds__(UnrolledGradientWalk::kThreads, UnrolledGradientParams<Line>::kResidentBlocks)
    unrolled_gradient_kernel(const __grid_constant__ UnrolledGradientParams<Line> p) {
  using Params = UnrolledGradientParams<Line>;
  constexpr int kChannels = Line::kChannels;
  const auto [split, band] = p.bands.divide(static_cast<int>(blockIdx.x));
  const auto [worker, piece] = p.band_pieces.divide(thread_index());
  const int first_filter = band * p.band_filters.value(), channel = first_filter + piece * kChannels;
  const int first_line = split * p.rounds * p.workers;
  const int end = worker < p.workers && channel < p.channels ? min(first_line + p.rounds * p.workers, p.lines) : 0;

  float sums[Params::kAccumulators] = {};
#pragma unroll 1
  for (int line = first_line + worker; line < end; line += p.workers) add_line(p, line, channel, sums);

  auto* const staged = reinterpret_cast<float*>(shared_memory());
#pragma unroll
  for (int i = 0; i < Params::kAccumulators; ++i) staged[i * Params::kStagedPitch + threadIdx.x] = sums[i];
  __syncthreads();
  p.sink.put_each(split, first_filter, p.band_filters, [&](int tap, int filter) {
    const float* const from =
        staged + (tap * kChannels + filter % kChannels) * Params::kStagedPitch + filter / kChannels;
    return sum_over_workers(from, p.workers, p.band_pieces.value());
  });
}

CONVOY_END_PER_FILE
