// The filter in the order in which tiles read it: [group][chunk][panel][r][s][channel of the chunk][panel's width].
#pragma once

#include <algorithm>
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
      : s_(schedule), stored_outputs_(schedule.stored_outputs()), panels_(schedule.panels()) {}

  /// With room to start on a cache line, since the caller's buffer need not.
  [[nodiscard]] std::size_t bytes() const {
    const std::int64_t weights = saturating_mul(saturating_mul(s_.groups, stored_outputs_), s_.inputs * s_.taps());
    return static_cast<std::size_t>(saturating_mul(weights, s_.weight_bytes()) + kCacheLineBytes);
  }

  static std::size_t start_in(const void* buffer) {
    return (kCacheLineBytes - (reinterpret_cast<std::uintptr_t>(buffer) % kCacheLineBytes)) % kCacheLineBytes;
  }

  [[nodiscard]] FilterPiece piece(std::int64_t group, std::int64_t first_channel, std::int64_t panel) const {
    const std::int64_t channels = std::min(s_.chunk_channels, s_.inputs - first_channel);
    const std::int64_t width = std::min(s_.panel_width, stored_outputs_ - (panel * s_.panel_width));
    const std::int64_t before =
        (((group * s_.inputs) + first_channel) * stored_outputs_) + (panel * s_.panel_width * channels);
    const std::int64_t tap_bytes = s_.taps() * s_.weight_bytes();
    return {before * tap_bytes, channels * width * tap_bytes, channels, width};
  }

  void pack(const Call& call, CopyRoutine copy, void* buffer) const {
    const FilterAccessor w(call.problem, call.args);
    char* const packed = static_cast<char*>(buffer) + start_in(buffer);
    const std::int64_t chunks = s_.chunks();
    call.threads->for_each(s_.groups * panels_ * chunks, [&](std::int64_t task) {
      pack_piece(w, copy, packed, task / chunks / panels_, task % chunks * s_.chunk_channels, task / chunks % panels_);
    });
  }

 private:
  void pack_piece(const FilterAccessor& w, CopyRoutine copy, char* packed, std::int64_t group,
                  std::int64_t first_channel, std::int64_t panel) const {
    const FilterPiece piece = this->piece(group, first_channel, panel);
    const std::int64_t first_output = (group * s_.outputs) + (panel * s_.panel_width);
    const std::int64_t outputs = std::min(s_.panel_width, s_.outputs - (panel * s_.panel_width));
    const std::int64_t lines = w.addressing.lane_bits == 0 ? piece.channels : 1;  // Channels that are evenly spaced.
    char* to = packed + piece.offset;
    if (outputs < piece.width) std::memset(to, 0, static_cast<std::size_t>(piece.bytes));
    for (std::int64_t tap = 0; tap < s_.taps(); ++tap) {
      for (std::int64_t c = 0; c < piece.channels; c += lines, to += lines * piece.width * s_.weight_bytes()) {
        const std::int64_t from = w.offset({first_output, first_channel + c, tap / s_.g.s, tap % s_.g.s});
        copy({to, piece.width, 1, static_cast<const char*>(w.data) + (from * size_of(w.type)), w.addressing.channel,
              w.addressing.outer, lines, outputs});
      }
    }
  }

  const Schedule& s_;
  std::int64_t stored_outputs_, panels_;
};

}  // namespace convoy::detail::cpu
