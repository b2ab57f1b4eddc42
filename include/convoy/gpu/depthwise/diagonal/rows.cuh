// How the pixels under a tile of lines travel from global memory through a stage to fragments.
//
// Pixels count through the images without their padding, so a window at the edge of one image reaches into the next,
// and those pixels are masked in registers. A staged row interleaves each pair of pixels in 8 bytes, which makes 16
// bytes one row of a matrix. With a stride, the even pairs come before the odd ones, so that the same pair of 8
// neighbouring lines covers all banks.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/pipeline/multistage_pipeline.cuh"
#include "convoy/gpu/depthwise/diagonal/walk.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// Whether the signed bytes that stand for a tensor's elements are their real values plus a zero point.
inline bool is_shifted(const TensorDesc& tensor) {
  return tensor.type == DataType::uint8 || tensor.quantization.zero_point != 0;
}

/// A tensor that has `Pairs` of pixels under a line, `Stride` pixels for each output's, and `Rows` in a stage.
template <class T, int Pairs, int Stride, int Rows>
class StagedRows {
  static constexpr int kLinePitch = kLinePixels * Stride;
  static constexpr int kHaloPixels = 2 * Pairs - kLinePitch;  ///< Those past the start of the next tile.

 public:
  static constexpr int kChunkBytes = kChunkChannels * Traits<T>::kBytes;

  /// Its rows start `first_byte` into a stage.
  StagedRows(const DiagonalWalk& walk, const TensorDesc& tensor, const void* data, int pad, int first_byte = 0)
      : data_(static_cast<const char*>(data)),
        addressing_(addressing_of(tensor)),
        row_step_bytes_(static_cast<int>(addressing_.row * Traits<T>::kBytes)),
        rows_(static_cast<int>(tensor.shape.h())),
        columns_(static_cast<int>(tensor.shape.w())),
        pad_(pad),
        row_pixels_(walk.row_lines.value() * kLinePitch),
        first_byte_(first_byte),
        pitch_(pitch_of(walk)),
        row_bytes_(stage_bytes(walk) / Rows),
        is_shifted_(depthwise::is_shifted(tensor)),
        bytes_(tensor) {}

  static int stage_bytes(const DiagonalWalk& walk) {
    return Rows * Stride * (walk.tile_lines + (Pairs - 1) / Stride) * pitch_of(walk);
  }

  [[nodiscard]] CONVOY_DEVICE bool is_shifted() const { return Traits<T>::kIsInteger && is_shifted_; }
  [[nodiscard]] CONVOY_DEVICE std::uint32_t zero_points() const { return bytes_.padding ^ bytes_.flip; }

  /// One element from global memory, or zero in the padding.
  [[nodiscard]] CONVOY_DEVICE float at(int image, int channel, int row, int column) const {
    if (!has_row(row) || !has_column(column)) return 0;
    return to_float(reinterpret_cast<const T*>(data_)[addressing_.offset({image, channel, row, column})]);
  }

  /// In each step a thread copies one chunk of `Stride` pixels in every row, and of one pixel of the halo in one row.
  class Copier {
   public:
    CONVOY_DEVICE Copier(const StagedRows& tensor, const DiagonalWalk& walk, const DiagonalRole& role)
        : tensor_(tensor), walk_(walk), role_(role) {
#pragma unroll
      for (int i = 0; i < kCursors; ++i) {
        const Share share = share_of(i);
        const bool is_copied = i < Stride || (share.row < Rows && share.pixel < tile_pixels() + kHaloPixels);
        cursors_[i].to = pinned(is_copied ? tensor.address(share.row, share.pixel, share.channel) : kNowhere);
      }
    }

    /// Rows from `end_row` on are zeros, like the padding.
    CONVOY_DEVICE void seek(int first_line, int row, int end_row) {
      row_ = row;
#pragma unroll
      for (int i = 0; i < kCursors; ++i) {
        const Share share = share_of(i);
        const int pixel = first_line * kLinePitch - tensor_.pad_ + share.pixel;
        const int channel = role_.first_channel + share.channel;
        const auto [image, column] = tensor_.row_pixels_.divide(max(pixel, 0));
        const bool exists =
            pixel >= 0 && image < walk_.shape.images && column < tensor_.columns_ && channel < walk_.shape.groups;
        cursors_[i].rows = pinned(exists ? end_row : 0);
        cursors_[i].from =
            tensor_.data_ + tensor_.addressing_.offset({image, channel, row + share.row, column}) * Traits<T>::kBytes;
        if (i == Stride) halo_row_ = pinned(row + share.row);
      }
    }

