// How a problem is cut into tiles, teams and blocks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "convoy/gpu/few_channel/patch.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::few_channel {

struct Cut {
  Tile tile;
  int chunks_per_block;  ///< Of kWarpChannels output channels.
  bool filter_is_resident = true;
};

/// A cut with what follows from it.
struct FittedCut : Cut {
  Patch patch;
  int resident_bytes, patch_bytes;
  int tiles, teams, blocks, splits;  ///< The grid is blocks by splits of the output channels.
};

template <class Products>
Taps taps_of(const Geometry& g) {
  return {g, Products::planes_for(static_cast<int>(g.c))};
}

/// Empty if the cut does not fit in shared memory or in a grid.
template <class Products>
std::optional<FittedCut> fit(const Geometry& g, const Taps& taps, const Cut& cut, const Device& device) {
  const int outputs = cut.tile.runs * Products::kRun;
  const std::int64_t window = g.columns.window(g.s);
  const std::int64_t phases = std::min(g.columns.stride, window);
  const std::int64_t rows = (cut.tile.rows - 1) * g.rows.stride + g.rows.window(g.r);
  const int pitch = Products::pitch_for(taps, outputs);
  const std::int64_t patch_bytes =
      round_up((rows * phases * pitch * taps.planes + Products::kZeroSlots) * Products::kSlotBytes, 16);
  const Products products(taps, {});
  const std::int64_t resident_bytes =
      cut.filter_is_resident
          ? 4 * (products.table_words() + std::int64_t{cut.chunks_per_block} * products.chunk_words())
          : 0;
  const std::int64_t room = (static_cast<std::int64_t>(device.shared_memory_per_block) - resident_bytes) / patch_bytes;
  const std::int64_t tiles = saturating_mul(g.n * ceil_div(g.p, cut.tile.rows), ceil_div(g.q, outputs));
  const std::int64_t splits = ceil_div(g.k, cut.chunks_per_block * kWarpChannels);
  if (room < 1 || tiles > (1 << 30) || splits > UINT16_MAX) return {};

  const std::int64_t blocks = std::clamp<std::int64_t>(device.multiprocessors / splits, 1, tiles);
  const std::int64_t teams = std::min({room, ceil_div(tiles, blocks), std::int64_t{Products::kMostTeams}});
  const auto i = [](std::int64_t value) { return static_cast<int>(value); };
  return FittedCut{cut,
                   {taps.planes, i(rows), i((outputs - 1) * phases + window), i(phases), pitch},
                   i(resident_bytes),
                   i(patch_bytes),
                   i(tiles),
                   i(teams),
                   i(blocks),
                   i(splits)};
}

/// A tile's first output.
struct TileOrigin {
  int n, row, column;
};

/// Everything that the kernel needs to know of a cut.
template <class Products>
struct Schedule : FittedCut {
  static constexpr int kWarpRuns = kRunsAcrossWarp * Products::kRunsPerThread;

  PatchLoader loader;
  Products products;
  Divisor tiles_across, tiles_down, runs_per_row;
  int output_rows, output_columns;
  int row_stride, column_stride, pad_top, pad_left;
  int output_row_slots;  ///< From one output row's input to the next one's.
  int chunks;
  bool prefetches;

  Schedule(const Geometry& g, const FittedCut& cut)
      : FittedCut(cut),
        loader(patch, static_cast<int>(g.columns.stride)),
        products(taps_of<Products>(g), patch),
        tiles_across(ceil_div(g.q, tile.runs * Products::kRun)),
        tiles_down(ceil_div(g.p, tile.rows)),
        runs_per_row(tile.runs),
        output_rows(static_cast<int>(g.p)),
        output_columns(static_cast<int>(g.q)),
        row_stride(static_cast<int>(g.rows.stride)),
        column_stride(static_cast<int>(g.columns.stride)),
        pad_top(static_cast<int>(g.rows.pad_before)),
        pad_left(static_cast<int>(g.columns.pad_before)),
        output_row_slots(tile.rows > 1 ? row_stride * patch.row_slots() : 0),
        chunks(ceil_div(static_cast<int>(g.k), kWarpChannels)),
        prefetches(patch.phases == column_stride) {}

  [[nodiscard]] LaunchShape launch_shape() const {
    return {dim3(static_cast<unsigned>(blocks), static_cast<unsigned>(splits)), teams * kTeamThreads,
            static_cast<std::size_t>(resident_bytes + teams * patch_bytes)};
  }

  [[nodiscard]] std::int64_t packed_words() const {
    return products.table_words() + std::int64_t{chunks} * products.chunk_words();
  }

  [[nodiscard]] CONVOY_DEVICE TileOrigin origin_of(int index) const {
    const Quotient across = tiles_across.divide(index);
    const Quotient down = tiles_down.divide(across.quotient);
    return {down.quotient, down.remainder * tile.rows, across.remainder * tile.runs * Products::kRun};
  }

  [[nodiscard]] CONVOY_DEVICE int input_top(const TileOrigin& at) const { return at.row * row_stride - pad_top; }
  [[nodiscard]] CONVOY_DEVICE int input_left(const TileOrigin& at) const {
    return at.column * column_stride - pad_left;
  }
};

}  // namespace convoy::detail::CONVOY_GPU::few_channel
