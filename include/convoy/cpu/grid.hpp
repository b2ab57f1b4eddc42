// The inputs of a block in Mapping::depthwise: the rows and columns that its windows touch, with channels adjacent.
// They are read in place if x has them so, and otherwise copied.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "convoy/cpu/gather.hpp"
#include "convoy/cpu/range.hpp"

namespace convoy::detail::cpu {

/// Entry i * per_output + j * per_tap is what a block's output i reads through its tap j.
struct GridAxis {
  ConvAxis conv;
  std::int64_t extent;
  bool stores_padding = false;  ///< Products::dot has to multiply it, since its sums hold the zero point of every tap.
  std::int64_t step = std::gcd(conv.stride, conv.dilation);  ///< Pixels from one entry to the next.
  std::int64_t per_output = conv.stride / step, per_tap = conv.dilation / step;

  [[nodiscard]] std::int64_t entries(std::int64_t outputs, std::int64_t taps) const {
    return ((outputs - 1) * per_output) + ((taps - 1) * per_tap) + 1;
  }

  /// A bound on those of them that are stored.
  [[nodiscard]] std::int64_t stored(std::int64_t outputs, std::int64_t taps) const {
    return stores_padding ? entries(outputs, taps) : std::min(entries(outputs, taps), ceil_div(extent, step));
  }
};

struct Grid {
  const char* data;                      ///< The first entry that is stored.
  Range rows, columns;                   ///< The entries that are.
  std::int64_t row_pitch, column_pitch;  ///< In bytes.
};

/// Whether vectors can be groups of x's channels and of y's alike, and every offset in a Slide fits its 64 bits.
inline bool can_slide(const Geometry& g, int lanes) {
  const auto is_modest = [](const ConvAxis& axis, std::int64_t extent) {
    return std::max({axis.stride, axis.dilation, axis.padded(extent)}) < (1 << 26);
  };
  return g.c == g.k && lanes % (g.c / g.groups) == 0 && is_modest(g.rows, g.h) && is_modest(g.columns, g.w);
}

inline bool has_whole_vectors(const TensorDesc& x, std::int64_t lanes) {
  const Addressing at = addressing_of(x);
  return at.lane_bits == 0 && at.channel == 1 && at.column > 0 && x.shape.c() % lanes == 0 && has_short_strides(x);
}

/// In larger groups a 16-bit input would be converted once for each member, which is slower than a copy.
inline bool can_slide_in_place(const TensorDesc& x, std::int64_t group_size, std::int64_t lanes) {
  return (x.type == DataType::fp32 || (!is_integer(x.type) && group_size == 1)) && has_whole_vectors(x, lanes);
}

struct GridLoader {
  GridAxis rows, columns;
  Gatherer gather;
  char* patch;  ///< Null to read in place.
  /// A word may hold the inputs of several of the filter's rows: an entry's own, last, and those above it.
  std::int64_t rows_per_word = 1, dilation = 1, filter_rows = 1;

  /// `width` is the channels as they are stored, in whole vectors.
  Grid load(const Block& block, Range tap_rows, std::int64_t tap_columns, Range channels, std::int64_t width) {
    const InputAccessor& x = gather.x;
    const std::int64_t top = input_of(rows.conv, block.row, tap_rows.begin),
                       left = input_of(columns.conv, block.column, 0);
    const Range all_rows{0, rows.entries(block.rows, tap_rows.size())},
        all_columns{0, columns.entries(block.columns, tap_columns)};
    const Range down = Range{0, rows.extent}.hits(top, rows.step, all_rows.end);
    const Range across = Range{0, columns.extent}.hits(left, columns.step, all_columns.end);
    const bool is_empty = down.size() == 0 || across.size() == 0, pads = rows.stores_padding;
    if (is_empty && !pads) return {};
    Coordinates at{block.n, channels.begin, top + (down.begin * rows.step), left + (across.begin * columns.step)};
    if (patch == nullptr) {
      const int bytes = size_of(x.type);
      return {address_of(x, at), down, across, x.addressing.row * rows.step * bytes,
              x.addressing.column * columns.step * bytes};
    }
    Grid grid{patch, pads ? all_rows : down, pads ? all_columns : across, 0, width * gather.element_bytes};
    grid.row_pitch = grid.columns.size() * grid.column_pitch;
    char* padding = patch;  // Where it starts that lies before the next row's inputs.
    const auto pad_until = [&](char* end) {
      if (end > padding) std::memset(padding, static_cast<std::uint8_t>(gather.format.zero), end - padding);
    };
    for (std::int64_t i = down.begin; i < down.end && !is_empty; ++i, at.h += rows.step) {
      char* const to =
          patch + ((i - grid.rows.begin) * grid.row_pitch) + ((across.begin - grid.columns.begin) * grid.column_pitch);
      pad_until(to);
      gather({to, 1, width}, rows_per_word > 1 ? aim_fields(at) : at, across.size(), columns.step, channels.size());
      padding = to + (across.size() * grid.column_pitch);
    }
    pad_until(patch + (grid.rows.size() * grid.row_pitch));
    return grid;
  }

  /// Points the fields of a word at an entry's rows, and returns the place from which they count. A row outside the
  /// image is masked, and the nearest one is read for it.
  Coordinates aim_fields(const Coordinates& entry) {
    const std::int64_t above = (rows_per_word - 1) * dilation, last = rows.extent - above - 1,
                       bits = 32 / rows_per_word;
    const std::int64_t first = std::clamp<std::int64_t>(entry.h - above, 0, last);
    gather.format.mask = 0;
    for (std::int64_t i = 0, row = entry.h - above; i < rows_per_word; ++i, row += dilation) {
      gather.format.fields[i] = (std::clamp<std::int64_t>(row, 0, last) - first) * gather.x.addressing.row;
      if (row >= 0 && row <= last && i < filter_rows) gather.format.mask |= ((1U << bits) - 1) << (i * bits);
    }
    return {entry.n, entry.c, first, entry.w};
  }
};

}  // namespace convoy::detail::cpu