    CONVOY_DEVICE void copy(int stage) {
#pragma unroll
      for (int i = 0; i < kCursors; ++i) {
        Cursor& at = cursors_[i];
        if (i < Stride) {
#pragma unroll
          for (int row = 0; row < Rows; ++row) {
            copy_async<kChunkBytes>(at_shared(at.to + (stage + row * tensor_.row_bytes_)),
                                    advance(at.from, row, tensor_.row_step_bytes_), row_ + row < at.rows);
          }
        } else if (at.to != kNowhere) {
          copy_async<kChunkBytes>(at_shared(at.to + stage), at.from, halo_row_ < at.rows);
        }
        at.from = advance(at.from, Rows, tensor_.row_step_bytes_);
      }
      row_ += Rows;
      halo_row_ += Rows;
    }

   private:
    static constexpr int kCursors = Stride + (kHaloPixels > 0 ? 1 : 0);
    static constexpr std::uint32_t kNowhere = UINT32_MAX;

    struct Share {
      int row, pixel, channel;
    };

    struct Cursor {
      const char* from;
      std::uint32_t to;
      unsigned rows;  ///< 0 for a pixel that the tensor does not have.
    };

    [[nodiscard]] CONVOY_DEVICE int tile_pixels() const { return walk_.tile_lines * kLinePitch; }

    [[nodiscard]] CONVOY_DEVICE Share share_of(int cursor) const {
      constexpr int kHaloThreads = kWarpSize / Rows;
      static_assert(kHaloPixels <= kHaloThreads, "A thread copies only one pixel of the halo.");
      const auto [own, chunk] = walk_.chunks.divide(thread_index());
      if (cursor < Stride) return {0, own + cursor * walk_.tile_lines * kLinePixels, chunk * kChunkChannels};
      return {own / kHaloThreads, tile_pixels() + own % kHaloThreads, chunk * kChunkChannels};
    }

    const StagedRows& tensor_;
    const DiagonalWalk& walk_;
    const DiagonalRole& role_;
    Cursor cursors_[kCursors] = {};
    unsigned row_ = 0, halo_row_ = 0;
  };

  /// A warp reads the matrices of two pairs at a time, each for the first 8 lines and the last 8, in the order of an
  /// MMA's fragment. Its rows are the lines, or if `Transposed` the pairs' pixels and channels.
  template <bool Transposed>
  class Reader {
   public:
    CONVOY_DEVICE Reader(const StagedRows& tensor, const DiagonalRole& role) : tensor_(tensor) {
      const int matrix = lane_index() / 8;
      const int line = role.first_line + half_of(matrix) * 8 + lane_index() % 8;
      const int channel = role.chunk * kChunkChannels & -(kPixelBytes / Traits<T>::kBytes);
      from_ = pinned(tensor.address(0, line * kLinePitch + 2 * pair_of(matrix), channel));
    }

    /// `first_line` is the warp's.
    CONVOY_DEVICE void seek(const DiagonalWalk& walk, int first_line) {
      const int g = lane_index() / 4, t = lane_index() % 4;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto mask = [&](int line, int pixel, int pair) {
          const int column = walk.row_lines.divide(first_line + half * 8 + line).remainder * kLinePitch - tensor_.pad_;
          return tensor_.has_column(column + 2 * pair + pixel) ? UINT32_MAX : 0;
        };
#pragma unroll
        for (int pair = 0; pair < Pairs; ++pair) {
          masks_[pair][half] =
              pinned(Transposed ? __byte_perm(mask(2 * t, g / 4, pair), mask(2 * t + 1, g / 4, pair), 0x5410)
                                : mask(g, t / 2, pair));
        }
      }
    }

    /// Returns pairs `first` and the next, which is garbage if there is none.
    [[nodiscard]] CONVOY_DEVICE Words<4> read(int stage, int row, int first) const {
      const char* const address =
          at_shared(from_ + (stage + row * tensor_.row_bytes_ + first / Stride * tensor_.pitch_));
      Words<4> words{};
      if (first + 1 < Pairs || kAlternatesPairs) {
        words = Transposed ? load_matrices_transposed(address) : load_matrices(address);
      } else {
        const Words<2> two = load_two_matrices<Transposed>(address);
        words = {{two[0], two[1]}};
      }
#pragma unroll
      for (int matrix = 0; matrix < 4; ++matrix) words[matrix] &= mask_of(first, matrix);
      return words;
    }

