// The cycles that a schedule takes on one core that starts two multiply-adds and two loads in a cycle.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/cpu/schedule.hpp"

namespace convoy::detail::cpu {

/// The whole blocks that the output comes to.
inline double blocks_of_work(const Schedule& s) {
  return static_cast<double>(s.g.n) * s.groups * s.g.p * s.g.q / (s.block_rows * s.block_columns);
}

/// With the lanes that fill up vectors.
inline double executed_operations(const Schedule& s) {
  const double pixels =
      s.by_pixels() ? s.lanes_of_block(s.block_rows, s.block_columns) : s.block_rows * s.block_columns;
  return 2 * blocks_of_work(s) * pixels * s.inputs * s.taps() * s.stored_outputs();
}

class CostModel {
 public:
  /// `lanes` counts floats.
  CostModel(const Problem& problem, int lanes)
      : x_(addressing_of(problem.x)), y_(addressing_of(problem.y)), lanes_(lanes) {}

  [[nodiscard]] double cycles(const Schedule& s) const {
    constexpr double kPerBlock = 300, kPerRow = 100;
    constexpr double kFilterBytesPerCycle = 32;  // Most of the wait for a large filter is hidden by prefetching.
    const double filter_bytes = static_cast<double>(s.inputs) * s.taps() * s.stored_outputs() * s.weight_bytes();
    const double filter = filter_bytes > kCachedBytes ? filter_bytes / kFilterBytesPerCycle : 0;
    const double patches =
        s.reads_in_place ? 0 : static_cast<double>(s.chunks()) * ceil_div(s.panels(), s.panels_per_patch);
    const double blocks = static_cast<double>(s.g.n) * s.groups * s.strips() * ceil_div(s.g.p, s.block_rows);
    const double block = (s.panels() * (multiply_panel(s) + store_panel(s))) + (patches * load_patch(s));
    return (blocks * (kPerBlock + (kPerRow * s.block_rows) + filter)) + (blocks_of_work(s) * block);
  }

 private:
  static constexpr double kPerCopy = 40;

  static double multiply_panel(const Schedule& s) {
    constexpr double kPerTile = 40, kPerPanel = 100, kLatency = 4;
    constexpr double kUsualRows = kTileRows - 0.25;  // Pixels seldom divide into whole tiles.
    const std::int64_t pixels = s.block_rows * s.block_columns;
    double rows = compiled_rows(s.mapping, static_cast<int>(pixels));
    double vectors = static_cast<double>(s.panel_width) / s.lanes;
    double tiles = std::max(1.0, pixels / kUsualRows);
    double loads = s.mapping == Mapping::depthwise ? (rows + 1) * vectors : rows + vectors;
    if (s.by_pixels()) {  // Its vectors straddle cache lines, which counts twice and stalls a little.
      rows = s.panel_width;
      vectors = s.tile_vectors;
      tiles = 1.1 * s.lanes_of_block(s.block_rows, s.block_columns) / (vectors * s.lanes);
      loads = rows + (2 * vectors);
    }
    const double step = std::max({rows * vectors / 2, (loads + 1) / 2, kLatency});
    const double chunk = kPerPanel + (std::max(tiles, 1.0) * (kPerTile + ((s.sums_in_fp16 ? 4 : 2) * rows * vectors)));
    return (tiles * s.inputs * s.taps() * step) + (s.chunks() * chunk);
  }

  /// Of `count` elements that lie `step` apart.
  [[nodiscard]] double copy_line(std::int64_t count, std::int64_t step) const {
    constexpr double kStart = 6, kPerVector = 1.5, kPerElement = 2.5;
    const bool in_vectors = count >= lanes_ && step >= 1 && step <= 4;
    return kStart + (in_vectors ? kPerVector * step * ceil_div(count, lanes_) : kPerElement * count);
  }

  [[nodiscard]] double load_patch(const Schedule& s) const {
    const PatchLayout& patch = s.patch;
    const std::int64_t pixels = patch.columns.length;
    const std::int64_t step = saturating_mul(x_.column, patch.columns.step);
    double row = pixels * copy_line(patch.channels, 1);
    if (patch.is_planar) row = patch.channels * copy_line(pixels, step);
    if (!patch.is_planar && step == patch.channels) row = copy_line(pixels * patch.channels, 1);
    return (kPerCopy + row) * patch.rows.size() * patch.columns.segments;
  }

  [[nodiscard]] double store_panel(const Schedule& s) const {
    if (!s.by_pixels()) {
      const double pixels = s.block_rows * s.block_columns;
      const double passes = y_.channel == 1 && s.outputs % s.lanes == 0 ? 0 : 2 * kPerCopy / kTileRows;
      return pixels * (passes + copy_line(std::min(s.panel_width, s.outputs), y_.channel == 1 ? 1 : 0));
    }
    const bool is_dense = y_.column == 1 || (y_.column == s.outputs && y_.channel == 1);
    return s.block_rows * (kPerCopy + (s.panel_width * copy_line(s.block_columns, is_dense ? y_.column : 0)));
  }

  Addressing x_, y_;
  int lanes_;
};

}  // namespace convoy::detail::cpu
