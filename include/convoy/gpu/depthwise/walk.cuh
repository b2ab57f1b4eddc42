// How the sliding kernels share out their work.
//
// A thread keeps its few channels from start to end, so their weights, or the sums of their gradients, stay in
// registers. The threads that have the same channels are workers, and take items in turn. An item is a strip of one
// image, one window wide. Under a dilation, a strip holds only rows and columns that lie a dilation apart: those form a
// plain convolution of their own, with all of its reuse.
#pragma once

#include "convoy/gpu/depthwise/windows.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

inline constexpr int kSlidingThreads = 128;

/// Where an item starts in the output, and in the input.
struct Item {
  bool exists;
  int image, row, column;
  int input_row, input_column;
};

struct Seat {
  bool is_used;
  int first_vector;  ///< Of the block. A vector is one thread's channels.
  int lane;          ///< Which of the block's vectors.
  int worker;
  int part;  ///< Which of the blocks that have these vectors.
};

struct Walk {
  Correlation shape;
  int lanes = 1, block_workers = 1;  ///< A block's vectors, and its workers for each.
  int block_seats = 1;               ///< The threads that it uses. If those are more, a worker may span two blocks.
  int parts = 1, workers = 1;
  int items = 0, rounds = 0;
  int strip_steps = 0;               ///< Those that complete rows.
  int first_step = 0, end_step = 0;  ///< With the warm-up, and without steps that would see only padding.
  Divisor inner_seats, vector_groups;
  Divisor tiles, column_phases, row_phases, strips;

  explicit Walk(const Correlation& correlation) : shape(correlation) {}

  [[nodiscard]] dim3 grid() const { return {static_cast<unsigned>(vector_groups.value() * parts)}; }

  /// Neighbouring threads lie side by side in memory: along the channels, or along the row.
  template <class Window>
  [[nodiscard]] CONVOY_DEVICE Seat seat() const {
    const auto [part, group] = vector_groups.divide(static_cast<int>(blockIdx.x));
    const auto thread = static_cast<int>(threadIdx.x);
    if constexpr (Window::kChannelsLast) {
      const auto [worker, lane] = inner_seats.divide(part * block_seats + thread);
      const bool is_used = thread < block_seats && worker < workers;
      return {is_used, group * lanes, is_used ? lane : 0, is_used ? worker : items, part};
    } else {
      const auto [lane, worker] = inner_seats.divide(thread);
      const bool is_used = lane < lanes;
      return {is_used, group * lanes, is_used ? lane : 0, is_used ? part * block_workers + worker : items, part};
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
    return {index < items,
            strip.quotient,
            row,
            column,
            (row * Window::kDown - shape.rows.pad) / Window::kUp,
            Window::kChannelsLast ? (column * Window::kDown - shape.columns.pad) / Window::kUp
                                  : column * Window::kDown / Window::kUp - shape.columns.pad};
  }

  /// Whether the output row in `slot` belongs to the strip. Large filters skip the others.
  template <class Window>
  [[nodiscard]] CONVOY_DEVICE bool is_live(int step, int slot) const {
    return Window::kTaps < 7 || Window::kDown > 1 ||
           static_cast<unsigned>(Window::kUp * step + slot - (Window::kSlots - 1)) <
               static_cast<unsigned>(Window::kUp * strip_steps);
  }
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
