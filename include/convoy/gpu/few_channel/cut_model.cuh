// The cost model that chooses a cut.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>

#include "convoy/core/accessors.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/gpu/few_channel/schedule.cuh"

namespace convoy::detail::CONVOY_GPU::few_channel {

struct RatedCut {
  FittedCut cut;
  double seconds;
  double executed_operations;
};

template <class Products>
class CutModel {
 public:
  CutModel(const Problem& problem, const Device& device)
      : g_(geometry_of(problem)),
        taps_(taps_of<Products>(g_)),
        device_(device),
        memory_clocks_(nominal_bytes(problem) / (kShareOfBandwidth * device.bytes_per_second) * device.clock_hz) {
    const Products products(taps_, {});
    turn_clocks_ = kProductSlowdown * products.clocks(device) + kTurnClocks;
    turn_operations_ = 2 * products.products_per_output() * kWarpChannels * kWarpRuns * Products::kRun;
    const std::int64_t run_bytes =
        addressing_of(problem.y).column * size_of(problem.y.type) % kSectorBytes * Products::kRun;
    runs_per_sector_ = static_cast<int>(kSectorBytes / std::gcd(run_bytes, kSectorBytes));
  }

  /// Empty if not even one run's patch fits in shared memory.
  [[nodiscard]] std::optional<RatedCut> best() const {
    std::optional<RatedCut> best;
    const std::int64_t chunks = ceil_div(g_.k, kWarpChannels);
    for (auto most = static_cast<int>(std::min<std::int64_t>(chunks, kMostChunks)); most >= 1; most /= 3) {
      try_tiles(balanced(chunks, most), true, best);
      if (most == 2) try_tiles(1, true, best);
    }
    if (!best) try_tiles(static_cast<int>(ceil_div(chunks, UINT16_MAX)), false, best);
    return best;
  }

  [[nodiscard]] std::optional<RatedCut> rate(const Cut& wanted) const {
    const std::optional<FittedCut> cut = fit<Products>(g_, taps_, wanted, device_);
    if (!cut) return {};
    const int turns = ceil_div(cut->tile.rows * cut->tile.runs, kWarpRuns) * cut->chunks_per_block;
    const int loads = PatchLoader::loads_of(cut->patch);
    // What a tile takes from its multiprocessor, and how long its team would need there alone.
    const double busy = turns * turn_clocks_ + ceil_div(loads, kWarpSize) * kLoadClocks + kTileClocks;
    const double alone = round_up(turns, kTeamWarps) * turn_clocks_ * kLoneTeamSlowdown +
                         ceil_div(loads, kTeamThreads) * kLoadLatency + kTileLatency;
    const int tiles = ceil_div(cut->tiles, cut->blocks);
    const int waves = ceil_div(cut->blocks * cut->splits, device_.multiprocessors);
    const double clocks =
        std::hypot(std::max(memory_clocks_, waves * tiles * busy), waves * ceil_div(tiles, cut->teams) * alone);
    return RatedCut{*cut, kLaunchSeconds + clocks / device_.clock_hz,
                    turn_operations_ * cut->tiles * cut->splits * turns};
  }

 private:
  static constexpr int kWarpRuns = Schedule<Products>::kWarpRuns;
  static constexpr int kMostTileRuns = 2048 / Products::kRun;
  static constexpr int kMostTileRows = 32;
  static constexpr int kMostChunks = 27;
  static constexpr std::int64_t kSectorBytes = 32;

  // In a multiprocessor's clocks, fitted on an H200. A turn is one warp's sums for one chunk of channels, with their
  // epilogue.
  static constexpr double kTurnClocks = 160;
  static constexpr double kLoadClocks = 50;
  static constexpr double kTileClocks = 175;
  static constexpr double kLoadLatency = 1600;
  static constexpr double kTileLatency = 1600;
  static constexpr double kLoneTeamSlowdown = 2;
  static constexpr double kProductSlowdown = 1.5;
  static constexpr double kShareOfBandwidth = 0.88;

  void try_tiles(int chunks_per_block, bool filter_is_resident, std::optional<RatedCut>& best) const {
    const std::int64_t row_runs = ceil_div(g_.q, Products::kRun);
    int last_runs = 0;
    for (int widest = kMostTileRuns; widest >= 1; widest = next_smaller(widest)) {
      // Tiles side by side must not share a sector: writing part of one costs as much as reading and writing all of it.
      const auto runs =
          static_cast<int>(std::min<std::int64_t>(row_runs, round_up(balanced(row_runs, widest), runs_per_sector_)));
      if (std::exchange(last_runs, runs) == runs) continue;
      int last_rows = 0;
      for (int tallest = std::clamp(kMostTileRuns / runs, 1, kMostTileRows); tallest >= 1;
           tallest = next_smaller(tallest)) {
        const int rows = balanced(g_.p, tallest);
        if (std::exchange(last_rows, rows) == rows) continue;
        const std::optional<RatedCut> rated = rate({{rows, runs}, chunks_per_block, filter_is_resident});
        if (rated && (!best || rated->seconds < best->seconds)) best = rated;
      }
    }
  }

  static int next_smaller(int size) { return size - 1 - size / 5; }

  /// The smallest size that cuts `extent` into no more pieces than `most` does.
  static int balanced(std::int64_t extent, int most) {
    return static_cast<int>(ceil_div(extent, ceil_div(extent, most)));
  }

  Geometry g_;
  Taps taps_;
  const Device& device_;
  double memory_clocks_;
  double turn_clocks_ = 0;
  double turn_operations_ = 0;
  int runs_per_sector_ = 1;
};

}  // namespace convoy::detail::CONVOY_GPU::few_channel
