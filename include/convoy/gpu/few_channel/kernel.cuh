// The few-channel kernel, for a network's first layer: 1 to 4 input channels.
//
// Such a layer writes far more than it reads and has few products for each output, so its speed is that of its stores.
// A block copies the input under its tile into shared memory once (patch.cuh). After that one barrier its warps work
// alone: each takes 32 channels of a few runs of pixels, sums them, and stores them straight from registers. Blocks are
// small, so several share a multiprocessor and one's loads hide behind the others' products and stores.
#pragma once

#include <cstdint>

#include "convoy/gpu/few_channel/patch.cuh"
#include "convoy/gpu/few_channel/schedule.cuh"
#include "convoy/gpu/primitives/block_epilogue.cuh"
#include "convoy/gpu/primitives/launch.cuh"

namespace convoy::detail::CONVOY_GPU::few_channel {

template <class Products, class Source, class Functor>
__global__ void __launch_bounds__(kThreads, Products::kBlocksPerMultiprocessor)
    convolve_kernel(const __grid_constant__ Schedule<Products> schedule, const __grid_constant__ Source source,
                    const std::uint32_t* const __restrict__ packed_filter,
                    const __grid_constant__ BlockEpilogue<Products::kRun> epilogue, const Functor functor) {
  constexpr int kRun = Products::kRun;
  const Products& products = schedule.products;
  const Patch& patch = schedule.patch;
  char* const shared = shared_memory();

  const Quotient across = schedule.tiles_across.divide(static_cast<int>(blockIdx.x));
  const Quotient down = schedule.tiles_down.divide(across.quotient);
  const int n = down.quotient;
  const int top = down.remainder * schedule.tile.rows;
  const int left = across.remainder * schedule.tile.runs * kRun;

  if (static_cast<int>(threadIdx.x) < Products::kZeroSlots * Products::kSlotBytes / 4) {
    reinterpret_cast<std::uint32_t*>(shared + patch.slots() * Products::kSlotBytes)[threadIdx.x] = 0;
  }
  using Input = Pixel<typename Products::Element>;
  schedule.loader.template fill<Input>(
      patch, source.image(n), top * schedule.row_stride - schedule.pad_top,
      left * schedule.column_stride - schedule.pad_left,
      [&](int slot, const Input& pixel) { products.store_pixel(shared, slot, pixel, source.zero_point()); });
  __syncthreads();

  // Warps take turns through the runs of one chunk of channels and then the next, so they read the same weights at
  // once.
  const int runs = min(schedule.tile.rows, schedule.output_rows - top) * schedule.tile.runs;
  const int turn_runs = round_up(runs, Schedule<Products>::kWarpRuns);
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  int chunk = static_cast<int>(blockIdx.y) * schedule.chunks_per_block;
  const int end_chunk = min(chunk + schedule.chunks_per_block, schedule.chunks);
  for (int first_run = static_cast<int>(threadIdx.x / kWarpSize) * Schedule<Products>::kWarpRuns;;
       first_run += kWarps * Schedule<Products>::kWarpRuns) {
    for (; first_run >= turn_runs; first_run -= turn_runs) ++chunk;
    if (chunk >= end_chunk) return;

    typename Products::Sums sums;
    products.accumulate(sums, shared, packed_filter, chunk, source.zero_point(), [&](int run) {
      const Quotient at = schedule.runs_per_row.divide(min(first_run + run, runs - 1));
      return at.quotient * schedule.output_row_slots + at.remainder * kRun;
    });

    const auto locate = [&](int block) {
      const int run = first_run + block * kRunsAcrossWarp + Products::run_across_warp(lane);
      const Quotient at = schedule.runs_per_row.divide(run);
      const int column = left + at.remainder * kRun;
      return RunPlace{top + at.quotient, column, run < runs ? schedule.output_columns - column : 0};
    };
    const int k = chunk * kWarpChannels + Products::channel_group(lane) * kBlockChannels;
    epilogue.template finish<Products::kChannelLaneStride>(sums, n, k, locate, functor);
  }
}

template <class Products>
__global__ void pack_kernel(const Products products, const FilterAccessor w, const int inputs, const int outputs,
                            std::uint32_t* const packed) {
  for (std::int64_t i = first_item(); i < products.packed_words(); i += item_step()) {
    packed[i] = products.packed_word(i, w, inputs, outputs);
  }
}

}  // namespace convoy::detail::CONVOY_GPU::few_channel
