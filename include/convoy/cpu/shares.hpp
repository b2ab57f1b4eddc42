// How a schedule's work is dealt out: each thread gets one range of pixels and one range of panels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/threads.hpp"
#include "convoy/cpu/schedule.hpp"

namespace convoy::detail::cpu {

/// Fewer than there are, if waking one more would take longer than its work.
inline std::int64_t useful_threads(double cycles, int threads) {
  constexpr double kLeastCycles = 10000;
  return static_cast<std::int64_t>(std::clamp<double>(cycles / kLeastCycles, 1, threads));
}

/// Calls body(task) for each task. Each useful thread gets one range of them, since neighbours share their inputs.
template <class Body>
void for_each_task(const Threads& threads, double cycles, std::int64_t tasks, const Body& body) {
  const std::int64_t shares = std::min(useful_threads(cycles, threads.count()), tasks);
  threads.for_each(shares, [&](std::int64_t share) {
    const Range own = Range{0, tasks}.part(share, shares);
    for (std::int64_t task = own.begin; task < own.end; ++task) body(task);
  });
}

/// Pixels are counted by image, strip of columns, row and column, as if every strip had the full width. Panels are
/// counted through all groups.
class Shares {
 public:
  /// Cutting the pixels makes threads fetch the same weights, and cutting the panels the same inputs.
  Shares(const Schedule& s, int threads)
      : s_(s),
        granule_(s.mapping == Mapping::channels ? 1 : s.block_columns),
        granules_(s.g.n * s.strips() * s.g.p * s.block_columns / granule_),
        panels_(s.groups * s.panels()) {
    constexpr double kBytesPerCycle = 8;
    const std::int64_t useful = useful_threads(s.cycles, threads);
    const bool shares_inputs = s.mapping != Mapping::depthwise;
    const double input_bytes =
        4.0 * s.g.n * s.g.c *
        std::min<double>(static_cast<double>(s.g.h) * s.g.w, static_cast<double>(s.g.p) * s.g.q * s.taps());
    const double filter_bytes = s.g.k * s.steps() * s.weight_bytes();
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

  /// Makes a worker, and calls its run_block(block, the share's pixels in it, the share's panels) for each block.
  template <class Worker, class... Args>
  CONVOY_CPU_OWN_FRAME void run(std::int64_t share, const Args&... args) const {
    Worker worker(args...);
    const Range granules = Range{0, granules_}.part(share % pixel_parts_, pixel_parts_);
    const Range pixels{granules.begin * granule_, granules.end * granule_};
    const Range panels = Range{0, panels_}.part(share / pixel_parts_, panel_parts_);
    const std::int64_t strips = s_.strips(), per_strip = s_.g.p * s_.block_columns;
    for (std::int64_t strip = pixels.begin / per_strip; strip * per_strip < pixels.end; ++strip) {
      const std::int64_t column = strip % strips * s_.block_columns;
      const std::int64_t width = std::min(s_.block_columns, s_.g.q - column);
      const auto in_strip = [&](std::int64_t pixel) {
        const std::int64_t nominal = std::clamp<std::int64_t>(pixel - (strip * per_strip), 0, per_strip);
        return (nominal / s_.block_columns * width) + std::min(nominal % s_.block_columns, width);
      };
      const Range own{in_strip(pixels.begin), in_strip(pixels.end)};
      if (own.size() == 0) continue;
      const std::int64_t unit = s_.lists_pixels() ? 1 : width;
      const Range units{own.begin / unit, ceil_div(own.end, unit)};
      const std::int64_t blocks = ceil_div(units.size() * unit, s_.block_rows * width);
      for (std::int64_t i = 0; i < blocks; ++i) {
        const Range part = units.part(i, blocks);
        const Range kept{std::max(own.begin, part.begin * unit), std::min(own.end, part.end * unit)};
        const std::int64_t row = kept.begin / width;
        worker.run_block({strip / strips, row, column, ceil_div(kept.end, width) - row, width},
                         {kept.begin - (row * width), kept.end - (row * width)}, panels);
      }
    }
  }

 private:
  const Schedule& s_;
  std::int64_t granule_, granules_, panels_;
  std::int64_t pixel_parts_ = 1, panel_parts_ = 1;
};

}  // namespace convoy::detail::cpu
