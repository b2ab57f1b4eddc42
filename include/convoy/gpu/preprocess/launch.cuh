// Launches crop-mirror-normalize. What the streaming kernel declines goes to the two tiled kernels here.
//
// In both, a block takes every gridDim-th tile. The outputs of a tensor are all cut alike, so a division finds a tile.
// Those of a ragged batch are not, and only the GPU may know their sizes. There every block sums the sizes itself, and
// one huge image among many tiny ones is spread as evenly as any other batch.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/image_input.hpp"
#include "convoy/gpu/common/operands/image_table.cuh"
#include "convoy/gpu/preprocess/streaming.cuh"
#include "convoy/gpu/preprocess/tile.cuh"

namespace convoy::detail::CONVOY_GPU::preprocess {

using Images = ImageTable<kImagesPerLaunch>;

struct DenseTiles {
  Cut cut;
  Divisor pieces, bands;
  int per_block, blocks_with_more;  ///< The first blocks have one tile more.
};

template <class Table>
__global__ void __launch_bounds__(Tuning::kThreads)
    dense_kernel(const __grid_constant__ Constants k, const DenseTiles tiles, const __grid_constant__ Table images) {
  const auto block = static_cast<int>(blockIdx.x);
  process_tiles(k, tiles.per_block + (block < tiles.blocks_with_more ? 1 : 0), [&](int i) {
    const Quotient across = tiles.pieces.divide(block + i * static_cast<int>(gridDim.x));
    const Quotient down = tiles.bands.divide(across.quotient);
    OutputAccessor y = k.y;
    y.data = static_cast<char*>(y.data) + down.quotient * y.addressing.outer * k.element_bytes;
    const Crop crop(images[down.quotient], k.policy, k.image_channels, k.sample_bytes);
    return Tile(k, tiles.cut, crop, y, down.remainder, across.remainder);
  });
}

/// Where an image's output ends, counted from the start of the batch.
struct Totals {
  std::int64_t pixels, tiles;
};

/// Leaves in ends[i] the sum of `before` and of `own` in threads 0 to i.
CONVOY_DEVICE void accumulate(Totals own, Totals before, Totals (&ends)[Tuning::kThreads]) {
  const auto thread = static_cast<int>(threadIdx.x);
  const int lane = thread % kWarpSize;
  for (int step = 1; step < kWarpSize; step *= 2) {
    const Totals lower{__shfl_up_sync(kAllLanes, own.pixels, step), __shfl_up_sync(kAllLanes, own.tiles, step)};
    if (lane >= step) own = {own.pixels + lower.pixels, own.tiles + lower.tiles};
  }
  __syncthreads();
  ends[thread] = own;
  __syncthreads();
  for (int last = kWarpSize - 1; last < thread - lane; last += kWarpSize) {
    own = {own.pixels + ends[last].pixels, own.tiles + ends[last].tiles};
  }
  __syncthreads();
  ends[thread] = {own.pixels + before.pixels, own.tiles + before.tiles};
  __syncthreads();
}

/// Stops at the first image for which `room` pixels do not suffice.
template <class Table>
__global__ void __launch_bounds__(Tuning::kThreads)
    ragged_kernel(const __grid_constant__ Constants k, const int count, const std::int64_t room, const bool is_nhwc,
                  const __grid_constant__ Table images) {
  __shared__ Totals ends[Tuning::kThreads];
  Totals before{0, 0};
  std::int64_t tile = blockIdx.x;
  for (std::int64_t first = 0; first < count && before.pixels <= room; first += Tuning::kThreads) {
    Totals own{0, 0};
    if (const std::int64_t n = first + threadIdx.x; n < count) {
      const Window window = effective_window(images[static_cast<int>(n)], k.policy);
      own.pixels = min(std::int64_t{window.height} * window.width, room + 1);
      if (own.pixels > 0 && own.pixels <= room) own.tiles = Cut(k, window.height, window.width).tiles();
    }
    accumulate(own, before, ends);
    const int fitting = __syncthreads_count(ends[threadIdx.x].pixels <= room ? 1 : 0);
    const std::int64_t end = fitting > 0 ? ends[fitting - 1].tiles : 0;
    while (tile < end) {
      const int taken = clamp_to(ceil_div(end - tile, gridDim.x), 1, Tuning::kBlockTiles);
      process_tiles(k, taken, [&](int i) {
        const std::int64_t wanted = tile + std::int64_t{i} * gridDim.x;
        int index = 0;
        for (int step = Tuning::kThreads / 2; step > 0; step /= 2)
          index += ends[index + step - 1].tiles <= wanted ? step : 0;
        const Totals start = index > 0 ? ends[index - 1] : before;
        const Crop crop(images[static_cast<int>(first) + index], k.policy, k.image_channels, k.sample_bytes);
        const Cut cut(k, crop.height, crop.width);
        const OutputAccessor y = ragged_output(k.y, is_nhwc, k.stored_channels, start.pixels, crop.height, crop.width);
        const std::int64_t own_tile = wanted - start.tiles;
        return Tile(k, cut, crop, y, static_cast<int>(own_tile / cut.pieces), static_cast<int>(own_tile % cut.pieces));
      });
      tile += std::int64_t{taken} * gridDim.x;
      __syncthreads();
    }
    before = ends[Tuning::kThreads - 1];
  }
}

template <class Table>
Status launch_dense(const Preprocessing& job, Constants k, int multiprocessors, Stream stream) {
  const Cut cut(k, static_cast<int>(job.y.shape.h()), static_cast<int>(job.y.shape.w()));
  if (cut.tiles() > INT32_MAX) return unsupported("y has extents ", job.y.shape, "; split windows that large");
  const std::int64_t most = std::min(Table::most(job.batch), INT32_MAX / cut.tiles());
  for (std::int64_t first = 0; first < job.batch.count; first += most) {
    const std::int64_t count = std::min(most, job.batch.count - first);
    k.y.data = static_cast<char*>(job.data) + first * k.y.addressing.outer * k.element_bytes;
    const auto total = static_cast<int>(count * cut.tiles());
    const int wave = Tuning::kResidentBlocks * multiprocessors;
    const int blocks = std::min(total, round_up(ceil_div(total, Tuning::kBlockTiles), wave));
    const DenseTiles tiles{cut, Divisor(cut.pieces), Divisor(cut.bands), total / blocks, total % blocks};
    CONVOY_TRY(launch_kernel(&dense_kernel<Table>,
                             {dim3(static_cast<unsigned>(blocks)), Tuning::kThreads, k.shared_bytes()}, stream, k,
                             tiles, {job.batch, first, count}));
  }
  return {};
}

template <class Table>
Status launch_ragged(const Preprocessing& job, Constants k, int multiprocessors, Stream stream) {
  const std::int64_t most = Table::most(job.batch);
  std::int64_t room = job.y.shape.w();
  for (std::int64_t first = 0; first < job.batch.count; first += most) {
    const std::int64_t count = std::min(most, job.batch.count - first);
    const auto blocks = std::min<std::int64_t>(count + room / k.tile_pixels, Tuning::kResidentBlocks * multiprocessors);
    CONVOY_TRY(launch_kernel(&ragged_kernel<Table>,
                             {dim3(static_cast<unsigned>(blocks)), Tuning::kThreads, k.shared_bytes()}, stream, k,
                             static_cast<int>(count), room, job.y.layout == NHWC, {job.batch, first, count}));
    for (std::int64_t n = first; n < first + count && !job.batch.descriptors_on_device; ++n) {
      const Window window = effective_window(job.batch.images[n], k.policy);
      const std::int64_t pixels = std::int64_t{window.height} * window.width;
      room -= pixels;
      k.y.data = static_cast<char*>(k.y.data) + pixels * k.stored_channels * k.element_bytes;
    }
  }
  return {};
}

template <class Table>
Status launch_streaming(const Preprocessing& job, Streaming k, Stream stream) {
  const std::int64_t most = std::min<std::int64_t>(Table::most(job.batch), UINT16_MAX);
  for (std::int64_t first = 0; first < job.batch.count; first += most) {
    const std::int64_t count = std::min(most, job.batch.count - first);
    k.y = static_cast<char*>(job.data) + first * k.image_bytes;
    const dim3 grid(ceil_div(k.pixels, Streaming::kBlockPixels), static_cast<unsigned>(count));
    CONVOY_TRY(launch_kernel(&streaming_kernel<Table>, {grid, Streaming::kThreads, k.shared_bytes()}, stream, k,
                             {job.batch, first, count}));
  }
  return {};
}

/// `job` is valid and not empty.
template <bool IsRagged>
CONVOY_LOCAL Status launch(const Preprocessing& job, int multiprocessors, Stream stream) {
  for (std::int64_t channel = 0; channel < job.stored_channels(); channel += Tuning::kChannels) {
    const Constants k(job, channel, multiprocessors);
    if constexpr (IsRagged) {
      CONVOY_TRY(launch_ragged<Images>(job, k, multiprocessors, stream));
    } else if (Streaming::takes(job, k)) {
      CONVOY_TRY(launch_streaming<Images>(job, Streaming(job, k), stream));
    } else {
      CONVOY_TRY(launch_dense<Images>(job, k, multiprocessors, stream));
    }
  }
  return {};
}

}  // namespace convoy::detail::CONVOY_GPU::preprocess
