// FP32 3 x 3 convolution with stride 1, in one kernel: only the filter is transformed beforehand.
//
// A block takes 64 output channels of 32 tiles, and each of its 8 warps sums two of the 16 positions. A step covers 8
// input channels. During it the threads transform the next step's patches into the other of two buffers in shared
// memory, and start loading those of the step after that.
#pragma once

#include "convoy/gpu/winograd/filter.cuh"
#include "convoy/gpu/winograd/input.cuh"
#include "convoy/gpu/winograd/output.cuh"

namespace convoy::detail::CONVOY_GPU::winograd {

inline constexpr int kBufferFloats = kPositions * kDepth * kTiles;
inline constexpr int kSharedBytes = kStageFloats * sizeof(float);
static_assert(2 * kBufferFloats + kPositions * kPieceFloats <= kStageFloats);

struct Schedule {
  FilterShape filter;
  Divisor channel_blocks;
  int steps_per_share;
};

template <class Products, class Functor>
__global__ void __launch_bounds__(kThreads, 1)
    winograd_kernel(const __grid_constant__ Schedule schedule, const float* const filter,
                    const __grid_constant__ Input input, const __grid_constant__ Output output, const Functor functor) {
  auto* const shared = reinterpret_cast<float*>(shared_memory());
  const auto [tile_block, channel_block] = schedule.channel_blocks.divide(static_cast<int>(blockIdx.x));
  const int first_position = static_cast<int>(threadIdx.x) / kWarpSize * kWarpPositions;
  const int first_step = static_cast<int>(blockIdx.y) * schedule.steps_per_share;
  const int steps = min(schedule.steps_per_share, schedule.filter.steps - first_step);

  PatchLoader<Products> patches(input, output.tiles(), tile_block * kTiles);
  patches.load(first_step);
  Products products(
      {filter + schedule.filter.piece_offset(channel_block, first_step, first_position), steps * kWarpPositions},
      shared + 2 * kBufferFloats + first_position * kPieceFloats);
  patches.store(shared);
  patches.load(first_step + 1);
  __syncthreads();

  // The two warps that share a scheduler take turns, so that one multiplies while the other transforms.
  const int transforms_before = static_cast<int>(threadIdx.x) / (kThreads / 2);
  ThreadSums sums[kWarpPositions] = {};
  int step = 0;
#pragma unroll 1
  do {
    const float* const own = shared + step % 2 * kBufferFloats + first_position * kDepth * kTiles;
#pragma unroll
    for (int position = 0; position < kWarpPositions; ++position) {
      if (position == transforms_before && step + 1 < steps) {
        patches.store(shared + (step + 1) % 2 * kBufferFloats);
        patches.load(first_step + step + 2);
      }
      products.multiply(sums[position], own + position * kDepth * kTiles, step, position);
    }
    __syncthreads();
  } while (++step < steps);
  wait_for_copies<0>();  // Those that ran ahead of the last step would land in the stage.

  output.finish<Products>(sums, shared, channel_block * kChannels, tile_block * kTiles, functor);
}

}  // namespace convoy::detail::CONVOY_GPU::winograd
