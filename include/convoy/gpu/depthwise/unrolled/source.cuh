// The lines of outputs that the unrolled kernels work on, and the inputs under each.
#pragma once

#include <cstdint>

#include "convoy/gpu/depthwise/correlation.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// The output, cut into lines of pixels and into bands that have the same number of pieces of channels.
struct BandsOfLines {
  Correlation shape;
  Divisor bands, band_pieces, rows, row_lines;
  int lines;

  BandsOfLines(const Correlation& correlation, int piece_channels, int line_pixels, int most_band_pieces)
      : shape(correlation),
        bands(ceil_div(shape.groups, piece_channels * most_band_pieces)),
        band_pieces(ceil_div(shape.groups, piece_channels * bands.value())),
        rows(shape.rows.outputs),
        row_lines(ceil_div(shape.columns.outputs, line_pixels)),
        lines(shape.images * row_lines.value() * rows.value()) {}
};

/// The pixels of an NHWC tensor that spans few enough bytes for offsets to be ints.
struct PixelGrid {
  const char* data;
  int image_bytes, row_bytes, column_bytes;

  PixelGrid(const TensorDesc& tensor, const void* start) : data(static_cast<const char*>(start)) {
    const Addressing at = addressing_of(tensor);
    image_bytes = static_cast<int>(at.outer * size_of(tensor.type));
    row_bytes = static_cast<int>(at.row * size_of(tensor.type));
    column_bytes = static_cast<int>(at.column * size_of(tensor.type));
  }

  /// Where a column meets the first row.
  [[nodiscard]] CONVOY_DEVICE const char* top_of(int image, int column, int channel_bytes) const {
    return advance(advance(data + channel_bytes, image, image_bytes), column, column_bytes);
  }
};

/// A reversed filter is read as it lies, and the thread walks its inputs and outputs backwards instead.
struct LineSource {
  int direction;
  unsigned height, width;
  int row_stride, row_step, first_row, first_column;  ///< The last two are those of the first output's first tap.
  PixelGrid x;

  LineSource(const Correlation& shape, const PixelGrid& input, bool is_reversed)
      : direction(is_reversed ? -1 : 1),
        height(static_cast<unsigned>(shape.rows.inputs)),
        width(static_cast<unsigned>(shape.columns.inputs)),
        row_stride(shape.rows.down),
        row_step(direction * shape.rows.dilation),
        first_row((is_reversed ? shape.rows.reach() : 0) - shape.rows.pad),
        first_column((is_reversed ? shape.columns.reach() : 0) - shape.columns.pad),
        x(input) {}

  /// `row` and `column` are those of the line's first output. `padding` is a word of real zeros, as stored.
  template <class Line>
  CONVOY_DEVICE void load(typename Line::Inputs& inputs, int image, int channel, int row, int column,
                          std::uint32_t padding = 0) const {
    const int left = column * Line::kStride + first_column;
    const char* const top = x.top_of(image, left, channel * Traits<typename Line::Element>::kBytes);
#pragma unroll
    for (int r = 0; r < Line::kSide; ++r) {
      const int input_row = row * row_stride + first_row + r * row_step;
      const char* const first = as_base(advance(top, input_row, x.row_bytes));
#pragma unroll
      for (int j = 0; j < Line::kColumns; ++j) {
        const bool is_inside =
            static_cast<unsigned>(input_row) < height && static_cast<unsigned>(left + j * direction) < width;
        inputs[r][j] = load_if<Line::kPieceWords>(is_inside, advance(first, j * direction, x.column_bytes), padding);
      }
    }
  }
};

CONVOY_END_PER_FILE
