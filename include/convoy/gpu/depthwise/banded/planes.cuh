// What the banded kernels share: their tiles, and the planes from which their tensor cores read.
//
// Along a row, a correlation is a product with a banded matrix, each of whose columns holds the filter row a little
// further down. A block of 8 outputs needs a short stretch of that band, in k-blocks of 16 inputs, and the stretch is
// the same for every block. The MMA's 16 rows are rows of the image, or of several images, which each lane finds for
// itself. So strides, dilations and padding change only addresses. Under upsampling, the outputs of one phase form
// blocks of their own.
//
// Shared memory has a plane of 16-bit elements for each channel, whatever the tensor's layout. Bytes become FP16, less
// their zero point, which is exact. A plane holds the rows of one or more images. Padding to the left and right is
// stored as zeros. Rows of padding are not stored: their readers take the row of zeros at the start of shared memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/arch/mma.cuh"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/depthwise/correlation.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

inline constexpr int kBandWarps = 8;
inline constexpr int kBandThreads = kBandWarps * kWarpSize;
inline constexpr int kBlockColumns = 8;  ///< Tensor cores take a plane in blocks of this many columns.
inline constexpr int kBlockRows = 16;
inline constexpr int kBlockBytes = 2 * kBlockColumns;  ///< The size of one row of a block.
inline constexpr int kZeroRowBytes = 256;

template <class T>
using PlaneElement = std::conditional_t<Traits<T>::kBytes == 1, Half, T>;

/// Consecutive columns, of which the first may be negative.
struct Span {
  int first, count;
};

/// How a tensor is read: a piece is up to four elements that are loaded together.
struct Pieces {
  bool channels_last;
  int elements = 1;

  /// A tile has `channels` of the tensor.
  Pieces(const TensorDesc& tensor, int channels) : channels_last(has_channels_last(tensor)) {
    const int size = size_of(tensor.type);
    for (const int count : {2, 4}) {
      if ((!channels_last || channels % count == 0) && has_pieces(tensor, channels_last, count * size))
        elements = count;
    }
  }

  /// What a thread takes from a row: two pixels, or a piece along the row.
  [[nodiscard]] CONVOY_HOST_DEVICE int columns() const { return channels_last || elements == 1 ? 2 : elements; }
  [[nodiscard]] CONVOY_HOST_DEVICE int channels() const { return channels_last ? elements : 1; }
};

struct Planes {
  static constexpr int kRowsPerLoad = 8;

  Pieces pieces;
  int images, rows, channels;
  int pitch, plane_bytes, skew_bits;
  int first_column;  ///< Those before it are always padding.
  int rows_per_load, loads;
  Divisor inner, outer, row_groups;

  /// A row has room for `blocks`, and only the columns in `filled` are ever written.
  Planes(const Pieces& loaded, int most_images, int most_rows, int most_channels, int blocks, Span filled)
      : pieces(loaded),
        images(most_images),
        rows(most_rows),
        channels(most_channels),
        pitch((blocks | 1) * kBlockBytes),
        plane_bytes(round_up(images * rows * pitch, 2 * kBlockBytes)),
        skew_bits(pieces.channels() / 2),
        first_column(filled.first / pieces.columns() * pieces.columns()),
        row_groups(ceil_div(rows, kRowsPerLoad)) {
    const int across = std::max(1, ceil_div(filled.first + filled.count - first_column, pieces.columns()));
    const int deep = channels / pieces.channels();
    rows_per_load = ceil_div(rows, row_groups.value());
    loads = across * deep * row_groups.value() * images;
    inner = Divisor(pieces.channels_last ? deep : across);
    outer = Divisor(pieces.channels_last ? across : deep);
  }

  /// Rows lie an odd number of blocks apart, and so do the planes of neighbouring pieces. That spreads both over the
  /// banks.
  [[nodiscard]] CONVOY_HOST_DEVICE int offset_of(int channel) const {
    return channel * plane_bytes + (channel >> skew_bits) * kBlockBytes;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int bytes() const { return offset_of(channels); }
};

/// The block calls it, and then needs a barrier.
CONVOY_DEVICE void clear_shared_memory(int bytes) {
  for (auto byte = static_cast<int>(16 * threadIdx.x); byte < bytes; byte += 16 * kBandThreads)
    store_words(shared_memory() + byte, Words<4>{});
}

template <class T>
class PlaneSource {
 public:
  /// The planes start at `offset` in shared memory.
  PlaneSource(const TensorDesc& desc, const void* data, const Planes& planned, int offset, const Correlation& shape)
      : planes(planned),
        start(offset),
        data_(static_cast<const char*>(data)),
        addressing_(shape.addressing_for(desc)),
        decode_(desc),
        images_(shape.images),
        rows_(shape.rows_of(desc)),
        columns_(static_cast<int>(desc.shape.w())),
        channels_(static_cast<int>(desc.shape.c())),
        row_bytes_(static_cast<int>(addressing_.row * kSize)),
        column_bytes_(static_cast<int>(addressing_.column * kSize)),
        byte_offsets_(0x10001U * to_half(decode_.offset - 0x1p23F + kByteBase).bits) {}

