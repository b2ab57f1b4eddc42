// How the sliding kernels share out their work, and bring it from global memory to registers.
//
// A thread keeps its few channels from start to end, so their weights, or the accumulators of their gradients, stay in
// registers. The threads that have the same channels are workers, and take items in turn. An item is a strip of one
// image, one window wide. Under a dilation, a strip holds only rows and columns that lie a dilation apart: those form a
// plain convolution of their own, with all of its reuse.
//
// Each thread copies the pieces of its own window into its own part of a pipeline's stages, a few steps ahead of its
// arithmetic and on across the ends of items. That keeps many bytes in flight without registers, and needs no barrier.
// Padding arrives as zeros. Neighbours' windows overlap, which the L1 cache absorbs.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/depthwise/sliding/windows.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

inline constexpr int kSlidingThreads = 128;

/// Where an item starts in the output, and in the input.
struct Item {
  bool exists;
  int image, row, column;
  int input_row, input_column;
  int frame;  ///< The output's, for a window with several.
};

/// Which channels and items a thread takes. A vector is one thread's channels.
struct Assignment {
  int first_vector;  ///< The block's first.
  int vector;        ///< The thread's own, counted from that one.
  int worker;        ///< A thread with nothing to do gets a number past the last item.
  int split;         ///< Which of the blocks that have these vectors.
};

struct Walk {
  Correlation shape;
  int block_vectors = 1, block_workers = 1;  ///< A block has that many workers for each of its vectors.
  int block_threads = 1;                     ///< If it uses more threads than those, a worker may span two blocks.
  int splits = 1, workers = 1;
  int items = 0, rounds = 0;
  int flush_rounds = 0;              ///< A filter gradient flushes its accumulators after this many.
  int strip_steps = 0;               ///< Counts the steps that complete rows.
  int first_step = 0, end_step = 0;  ///< These include the warm-up, but no step that would see only padding.
  Divisor inner_threads, vector_groups;
  Divisor tiles, column_phases, row_phases, strips, frames;

  explicit Walk(const Correlation& correlation) : shape(correlation) {}

  [[nodiscard]] dim3 grid() const { return {static_cast<unsigned>(vector_groups.value() * splits)}; }

  /// Neighbouring threads lie side by side in memory: along the channels, or along the row.
  template <class Window>
  [[nodiscard]] CONVOY_DEVICE Assignment assignment() const {
    const auto [split, group] = vector_groups.divide(static_cast<int>(blockIdx.x));
    const int thread = thread_index();
    if constexpr (Window::kChannelsLast) {
      const auto [worker, vector] = inner_threads.divide(split * block_threads + thread);
      const bool is_used = thread < block_threads && worker < workers;
      return {group * block_vectors, is_used ? vector : 0, is_used ? worker : items, split};
    } else {
      const auto [vector, worker] = inner_threads.divide(thread);
      const bool is_used = vector < block_vectors;
      return {group * block_vectors, is_used ? vector : 0, is_used ? split * block_workers + worker : items, split};
    }
  }

  /// The first output along an axis. With upsampling it may be -1, so that every window starts on an input pixel.
  static CONVOY_HOST_DEVICE int origin(const Axis& axis, int up) { return -(axis.pad & (up - 1)); }

  template <class Window>
  [[nodiscard]] CONVOY_DEVICE Item item(int index) const {
    const Quotient tile = tiles.divide(index);
    const Quotient column_phase =
        Window::kChannelsLast ? column_phases.divide(tile.quotient) : Quotient{tile.quotient, 0};
    const Quotient row_phase = row_phases.divide(column_phase.quotient);
    const Quotient strip = strips.divide(row_phase.quotient);
    const int row = origin(shape.rows, Window::kUp) + row_phase.remainder +
                    strip.remainder * strip_steps * Window::kUp * row_phases.value();
    const int column = origin(shape.columns, Window::kChannelsLast ? Window::kUp : 1) + column_phase.remainder +
                       tile.remainder * Window::kColumns * column_phases.value();
    const Quotient frame = Window::kFrames > 1 ? frames.divide(strip.quotient) : Quotient{strip.quotient, 0};
    return {index < items,
            frame.quotient,
            row,
            column,
            (row * Window::kDown - shape.rows.pad) / Window::kUp,
            Window::kChannelsLast ? (column * Window::kDown - shape.columns.pad) / Window::kUp
                                  : column * Window::kDown / Window::kUp - shape.columns.pad,
            frame.remainder};
  }

