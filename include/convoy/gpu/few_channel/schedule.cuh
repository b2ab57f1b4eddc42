// How a problem is cut into blocks, and the cost model that chooses the cut.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "convoy/core/counts.hpp"
#include "convoy/gpu/few_channel/patch.cuh"
#include "convoy/gpu/primitives/launch.cuh"

namespace convoy::detail::CONVOY_GPU::few_channel {

struct Cut {
  Tile tile;
  int chunks_per_block;  ///< Of kWarpChannels output channels.
};

/// Empty if the patch would not fit in `shared_bytes`.
template <class Products>
std::optional<Patch> patch_for(const Geometry& g, const Taps& taps, const Tile& tile, std::size_t shared_bytes) {
  const int outputs = tile.runs * Products::kRun;
  const std::int64_t window = g.columns.window(g.s);
  const std::int64_t phases = std::min(g.columns.stride, window);
  const std::int64_t rows = (tile.rows - 1) * g.rows.stride + g.rows.window(g.r);
  const int pitch = Products::pitch_for(taps, outputs);
  const std::int64_t slots = saturating_mul(saturating_mul(rows, phases), std::int64_t{pitch} * taps.planes);
  if (slots + Products::kZeroSlots > static_cast<std::int64_t>(shared_bytes / Products::kSlotBytes)) return {};
  return Patch{taps.planes, static_cast<int>(rows), static_cast<int>((outputs - 1) * phases + window),
               static_cast<int>(phases), pitch};
}

template <class Products>
std::size_t shared_bytes_of(const Patch& patch) {
  return static_cast<std::size_t>(patch.slots() + Products::kZeroSlots) * Products::kSlotBytes;
}

template <class Products>
Taps taps_of(const Geometry& g) {
  return {g, Products::planes_for(static_cast<int>(g.c))};
}

/// Everything that the kernel needs to know of a cut.
template <class Products>
struct Schedule {
  static constexpr int kWarpRuns = kRunsAcrossWarp * Products::kRunsPerThread;

  Tile tile;
  Patch patch;
  PatchLoader loader;
  Products products;
  Divisor tiles_across, tiles_down, runs_per_row;
  int images, output_rows, output_columns;
  int row_stride, column_stride, pad_top, pad_left;
  int output_row_slots;  ///< From one output row's input to the next one's.
  int chunks, chunks_per_block;

  Schedule(const Geometry& g, const Cut& cut, const Patch& fitted)
      : tile(cut.tile),
        patch(fitted),
        loader(patch, static_cast<int>(g.columns.stride)),
        products(taps_of<Products>(g), patch, static_cast<int>(g.k)),
        tiles_across(ceil_div(g.q, tile.runs * Products::kRun)),
        tiles_down(ceil_div(g.p, tile.rows)),
        runs_per_row(tile.runs),
        images(static_cast<int>(g.n)),
        output_rows(static_cast<int>(g.p)),
        output_columns(static_cast<int>(g.q)),
        row_stride(static_cast<int>(g.rows.stride)),
        column_stride(static_cast<int>(g.columns.stride)),
        pad_top(static_cast<int>(g.rows.pad_before)),
        pad_left(static_cast<int>(g.columns.pad_before)),
        output_row_slots(tile.rows > 1 ? row_stride * patch.row_slots() : 0),
        chunks(ceil_div(static_cast<int>(g.k), kWarpChannels)),
        chunks_per_block(cut.chunks_per_block) {}

  [[nodiscard]] LaunchShape launch_shape() const {
    return {dim3(static_cast<unsigned>(images * tiles_down.value() * tiles_across.value()),
                 static_cast<unsigned>(ceil_div(chunks, chunks_per_block))),
            kThreads, shared_bytes_of<Products>(patch)};
  }
};

struct RatedCut {
  Cut cut;
  Patch patch;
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
        chunks_(ceil_div(static_cast<int>(g_.k), kWarpChannels)),
        memory_clocks_(nominal_bytes(problem) / (kShareOfBandwidth * device.bytes_per_second) * device.clock_hz) {
    const Products products(taps_, {}, static_cast<int>(g_.k));
    turn_clocks_ = products.clocks(device) + kTurnClocks + kClocksPerPixel * kWarpRuns * Products::kRun;
    turn_operations_ = 2 * products.products_per_output() * kWarpChannels * kWarpRuns * Products::kRun;
  }