  static bool can_read(const TensorDesc& desc, const Correlation& shape) {
    const Addressing at = shape.addressing_for(desc);
    return (at.row | at.column) <= INT32_MAX / kSize;
  }

  /// The block fills the planes from this corner on, with zeros where the tensor ends. `row` is not negative. They are
  /// ready after wait_for_copies() and a barrier.
  CONVOY_DEVICE void fill(int image, int channel, int row, int column) const {
    const bool last = planes.pieces.channels_last;
    for (int i = thread_index(); i < planes.loads; i += kBandThreads) {
      const Quotient inner = planes.inner.divide(i);
      const Quotient outer = planes.outer.divide(inner.quotient);
      const auto [own_image, row_group] = planes.row_groups.divide(outer.quotient);
      const int own_channel = (last ? inner.remainder : outer.remainder) * planes.pieces.channels();
      const int own_column = planes.first_column + (last ? outer.remainder : inner.remainder) * planes.pieces.columns();
      const int own_row = row_group * planes.rows_per_load;
      const int n = image + own_image;
      const int c = channel + own_channel;
      const int h = row + own_row;
      const int w = column + own_column;
      Load load{};
      load.from = advance(advance(data_, h, row_bytes_), w, column_bytes_) + addressing_.offset({n, c, 0, 0}) * kSize;
      load.to = shared_memory() + start + planes.offset_of(own_channel) +
                (own_image * planes.rows + own_row) * planes.pitch + 2 * own_column;
      load.rows = min(planes.rows_per_load, planes.rows - own_row);
      const int real_rows = n < images_ && c < channels_ ? min(load.rows, rows_ - h) : 0;
#pragma unroll
      for (int j = 0; j < 2; ++j)
        load.real_rows[j] = static_cast<unsigned>(w + j) < static_cast<unsigned>(columns_) ? real_rows : 0;
      move(load);
    }
    commit_copies();
  }

  /// One element from global memory, or zero outside the tensor.
  [[nodiscard]] CONVOY_DEVICE float at(int image, int channel, int row, int column) const {
    if (row < 0 || row >= rows_ || column < 0 || column >= columns_) return 0;
    return decode_(data_ + addressing_.offset({image, channel, row, column}) * kSize);
  }

  Planes planes;
  int start;

 private:
  static constexpr int kSize = Traits<T>::kBytes;
  static constexpr float kByteBase = 1024;  ///< In FP16, its last ten bits count ones.
  static constexpr std::uint32_t kLowBytes = 0x00ff00ffU;

  struct Load {
    const char* from;
    char* to;
    int rows;
    int real_rows[2];  ///< How many of those exist, in its first two columns.
  };

  CONVOY_DEVICE void move(const Load& load) const {
    const int elements = planes.pieces.elements;
    if (elements == 1) return transpose<1>(load);
    if (planes.pieces.channels_last) return elements == 4 ? transpose<4>(load) : transpose<2>(load);
    if constexpr (Traits<T>::kIs16Bit) {
      elements == 4 ? copy<8>(load) : copy<4>(load);
    } else {
      elements == 4 ? widen<4>(load) : widen<2>(load);
    }
  }

  template <int Bytes>
  CONVOY_DEVICE void widen(const Load& load) const {
    std::uint32_t pieces[Planes::kRowsPerLoad];
#pragma unroll
    for (int i = 0; i < Planes::kRowsPerLoad; ++i) {
      pieces[i] =
          i < load.real_rows[0] ? load_constant_bits<Bytes>(advance(load.from, i, row_bytes_)) : decode_.padding;
    }
#pragma unroll
    for (int i = 0; i < Planes::kRowsPerLoad; ++i) {
      if (i >= load.rows) break;
      Words<Bytes / 2> pairs;
#pragma unroll
      for (int j = 0; j < Bytes / 2; ++j) pairs[j] = halves_of(__byte_perm(pieces[i], 0, 0x4140 + 0x0202 * j));
      store_words(load.to + i * planes.pitch, pairs);
    }
  }

