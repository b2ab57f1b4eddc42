// The filter in the order in which tiles read it: [group][chunk][panel][r][s][word of the chunk][panel's width]. For
// Products::dot, the sum of each output channel's weights follows, as an INT64.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "convoy/core/algorithm.hpp"
#include "convoy/cpu/schedule.hpp"

namespace convoy::detail::cpu {

/// One panel's weights for one chunk.
struct FilterPiece {
  std::int64_t offset, bytes;
  std::int64_t channels, width;  ///< Of the chunk, and of the panel as stored.
};

class PackedFilter {
 public:
  explicit PackedFilter(const Schedule& schedule)
      : s_(schedule),
        stored_outputs_(schedule.stored_outputs()),
        panels_(schedule.panels()),
        word_bytes_(schedule.taps() * schedule.weight_bytes()) {}

  /// Where the sums of the weights start.
  [[nodiscard]] std::int64_t weight_bytes() const {
    return saturating_mul(saturating_mul(s_.groups, stored_outputs_), s_.words(s_.inputs) * word_bytes_);
  }

  [[nodiscard]] std::int64_t bytes() const {
    return round_up(weight_bytes() + (s_.products == Products::dot ? saturating_mul(s_.g.k, 8) : 0), kCacheLineBytes);
  }

  [[nodiscard]] FilterPiece piece(std::int64_t group, std::int64_t first_channel, std::int64_t panel) const {
    const std::int64_t channels = std::min(s_.chunk_channels, s_.inputs - first_channel);
    const std::int64_t width = std::min(s_.panel_width, stored_outputs_ - (panel * s_.panel_width));
    const std::int64_t before = (((group * s_.words(s_.inputs)) + s_.words(first_channel)) * stored_outputs_) +
                                (panel * s_.panel_width * s_.words(channels));
    return {before * word_bytes_, s_.words(channels) * width * word_bytes_, channels, width};
  }

  void pack(const Call& call, CopyRoutine copy, char* packed) const {
    const FilterAccessor w(call.problem, call.args);
    const std::int64_t chunks = is_integer(w.type) ? 1 : s_.chunks();  // One task has to sum all of an output's bytes.
    call.threads->for_each(s_.groups * panels_ * chunks, [&](std::int64_t task) {
      const Panel panel(s_, w, task / chunks / panels_, task / chunks % panels_);
      is_integer(w.type) ? pack_integers(panel, packed) : pack_floats(panel, task % chunks, copy, packed);
    });
  }

 private:
  /// Where a panel's weights lie in the caller's filter. A data gradient's outputs are the filter's inputs.
  struct Panel {
    const Schedule& s;
    const FilterAccessor& w;
    std::int64_t group, index;
    std::int64_t first_output = (group * s.outputs) + (index * s.panel_width);
    std::int64_t outputs = std::min(s.panel_width, s.outputs - (index * s.panel_width));
    std::array<std::int64_t, kMostTileWidth> starts{};  ///< Of each output's weights.

    Panel(const Schedule& schedule, const FilterAccessor& filter, std::int64_t in_group, std::int64_t number)
        : s(schedule), w(filter), group(in_group), index(number) {
      const std::int64_t per_group = s.g.k / s.g.groups;
      for (std::int64_t i = 0, k = first_output; i < outputs; ++i, ++k) {
        starts[i] =
            s.is_transposed ? w.offset({k / per_group * s.inputs, k % per_group, 0, 0}) : w.offset({k, 0, 0, 0});
      }
    }

    /// From such a start.
    [[nodiscard]] std::int64_t offset(std::int64_t input, std::int64_t r, std::int64_t t) const {
      return w.addressing.offset(
          {s.is_transposed ? input : 0, s.is_transposed ? 0 : input, s.row_phase.tap(r), s.column_phase.tap(t)});
    }
  };

