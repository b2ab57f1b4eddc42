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

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

inline constexpr int kUnrolledThreads = 128;

/// Threads count through a band's pieces of channels, then through a run of lines, then the bands, then the runs. Lines
/// count down the rows first, so a run shares most of its inputs. A band is narrow because each lane's weights lie in
/// another cache line.
struct UnrolledWalk {
  static constexpr int kMostBandPieces = 16, kRunLines = 32;

  Correlation shape;
  Divisor bands, band_pieces, rows, row_lines;

  UnrolledWalk(const Correlation& correlation, int piece_channels, int line_pixels)
      : shape(correlation),
        bands(ceil_div(shape.groups, piece_channels * kMostBandPieces)),
        band_pieces(ceil_div(shape.groups, piece_channels * bands.value())),
        rows(shape.rows.outputs),
        row_lines(ceil_div(shape.columns.outputs, line_pixels)) {}

  [[nodiscard]] std::int64_t threads() const {
    const std::int64_t lines = std::int64_t{shape.images} * row_lines.value() * rows.value();
    return round_up(lines, kRunLines) * bands.value() * band_pieces.value();
  }
};

/// A reversed filter is read as it lies, and the thread walks its inputs and outputs backwards instead.
template <class Line>
struct UnrolledParams {
  using Plan = UnrolledWalk;
  using T = typename Line::Element;
  using Epilogue = LineEpilogue<T, Line::kPixels, Line::kChannels, Outputs::native>;

  Divisor band_pieces, bands, rows, row_lines;
  int images, channels, direction;
  unsigned height, width, output_width;
  int row_stride, row_step, first_row, first_column;  ///< The last two are those of the first output's first tap.
  int image_bytes, row_bytes, column_bytes;
  const char* x;
  const char* w;
  InputBytes bytes;
  Epilogue epilogue;

  UnrolledParams(const UnrolledWalk& walk, const Problem& problem, const Arguments& args)
      : UnrolledParams(walk, problem, args, addressing_of(problem.x),
                       problem.conv.flips_filter() != (problem.pass == Pass::backward_data)) {}

 private:
  UnrolledParams(const UnrolledWalk& walk, const Problem& problem, const Arguments& args, const Addressing& at,
                 bool is_reversed)
      : band_pieces(walk.band_pieces),
        bands(walk.bands),
        rows(walk.rows),
        row_lines(walk.row_lines),
        images(walk.shape.images),
        channels(walk.shape.groups),
        direction(is_reversed ? -1 : 1),
        height(static_cast<unsigned>(walk.shape.rows.inputs)),
        width(static_cast<unsigned>(walk.shape.columns.inputs)),
        output_width(static_cast<unsigned>(walk.shape.columns.outputs)),
        row_stride(walk.shape.rows.down),
        row_step(direction * walk.shape.rows.dilation),
        first_row((is_reversed ? walk.shape.rows.reach() : 0) - walk.shape.rows.pad),
        first_column((is_reversed ? walk.shape.columns.reach() : 0) - walk.shape.columns.pad),
        image_bytes(static_cast<int>(at.outer * Traits<T>::kBytes)),
        row_bytes(static_cast<int>(at.row * Traits<T>::kBytes)),
        column_bytes(static_cast<int>(at.column * Traits<T>::kBytes)),
        x(static_cast<const char*>(args.x)),
        w(static_cast<const char*>(args.w)),
        bytes(problem.x),
        epilogue(problem, args, {0, 0, direction}) {}
};

template <class Line, class Functor>
__global__ void __launch_bounds__(kUnrolledThreads)
    unrolled_kernel(const __grid_constant__ UnrolledParams<Line> p, const Functor functor) {
  using T = typename Line::Element;
  constexpr int kSide = Line::kSide, kChannels = Line::kChannels, kPixels = Line::kPixels;
  constexpr unsigned kRunLines = UnrolledWalk::kRunLines;
  const auto [slot, piece] = p.band_pieces.divide(static_cast<int>(blockIdx.x * kUnrolledThreads + threadIdx.x));
  const auto [run, band] = p.bands.divide(static_cast<int>(slot / kRunLines));
  const auto [strip, row] = p.rows.divide(static_cast<int>(run * kRunLines + slot % kRunLines));
  const auto [image, line] = p.row_lines.divide(strip);
  const int channel = (band * p.band_pieces.value() + piece) * kChannels;
  if (image >= p.images || channel >= p.channels) return;
  const int column = line * kPixels + (p.direction < 0 ? kPixels - 1 : 0);

  Line operands;
  const int left = column * Line::kStride + p.first_column;
  const char* const start =
      advance(advance(p.x + channel * Traits<T>::kBytes, image, p.image_bytes), left, p.column_bytes);
#pragma unroll
  for (int r = 0; r < kSide; ++r) {
    const int input_row = row * p.row_stride + p.first_row + r * p.row_step;
    const char* const first = as_base(advance(start, input_row, p.row_bytes));
#pragma unroll
    for (int j = 0; j < Line::kColumns; ++j) {
      const bool is_inside =
          static_cast<unsigned>(input_row) < p.height && static_cast<unsigned>(left + j * p.direction) < p.width;
      operands.inputs[r][j] = load_if<Line::kPieceWords>(is_inside, advance(first, j * p.direction, p.column_bytes),
                                                         Traits<T>::kIsInteger ? p.bytes.padding : 0);
    }
  }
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
    present |= static_cast<unsigned>(column + pixel * p.direction) < p.output_width ? 1U << pixel : 0;
  p.epilogue.finish(sums, affine,
                    {image, channel, row, column, present, p.epilogue.address_of(image, channel, row, column)},
                    functor);
}

CONVOY_END_PER_FILE