  template <int Bytes>
  CONVOY_DEVICE void copy(const Load& load) const {
#pragma unroll
    for (int i = 0; i < Planes::kRowsPerLoad; ++i) {
      if (i < load.rows)
        copy_async<Bytes>(load.to + i * planes.pitch, advance(load.from, i, row_bytes_), i < load.real_rows[0]);
    }
  }

  /// Two pixels of a few channels become a word in each of their planes.
  template <int Channels>
  CONVOY_DEVICE void transpose(const Load& load) const {
    constexpr int kBytes = Channels * kSize;
    constexpr int kWords = ceil_div(kBytes, 4);
    Words<kWords> pixels[Planes::kRowsPerLoad][2];
#pragma unroll
    for (int i = 0; i < 2 * Planes::kRowsPerLoad; ++i) {
      Words<kWords>& pixel = pixels[i / 2][i % 2];
      const char* const from = advance(load.from + i % 2 * column_bytes_, i / 2, row_bytes_);
      pixel = {{Traits<T>::kIsInteger ? decode_.padding : 0}};
      if (i / 2 < load.real_rows[i % 2]) pixel = load_constant_piece<kBytes>(from);
    }
#pragma unroll
    for (int i = 0; i < Planes::kRowsPerLoad; ++i) {
      if (i >= load.rows) break;
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
        const std::uint32_t pair = pair_of(pixels[i][0][c * kSize / 4], pixels[i][1][c * kSize / 4], c * kSize % 4);
        store_words(load.to + c * planes.plane_bytes + i * planes.pitch, Words<1>{{pair}});
      }
    }
  }

  /// The elements that start at one byte of two words.
  [[nodiscard]] CONVOY_DEVICE std::uint32_t pair_of(std::uint32_t left, std::uint32_t right, int byte) const {
    if constexpr (Traits<T>::kIs16Bit) {
      return __byte_perm(left, right, 0x5410 + 0x1111 * byte);
    } else {
      return halves_of(__byte_perm(left, right, 0x0400 + 0x0101 * byte) & kLowBytes);
    }
  }

  /// Converts two stored bytes, each in the low half of 16 bits.
  [[nodiscard]] CONVOY_DEVICE std::uint32_t halves_of(std::uint32_t bytes) const {
    if constexpr (Traits<T>::kIsFp8) return widen_pair<T>(__byte_perm(bytes, 0, 0x20), 0);
    constexpr std::uint32_t kByteBases = 0x64006400U;
    const std::uint32_t raised = bytes ^ (kByteBases | (decode_.sign_bits & kLowBytes));
    const __half2 pair =
        __hsub2(reinterpret_cast<const __half2&>(raised), reinterpret_cast<const __half2&>(byte_offsets_));
    return reinterpret_cast<const std::uint32_t&>(pair);
  }

  const char* data_;
  Addressing addressing_;
  Decoder<T> decode_;
  int images_, rows_, columns_, channels_;
  int row_bytes_, column_bytes_;
  std::uint32_t byte_offsets_;  ///< What stands for real zero in halves_of(), twice.
};

/// `Count` blocks side by side, each as the fragments of its upper and its lower eight rows.
template <int Count, bool Transposed = false>
struct Blocks {
  Words<2> block[Count];

  /// Lane i gives the offset in shared memory of row i % 16 of block i / 16.
  CONVOY_DEVICE explicit Blocks(int offset) {
    const char* const row = shared_memory() + offset;
#pragma unroll
    for (int i = 0; i + 1 < Count; i += 2) {
      const Words<4> words =
          Transposed ? load_matrices_transposed(row + i * kBlockBytes) : load_matrices(row + i * kBlockBytes);
      block[i] = {{words[0], words[1]}};
      block[i + 1] = {{words[2], words[3]}};
    }
    if (Count % 2 == 1) block[Count - 1] = load_two_matrices<Transposed>(row + (Count - 1) * kBlockBytes);
  }

  /// Block `first` and the next, as the A operand of mma().
  [[nodiscard]] CONVOY_DEVICE Words<4> pair(int first) const {
    const Words<2>& left = block[first];
    const Words<2>& right = block[first + 1];
    return Transposed ? Words<4>{{left[0], right[0], left[1], right[1]}}
                      : Words<4>{{left[0], left[1], right[0], right[1]}};
  }
};

inline constexpr int kBandDepth = 2 * kBlockColumns;
inline constexpr int kMostRunBlocks = 4;
inline constexpr int kMostBandBlocks = 3;  ///< This many fit a multiprocessor's registers.

/// Calls body(n) with a run's blocks, which are 1, 2 or 4, as a constant.
template <class Body>
CONVOY_DEVICE void with_run(int blocks, Body body) {
  if (blocks == kMostRunBlocks) return body(std::integral_constant<int, kMostRunBlocks>{});
  if (blocks == 2) return body(std::integral_constant<int, 2>{});
  body(std::integral_constant<int, 1>{});
}

