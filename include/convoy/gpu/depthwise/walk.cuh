// How the sliding kernels share out their work.
//
// A thread keeps its few channels from start to end, so their weights, or the sums of their gradients, stay in
// registers. The threads that have the same channels are workers, and take items in turn. An item is a strip of one
// image, one window wide. Under a dilation, a strip holds only rows and columns that lie a dilation apart: those form a
// plain convolution of their own, with all of its reuse.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "convoy/gpu/depthwise/windows.cuh"
#include "convoy/gpu/primitives/launch.cuh"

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
  int parts = 1;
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
    const auto [outer, inner] = inner_seats.divide(static_cast<int>(threadIdx.x));
    const int lane = Window::kChannelsLast ? inner : outer;
    const int worker = Window::kChannelsLast ? outer : inner;
    const bool is_used = lane < lanes && worker < block_workers;
    return {is_used, group * lanes, is_used ? lane : 0, is_used ? part * block_workers + worker : items, part};
  }

  [[nodiscard]] CONVOY_DEVICE int workers() const { return parts * block_workers; }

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

/// What the planner has to know of a window and its kernel.
struct WalkNeeds {
  bool channels_last, is_gradient;
  int vectors, vector_bytes;
  int lane_group;  ///< The vectors in a group of VECT_C, or 0.
  int columns, down, up, warm_up;
  int products;  ///< In one step.
  int resident_blocks;
  int most_parts;
  double tail;  ///< The share of a block's time for which the slowest multiprocessors run on alone.
};

struct RatedWalk {
  Walk walk;
  double instructions;  ///< Of all threads, idle ones included.
  double products;
};

class WalkPlanner {
 public:
  WalkPlanner(const Correlation& shape, const WalkNeeds& needs, const Device& device)
      : shape_(shape), needs_(needs), multiprocessors_(device.multiprocessors) {}

  [[nodiscard]] std::optional<RatedWalk> best() const {
    std::optional<RatedWalk> best;
    const int steps = ceil_div(ceil_div(extent(shape_.rows), shape_.rows.dilation), needs_.up);
    for (int strips = 1; strips <= steps; strips += 1 + strips / 8) {
      for (int lanes = std::min(needs_.vectors, needs_.channels_last ? 40 : 16); lanes >= 1; --lanes) {
        for (const int waves : {1, 2, 3, 4, 6}) {
          const std::optional<RatedWalk> rated = rate(ceil_div(steps, strips), steps, lanes, waves);
          if (rated && (!best || rated->instructions < best->instructions)) best = rated;
        }
      }
    }
    return best;
  }

 private:
  [[nodiscard]] int extent(const Axis& axis) const { return axis.outputs - Walk::origin(axis, needs_.up); }

  [[nodiscard]] std::optional<RatedWalk> rate(int strip_steps, int steps, int lanes, int waves) const {
    const int run_bytes = lanes * needs_.vector_bytes;
    if (needs_.channels_last ? lanes < needs_.vectors && run_bytes % 32 != 0 && run_bytes != lane_group_bytes()
                             : kSlidingThreads % lanes != 0) {
      return {};
    }
    const Axis& rows = shape_.rows;
    const int column_phases = needs_.channels_last ? shape_.columns.dilation : 1;
    const int tiles =
        ceil_div(ceil_div(needs_.channels_last ? extent(shape_.columns) : shape_.columns.outputs, column_phases),
                 needs_.columns);
    const int strips = ceil_div(steps, strip_steps);
    const std::int64_t items = saturating_mul(std::int64_t{tiles} * column_phases,
                                              saturating_mul(std::int64_t{strips} * rows.dilation, shape_.images));
    if (items > (1 << 30)) return {};

    Walk walk(shape_);
    const int groups = ceil_div(needs_.vectors, lanes);
    const int resident = needs_.resident_blocks * multiprocessors_;
    walk.lanes = lanes;
    walk.block_workers = kSlidingThreads / lanes;
    walk.items = static_cast<int>(items);
    walk.rounds =
        ceil_div(walk.items, std::clamp(waves * resident / groups, 1, needs_.most_parts) * walk.block_workers);
    walk.parts = ceil_div(walk.items, walk.rounds * walk.block_workers);
    walk.strip_steps = strip_steps;
    walk.end_step = strip_steps + needs_.warm_up;
    if (strips == 1 && needs_.up == 1 && rows.pad > 0) {
      const int stride = rows.dilation * needs_.down;
      if (needs_.is_gradient) {
        walk.end_step = std::clamp(ceil_div(rows.inputs + rows.pad, stride), strip_steps, walk.end_step);
      } else {
        walk.first_step = std::min(rows.pad / stride, needs_.warm_up);
      }
    }
    walk.inner_seats = Divisor(needs_.channels_last ? lanes : walk.block_workers);
    walk.vector_groups = Divisor(groups);
    walk.tiles = Divisor(tiles);
    walk.column_phases = Divisor(column_phases);
    walk.row_phases = Divisor(rows.dilation);
    walk.strips = Divisor(strips);

    // A thread's instructions. The start and the end of a block stand for the latency that nothing hides there.
    const double per_step = 100 + 1.2 * needs_.products;
    const double per_item = 200 + (strip_steps + (strips > 1 ? 0.8 : 0.4) * needs_.warm_up) * per_step;
    const double per_block = 600 + 3.0 * needs_.products + walk.rounds * per_item;
    // A multiprocessor's last blocks run in less company, which makes them faster, but not in proportion.
    const double blocks = std::ceil(static_cast<double>(groups) * walk.parts / multiprocessors_);
    const double slots =
        0.5 * blocks + (0.5 * std::ceil(blocks / needs_.resident_blocks) + needs_.tail) * needs_.resident_blocks;
    const double crowd = needs_.resident_blocks > 2 ? 1 : 1.08;  // Two warps leave a scheduler idle at times.
    const double scatter = needs_.channels_last ? scatter_penalty(lanes) : 1 + 0.01 * lanes;
    return RatedWalk{walk, crowd * scatter * slots * multiprocessors_ * kSlidingThreads * per_block,
                     static_cast<double>(items) * needs_.vectors * strip_steps * needs_.products};
  }

  [[nodiscard]] int lane_group_bytes() const { return needs_.lane_group * needs_.vector_bytes; }

  /// Short runs of channels cost more accesses to the caches, and those that straddle two groups of VECT_C more still.
  [[nodiscard]] double scatter_penalty(int lanes) const {
    if (needs_.lane_group > 0) return lanes == needs_.lane_group ? 1 : 2;
    const int run_bytes = lanes * needs_.vector_bytes;
    return lanes == needs_.vectors ? 1 : 1 + (run_bytes % 128 == 0 ? 4.0 : 12.0) / run_bytes;
  }

  Correlation shape_;
  WalkNeeds needs_;
  int multiprocessors_;
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
