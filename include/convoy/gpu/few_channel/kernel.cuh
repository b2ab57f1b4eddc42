// The few-channel kernel, for a network's first layer: 1 to 4 input channels.
//
// Such a layer writes far more than it reads and has few products for each output. One persistent block on each
// multiprocessor keeps the filter in shared memory. Its warps form teams of four that work on tiles of their own, so
// one team's loads hide behind the others' MMAs and stores. A team copies the input under its tile into shared
// memory (patch.cuh). Then each warp takes 32 channels of a few runs of pixels, accumulates them, and stores them from
// registers.
//
//   warps           up to 4 teams of 4, all alike: fill the patch, then MMAs and epilogue
//   barriers        one of the whole block after the filter's copy; named barrier 1 + team before and after each fill
//   shared memory   the table of taps and the block's chunks of the filter, if they fit; then each team's patch
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/epilogue/block_epilogue.cuh"
#include "convoy/gpu/few_channel/patch.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

struct TileConfig {
  Tile tile;
  Patch patch;
  int chunks_per_block;  ///< A chunk is kWarpChannels output channels.
  int resident_bytes;    ///< 0 if the filter stays in global memory.
  int patch_bytes;
  int tiles, teams, blocks, channel_tiles;  ///< The last two make up the grid.
};

/// A packed filter is a table of taps, then the weights of each chunk of output channels.
template <class Mma>
std::int64_t packed_bytes(const Mma& mma, std::int64_t chunks) {
  return 4 * (mma.table_words() + chunks * mma.chunk_words());
}

/// A tile's first output.
struct TileOrigin {
  int n, row, column;
};

/// Everything that the kernel needs to know of its tile configuration.
template <class Mma>
struct Schedule : TileConfig {
  static constexpr int kWarpRuns = kRunsAcrossWarp * Mma::kRunsPerThread;

  PatchLoader loader;
  Mma mma;
  Divisor tiles_across, tiles_down, runs_per_row;
  int output_rows, output_columns;
  int row_stride, column_stride, pad_top, pad_left;
  int output_row_slots;  ///< From one output row's input to the next one's.
  int chunks;
  bool prefetches;

  Schedule(const Geometry& g, const TileConfig& config)
      : TileConfig(config),
        loader(patch, static_cast<int>(g.columns.stride)),
        mma(Taps(g, Mma::planes_for(static_cast<int>(g.c))), patch),
        tiles_across(ceil_div(g.q, tile.runs * Mma::kRun)),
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
    return {dim3(static_cast<unsigned>(blocks), static_cast<unsigned>(channel_tiles)), teams * kTeamThreads,
            static_cast<std::size_t>(resident_bytes + teams * patch_bytes)};
  }

  [[nodiscard]] CONVOY_DEVICE TileOrigin origin_of(int index) const {
    const Quotient across = tiles_across.divide(index);
    const Quotient down = tiles_down.divide(across.quotient);
    return {down.quotient, down.remainder * tile.rows, across.remainder * tile.runs * Mma::kRun};
  }

  [[nodiscard]] CONVOY_DEVICE int input_top(const TileOrigin& at) const { return at.row * row_stride - pad_top; }
  [[nodiscard]] CONVOY_DEVICE int input_left(const TileOrigin& at) const {
    return at.column * column_stride - pad_left;
  }
};

CONVOY_DEVICE void copy_words_async(std::uint32_t* to, const std::uint32_t* from, int words) {
  for (auto i = static_cast<int>(4 * threadIdx.x); i < words; i += static_cast<int>(4 * blockDim.x))
    copy_async(to + i, from + i);
}