/// The blocks in one phase of a row of outputs.
inline int blocks_across(const Axis& columns) { return ceil_div(ceil_div(columns.outputs, columns.up), kBlockColumns); }

/// The inputs that a block of outputs meets, counted from the one under its first output. Those that are padding for
/// every block are left out, and the first is a multiple of `alignment`.
inline Span band_of(const Axis& columns, int alignment) {
  const auto floor_div = [](int a, int b) { return a >= 0 ? a / b : -ceil_div(-a, b); };
  const int lowest =
      std::max(-floor_div(columns.pad, columns.up), (1 - blocks_across(columns)) * kBlockColumns * columns.down);
  const int first = floor_div(lowest, alignment) * alignment;
  const int farthest = (kBlockColumns * columns.up - 1) * columns.down + columns.reach() - columns.pad;
  const int last = std::min(floor_div(farthest, columns.up), columns.inputs - 1);
  return {first, std::max(last - first + 1, 1)};
}

/// The extents of a tile of outputs.
struct BandTile {
  int groups;
  int images, rows;  ///< Whole images, or some rows of one.
  int run, runs;     ///< A run is the blocks that a warp computes at once. A phase of a row has `runs` of them.
};

struct BandTiling : BandTile {
  Correlation shape;
  Span band;
  int k_blocks;
  Planes input;
  int channels;  ///< The tile's output channels.
  Divisor fan_out;
  Divisor phase_rows;  ///< The rows that one phase has in one image.
  Divisor channel_tiles, column_tiles, row_tiles;
  int places = 1;  ///< Counts the tiles that have the same channels.
  int splits = 1;  ///< This many thread blocks share those tiles.

  BandTiling(const Correlation& correlation, const BandTile& tile, const Pieces& pieces)
      : BandTile(tile),
        shape(correlation),
        band(band_of(shape.columns, pieces.channels_last ? 1 : pieces.elements)),
        k_blocks(ceil_div(band.count, kBandDepth)),
        input(pieces, images, shape.rows.inputs_under(rows), groups * shape.fan_in,
              (blocks() - 1) * shape.columns.down + 2 * k_blocks, filled_columns()),
        channels(groups * shape.fan_out),
        fan_out(shape.fan_out),
        phase_rows(ceil_div(rows, shape.rows.up)),
        column_tiles(ceil_div(shape.columns.outputs, columns())),
        row_tiles(ceil_div(shape.rows.outputs, rows)) {}

  [[nodiscard]] CONVOY_HOST_DEVICE int blocks() const { return run * runs; }
  [[nodiscard]] CONVOY_HOST_DEVICE int columns() const { return blocks() * kBlockColumns * shape.columns.up; }

  /// The rows of one phase, of all images.
  [[nodiscard]] CONVOY_HOST_DEVICE int stacked_rows() const { return images * phase_rows.value(); }

  struct Place {
    int image, row, column;
    int input_row, input_column;  ///< The planes' corner.
  };

  [[nodiscard]] CONVOY_DEVICE Place place(int index) const {
    const Quotient across = column_tiles.divide(index);
    const Quotient down = row_tiles.divide(across.quotient);
    const int top = down.remainder * phase_rows.value() * shape.rows.down - rows_above_;
    return {down.quotient * images, down.remainder * rows, across.remainder * columns(), max(top, 0),
            across.remainder * blocks() * kBlockColumns * shape.columns.down + band.first};
  }

 private:
  [[nodiscard]] Span filled_columns() const {
    const int needed = (blocks() - 1) * kBlockColumns * shape.columns.down + band.count;
    if (columns() < shape.columns.outputs) return {0, needed};
    const int first = std::clamp(-band.first, 0, needed - 1);
    return {first, std::clamp(shape.columns.inputs - band.first, first + 1, needed) - first};
  }

  int rows_above_ = shape.rows.pad >= 0 ? shape.rows.pad / shape.rows.up : -ceil_div(-shape.rows.pad, shape.rows.up);
};

/// A lane's row in the planes, as it moves down under the filter.
struct PlaneRow {
  int offset;  ///< Where the image's first row lies in shared memory.
  int row;

  [[nodiscard]] CONVOY_DEVICE int address(const Planes& planes, int rows_down) const {
    const int at = row + rows_down;
    return static_cast<unsigned>(at) < static_cast<unsigned>(planes.rows) ? offset + at * planes.pitch : 0;
  }
};

CONVOY_END_PER_FILE