  /// Has a bit for each of an item's output columns that exists.
  template <class Window>
  [[nodiscard]] CONVOY_DEVICE unsigned columns_present(int first) const {
    const Axis& columns = shape.columns;
    if (!Window::kChannelsLast) return (1U << min(columns.outputs - first, Window::kColumns)) - 1;
    unsigned present = 0;
#pragma unroll
    for (int b = 0; b < Window::kColumns; ++b) {
      if (static_cast<unsigned>(first + b * columns.dilation) < static_cast<unsigned>(columns.outputs))
        present |= 1U << b;
    }
    return present;
  }

  /// Whether the output row in `slot` belongs to the strip. Large filters skip the others.
  template <class Window>
  [[nodiscard]] CONVOY_DEVICE bool is_live(int step, int slot) const {
    return Window::kTaps < 7 || static_cast<unsigned>(Window::kUp * step + slot - (Window::kSlots - 1)) <
                                    static_cast<unsigned>(Window::kUp * strip_steps);
  }
};

/// Calls body(i) for each piece of a window, with i as a constant.
template <class Window, int Piece = 0, class Body>
CONVOY_DEVICE void for_each_piece(Body body) {
  body(std::integral_constant<int, Piece>{});
  if constexpr (Piece + 1 < Window::kPieces) for_each_piece<Window, Piece + 1>(body);
}

/// The shared addresses of this thread's entry in a stage's first array, if that has pieces of 4, 8 or 16 bytes.
struct Stage {
  std::uint32_t address[3];

  static CONVOY_DEVICE Stage of_this_thread() {
    const std::uint32_t start = shared_address(shared_memory());
    return {{pinned(start + 4 * threadIdx.x), pinned(start + 8 * threadIdx.x), pinned(start + 16 * threadIdx.x)}};
  }

  [[nodiscard]] CONVOY_DEVICE Stage plus(int bytes) const {
    return {{address[0] + bytes, address[1] + bytes, address[2] + bytes}};
  }
};

/// A tensor whose rows go through the pipeline.
template <class Window>
class RowSource {
  using T = typename Window::Element;
  static constexpr int kSize = Traits<T>::kBytes;

 public:
  /// What one row takes in a stage, for all threads. It is laid out piece by piece, so that banks never conflict.
  static constexpr int kRowBytes = bytes_of<Window>() * kSlidingThreads;

  /// A thread's channels in this tensor.
  struct Channels {
    const char* origin;  ///< Null if the tensor does not have them.
    std::uint32_t selectors[2];
  };

  struct Cursor {
    const char* address;
    int row;
    unsigned inside;  ///< A bit for each piece that is not padding.
    int frame;        ///< The window's first.
  };

  /// Each channel serves `fan_out` consecutive filters. The tensor has its frames as rows.
  RowSource(const TensorDesc& desc, const void* data, const Correlation& shape, int fan_out)
      : data_(static_cast<const char*>(data)),
        addressing_(shape.addressing_for(desc)),
        decode_(desc),
        fan_out_(fan_out),
        channels_(static_cast<int>(desc.shape.c())),
        rows_(shape.rows_of(desc) / shape.frames.inputs),
        columns_(static_cast<int>(desc.shape.w())),
        row_step_(shape.rows.dilation),
        dilation_(shape.columns.dilation),
        row_step_bytes_(row_step_ * addressing_.row * kSize),
        column_step_bytes_(static_cast<int>(dilation_ * addressing_.column * kSize)),
        frames_(shape.frames),
        frame_step_bytes_(frames_.dilation * (rows_ * addressing_.row) * kSize) {}

  static bool can_read(const TensorDesc& desc, const Axis& columns) {
    return Window::can_read(desc, columns) &&
           saturating_mul(columns.dilation, addressing_of(desc).column) <= INT32_MAX / 4;
  }

