// Takes a block through its tiles, and has each loaded while those before it are multiplied. All warps both load and
// multiply, so __syncthreads() frees a stage. TMA fills it where it can, and cp.async otherwise.
#pragma once

#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

inline constexpr int kMostStages = 4;
inline constexpr int kMostWarps = 16;  ///< Of a block, and of a multiprocessor: each thread may take 128 registers.
inline constexpr int kStageAlignment = 128;

/// Only code for sm_90a has TMA loads. In plain compute_90 PTX, which a later GPU compiles when it is loaded, each
/// would become a call into the driver that takes gigabytes of device memory, even if it never ran.
inline constexpr bool kHasTma = CONVOY_HAS_WARPGROUPS;

/// The thread that issues TMA loads is in the last warp, since the first ones have tables to fill.
CONVOY_DEVICE bool is_producer_warp() { return thread_index() >= block_threads() - kWarpSize; }
CONVOY_DEVICE bool is_producer_thread() { return thread_index() == block_threads() - 1; }

/// load(tile, stage, full_barrier) starts to fill a stage, and use(tile, stage) is called when the block's copies and
/// stores to it can be seen. So can those that came between start() and run(). The whole block calls both.
struct TilePipeline {
  static constexpr int kBarrierBytes = kStageAlignment;  ///< The full barriers lie just before the stages.

  int offset, stage_bytes;
  int mapped_boxes;  ///< The boxes in a stage that TMA loads: all of them or none.
  int stages = 0;
  int workers = 1;  ///< Blocks that take turns at the tiles.

  [[nodiscard]] CONVOY_DEVICE bool uses_tma() const { return kHasTma && mapped_boxes > 0; }

  template <class Load>
  CONVOY_DEVICE void start(int worker, Load load) const {
    if constexpr (kHasTma) {
      if (uses_tma() && is_producer_thread()) {
#pragma unroll
        for (int i = 0; i < kMostStages; ++i) full_barrier(i).initialize(mapped_boxes);
        Mbarrier::publish();
      }
    }
    load(worker, stage(0), full_barrier(0));
  }

  template <class Load, class Use>
  CONVOY_DEVICE void run(int worker, int tiles, Load load, Use use) const {
    const int lead = (stages - 1) * workers;
    PipelineState next{0, 1};  // Once it has moved on from a load, it is at the oldest tile.
#pragma unroll 1
    for (int tile = worker - lead; tile < tiles; tile += workers) {
      if (tile > worker) __syncthreads();
      if (tile + lead > worker && tile + lead < tiles) load(tile + lead, stage(next.stage), full_barrier(next.stage));
      commit_copies();
      next.advance(stages);
      if (tile < worker) continue;
      if (!uses_tma() || tile == worker || stages == 1) {
        wait_for_oldest_copies();
        __syncthreads();
      }
      if constexpr (kHasTma) {
        if (uses_tma()) full_barrier(next.stage).wait(next.parity);
      }
      use(tile, stage(next.stage));
    }
  }

 private:
  [[nodiscard]] CONVOY_DEVICE char* stage(int index) const { return shared_memory() + offset + index * stage_bytes; }

  [[nodiscard]] CONVOY_DEVICE Mbarrier& full_barrier(int index) const {
    return reinterpret_cast<Mbarrier*>(stage(0) - kBarrierBytes)[index];
  }

  CONVOY_DEVICE void wait_for_oldest_copies() const {
    if (stages == 1) return wait_for_copies<0>();
    if (stages == 2) return wait_for_copies<1>();
    if (stages == 3) return wait_for_copies<2>();
    wait_for_copies<kMostStages - 1>();
  }
};

CONVOY_END_PER_FILE
