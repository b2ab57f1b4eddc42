// What the tiled kernels share: the tiles, the copy of a box of a tensor into shared memory, and the chains of taps.
//
// A thread works on a strip: 8 outputs of one column and channel. The strip's rows are spaced so that a chain of the
// filter's rows meets consecutive inputs, whatever the stride and dilation, and n taps then need only 7 + n loads.
// Everything else is a run-time value, so one kernel serves every filter, layout and multiplier.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/depthwise/correlation.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

inline constexpr int kTiledThreads = 256;
inline constexpr int kStripRows = 8;
inline constexpr int kMostLinks = 8;  ///< A longer chain is cut into lengths of this.

/// Calls body(n) with min(links, kMostLinks) as a constant.
template <int Links = 1, class Body>
CONVOY_DEVICE void with_links(int links, Body body) {
  if constexpr (Links < kMostLinks) {
    if (links > Links) return with_links<Links + 1>(links, body);
  }
  body(std::integral_constant<int, Links>{});
}

/// The filter's rows r, r + tap_step, r + 2 * tap_step ... form a chain.
struct Chains {
  int spacing;     ///< The distance between the rows of a strip.
  int input_step;  ///< The distance between their inputs, and between the inputs of a chain's taps.
  int tap_step, links;

  /// Without `reuse` every tap is a chain. That suits a dilation under which the image has few rows.
  Chains(const Axis& rows, bool reuse) {
    const int common = std::gcd(rows.down * rows.up, rows.dilation);
    spacing = reuse ? rows.up * rows.dilation / common : rows.up;
    input_step = spacing * rows.down / rows.up;
    tap_step = reuse ? std::min(rows.down * rows.up / common, rows.taps) : rows.taps;
    links = ceil_div(rows.taps, tap_step);
  }
};

/// What a box has to know of its tensor.
struct BoxedTensor {
  bool channels_last;
  int element_bytes;
  int piece_bytes = 0;  ///< The most that can be copied together, if that is at least 4.
  std::int64_t width;

  explicit BoxedTensor(const TensorDesc& tensor)
      : channels_last(has_channels_last(tensor)), element_bytes(size_of(tensor.type)), width(tensor.shape.w()) {
    for (int bytes = 4; bytes <= 16 && has_pieces(tensor, channels_last, bytes); bytes *= 2) piece_bytes = bytes;
  }
};

/// Part of a tensor in shared memory, in its own type and order, with the rows outermost. Padding takes no room.
struct Box {
  bool channels_last = false;
  int piece = 1;  ///< Elements that are copied together.
  int rows = 0, columns = 0, channels = 0;
  int pitch = 0, column_bytes = 0, channel_bytes = 0;
  int parallel_rows = 1;  ///< Rows that the block copies side by side.
  Divisor inner_pieces, row_pieces;

  Box() = default;

  /// The box is large enough for these extents. `columns` may start anywhere, and `channels` at a multiple of itself.
  Box(const BoxedTensor& tensor, int most_rows, int most_columns, int most_channels)
      : channels_last(tensor.channels_last), rows(most_rows), columns(most_columns), channels(most_channels) {
    const bool last = channels_last;
    const int size = tensor.element_bytes;
    const int bytes =
        last ? std::min(tensor.piece_bytes, alignment_of(std::uint64_t{1} * channels * size)) : tensor.piece_bytes;
    if (bytes >= 4) piece = bytes / size;
    if (!last) columns = round_up(columns + piece - 1, piece);
    columns = static_cast<int>(std::min<std::int64_t>(columns, tensor.width));
    column_bytes = last ? channels * size : size;
    channel_bytes = last ? size : columns * size;
    pitch = channels * columns * size;
    inner_pieces = Divisor((last ? channels : columns) / piece);
    row_pieces = Divisor(channels * columns / piece);
    parallel_rows = std::max(1, kTiledThreads / row_pieces.value());
  }

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t bytes() const { return round_up(std::int64_t{rows} * pitch + 4, 16); }
};

/// A box that has been filled.
template <class T>
struct BoxView {
  const char* start;
  int first_row, first_column;
  unsigned end;  ///< Where a real zero lies, after the last row.

  /// Offsets above and below the rows all land on the zero, so padding costs one instruction and no branch.
  [[nodiscard]] CONVOY_DEVICE const char* at(int offset) const {
    return start + min(static_cast<unsigned>(offset), end);
  }
};

template <class T>
class BoxSource {
 public:
  /// The tensor has its frames as rows.
  BoxSource(const TensorDesc& desc, const void* data, const Box& planned, const Correlation& shape, int frames = 1)
      : box(planned),
        decode(desc),
        data_(static_cast<const T*>(data)),
        addressing_(shape.addressing_for(desc)),
        rows_(shape.rows_of(desc) / frames),
        columns_(static_cast<int>(desc.shape.w())),
        channels_(static_cast<int>(desc.shape.c())) {}

