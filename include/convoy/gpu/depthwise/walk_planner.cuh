// Chooses the sliding kernels' walk by counting instructions for each height of strip, width of block and number of
// waves.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "convoy/gpu/depthwise/walk.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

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
      : shape_(shape),
        needs_(needs),
        multiprocessors_(device.multiprocessors),
        steps_(ceil_div(ceil_div(extent(shape.rows), shape.rows.dilation), needs.up)),
        column_phases_(needs.channels_last ? shape.columns.dilation : 1),
        tiles_(ceil_div(ceil_div(needs.channels_last ? extent(shape.columns) : shape.columns.outputs, column_phases_),
                        needs.columns)) {
    for (int lanes = std::min(needs.vectors, needs.channels_last ? kMostLanes : 16); lanes >= 1; --lanes) {
      if (may_have(lanes)) widths_[width_count_++] = width_of(lanes);
    }
  }

  [[nodiscard]] std::optional<RatedWalk> best() const {
    std::optional<Cut> best;
    for (int strips = 1, last_height = 0; strips <= steps_; strips += 1 + strips / 8) {
      const int height = ceil_div(steps_, strips);
      if (height == last_height) continue;
      last_height = height;
      const Strips cut = strips_of(height);
      if (cut.items > (1 << 30)) break;
      for (std::size_t i = 0; i < width_count_; ++i) try_waves(cut, widths_[i], best);
    }
    if (!best) return {};
    const double products =
        static_cast<double>(best->strips.items) * needs_.vectors * best->strips.steps * needs_.products;
    return RatedWalk{walk_of(*best), best->instructions, products};
  }

 private:
  static constexpr int kMostLanes = 40;

  struct Strips {
    int steps, count;
    std::int64_t items;
    double per_item;  ///< A thread's instructions.
  };

  /// Of a block.
  struct Width {
    int lanes, groups, seats;
    double penalty;
  };

  struct Cut {
    Strips strips;
    Width width;
    int rounds, parts;
    double instructions;
  };

  [[nodiscard]] int extent(const Axis& axis) const { return axis.outputs - Walk::origin(axis, needs_.up); }

  [[nodiscard]] bool may_have(int lanes) const {
    if (!needs_.channels_last) return kSlidingThreads % lanes == 0;
    const int run_bytes = lanes * needs_.vector_bytes;
    return lanes == needs_.vectors || run_bytes % 32 == 0 || run_bytes == lane_group_bytes();
  }

  [[nodiscard]] Width width_of(int lanes) const {
    const int groups = ceil_div(needs_.vectors, lanes);
    // A gradient adds up a block's workers, so those must be whole.
    const bool spans_blocks = needs_.channels_last && !needs_.is_gradient && groups == 1;
    const double crowd = needs_.resident_blocks > 2 ? 1 : 1.08;  // Two warps leave a scheduler idle at times.
    return {lanes, groups, spans_blocks ? kSlidingThreads : kSlidingThreads / lanes * lanes,
            crowd * (needs_.channels_last ? scatter_penalty(lanes) : 1 + 0.01 * lanes)};
  }

  [[nodiscard]] Strips strips_of(int steps) const {
    const int count = ceil_div(steps_, steps);
    const double per_step = 100 + 1.2 * needs_.products;
    return {steps, count,
            saturating_mul(std::int64_t{tiles_} * column_phases_,
                           saturating_mul(std::int64_t{count} * shape_.rows.dilation, shape_.images)),
            200 + (steps + (count > 1 ? 0.8 : 0.4) * needs_.warm_up) * per_step};
  }

  void try_waves(const Strips& strips, const Width& width, std::optional<Cut>& best) const {
    const auto items = static_cast<int>(strips.items);
    const double with_no_thread_idle = width.penalty * width.groups * width.lanes * items * strips.per_item;
    if (best && with_no_thread_idle >= best->instructions) return;
    const int resident = needs_.resident_blocks * multiprocessors_;
    for (const int waves : {1, 2, 3, 4, 6}) {
      const int most_workers =
          std::clamp(waves * resident / width.groups, 1, needs_.most_parts) * width.seats / width.lanes;
      const int rounds = ceil_div(items, most_workers);
      const int parts = ceil_div(ceil_div(items, rounds) * width.lanes, width.seats);
      // The start and the end of a block stand for the latency that nothing hides there.
      const double per_block = 600 + 3.0 * needs_.products + rounds * strips.per_item;
      // A multiprocessor's last blocks run in less company, which makes them faster, but not in proportion.
      const int blocks = static_cast<int>(ceil_div(std::int64_t{width.groups} * parts, multiprocessors_));
      const double slots =
          0.5 * blocks + (0.5 * ceil_div(blocks, needs_.resident_blocks) + needs_.tail) * needs_.resident_blocks;
      const double instructions = width.penalty * slots * multiprocessors_ * kSlidingThreads * per_block;
      if (!best || instructions < best->instructions) best = {strips, width, rounds, parts, instructions};
      if (rounds == 1) break;
    }
  }

  [[nodiscard]] Walk walk_of(const Cut& cut) const {
    const Axis& rows = shape_.rows;
    Walk walk(shape_);
    walk.lanes = cut.width.lanes;
    walk.block_workers = kSlidingThreads / walk.lanes;
    walk.block_seats = cut.width.seats;
    walk.items = static_cast<int>(cut.strips.items);
    walk.rounds = cut.rounds;
    walk.parts = cut.parts;
    walk.workers = walk.parts * walk.block_seats / walk.lanes;
    walk.strip_steps = cut.strips.steps;
    walk.end_step = walk.strip_steps + needs_.warm_up;
    if (cut.strips.count == 1 && needs_.up == 1 && rows.pad > 0) {
      const int stride = rows.dilation * needs_.down;
      if (needs_.is_gradient) {
        walk.end_step = std::clamp(ceil_div(rows.inputs + rows.pad, stride), walk.strip_steps, walk.end_step);
      } else {
        walk.first_step = std::min(rows.pad / stride, needs_.warm_up);
      }
    }
    walk.inner_seats = Divisor(needs_.channels_last ? walk.lanes : walk.block_workers);
    walk.vector_groups = Divisor(cut.width.groups);
    walk.tiles = Divisor(tiles_);
    walk.column_phases = Divisor(column_phases_);
    walk.row_phases = Divisor(rows.dilation);
    walk.strips = Divisor(cut.strips.count);
    return walk;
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
  int steps_, column_phases_, tiles_;
  std::array<Width, kMostLanes> widths_{};
  std::size_t width_count_ = 0;
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