  /// Empty if not even one run's patch fits in shared memory.
  [[nodiscard]] std::optional<RatedCut> best() const {
    std::optional<RatedCut> best;
    const std::int64_t row_runs = ceil_div(g_.q, Products::kRun);
    int last_runs = 0;
    for (int widest = kMostTileRuns; widest >= 1; widest = next_smaller(widest)) {
      const int runs = balanced(row_runs, widest);
      if (std::exchange(last_runs, runs) == runs) continue;
      int last_rows = 0;
      for (int tallest = std::min(kMostTileRows, kMostTileRuns / runs); tallest >= 1; tallest = next_smaller(tallest)) {
        const Tile tile{balanced(g_.p, tallest), runs};
        if (std::exchange(last_rows, tile.rows) == tile.rows) continue;
        for (int most_chunks = std::min(chunks_, kMostChunks); most_chunks >= 1; most_chunks /= 4) {
          const std::optional<RatedCut> rated = rate({tile, balanced(chunks_, most_chunks)});
          if (rated && (!best || rated->seconds < best->seconds)) best = rated;
        }
      }
    }
    return best;
  }

  [[nodiscard]] std::optional<RatedCut> rate(const Cut& cut) const {
    const std::optional<Patch> patch = patch_for<Products>(g_, taps_, cut.tile, device_.shared_memory_per_block);
    const double tiles = static_cast<double>(g_.n * ceil_div(g_.p, cut.tile.rows)) *
                         static_cast<double>(ceil_div(g_.q, cut.tile.runs * Products::kRun));
    const int splits = ceil_div(chunks_, cut.chunks_per_block);
    if (!patch || tiles > INT32_MAX || splits > UINT16_MAX) return {};

    const double blocks = tiles * splits;
    const int turns = ceil_div(cut.tile.rows * cut.tile.runs, kWarpRuns) * cut.chunks_per_block;
    const int loads = PatchLoader::loads_of(*patch);
    // What a block takes from its multiprocessor, and how long it would live there alone.
    const double busy = turns * turn_clocks_ + ceil_div(loads, kWarpSize) * kLoadClocks;
    const double alone = ceil_div(turns, kWarps) * kWarps * turn_clocks_ * kLoneWarpSlowdown +
                         ceil_div(loads, kThreads) * kLoadLatency + kBlockLatency;
    const double resident = std::clamp<double>(
        std::floor(kShareOfSharedMemory * static_cast<double>(device_.shared_memory_per_multiprocessor) /
                   static_cast<double>(shared_bytes_of<Products>(*patch) + 1024)),
        1, Products::kBlocksPerMultiprocessor);
    const double blocks_each = blocks / device_.multiprocessors;
    const double steady =
        std::hypot(std::max(memory_clocks_, std::ceil(blocks_each) * busy), blocks_each * alone / resident);
    return RatedCut{cut, *patch, kLaunchSeconds + (steady + alone / 2) / device_.clock_hz,
                    blocks * turns * turn_operations_};
  }

 private:
  static constexpr int kWarpRuns = Schedule<Products>::kWarpRuns;
  static constexpr int kMostTileRuns = 2048 / Products::kRun;
  static constexpr int kMostTileRows = 32;
  static constexpr int kMostChunks = 64;

  // In a multiprocessor's clocks. A turn is one warp's sums for one chunk of channels, with their epilogue.
  static constexpr double kTurnClocks = 30;
  static constexpr double kClocksPerPixel = 1;
  static constexpr double kLoadClocks = 45;
  static constexpr double kLoadLatency = 1200;
  static constexpr double kBlockLatency = 800;
  static constexpr double kLoneWarpSlowdown = 1.5;
  static constexpr double kShareOfBandwidth = 0.88;
  static constexpr double kShareOfSharedMemory = 0.8;  ///< The rest is left to L1, for the weights.

  static int next_smaller(int size) { return size - 1 - size / 5; }

  /// The smallest size that cuts `extent` into no more pieces than `most` does.
  static int balanced(std::int64_t extent, int most) {
    return static_cast<int>(ceil_div(extent, ceil_div(extent, most)));
  }

  Geometry g_;
  Taps taps_;
  const Device& device_;
  int chunks_;
  double memory_clocks_;
  double turn_clocks_ = 0;
  double turn_operations_ = 0;
};

}  // namespace convoy::detail::CONVOY_GPU::few_channel