  /// The block starts to copy what exists of a box. It has arrived after a wait and a barrier.
  CONVOY_DEVICE BoxView<T> fill(char* to, int image, int channel, int row, int column, int frame = 0) const {
    const int first_row = max(row, 0);
    const int rows = max(0, min(box.rows, rows_ - first_row));
    const int first_column = max(column, 0) & (box.channels_last ? -1 : -box.piece);
    if (threadIdx.x == 0) decode.store_zero(to + rows * box.pitch);
    const int bytes = box.piece * Traits<T>::kBytes;
    for (int i = thread_index(); i < box.row_pieces.value() * box.parallel_rows; i += kTiledThreads) {
      const int own_row = box.row_pieces.divide(i).quotient;
      const int piece = i - own_row * box.row_pieces.value();
      const auto [outer, inner] = box.inner_pieces.divide(piece);
      const int c = channel + (box.channels_last ? inner * box.piece : outer);
      const int w = first_column + (box.channels_last ? outer : inner * box.piece);
      if (c >= channels_ || w >= columns_) continue;
      const T* from = data_ + addressing_.offset({image, c, frame * rows_ + first_row + own_row, w});
      char* into = to + own_row * box.pitch + piece * bytes;
      const auto each_row = [&](auto copy) {
#pragma unroll 4
        for (int r = own_row; r < rows;
             r += box.parallel_rows, from += box.parallel_rows * addressing_.row, into += box.parallel_rows * box.pitch)
          copy();
      };
      if (bytes == 16) {
        each_row([&] { copy_async<16>(into, from); });
      } else if (bytes == 8) {
        each_row([&] { copy_async<8>(into, from); });
      } else if (bytes == 4) {
        each_row([&] { copy_async<4>(into, from); });
      } else if constexpr (!Traits<T>::kIsFp32) {
        each_row(
            [&] { *reinterpret_cast<T*>(into) = element_of<T>(Words<1>{{load_constant_bits<sizeof(T)>(from)}}, 0); });
      }
    }
    commit_copies();
    return {to, first_row, first_column, static_cast<unsigned>(rows * box.pitch)};
  }

  /// `Count` values, `step` bytes apart.
  template <int Count>
  CONVOY_DEVICE void read(const BoxView<T>& view, int offset, int step, float (&values)[Count]) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] = decode(view.at(offset + i * step));
  }

  Box box;
  Decoder<T> decode;

 private:
  const T* data_;
  Addressing addressing_;
  int rows_, columns_, channels_;
};

/// Where a tile starts in the output.
struct TilePlace {
  int image, row, column;  ///< In 3-D every output frame counts as an image.
};

/// The depth taps that reach an input from one output frame.
struct FrameTaps {
  int image, output;
  int first_tap, first_input, count;
};

CONVOY_DEVICE FrameTaps first_frame_of(int image) { return {image, 0, 0, 0, 1}; }

/// The depth axis. A tile lies in one output frame, and has a box of the input for each of those taps.
struct Frames {
  Axis axis;
  Divisor outputs;
  Upsampling inputs;
  TapSteps steps;

  explicit Frames(const Axis& depth) : axis(depth), outputs(axis.outputs), inputs(axis), steps(axis) {}

  [[nodiscard]] int most_taps() const { return std::min(ceil_div(axis.taps, steps.taps), axis.inputs); }

  [[nodiscard]] CONVOY_DEVICE FrameTaps taps_of(int image) const {
    const auto [n, output] = outputs.divide(image);
    const int start = output * axis.down - axis.pad;
    FrameTaps taps{n, output, 0, 0, 0};
#pragma unroll 1
    for (int tap = axis.taps - 1; tap >= 0; --tap) {
      const Quotient input = inputs.input_at(start + tap * axis.dilation);
      if (input.remainder == 0 && input.quotient >= 0 && input.quotient < axis.inputs)
        taps = {n, output, tap, input.quotient, taps.count + 1};
    }
    return taps;
  }
};

struct Tiling {
  Correlation shape;
  Frames frames;
  Chains chains;
  Upsampling row_inputs, column_inputs;
  int groups = 1, strips = 1, rows = 1;  ///< These make up one tile.
  int places = 1;                        ///< Counts the tiles that have the same channels.
  Divisor columns, channels;             ///< Outputs in a tile.
  Divisor spacing, tap_step, fan_out, filter_rows;
  Divisor channel_tiles, column_tiles, row_tiles;
  Box input, gradient;  ///< x, and for a filter gradient dy.

  // In a filter gradient, a job is one length of a chain in one column of a filter, or its bias.
  int jobs = 1, splits = 1;
  int job_turns = 1;  ///< The strips of one tile that each of a job's threads takes.
  Divisor block_jobs, job_blocks, job_threads;

  Tiling(const Correlation& correlation, bool reuse)
      : shape(correlation),
        frames(shape.frames),
        chains(shape.rows, reuse),
        row_inputs(shape.rows),
        column_inputs(shape.columns) {}

  /// Floats from one depth tap of a filter to the next in shared memory.
  [[nodiscard]] CONVOY_HOST_DEVICE int frame_pitch() const {
    return shape.columns.taps * chains.tap_step * chains.links;
  }

  /// The same from one filter to the next. It is odd, so that neighbours are in different banks.
  [[nodiscard]] CONVOY_HOST_DEVICE int filter_pitch() const { return frames.axis.taps * frame_pitch() | 1; }

  [[nodiscard]] CONVOY_DEVICE TilePlace place(int index) const {
    const Quotient column = column_tiles.divide(index);
    const Quotient row = row_tiles.divide(column.quotient);
    return {row.quotient, row.remainder * rows, column.remainder * columns.value()};
  }

  /// The row counts within the tile.
  [[nodiscard]] CONVOY_DEVICE int first_row_of(int strip) const {
    const auto [band, phase] = spacing.divide(strip);
    return band * chains.spacing * kStripRows + phase;
  }

  template <class T>
  CONVOY_DEVICE BoxView<T> fill_input(const BoxSource<T>& x, const TilePlace& at, int first_group, int frame = 0,
                                      int box_start = 0) const {
    const auto first = [](const Axis& axis, const Upsampling& inputs, int output) {
      return inputs.input_at(output * axis.down - axis.pad + axis.up - 1).quotient;
    };
    return x.fill(shared_memory() + box_start, at.image, first_group * shape.fan_in,
                  first(shape.rows, row_inputs, at.row), first(shape.columns, column_inputs, at.column), frame);
  }
};

CONVOY_END_PER_FILE
