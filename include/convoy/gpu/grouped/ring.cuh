// Takes a block through its tiles, and has each loaded while those before it are multiplied.
#pragma once

#include "convoy/gpu/arch/mbarrier.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

inline constexpr int kMostStages = 4;
inline constexpr int kMostWarps = 16;  ///< Of a block, and of a multiprocessor: each thread may take 128 registers.
inline constexpr int kStageAlignment = 128;
inline constexpr bool kHasCopyEngine = CONVOY_ARCH == 900;

CONVOY_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
CONVOY_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }

/// Through a shuffle, so that the compiler knows that the warp agrees on it.
CONVOY_DEVICE int warp_index() { return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0); }

/// The one that drives TMA is in the last warp, since the first ones have tables to fill.
CONVOY_DEVICE bool is_fetching_warp() { return thread_index() >= block_threads() - kWarpSize; }
CONVOY_DEVICE bool is_fetching_thread() { return thread_index() == block_threads() - 1; }

/// A ring of buffers in shared memory. Its barriers lie just before it.
///
/// load(tile, stage, barrier) starts to fill a stage, and use(tile, stage) is called when the block's copies and stores
/// to it can be seen. So can those that came between start() and run(). The whole block calls both.
struct Ring {
  static constexpr int kBarrierBytes = kStageAlignment;

  int offset, stage_bytes, stages;
  int workers;       ///< Blocks that take turns at the tiles.
  int mapped_boxes;  ///< In a stage: all of them or none.

  template <class Load>
  CONVOY_DEVICE void start(int worker, Load load) const {
    if constexpr (kHasCopyEngine) {
      if (mapped_boxes > 0 && is_fetching_thread()) {
#pragma unroll
        for (int slot = 0; slot < kMostStages; ++slot) barrier(slot).initialize(mapped_boxes);
        Mbarrier::publish();
      }
    }
    load(worker, stage(0), barrier(0));
  }

  template <class Load, class Use>
  CONVOY_DEVICE void run(int worker, int tiles, Load load, Use use) const {
    const bool is_mapped = kHasCopyEngine && mapped_boxes > 0;
    const int lead = (stages - 1) * workers;
    PipelineState next{0, 1};  // Once it has moved on from a load, it is at the oldest tile.
#pragma unroll 1
    for (int tile = worker - lead; tile < tiles; tile += workers) {
      if (tile > worker) __syncthreads();
      if (tile + lead > worker && tile + lead < tiles) load(tile + lead, stage(next.stage), barrier(next.stage));
      commit_copies();
      next.advance(stages);
      if (tile < worker) continue;
      if (!is_mapped || tile == worker || stages == 1) {
        wait_for_oldest_copies();
        __syncthreads();
      }
      if constexpr (kHasCopyEngine) {
        if (is_mapped) barrier(next.stage).wait(next.parity);
      }
      use(tile, stage(next.stage));
    }
  }

 private:
  [[nodiscard]] CONVOY_DEVICE char* stage(int slot) const { return shared_memory() + offset + slot * stage_bytes; }

  [[nodiscard]] CONVOY_DEVICE Mbarrier& barrier(int slot) const {
    return reinterpret_cast<Mbarrier*>(stage(0) - kBarrierBytes)[slot];
  }

  CONVOY_DEVICE void wait_for_oldest_copies() const {
    if (stages == 1) return wait_for_copies<0>();
    if (stages == 2) return wait_for_copies<1>();
    if (stages == 3) return wait_for_copies<2>();
    wait_for_copies<kMostStages - 1>();
  }
};

}  // namespace convoy::detail::CONVOY_GPU::grouped
