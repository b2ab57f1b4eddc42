// The few-channel kernel, for a network's first layer: 1 to 4 input channels.
//
// Such a layer writes far more than it reads and has few products for each output. One persistent block on each
// multiprocessor keeps the filter in shared memory. Its warps form teams of four that work on tiles of their own, so
// one team's loads hide behind the others' products and stores. A team copies the input under its tile into shared
// memory (patch.cuh). Then each warp takes 32 channels of a few runs of pixels, sums them, and stores them from
// registers.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/epilogue/block_epilogue.cuh"
#include "convoy/gpu/few_channel/patch.cuh"
#include "convoy/gpu/few_channel/schedule.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::few_channel {

CONVOY_DEVICE void copy_words_async(std::uint32_t* to, const std::uint32_t* from, int words) {
  for (auto i = static_cast<int>(4 * threadIdx.x); i < words; i += static_cast<int>(4 * blockDim.x))
    copy_async(to + i, from + i);
}

template <class Products, class Source, class Functor>
__global__ void __launch_bounds__(kTeamThreads* Products::kMostTeams, 1)
    convolve_kernel(const __grid_constant__ Schedule<Products> schedule, const __grid_constant__ Source source,
                    const std::uint32_t* const __restrict__ packed_filter,
                    const __grid_constant__ BlockEpilogue<typename Products::Element, Products::kRun> epilogue,
                    const Functor functor) {
  constexpr int kRun = Products::kRun;
  constexpr int kWarpRuns = Schedule<Products>::kWarpRuns;
  const Products& products = schedule.products;
  const int warp =
      __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0);  // So it is known to be uniform.
  const int team = warp / kTeamWarps;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const auto member = static_cast<int>(threadIdx.x % kTeamThreads);
  auto* const resident_filter = reinterpret_cast<std::uint32_t*>(shared_memory());
  char* const patch = shared_memory() + schedule.resident_bytes + team * schedule.patch_bytes;

  const int first_chunk = static_cast<int>(blockIdx.y) * schedule.chunks_per_block;
  const int chunks = min(schedule.chunks_per_block, schedule.chunks - first_chunk);
  const std::uint32_t* const packed_chunks =
      packed_filter + products.table_words() + std::int64_t{first_chunk} * products.chunk_words();
  if (schedule.resident_bytes > 0) {
    copy_words_async(resident_filter, packed_filter, products.table_words());
    copy_words_async(resident_filter + products.table_words(), packed_chunks, chunks * products.chunk_words());
    commit_copies();
  }
  if (member < Products::kZeroSlots * Products::kSlotBytes / 4) {
    reinterpret_cast<std::uint32_t*>(patch + schedule.patch.slots() * Products::kSlotBytes)[member] = 0;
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
    using Input = Pixel<typename Products::Element>;
    schedule.loader.template fill<Input>(
        schedule.patch, source.image(origin.n), schedule.input_top(origin), schedule.input_left(origin), member,
        [&](int slot, const Input& pixel) { products.store_pixel(patch, slot, pixel, source.zero_point()); });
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
      typename Products::Sums sums;
      const auto accumulate = [&](const std::uint32_t* table, const std::uint32_t* weights) {
        products.accumulate(sums, patch, table, weights + chunk * products.chunk_words(), source.zero_point(),
                            [&](int run) {
                              const Quotient at = schedule.runs_per_row.divide(min(first_run + run, runs - 1));
                              return at.quotient * schedule.output_row_slots + at.remainder * kRun;
                            });
      };
      if (schedule.resident_bytes > 0) {  // Two calls, so that each knows which memory it reads.
        accumulate(resident_filter, resident_filter + products.table_words());
      } else {
        accumulate(packed_filter, packed_chunks);
      }

      const auto locate = [&](int block) {
        const int run = first_run + block * kRunsAcrossWarp + Products::run_across_warp(lane);
        const Quotient at = schedule.runs_per_row.divide(run);
        const int column = origin.column + at.remainder * kRun;
        return RunPlace{origin.row + at.quotient, column, run < runs ? schedule.output_columns - column : 0};
      };
      const int k = first_channel + Products::channel_group(lane) * kBlockChannels;
      epilogue.template finish<Products::kChannelLaneStride>(sums, channels, origin.n, k, locate, functor);
    }
    sync_threads(1 + team, kTeamThreads);
  }
}

/// A packed filter is a table of taps, then the weights of each chunk of output channels.
template <class Products>
__global__ void pack_kernel(const Products products, const FilterAccessor w, const int inputs, const int outputs,
                            std::uint32_t* const packed, const std::int64_t words) {
  for (std::int64_t i = first_item(); i < words; i += item_step()) {
    const std::int64_t weight = i - products.table_words();
    const auto first_output = static_cast<int>(weight / products.chunk_words()) * kWarpChannels;
    packed[i] = weight < 0
                    ? products.table_word(static_cast<int>(i))
                    : products.chunk_word(static_cast<int>(weight % products.chunk_words()),
                                          ChunkWeights<typename Products::Element>{w, first_output, outputs, inputs});
  }
}

}  // namespace convoy::detail::CONVOY_GPU::few_channel
