// Tries each mapping of lanes and a range of block sizes, and keeps the schedule that the cost model likes best.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/accumulation.hpp"
#include "convoy/cpu/cost_model.hpp"
#include "convoy/cpu/instruction_set.hpp"

namespace convoy::detail::cpu {

class Scheduler {
 public:
  Scheduler(const Problem& problem, const Correlation& correlation, InstructionSet set, Products products)
      : problem_(problem),
        correlation_(correlation),
        x_(addressing_of(problem.x)),
        set_(traits_of(set)),
        products_(products),
        limit_(problem, false),
        model_(problem, set_.lanes) {}

  /// It is empty, with no outputs, if not even one window fits in a patch.
  [[nodiscard]] Schedule best() const {
    const Geometry& g = correlation_.g;
    if (g.r * g.s == 0) return without_taps();
    Schedule best;
    search(outline(Mapping::channels), best);
    search(outline(Mapping::pixels), best);
    if (!can_slide(g, products_ == Products::fp16 ? 1 : set_.lanes)) return best;
    Schedule s = outline(Mapping::depthwise);
    for (std::int64_t most = kMostTileWidth; most >= s.lanes; most /= 2) {
      s.panel_width = s.stored_width(even_part(s.outputs, most));
      search(s, best);
    }
    return best;
  }

 private:
  void search(Schedule s, Schedule& best) const {
    const std::int64_t most = s.by_pixels() ? kSumsCapacity : kMostBlockPixels;
    for (s.block_columns = even_part(s.g.q, most); s.block_columns > 0; shrink(s.block_columns, s.g.q)) {
      for (s.block_rows = even_part(s.g.p, most / s.block_columns); s.block_rows > 0; shrink(s.block_rows, s.g.p)) {
        if (!(s.mapping == Mapping::depthwise ? fit_rows(s) : fit_channels(s))) continue;
        s.cycles = model_.cycles(s);
        if (s.cycles < best.cycles) best = s;
      }
    }
  }

  [[nodiscard]] Schedule without_taps() const {
    Schedule s = outline(Mapping::depthwise);
    s.panel_width = s.stored_width(even_part(s.outputs, kMostTileWidth));
    s.block_columns = even_part(s.g.q, 32);
    s.cycles = 3.0 * s.g.n * s.g.p * s.g.q * ceil_div(s.outputs, s.lanes);
    return s;
  }

  static void shrink(std::int64_t& part, std::int64_t total) { part = part > 1 ? even_part(total, part * 4 / 5) : 0; }

  [[nodiscard]] bool has_adjacent_channels() const {
    return (channel_step(x_) == 1 && problem_.x.lanes != 4) || problem_.x.shape.c() == 1;
  }

  static bool is_unpadded(const Geometry& g) {
    return (g.rows.pad_before | g.rows.pad_after | g.columns.pad_before | g.columns.pad_after) == 0;
  }

  [[nodiscard]] bool can_join_rows(const Geometry& g) const {
    const auto has_joined_rows = [&](const TensorDesc& t) { return t.strides.h() == t.strides.w() * g.w; };
    const EpilogueDesc& e = problem_.epilogue;
    return g.r * g.s == 1 && g.rows.stride == 1 && g.columns.stride == 1 && is_unpadded(g) && g.w > 1 && !e.functor &&
           correlation_.row_phase.output_step * correlation_.column_phase.output_step == 1 && g.p == g.h &&
           g.q == g.w && has_joined_rows(problem_.x) && has_joined_rows(problem_.y) &&
           has_joined_rows(e.residual_before.value_or(problem_.y)) &&
           has_joined_rows(e.residual_after.value_or(problem_.y));
  }

  /// Everything that does not depend on the size of a block.
  [[nodiscard]] Schedule outline(Mapping mapping) const {
    const Geometry& g = correlation_.g;
    const bool sums_in_fp16 = products_ == Products::fp16;
    Schedule s;
    static_cast<Correlation&>(s) = correlation_;
    s.mapping = mapping;
    s.products = products_;
    if (is_integer(problem_.x.type)) {
      (mapping == Mapping::depthwise ? s.rows_per_word : s.channels_per_word) =
          products_ == Products::dot ? 4 : set_.integers_per_word;
      s.bytes_are_signed = products_ == Products::dot && set_.set >= InstructionSet::neon;
    }
    s.lanes = set_.lanes * (sums_in_fp16 ? 2 : 1);
    s.tile_vectors = set_.tile_vectors;
    s.groups = mapping == Mapping::depthwise ? 1 : g.groups;
    s.inputs = s.chunk_channels = g.c / g.groups;
    s.outputs = g.k / s.groups;
    s.panel_width = s.stored_width(even_part(s.outputs, s.by_pixels() ? kTileRows : s.lanes * s.tile_vectors));
    s.patch.is_planar = s.by_pixels() || !has_adjacent_channels();
    s.patch.element_bytes = sums_in_fp16 && mapping != Mapping::channels ? 2 : 4;
    s.reads_in_place = mapping == Mapping::channels && problem_.x.type == DataType::fp32 && !s.patch.is_planar &&
                       x_.lane_bits == 0 && is_unpadded(g) && window_fits_in_int(g);
    if (mapping == Mapping::depthwise)
      s.reads_in_place = can_slide_in_place(problem_.x, s.inputs, s.lanes) || can_slide_over_bytes(s);
    if (s.by_pixels() && can_join_rows(g)) {
      s.g.w = s.g.q = g.h * g.w;
      s.g.h = s.g.p = 1;
    }
    return s;
  }

