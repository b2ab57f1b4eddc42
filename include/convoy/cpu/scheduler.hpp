// Tries each mapping of lanes and a range of block sizes, and keeps the schedule that the cost model likes best.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/cpu/cost_model.hpp"
#include "convoy/cpu/instruction_set.hpp"

namespace convoy::detail::cpu {

class Scheduler {
 public:
  Scheduler(const Problem& problem, InstructionSet set, bool sums_in_fp16)
      : problem_(problem), x_(addressing_of(problem.x)), set_(traits_of(set)), sums_in_fp16_(sums_in_fp16) {}

  /// It is empty, with no inputs, if not even one window fits in a patch.
  [[nodiscard]] Schedule best() const {
    const Geometry g = geometry_of(problem_);
    const CostModel model(problem_, set_.lanes);
    const bool lanes_can_be_groups = g.groups == g.c && g.k == g.c && has_adjacent_channels();
    Schedule best;
    for (const Mapping mapping : {Mapping::channels, Mapping::pixels, Mapping::depthwise}) {
      if (mapping == Mapping::depthwise && !lanes_can_be_groups) continue;
      Schedule s = outline(g, mapping);
      const std::int64_t most = s.by_pixels() ? kSumsCapacity : kMostBlockPixels;
      for (s.block_columns = even_part(s.g.q, most); s.block_columns > 0; shrink(s.block_columns, s.g.q)) {
        for (s.block_rows = even_part(s.g.p, most / s.block_columns); s.block_rows > 0; shrink(s.block_rows, s.g.p)) {
          if (!fit(s)) continue;
          s.cycles = model.cycles(s);
          if (s.cycles < best.cycles) best = s;
        }
      }
    }
    return best;
  }

 private:
  static void shrink(std::int64_t& part, std::int64_t total) { part = part > 1 ? even_part(total, part * 4 / 5) : 0; }

  [[nodiscard]] bool has_adjacent_channels() const {
    return x_.lane_bits == 0 && (x_.channel == 1 || problem_.x.shape.c() == 1);
  }

  static bool is_unpadded(const Geometry& g) {
    return (g.rows.pad_before | g.rows.pad_after | g.columns.pad_before | g.columns.pad_after) == 0;
  }

  [[nodiscard]] bool can_join_rows(const Geometry& g) const {
    const auto has_joined_rows = [&](const TensorDesc& t) { return t.strides.h() == t.strides.w() * g.w; };
    const EpilogueDesc& e = problem_.epilogue;
    return g.r * g.s == 1 && g.rows.stride == 1 && g.columns.stride == 1 && is_unpadded(g) && g.w > 1 && !e.functor &&
           has_joined_rows(problem_.x) && has_joined_rows(problem_.y) &&
           has_joined_rows(e.residual_before.value_or(problem_.y)) &&
           has_joined_rows(e.residual_after.value_or(problem_.y));
  }

  /// Everything that does not depend on the size of a block.
  [[nodiscard]] Schedule outline(const Geometry& g, Mapping mapping) const {
    Schedule s;
    s.g = g;
    s.mapping = mapping;
    s.sums_in_fp16 = sums_in_fp16_;
    s.lanes = set_.lanes * (sums_in_fp16_ ? 2 : 1);
    s.tile_vectors = set_.tile_vectors;
    s.groups = mapping == Mapping::depthwise ? 1 : g.groups;
    s.inputs = g.c / g.groups;
    s.outputs = g.k / s.groups;
    s.panel_width = s.stored_width(even_part(s.outputs, s.by_pixels() ? kTileRows : s.lanes * s.tile_vectors));
    s.patch.is_planar = s.by_pixels() || !has_adjacent_channels();
    s.patch.element_bytes = sums_in_fp16_ && mapping != Mapping::channels ? 2 : 4;
    s.reads_in_place = mapping == Mapping::channels && problem_.x.type == DataType::fp32 && !s.patch.is_planar &&
                       is_unpadded(g) && window_fits_in_int(g);
    if (s.by_pixels() && can_join_rows(g)) {
      s.g.w = s.g.q = g.h * g.w;
      s.g.h = s.g.p = 1;
    }
    return s;
  }

  [[nodiscard]] bool window_fits_in_int(const Geometry& g) const {
    return x_.offset({0, g.c, g.rows.window(g.r) - 1, g.columns.window(g.s) - 1}) < INT32_MAX / 4;
  }

  /// Gives the block the deepest chunks that fit, if any do.
  static bool fit(Schedule& s) {
    constexpr std::int64_t kMostDepth = 640;  // Steps of a chunk. The prefetched next one must fit in cache too.
    s.patch.rows = patch_axis(s.g.rows, s.g.r, s.block_rows, s.by_pixels());
    s.patch.columns = patch_axis(s.g.columns, s.g.s, s.block_columns, s.by_pixels());
    std::int64_t room = kPatchBytes / s.patch.element_bytes / s.patch.padded_pixels();
    if (s.reads_in_place && s.taps() <= kPatchBytes) room = s.inputs;
    if (room == 0 || s.sums_per_panel() > kSumsCapacity) return false;
    if (s.mapping == Mapping::depthwise) {
      s.panels_per_patch = std::min(room / s.panel_width, s.panels());
      s.patch.channels = s.panels_per_patch * s.panel_width;
      return s.panels_per_patch > 0;
    }
    const std::int64_t most = std::min(room, std::max<std::int64_t>(kMostDepth / s.taps(), 16));
    const std::int64_t granule = most < s.inputs && most >= 16 && !s.patch.is_planar ? 16 : 1;  // Whole cache lines.
    s.patch.channels = s.chunk_channels = granule * even_part(ceil_div(s.inputs, granule), most / granule);
    s.panels_per_patch = s.chunks() == 1 ? s.panels() : even_part(s.panels(), kSumsCapacity / s.sums_per_panel());
    return true;
  }

  const Problem& problem_;
  Addressing x_;
  InstructionSetTraits set_;
  bool sums_in_fp16_;
};

}  // namespace convoy::detail::cpu
