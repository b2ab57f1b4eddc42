// How a schedule's work is dealt out: each thread gets one range of pixels and one range of panels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/cpu/schedule.hpp"

namespace convoy::detail::cpu {

struct Range {
  std::int64_t begin, end;

  [[nodiscard]] std::int64_t size() const { return end - begin; }

  /// One of `parts` whose sizes differ by at most 1.
  [[nodiscard]] Range part(std::int64_t index, std::int64_t parts) const {
    const auto start = [&](std::int64_t i) { return begin + (size() / parts * i) + (size() % parts * i / parts); };
    return {start(index), start(index + 1)};
  }
};

/// Fewer than there are, if waking one more would take longer than its work.
inline std::int64_t useful_threads(double cycles, int threads) {
  constexpr double kLeastCycles = 10000;
  return static_cast<std::int64_t>(std::clamp<double>(cycles / kLeastCycles, 1, threads));
}

/// Pixels are counted by image, strip of columns, row and column, as if every strip had the full width. Panels are
/// counted through all groups.
class Shares {
 public:
  /// Cutting the pixels makes threads fetch the same weights, and cutting the panels the same inputs.
  Shares(const Schedule& s, int threads)
      : granule_(s.by_pixels() ? s.block_columns : 1),
        granules_(s.g.n * s.strips() * s.g.p * s.block_columns / granule_),
        panels_(s.groups * s.panels()) {
    constexpr double kBytesPerCycle = 8;
    const std::int64_t useful = useful_threads(s.cycles, threads);
    const bool shares_inputs = s.mapping != Mapping::depthwise;
    const double input_bytes =
        4.0 * s.g.n * s.g.c *
        std::min<double>(static_cast<double>(s.g.h) * s.g.w, static_cast<double>(s.g.p) * s.g.q * s.taps());
    const double filter_bytes = static_cast<double>(s.g.k) * s.inputs * s.taps() * s.weight_bytes();
    double least = 0;
    for (std::int64_t across = 1; across <= std::min(useful, panels_); ++across) {
      const std::int64_t down = std::min(useful / across, granules_);
      const double pixel_share = static_cast<double>(ceil_div(granules_, down)) / granules_;
      const double panel_share = static_cast<double>(ceil_div(panels_, across)) / panels_;
      const double channel_share = shares_inputs ? std::max(panel_share, 1.0 / s.groups) : panel_share;
      const double bytes = (input_bytes * pixel_share * channel_share) + (filter_bytes * panel_share);
      const double cycles = (s.cycles * pixel_share * panel_share) + (bytes / kBytesPerCycle);
      if (across > 1 && cycles >= least) continue;
      least = cycles;
      pixel_parts_ = down;
      panel_parts_ = across;
    }
  }

  [[nodiscard]] std::int64_t count() const { return pixel_parts_ * panel_parts_; }

  [[nodiscard]] Range pixels(std::int64_t share) const {
    const Range granules = Range{0, granules_}.part(share % pixel_parts_, pixel_parts_);
    return {granules.begin * granule_, granules.end * granule_};
  }

  [[nodiscard]] Range panels(std::int64_t share) const {
    return Range{0, panels_}.part(share / pixel_parts_, panel_parts_);
  }

 private:
  std::int64_t granule_, granules_, panels_;
  std::int64_t pixel_parts_ = 1, panel_parts_ = 1;
};

}  // namespace convoy::detail::cpu