  [[nodiscard]] CONVOY_DEVICE Channels channels_for(int first_filter) const {
    const int first = fan_out_.divide(first_filter).quotient;
    const int start = Window::kChannelsLast ? first & -(Window::bytes(0) / kSize) : first;
    Channels result{first < channels_ ? data_ + addressing_.channel_offset(start) * kSize : nullptr, {}};
    if constexpr (Window::kChannelsLast) {
#pragma unroll
      for (int byte = 0; byte < Window::kChannels * kSize; ++byte) {
        const int channel = fan_out_.divide(first_filter + byte / kSize).quotient;
        result.selectors[byte / 4] |= ((channel - start) * kSize + byte % kSize) << (byte % 4 * 4);
      }
    }
    return result;
  }

  [[nodiscard]] CONVOY_DEVICE unsigned pieces_inside(int column) const {
    unsigned inside = 0;
#pragma unroll
    for (int i = 0; i < Window::kPieces; ++i) {
      if (static_cast<unsigned>(column + Window::column(i, dilation_)) < static_cast<unsigned>(columns_))
        inside |= 1U << i;
    }
    return inside;
  }

  [[nodiscard]] CONVOY_DEVICE bool has_row(int row) const {
    return static_cast<unsigned>(row) < static_cast<unsigned>(rows_);
  }

  /// One element of a filter's channel, from global memory, or zero outside the tensor.
  [[nodiscard]] CONVOY_DEVICE float at(int image, int filter, int row, int column) const {
    const int channel = fan_out_.divide(filter).quotient;
    if (channel >= channels_ || !has_row(row) || column < 0 || column >= columns_) return 0;
    return decode_(data_ + addressing_.offset({image, channel, row, column}) * kSize);
  }

  [[nodiscard]] CONVOY_DEVICE Cursor seek(const Channels& channels, const Item& item, int row, int column) const {
    const int frame = Window::kFrames > 1 ? item.frame * frames_.down - frames_.pad : 0;
    return {channels.origin + addressing_.offset({item.image, 0, frame * rows_ + row, column}) * kSize, row,
            item.exists && channels.origin != nullptr ? pieces_inside(column) : 0, frame};
  }

  /// Starts to copy the cursor's row of each frame to `offset` in a stage, and moves on to the next row.
  CONVOY_DEVICE void copy(Cursor& cursor, const Stage& stage, int offset, bool wanted = true) const {
#pragma unroll
    for (int t = 0; t < Window::kFrames; ++t) {
      const bool has_frame = Window::kFrames == 1 || static_cast<unsigned>(cursor.frame + t * frames_.dilation) <
                                                         static_cast<unsigned>(frames_.inputs);
      const unsigned inside = wanted && has_frame && has_row(cursor.row) ? cursor.inside : 0;
      const char* const row = cursor.address + t * frame_step_bytes_;
      for_each_piece<Window>([&](auto piece) {
        constexpr int kPiece = decltype(piece)::value;
        const char* from = Window::kChannelsLast ? advance(row, kPiece, column_step_bytes_)
                                                 : row + Window::column(kPiece, dilation_) * kSize;
        copy_async<Window::bytes(kPiece), Reuse::likely>(entry<kPiece>(stage, offset + t * kRowBytes), from,
                                                         inside & 1U << kPiece);
      });
    }
    cursor.address += row_step_bytes_;
    cursor.row += row_step_;
  }

  using Row = Words<Window::bytes(0) / 4>[Window::kPieces];

  static CONVOY_DEVICE void read(const Stage& stage, int offset, Row& words) {
    for_each_piece<Window>([&](auto piece) {
      constexpr int kPiece = decltype(piece)::value;
      const auto loaded = load_words<Window::bytes(kPiece) / 4>(entry<kPiece>(stage, offset));
#pragma unroll
      for (int i = 0; i < Window::bytes(kPiece) / 4; ++i) words[kPiece][i] = loaded[i];
    });
  }

  /// `inside` matters only for integers, whose padding need not be all zero bits.
  CONVOY_DEVICE void unpack(Row& words, const Channels& channels, unsigned inside,
                            float (&values)[Window::kValues]) const {
    if constexpr (Traits<T>::kIsInteger) {
#pragma unroll
      for (int piece = 0; piece < Window::kPieces; ++piece) {
#pragma unroll
        for (int i = 0; i < Window::bytes(piece) / 4; ++i) {
          if ((inside & 1U << piece) == 0) words[piece][i] = decode_.padding;
        }
      }
    }
    if constexpr (Window::kChannelsLast) {
      if (Window::kChannels * kSize < 4 || (Window::kTaps > 1 && fan_out_.value() > 1)) select(words, channels);
    }
#pragma unroll
    for (int piece = 0; piece < Window::kPieces; ++piece) {
#pragma unroll
      for (int i = 0; i < Window::values(piece); ++i) values[Window::first_value(piece) + i] = decode_(words[piece], i);
    }
  }