  /// A larger filter uses each word so often that making it once, in a copy, is faster.
  [[nodiscard]] bool can_slide_over_bytes(const Schedule& s) const {
    const GridAxis columns = s.grid_columns();
    return products_ == Products::dot && s.inputs == 1 && s.g.r <= 3 && s.g.s == 3 && columns.per_tap == 1 &&
           columns.per_output <= 2 && has_whole_vectors(problem_.x, s.lanes);
  }

  [[nodiscard]] bool window_fits_in_int(const Geometry& g) const {
    return x_.offset({0, g.c, g.rows.window(g.r) - 1, g.columns.window(g.s) - 1}) < INT32_MAX / 4;
  }

  /// Gives the block the deepest chunks that fit, if any do.
  bool fit_channels(Schedule& s) const {
    constexpr std::int64_t kMostDepth = 640;  // Steps of a chunk. The prefetched next one must fit in cache too.
    s.patch.rows = patch_axis(s.g.rows, s.g.r, s.block_rows, s.by_pixels());
    s.patch.columns = patch_axis(s.g.columns, s.g.s, s.block_columns, s.by_pixels());
    const std::int64_t words = s.words(s.inputs);
    std::int64_t room = kPatchBytes / s.patch.element_bytes / s.patch.padded_pixels();
    if (s.reads_in_place && s.taps() <= kPatchBytes) room = std::min(words, kPatchBytes / s.taps());
    if (room == 0) return false;
    const std::int64_t most = std::min(room, std::max<std::int64_t>(kMostDepth / s.taps(), 16));
    const std::int64_t granule = most < words && most >= 16 && !s.patch.is_planar ? 16 : 1;  // Whole cache lines.
    s.patch.channels = granule * even_part(ceil_div(words, granule), most / granule);
    s.chunk_channels = s.patch.channels * s.channels_per_word;
    const std::int64_t depth = s.patch.channels * s.taps();
    s.is_long = !choose_run(s, depth, s.chunks(), s.inputs);
    if (s.is_long && !choose_run(s, depth, 1, s.chunk_channels)) return false;
    const std::int64_t panels = kSumsCapacity / (s.is_long ? 3 : 1) / s.sums_per_panel();
    if (panels > 0) s.panels_per_patch = s.chunks() == 1 ? s.panels() : even_part(s.panels(), panels);
    return panels > 0;
  }

  /// The same for Mapping::depthwise.
  bool fit_rows(Schedule& s) const {
    const GridAxis rows = s.grid_rows(), columns = s.grid_columns();
    const std::int64_t row_bytes = columns.stored(s.block_columns, s.g.s) * s.panel_width * s.patch.element_bytes;
    const std::int64_t per_row = s.g.s * s.inputs, most = (has_short_runs(s) ? kShortRun : kLongRun) / per_row;
    for (s.chunk_rows = most > 0 ? even_part(s.tap_rows(), most) : 0; s.chunk_rows > 0;
         shrink(s.chunk_rows, s.tap_rows())) {
      if (!s.reads_in_place && rows.stored(s.block_rows, s.chunk_rows) * row_bytes > kPatchBytes) continue;
      const std::int64_t chunks = ceil_div(s.tap_rows(), s.chunk_rows);
      return (chunks > 1 ? s.block_rows : 1) * s.block_columns * s.panel_width <= kSumsCapacity &&
             limit_.admits({s.g.r * per_row, 0, (s.chunk_rows * per_row) + chunks});
    }
    return false;
  }

  /// The longest runs with which so many chunks of this depth, with so many channels in all, stay within the limit.
  bool choose_run(Schedule& s, std::int64_t depth, std::int64_t chunks, std::int64_t channels) const {
    for (const std::int64_t run : {2 * kLongRun, kLongRun, kShortRun}) {
      s.run = has_short_runs(s) ? kShortRun : run;
      if (limit_.admits({channels * s.taps(), 0, std::min(depth, s.run) + (chunks * ceil_div(depth, s.run))}))
        return true;
    }
    return false;
  }

  /// Whether registers hold sums in a narrower type than the result's: FP16, or floats that stand for integers.
  [[nodiscard]] bool has_short_runs(const Schedule& s) const {
    return products_ == Products::fp16 || (is_integer(problem_.x.type) && s.channels_per_word * s.rows_per_word == 1);
  }

  static constexpr std::int64_t kLongRun = 384;  ///< FP32's error bound then leaves room to add up some 60 runs.

  const Problem& problem_;
  const Correlation& correlation_;
  Addressing x_;
  InstructionSetTraits set_;
  Products products_;
  AccumulationLimit limit_;
  CostModel model_;
};

}  // namespace convoy::detail::cpu
