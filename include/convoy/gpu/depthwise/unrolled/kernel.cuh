// Depthwise layers in NHWC that are too short to pay for a pipeline's start. A thread computes a few channels of a few
// pixels along a row, with no loop: all its inputs and weights are in flight together, and the L1 cache serves the
// inputs that it shares with its neighbours.
//
//   warps           4, all alike
//   barriers        none
//   shared memory   none
#pragma once

#include <cstdint>

#include "convoy/gpu/depthwise/launch.cuh"
#include "convoy/gpu/depthwise/unrolled/line.cuh"
#include "convoy/gpu/depthwise/unrolled/source.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

inline constexpr int kUnrolledThreads = 128;

/// Threads count through a band's pieces of channels, then through a run of lines, then the bands, then the runs. Lines
/// count down the rows first, so a run shares most of its inputs. A band is narrow because each lane's weights lie in
/// another cache line.
struct UnrolledWalk : BandsOfLines {
  static constexpr int kMostBandPieces = 16, kRunLines = 32;

  UnrolledWalk(const Correlation& correlation, int piece_channels, int line_pixels)
      : BandsOfLines(correlation, piece_channels, line_pixels, kMostBandPieces) {}

  [[nodiscard]] std::int64_t threads() const {
    return round_up(std::int64_t{lines}, kRunLines) * bands.value() * band_pieces.value();
  }
};

template <class Line>
struct UnrolledParams {
  using Plan = UnrolledWalk;
  using T = typename Line::Element;
  using Epilogue = LineEpilogue<T, Line::kPixels, Line::kChannels, Outputs::native>;

  Divisor band_pieces, bands, rows, row_lines;
  int images, channels;
  unsigned output_width;
  LineSource source;
  const char* w;
  InputBytes bytes;
  Epilogue epilogue;

  UnrolledParams(const UnrolledWalk& walk, const Problem& problem, const Arguments& args)
      : band_pieces(walk.band_pieces),
        bands(walk.bands),
        rows(walk.rows),
        row_lines(walk.row_lines),
        images(walk.shape.images),
        channels(walk.shape.groups),
        output_width(static_cast<unsigned>(walk.shape.columns.outputs)),
        source(walk.shape, {problem.x, args.x}, problem.conv.flips_filter() != (problem.pass == Pass::backward_data)),
        w(static_cast<const char*>(args.w)),
        bytes(problem.x),
        epilogue(problem, args, {0, 0, source.direction}) {}
};

template <class Line, class Functor>
__global__ void __launch_bounds__(kUnrolledThreads)
    unrolled_kernel(const __grid_constant__ UnrolledParams<Line> p, const Functor functor) {
  using T = typename Line::Element;
  constexpr int kChannels = Line::kChannels, kPixels = Line::kPixels;
  constexpr unsigned kRunLines = UnrolledWalk::kRunLines;
  const auto [slot, piece] = p.band_pieces.divide(static_cast<int>(blockIdx.x * kUnrolledThreads + threadIdx.x));
  const auto [run, band] = p.bands.divide(static_cast<int>(slot / kRunLines));
  const auto [strip, row] = p.rows.divide(static_cast<int>(run * kRunLines + slot % kRunLines));
  const auto [image, line] = p.row_lines.divide(strip);
  const int channel = (band * p.band_pieces.value() + piece) * kChannels;
  if (image >= p.images || channel >= p.channels) return;
  const int column = line * kPixels + (p.source.direction < 0 ? kPixels - 1 : 0);

  Line operands;
  p.source.template load<Line>(operands.inputs, image, channel, row, column,
                               Traits<T>::kIsInteger ? p.bytes.padding : 0);
  const char* const filters = advance(p.w, channel, Line::kTaps * Traits<T>::kBytes);
#pragma unroll
  for (int i = 0; i < Line::kTaps; ++i)
    operands.weights[i] = load_constant_words<Line::kPieceWords>(filters + i * Line::kPieceBytes);
  const auto affine = p.epilogue.affine_of(channel);

  Accumulator<T> sums[kPixels * kChannels] = {};
  operands.multiply(sums, p.bytes);

  unsigned present = 0;
#pragma unroll
  for (int pixel = 0; pixel < kPixels; ++pixel)
    present |= static_cast<unsigned>(column + pixel * p.source.direction) < p.output_width ? 1U << pixel : 0;
  p.epilogue.finish(sums, affine,
                    {image, channel, row, column, present, p.epilogue.address_of(image, channel, row, column)},
                    functor);
}

CONVOY_END_PER_FILE