 private:
  template <int Piece>
  static CONVOY_DEVICE char* entry(const Stage& stage, int offset) {
    return at_shared(stage.address[Window::bytes(Piece) / 8]) + offset + bytes_of<Window>(Piece) * kSlidingThreads;
  }

  /// Puts each filter's input channel in that filter's place.
  template <int Count>
  static CONVOY_DEVICE void select(Words<Count> (&pieces)[Window::kPieces], const Channels& channels) {
#pragma unroll
    for (Words<Count>& words : pieces) {
      const Words<Count> loaded = words;
#pragma unroll
      for (int i = 0; i < Count; ++i) words[i] = __byte_perm(loaded[0], loaded[Count - 1], channels.selectors[i]);
    }
  }

  const char* data_;
  Addressing addressing_;
  Decoder<T> decode_;
  Divisor fan_out_;
  int channels_, rows_, columns_;
  int row_step_, dilation_;
  std::int64_t row_step_bytes_;
  int column_step_bytes_;
  Axis frames_;
  std::int64_t frame_step_bytes_;
};

/// A branch on this never splits the warp, which makes it cheaper.
template <class Window>
CONVOY_DEVICE bool is_padding_for_warp(const RowSource<Window>& source, int row) {
  return __all_sync(kAllLanes, !source.has_row(row)) != 0;
}

/// The blocks that share a multiprocessor, going by the registers that a window needs. A strided cube's stages leave
/// room for only two.
template <class Window>
inline constexpr int kResidentBlocks = std::clamp(
    512 /
        round_up(Window::kChannels * (Window::kWeights + Window::kSlots * Window::kColumns) + Window::kValues + 48, 8),
    2, Window::kFrames > 1 && Window::kDown > 1 ? 2 : 6);

/// As many stages as leave a third of the memory to the L1 cache, through which the copies pass.
template <class Window>
constexpr int stages_for(int stage_bytes) {
  return std::clamp(164 * 1024 / (kResidentBlocks<Window> * stage_bytes), 3, 6);
}

/// Keeps the copies some steps ahead. `seek(item)` is called before each item's first step, and `copy(stage, step)` for
/// every step.
template <class Window, class Params, class Seek, class Copy>
class RowPipeline {
 public:
  CONVOY_DEVICE RowPipeline(const Walk& walk, int worker, Seek seek, Copy copy)
      : walk_(walk), seek_(seek), copy_(copy), next_item_(worker), step_(walk.end_step) {
#pragma unroll 1
    for (int i = 1; i < Params::kStages; ++i) refill();
  }

  /// Waits for the oldest stage.
  [[nodiscard]] CONVOY_DEVICE Stage wait_until_full() const {
    wait_for_copies<Params::kStages - 2>();
    return first_.plus(following_stage());
  }

  /// Starts the copies into the stage before that. Called after the reads of the oldest, it hides their latency.
  CONVOY_DEVICE void refill() {
    if (step_ == walk_.end_step) {
      seek_(walk_.item<Window>(next_item_));
      next_item_ += walk_.workers;
      step_ = walk_.first_step;
    }
    copy_(first_.plus(stage_), step_++);
    commit_copies();
    stage_ = following_stage();
  }

 private:
  [[nodiscard]] CONVOY_DEVICE int following_stage() const {
    return stage_ == (Params::kStages - 1) * Params::kStageBytes ? 0 : stage_ + Params::kStageBytes;
  }

  const Walk& walk_;
  Seek seek_;
  Copy copy_;
  Stage first_ = Stage::of_this_thread();
  int next_item_, step_;
  int stage_ = 0;
};

template <class Window, class Params, class Seek, class Copy>
CONVOY_DEVICE RowPipeline<Window, Params, Seek, Copy> start_pipeline(const Walk& walk, int worker, Seek seek,
                                                                     Copy copy) {
  return {walk, worker, seek, copy};
}

CONVOY_END_PER_FILE