template <class Mma, class Source, class Functor>
__global__ void __launch_bounds__(kTeamThreads* Mma::kMostTeams, 1)
    convolve_kernel(const __grid_constant__ Schedule<Mma> schedule, const __grid_constant__ Source source,
                    const std::uint32_t* const __restrict__ packed_filter,
                    const __grid_constant__ BlockEpilogue<typename Mma::Element, Mma::kRun> epilogue,
                    const Functor functor) {
  constexpr int kRun = Mma::kRun;
  constexpr int kWarpRuns = Schedule<Mma>::kWarpRuns;
  const Mma& mma = schedule.mma;
  const int warp = warp_index();
  const int team = warp / kTeamWarps;
  const int lane = lane_index();
  const auto member = static_cast<int>(threadIdx.x % kTeamThreads);
  auto* const resident_filter = reinterpret_cast<std::uint32_t*>(shared_memory());
  char* const patch = shared_memory() + schedule.resident_bytes + team * schedule.patch_bytes;

  const int first_chunk = static_cast<int>(blockIdx.y) * schedule.chunks_per_block;
  const int chunks = min(schedule.chunks_per_block, schedule.chunks - first_chunk);
  const std::uint32_t* const packed_chunks =
      packed_filter + mma.table_words() + std::int64_t{first_chunk} * mma.chunk_words();
  if (schedule.resident_bytes > 0) {
    copy_words_async(resident_filter, packed_filter, mma.table_words());
    copy_words_async(resident_filter + mma.table_words(), packed_chunks, chunks * mma.chunk_words());
    commit_copies();
  }
  if (member < Mma::kZeroSlots * Mma::kSlotBytes / 4) {
    reinterpret_cast<std::uint32_t*>(patch + schedule.patch.slots() * Mma::kSlotBytes)[member] = 0;
  }

  const auto prefetch = [&](int tile) {
    if (tile >= schedule.tiles || !schedule.prefetches) return;
    const TileOrigin at = schedule.origin_of(tile);
    source.image(at.n).prefetch(schedule.input_top(at), schedule.patch.rows, schedule.input_left(at),
                                schedule.patch.columns, member);
  };
  const int first_tile = team * static_cast<int>(gridDim.x) + static_cast<int>(blockIdx.x);
  const int tile_step = schedule.teams * static_cast<int>(gridDim.x);
  prefetch(first_tile);
  wait_for_copies<0>();
  __syncthreads();

  WarpChannels channels;
  for (int tile = first_tile; tile < schedule.tiles; tile += tile_step) {
    const TileOrigin origin = schedule.origin_of(tile);
    using Input = Pixel<typename Mma::Element>;
    schedule.loader.template fill<Input>(
        schedule.patch, source.image(origin.n), schedule.input_top(origin), schedule.input_left(origin), member,
        [&](int slot, const Input& pixel) { mma.store_pixel(patch, slot, pixel, source.zero_point()); });
    prefetch(tile + tile_step);
    sync_threads(1 + team, kTeamThreads);

    // The team's warps take turns through the channels of the same pixels, so whole lines are written close in time.
    const int runs = min(schedule.tile.rows, schedule.output_rows - origin.row) * schedule.tile.runs;
    int first_run = 0;
    for (int chunk = warp % kTeamWarps;; chunk += kTeamWarps) {
      for (; chunk >= chunks; chunk -= chunks) first_run += kWarpRuns;
      if (first_run >= runs) break;

      const int first_channel = (first_chunk + chunk) * kWarpChannels;
      epilogue.prepare(channels, first_channel);
      typename Mma::Accumulators accumulators;
      const auto accumulate = [&](const std::uint32_t* table, const std::uint32_t* weights) {
        mma.accumulate(accumulators, patch, table, weights + chunk * mma.chunk_words(), source.zero_point(),
                       [&](int run) {
                         const Quotient at = schedule.runs_per_row.divide(min(first_run + run, runs - 1));
                         return at.quotient * schedule.output_row_slots + at.remainder * kRun;
                       });
      };
      if (schedule.resident_bytes > 0) {  // Two calls, so that each knows which memory it reads.
        accumulate(resident_filter, resident_filter + mma.table_words());
      } else {
        accumulate(packed_filter, packed_chunks);
      }

      const auto locate = [&](int block) {
        const int run = first_run + block * kRunsAcrossWarp + Mma::run_across_warp(lane);
        const Quotient at = schedule.runs_per_row.divide(run);
        const int column = origin.column + at.remainder * kRun;
        return RunPlace{origin.row + at.quotient, column, run < runs ? schedule.output_columns - column : 0};
      };
      const int k = first_channel + Mma::channel_group(lane) * kBlockChannels;
      epilogue.template finish<Mma::kChannelLaneStride>(accumulators, channels, origin.n, k, locate, functor);
    }
    sync_threads(1 + team, kTeamThreads);
  }
}

template <class Mma>
__global__ void pack_kernel(const Mma mma, const FilterAccessor w, const int inputs, const int outputs,
                            std::uint32_t* const packed, const std::int64_t words) {
  for (std::int64_t i = first_item(); i < words; i += item_step()) {
    const std::int64_t weight = i - mma.table_words();
    const auto first_output = static_cast<int>(weight / mma.chunk_words()) * kWarpChannels;
    packed[i] = weight < 0 ? mma.table_word(static_cast<int>(i))
                           : mma.chunk_word(static_cast<int>(weight % mma.chunk_words()),
                                            ChunkWeights<typename Mma::Element>{w, first_output, outputs, inputs});
  }
}

CONVOY_END_PER_FILE
