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
  return 2 * blocks_of_work(s) * pixels * s.steps() * s.channels_per_word * s.rows_per_word * s.stored_outputs();
}

class CostModel {
 public:
  /// `lanes` counts floats.
  CostModel(const Problem& problem, int lanes)
      : x_(addressing_of(problem.x)),
        y_(addressing_of(problem.y)),
        lanes_(lanes),
        requantizes_(size_of(problem.x.type) == 1 && size_of(problem.y.type) == 1) {}

  [[nodiscard]] double cycles(const Schedule& s) const {
    if (s.mapping == Mapping::depthwise) return depthwise_cycles(s);
    constexpr double kFilterBytesPerCycle = 32;  // Most of the wait for a large filter is hidden by prefetching.
    const double filter_bytes = s.steps() * s.stored_outputs() * s.weight_bytes();
    const double filter = filter_bytes > kCachedBytes ? filter_bytes / kFilterBytesPerCycle : 0;
    const double patches =
        s.reads_in_place ? 0 : static_cast<double>(s.chunks()) * ceil_div(s.panels(), s.panels_per_patch);
    const double blocks = static_cast<double>(s.g.n) * s.groups * s.strips() * ceil_div(s.g.p, s.block_rows);
    const double block = (s.panels() * (multiply_panel(s) + store_panel(s))) + (patches * load_patch(s));
    return (blocks * (kPerBlock + (kPerRow * s.block_rows) + filter)) + (blocks_of_work(s) * block);
  }

 private:
  static constexpr double kPerBlock = 300, kPerRow = 100, kPerCopy = 40, kPerPanel = 100;

  /// Pairs of 16 bits take an addition beside each multiplication.
  static double cycles_per_step(const Schedule& s) { return s.channels_per_word * s.rows_per_word == 2 ? 0.65 : 0.5; }

  [[nodiscard]] double depthwise_cycles(const Schedule& s) const {
    constexpr double kPerTile = 15, kPerTapRow = 3;
    const GridAxis rows = s.grid_rows(), columns = s.grid_columns();
    const auto chunks = static_cast<double>(ceil_div(s.tap_rows(), s.chunk_rows));
    const double vectors = static_cast<double>(s.panel_width) / s.lanes;
    const double step = cycles_per_step(s) * (columns.per_output == columns.per_tap && s.g.s >= 3 ? 1 : 1.4) *
                        (s.inputs > 1 && s.inputs < s.lanes ? 1.2 : 1) *
                        (1 + (0.5 * (s.panel_width / s.lanes % 2) / vectors));
    const auto taps_inside = [](const GridAxis& axis, std::int64_t taps) {
      return ceil_div(axis.stored(1, taps), axis.per_tap);
    };
    const double tap_row = kPerTapRow + (kSlidePixels * taps_inside(columns, s.g.s) * step);
    const double tile = (chunks * kPerTile) + (taps_inside(rows, s.tap_rows()) * s.inputs * tap_row);
    const double scatters = channel_step(y_) == 1 ? 1 : 2;  // Stores to many planes at once evict one another.
    double panel = (4 * kPerPanel) + (scatters * store_panel(s)) +
                   (s.block_rows * ((chunks * kPerRow) + (ceil_div(s.block_columns, kSlidePixels) * vectors * tile)));
    if (!s.reads_in_place) {
      const double width = columns.stored(s.block_columns, s.g.s), height = rows.stored(s.block_rows, s.chunk_rows);
      panel += chunks * height *
               (kPerCopy + (width * ((0.3 * vectors * s.rows_per_word) + copy_channels(x_, s.panel_width, 1))));
    }
    return static_cast<double>(s.g.n) * s.strips() * ceil_div(s.g.p, s.block_rows) *
           (kPerBlock + (panel * s.stored_outputs() / s.panel_width));
  }

  static double multiply_panel(const Schedule& s) {
    constexpr double kPerTile = 40, kLatency = 4;
    constexpr double kUsualRows = kTileRows - 0.25;  // Pixels seldom divide into whole tiles.
    const std::int64_t pixels = s.block_rows * s.block_columns;
    double rows = compiled_rows(s.mapping, static_cast<int>(pixels));
    double vectors = static_cast<double>(s.panel_width) / s.lanes;
    double tiles = std::max(1.0, pixels / kUsualRows);
    double loads = rows + vectors;
    if (s.by_pixels()) {  // Its vectors straddle cache lines, which counts twice and stalls a little.
      rows = s.panel_width;
      vectors = s.tile_vectors;
      tiles = 1.1 * s.lanes_of_block(s.block_rows, s.block_columns) / (vectors * s.lanes);
      loads = rows + (2 * vectors);
    }
    const double step = std::max({rows * vectors * cycles_per_step(s), (loads + 1) / 2, kLatency});
    const double chunk =
        kPerPanel +
        (std::max(tiles, 1.0) * (kPerTile + ((s.products == Products::fp16 || s.is_long ? 4 : 2) * rows * vectors)));
    return (tiles * s.steps() * step) + (s.chunks() * chunk);
  }

  /// Of `count` elements that lie `step` apart.
  [[nodiscard]] double copy_line(std::int64_t count, std::int64_t step) const {
    constexpr double kStart = 6, kPerVector = 1.5, kPerElement = 2.5;
    const bool in_vectors = count >= lanes_ && step >= 1 && step <= 4;
    return kStart + (in_vectors ? kPerVector * step * ceil_div(count, lanes_) : kPerElement * count);
  }

  /// Of one pixel's channels, `per_word` of which make an element of the copy.
  [[nodiscard]] double copy_channels(const Addressing& tensor, std::int64_t channels, int per_word) const {
    const std::int64_t run = channel_run(tensor, 0, channels);
    return ceil_div(channels, run) * copy_line(ceil_div(run, per_word), channel_step(tensor) == 1 ? 1 : 0);
  }

  [[nodiscard]] double load_patch(const Schedule& s) const {
    const PatchLayout& patch = s.patch;
    const std::int64_t pixels = patch.columns.length;
    const std::int64_t step = saturating_mul(x_.column, patch.columns.step);
    const bool is_one_word = x_.lane_bits == 2 && s.channels_per_word == 4;  // A pixel of VECT_C4 is.
    double row = pixels * copy_channels(x_, s.chunk_channels, s.channels_per_word);
    if (patch.is_planar)
      row = patch.channels * copy_line(pixels, is_one_word ? step / 4 : step) * (is_one_word ? 1 : s.channels_per_word);
    if (!patch.is_planar && step == s.chunk_channels) row = copy_line(pixels * patch.channels, 1);
    return (kPerCopy + row) * patch.rows.size() * patch.columns.segments;
  }

  [[nodiscard]] double store_panel(const Schedule& s) const {
    if (!s.by_pixels()) {
      const double pixels = s.block_rows * s.block_columns;
      const std::int64_t channels = std::min(s.panel_width, s.outputs);
      const bool is_direct = channel_step(y_) == 1 && (y_.lane_bits == 0 || requantizes_) && s.outputs % s.lanes == 0;
      return pixels *
             (is_direct ? copy_line(channels, 1) : (2 * kPerCopy / kTileRows) + copy_channels(y_, channels, 1));
    }
    const bool is_dense =
        s.column_phase.output_step == 1 && (y_.column == 1 || (y_.column == s.outputs && y_.channel == 1));
    return s.block_rows * (kPerCopy + (s.panel_width * copy_line(s.block_columns, is_dense ? y_.column : 0)));
  }

  Addressing x_, y_;
  int lanes_;
  bool requantizes_;
};

}  // namespace convoy::detail::cpu
