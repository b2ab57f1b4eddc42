// The sliding kernels' way from global memory to registers.
//
// Each thread copies the pieces of its own window into slots of its own in shared memory, a few steps ahead of its
// arithmetic and on across the ends of items. That keeps many bytes in flight without registers, and needs no barrier.
// Padding arrives as zeros. Neighbours' windows overlap, which the L1 cache absorbs.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/depthwise/walk.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

/// Calls body(i) with i from 0 to Count - 1 as a constant.
template <class Body, int... Indices>
CONVOY_DEVICE void for_each_constant(std::integer_sequence<int, Indices...> /*indices*/, Body body) {
  (body(std::integral_constant<int, Indices>{}), ...);
}

template <class Window, class Body>
CONVOY_DEVICE void for_each_piece(Body body) {
  for_each_constant(std::make_integer_sequence<int, Window::kPieces>{}, body);
}

/// Shared addresses of this thread's slot in an array of pieces of 4, 8 and 16 bytes.
struct Slots {
  std::uint32_t address[3];

  static CONVOY_DEVICE Slots of_this_thread() {
    const std::uint32_t start = shared_address(shared_memory());
    return {{pinned(start + 4 * threadIdx.x), pinned(start + 8 * threadIdx.x), pinned(start + 16 * threadIdx.x)}};
  }

  [[nodiscard]] CONVOY_DEVICE Slots plus(int bytes) const {
    return {{address[0] + bytes, address[1] + bytes, address[2] + bytes}};
  }
};

/// A tensor whose rows go through the ring.
template <class Window>
class RowSource {
  using T = typename Window::Element;
  static constexpr int kSize = sizeof(T);

 public:
  /// What one row takes in a stage, for all threads. Piece by piece, so that a warp's accesses never conflict.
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
  };

  /// Each channel serves `fan_out` consecutive filters.
  RowSource(const TensorDesc& desc, const void* data, const Correlation& shape, int fan_out)
      : data_(static_cast<const char*>(data)),
        addressing_(shape.addressing_for(desc)),
        decode_(desc),
        fan_out_(fan_out),
        channels_(static_cast<int>(desc.shape.c())),
        rows_(shape.rows_of(desc)),
        columns_(static_cast<int>(desc.shape.w())),
        row_step_(shape.rows.dilation),
        dilation_(shape.columns.dilation),
        row_step_bytes_(row_step_ * addressing_.row * kSize),
        column_step_bytes_(static_cast<int>(dilation_ * addressing_.column * kSize)) {}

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

  [[nodiscard]] CONVOY_DEVICE Cursor seek(const Channels& channels, const Item& item, int row, int column) const {
    return {channels.origin + addressing_.offset({item.image, 0, row, column}) * kSize, row,
            item.exists && channels.origin != nullptr ? pieces_inside(column) : 0};
  }

  /// Starts to copy the cursor's row to `offset` in a stage, and moves on to the next row.
  CONVOY_DEVICE void copy(Cursor& cursor, const Slots& slots, int offset, bool wanted = true) const {
    const unsigned inside = wanted && has_row(cursor.row) ? cursor.inside : 0;
    for_each_piece<Window>([&](auto piece) {
      constexpr int kPiece = decltype(piece)::value;
      const char* from = Window::kChannelsLast ? advance(cursor.address, kPiece, column_step_bytes_)
                                               : cursor.address + Window::column(kPiece, dilation_) * kSize;
      copy_async<Window::bytes(kPiece), Reuse::likely>(slot<kPiece>(slots, offset), from, inside & 1U << kPiece);
    });
    cursor.address += row_step_bytes_;
    cursor.row += row_step_;
  }

  using Row = Words<Window::bytes(0) / 4>[Window::kPieces];

  static CONVOY_DEVICE void read(const Slots& slots, int offset, Row& words) {
    for_each_piece<Window>([&](auto piece) {
      constexpr int kPiece = decltype(piece)::value;
      const auto loaded = load_words<Window::bytes(kPiece) / 4>(slot<kPiece>(slots, offset));
#pragma unroll
      for (int i = 0; i < Window::bytes(kPiece) / 4; ++i) words[kPiece][i] = loaded[i];
    });
  }

  /// `inside` matters only for integers, whose padding need not be all zero bits.
  CONVOY_DEVICE void unpack(Row& words, const Channels& channels, unsigned inside,
                            float (&values)[Window::kValues]) const {
    if constexpr (std::is_integral_v<T>) {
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
  static CONVOY_DEVICE char* slot(const Slots& slots, int offset) {
    return static_cast<char*>(__cvta_shared_to_generic(slots.address[Window::bytes(Piece) / 8])) + offset +
           bytes_of<Window>(Piece) * kSlidingThreads;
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
};

/// A branch on this never splits the warp, which makes it cheaper.
template <class Window>
CONVOY_DEVICE bool is_padding_for_warp(const RowSource<Window>& source, int row) {
  return __all_sync(kAllLanes, !source.has_row(row)) != 0;
}

/// The blocks that share a multiprocessor, going by the registers that a window needs.
template <class Window>
inline constexpr int kResidentBlocks = std::clamp(
    512 /
        round_up(Window::kChannels * (Window::kWeights + Window::kSlots * Window::kColumns) + Window::kValues + 48, 8),
    2, 6);

/// As many as leave a third of the memory to the L1 cache, through which the copies pass.
template <class Window>
constexpr int stages_for(int stage_bytes) {
  return std::clamp(164 * 1024 / (kResidentBlocks<Window> * stage_bytes), 3, 6);
}

/// Keeps the copies some steps ahead. `seek(item)` is called before each item's first step, and `copy(slots, step)` for
/// every step.
template <class Window, class Params, class Seek, class Copy>
class Ring {
 public:
  CONVOY_DEVICE Ring(const Walk& walk, int worker, Seek seek, Copy copy)
      : walk_(walk), seek_(seek), copy_(copy), next_item_(worker), step_(walk.end_step) {
#pragma unroll 1
    for (int i = 1; i < Params::kStages; ++i) refill();
  }

  /// Waits for the oldest stage.
  [[nodiscard]] CONVOY_DEVICE Slots arrived() const {
    wait_for_copies<Params::kStages - 2>();
    return slots_.plus(following_stage());
  }

  /// Starts the copies into the stage before that. Called after the reads of the oldest, it hides their latency.
  CONVOY_DEVICE void refill() {
    if (step_ == walk_.end_step) {
      seek_(walk_.item<Window>(next_item_));
      next_item_ += walk_.workers;
      step_ = walk_.first_step;
    }
    copy_(slots_.plus(stage_), step_++);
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
  Slots slots_ = Slots::of_this_thread();
  int next_item_, step_;
  int stage_ = 0;
};

template <class Window, class Params, class Seek, class Copy>
CONVOY_DEVICE Ring<Window, Params, Seek, Copy> start_ring(const Walk& walk, int worker, Seek seek, Copy copy) {
  return {walk, worker, seek, copy};
}

}  // namespace convoy::detail::CONVOY_GPU::depthwise