    /// Calls use(row, pair, fragment) for a stage whose first row is `input_row`. It leaves out zeros two rows at a
    /// time, so that the loads of both are in flight together.
    template <class Use>
    CONVOY_DEVICE void for_each_fragment(int stage, int input_row, Use use) const {
      constexpr int kInRow = ceil_div(Pairs, 2);
#pragma unroll
      for (int row = 0; row < Rows; row += 2) {
        const bool is_padding = static_cast<unsigned>(input_row + row + 1) > static_cast<unsigned>(tensor_.rows_);
        if (is_padding && !tensor_.is_shifted()) continue;
        Words<4> fragments[2 * kInRow];
#pragma unroll
        for (int i = 0; i < 2 * kInRow; ++i) fragments[i] = read(stage, row + i / kInRow, i % kInRow * 2);
        if (tensor_.is_shifted()) {
#pragma unroll
          for (int i = 0; i < 2 * kInRow; ++i) shift(fragments[i], input_row + row + i / kInRow, i % kInRow * 2);
        }
#pragma unroll
        for (int i = 0; i < 2 * kInRow; ++i) use(row + i / kInRow, i % kInRow * 2, fragments[i]);
      }
    }

   private:
    static constexpr bool kAlternatesPairs = Transposed && Pairs > 1;
    static CONVOY_DEVICE int pair_of(int matrix) { return kAlternatesPairs ? matrix % 2 : matrix / 2; }
    static CONVOY_DEVICE int half_of(int matrix) { return kAlternatesPairs ? matrix / 2 : matrix % 2; }

    /// Makes the pixels signed, and turns the zeros of the padding into the zero point.
    CONVOY_DEVICE void shift(Words<4>& words, int input_row, int first) const {
      const std::uint32_t padding = tensor_.zero_points();
      const std::uint32_t inside = tensor_.has_row(input_row) ? tensor_.bytes_.flip : padding;
#pragma unroll
      for (int matrix = 0; matrix < 4; ++matrix)
        words[matrix] ^= (inside & mask_of(first, matrix)) | (padding & ~mask_of(first, matrix));
    }

    [[nodiscard]] CONVOY_DEVICE std::uint32_t mask_of(int first, int matrix) const {
      const int pair = first + pair_of(matrix);
      return kHaloPixels > 0 && pair < Pairs ? masks_[pair][half_of(matrix)] : UINT32_MAX;
    }

    const StagedRows& tensor_;
    std::uint32_t from_;
    std::uint32_t masks_[Pairs][2] = {};
  };

 private:
  static constexpr int kPixelBytes = kFullAlignment / 2;  ///< In a matrix's row. Of bytes, that is two chunks.

  /// From one pair to the next: an odd number of 16 bytes.
  static int pitch_of(const DiagonalWalk& walk) {
    return (ceil_div(walk.chunks.value() * kChunkBytes, kPixelBytes) | 1) * kFullAlignment;
  }

  /// In the first stage.
  [[nodiscard]] CONVOY_DEVICE std::uint32_t address(int row, unsigned pixel, unsigned channel) const {
    const unsigned pair = pixel / 2, byte = channel * Traits<T>::kBytes;
    return shared_address(shared_memory()) + first_byte_ + row * row_bytes_ + pair % Stride * (row_bytes_ / Stride) +
           pair / Stride * pitch_ + byte / kPixelBytes * kFullAlignment + pixel % 2 * kPixelBytes + byte % kPixelBytes;
  }

  [[nodiscard]] CONVOY_DEVICE bool has_row(int row) const {
    return static_cast<unsigned>(row) < static_cast<unsigned>(rows_);
  }

  [[nodiscard]] CONVOY_DEVICE bool has_column(int column) const {
    return static_cast<unsigned>(column) < static_cast<unsigned>(columns_);
  }

  const char* data_;
  Addressing addressing_;
  int row_step_bytes_;
  int rows_, columns_, pad_;
  Divisor row_pixels_;
  int first_byte_, pitch_, row_bytes_;
  bool is_shifted_;
  InputBytes bytes_;
};

template <class Window>
using StagedInput = StagedRows<typename Window::Element, Window::kPairs, Window::kStride, kStepRows>;

inline constexpr int kDiagonalStages = 3;

/// The stages' size is known only at run time, so this pipeline names them by number.
using DiagonalPipeline = MultistagePipeline<kDiagonalStages, 1>;

CONVOY_END_PER_FILE
