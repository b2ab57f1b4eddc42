// A patch: the inputs of one block of output pixels, converted and padded, in a buffer small enough to stay in cache.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/cpu/gather.hpp"
#include "convoy/cpu/range.hpp"

namespace convoy::detail::cpu {

/// Which input rows, or columns, a patch holds: `segments` series of `length`. Entry i of segment j is the input at
/// j * gap + i * step from the start of the block's first window.
struct PatchAxis {
  std::int64_t segments = 1, length = 1;
  std::int64_t gap = 1, step = 1;
  std::int64_t output_step = 1;  ///< Entries from one output's window to the next.
  std::int64_t halo = 0;         ///< Entries of a window after its first.
  bool segment_per_tap = false;

  [[nodiscard]] std::int64_t size() const { return saturating_mul(segments, length); }

  [[nodiscard]] std::int64_t length_for(std::int64_t outputs) const {
    return saturating_add(saturating_mul(outputs - 1, output_step), halo + 1);
  }

  [[nodiscard]] std::int64_t segment_of(std::int64_t tap, std::int64_t dilation) const {
    return segment_per_tap ? tap : tap * dilation % step;
  }

  [[nodiscard]] std::int64_t entry_of(std::int64_t tap, std::int64_t dilation) const {
    return segment_per_tap ? 0 : tap * dilation / step;
  }
};

/// The smaller of two forms. Windows may share entries, in one segment for each phase of the stride if neighbouring
/// outputs must have neighbouring entries. Or each tap has a segment, which skips what no window reads.
inline PatchAxis patch_axis(const ConvAxis& axis, std::int64_t taps, std::int64_t outputs, bool outputs_are_adjacent) {
  PatchAxis shared;
  shared.segments = shared.step = outputs_are_adjacent ? axis.stride : 1;
  shared.output_step = axis.stride / shared.step;
  shared.halo = (axis.window(taps) - 1) / shared.step;
  shared.length = shared.length_for(outputs);
  const PatchAxis by_tap{taps, outputs, axis.dilation, axis.stride, 1, 0, true};
  return by_tap.size() < shared.size() ? by_tap : shared;
}

/// Pixels are ordered [row segment][column segment][row][column], with the channels inside or outside of that.
struct PatchLayout {
  PatchAxis rows, columns;
  std::int64_t channels = 0;  ///< Or words of them.
  bool is_planar = false;
  int element_bytes = 0;

  [[nodiscard]] std::int64_t pixels() const { return saturating_mul(rows.size(), columns.size()); }
  /// Planes start on cache lines.
  [[nodiscard]] std::int64_t padded_pixels() const {
    return is_planar ? round_up(pixels(), kCacheLineBytes / element_bytes) : pixels();
  }
  [[nodiscard]] std::int64_t bytes() const { return padded_pixels() * channels * element_bytes; }
  [[nodiscard]] std::int64_t pixel_stride() const { return is_planar ? 1 : channels; }
  [[nodiscard]] std::int64_t channel_stride() const { return is_planar ? padded_pixels() : 1; }

  /// In bytes.
  [[nodiscard]] std::int64_t offset(std::int64_t row_segment, std::int64_t column_segment, std::int64_t row,
                                    std::int64_t column) const {
    const std::int64_t segment = (row_segment * columns.segments) + column_segment;
    return ((((segment * rows.length) + row) * columns.length) + column) * pixel_stride() * element_bytes;
  }
};

class PatchLoader {
 public:
  PatchLoader(const Geometry& g, const PatchLayout& layout, const Gatherer& gather)
      : g_(g), layout_(layout), gather_(gather) {}

  [[nodiscard]] bool reaches_padding(const Block& block) const {
    const auto reaches = [](const ConvAxis& axis, std::int64_t taps, std::int64_t first, std::int64_t count,
                            std::int64_t extent) {
      return first * axis.stride < axis.pad_before ||
             ((first + count - 1) * axis.stride) + axis.window(taps) > axis.pad_before + extent;
    };
    return reaches(g_.rows, g_.r, block.row, block.rows, g_.h) ||
           reaches(g_.columns, g_.s, block.column, block.columns, g_.w);
  }

  /// Leaves the entries for padding as they are, so that they are cleared once for all of a block's channels.
  void load(char* patch, const Block& block, std::int64_t first_channel, std::int64_t channels) {
    for (std::int64_t across = 0; across < layout_.columns.segments; ++across) {
      const Inside columns = inside(layout_.columns, across, g_.columns, block.column, block.columns, g_.w);
      for (std::int64_t down = 0; down < layout_.rows.segments && columns.count > 0; ++down) {
        const Inside rows = inside(layout_.rows, down, g_.rows, block.row, block.rows, g_.h);
        for (std::int64_t i = 0; i < rows.count; ++i) {
          gather_({patch + layout_.offset(down, across, rows.entry + i, columns.entry), layout_.channel_stride(),
                   layout_.pixel_stride()},
                  {block.n, first_channel, rows.input + (i * layout_.rows.step), columns.input}, columns.count,
                  layout_.columns.step, channels);
        }
      }
    }
  }

 private:
  /// The entries of a segment that lie in the image.
  struct Inside {
    std::int64_t entry, input, count;
  };

  static Inside inside(const PatchAxis& patch, std::int64_t segment, const ConvAxis& axis, std::int64_t first_output,
                       std::int64_t outputs, std::int64_t extent) {
    const std::int64_t start = input_of(axis, first_output, 0) + (segment * patch.gap);
    const Range entries = Range{0, extent}.hits(start, patch.step, patch.length_for(outputs));
    return {entries.begin, start + (entries.begin * patch.step), entries.size()};
  }

  const Geometry& g_;
  const PatchLayout& layout_;
  Gatherer gather_;
};

}  // namespace convoy::detail::cpu