  void pack_floats(const Panel& panel, std::int64_t chunk, CopyRoutine copy, char* packed) const {
    const std::int64_t first = chunk * s_.chunk_channels;
    const FilterPiece piece = this->piece(panel.group, first, panel.index);
    const Addressing& from = panel.w.addressing;
    const std::int64_t lines = s_.is_transposed || from.lane_bits == 0 ? piece.channels : 1;  // Evenly spaced ones.
    if (panel.outputs < piece.width) std::memset(packed + piece.offset, 0, static_cast<std::size_t>(piece.bytes));
    for (std::int64_t k = 0, count = 1; k < panel.outputs; k += count, count = 1) {
      const std::int64_t step = k + 1 < panel.outputs ? panel.starts[k + 1] - panel.starts[k] : 0;
      while (k + count < panel.outputs && panel.starts[k + count] - panel.starts[k + count - 1] == step) ++count;
      for (std::int64_t word = 0; word < s_.taps() * piece.channels; word += lines) {
        const std::int64_t tap = word / piece.channels;
        const std::int64_t start =
            panel.starts[k] + panel.offset(first + (word % piece.channels), tap / s_.g.s, tap % s_.g.s);
        copy({packed + piece.offset + (((word * piece.width) + k) * s_.weight_bytes()), piece.width, 1,
              static_cast<const char*>(panel.w.data) + (start * size_of(panel.w.type)),
              s_.is_transposed ? from.outer : from.channel, step, lines, count});
      }
    }
  }

  void pack_integers(const Panel& panel, char* packed) const {
    std::array<std::int64_t, kMostTileWidth> sums{};
    for (std::int64_t first = 0; first < s_.inputs; first += s_.chunk_channels) {
      const FilterPiece piece = this->piece(panel.group, first, panel.index);
      char* to = packed + piece.offset;
      std::memset(to, 0, static_cast<std::size_t>(piece.bytes));
      for (std::int64_t tap = 0; tap < s_.taps(); ++tap) {
        const std::int64_t r = tap / s_.g.s * s_.rows_per_word, t = tap % s_.g.s;
        for (std::int64_t c = first; c < first + piece.channels; c += s_.channels_per_word, to += piece.width * 4) {
          const bool by_rows = s_.rows_per_word > 1;
          const std::int64_t fields = by_rows ? std::min<std::int64_t>(s_.rows_per_word, s_.g.r - r)
                                              : std::min<std::int64_t>(s_.channels_per_word, s_.inputs - c);
          for (int i = 0; i < fields; ++i) {
            pack_field(panel, by_rows ? panel.offset(c, r + i, t) : panel.offset(c + i, r, t), to, i, sums.data());
          }
        }
      }
    }
    if (s_.products != Products::dot) return;
    std::memcpy(packed + weight_bytes() + (panel.first_output * 8), sums.data(),
                static_cast<std::size_t>(panel.outputs) * 8);
  }

  /// Stores one weight of each output, less its zero point, as that field of the output's word.
  void pack_field(const Panel& panel, std::int64_t offset, char* words, int field, std::int64_t* sums) const {
    const FilterAccessor w = panel.w;  // A store could alias the panel's.
    const int per_word = s_.channels_per_word * s_.rows_per_word;
    for (std::int64_t k = 0, outputs = panel.outputs; k < outputs; ++k) {
      const std::int32_t value = load_byte(w.data, panel.starts[k] + offset, w.type);
      if (per_word == 4) {
        store_element(words, (4 * k) + field, static_cast<std::int8_t>(value));
        sums[k] += value;
      } else if (const std::int32_t real = value - w.zero_point_of(panel.first_output + k); per_word == 2) {
        store_element(words, (2 * k) + field, static_cast<std::int16_t>(real));
      } else {
        store_element(words, k, static_cast<float>(real));
      }
    }
  }

  const Schedule& s_;
  std::int64_t stored_outputs_, panels_;
  std::int64_t word_bytes_;  ///< What one output takes for one word of input channels, through all taps.
};

}  // namespace convoy::detail::cpu
