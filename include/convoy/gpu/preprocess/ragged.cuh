// Deals the tiles of a ragged batch to the blocks. Only the GPU may know the outputs' sizes, so every block sums them
// itself and then takes every gridDim-th tile. One huge image among many tiny ones is spread as evenly as any batch.
#pragma once

#include <cstdint>

#include "convoy/gpu/preprocess/constants.cuh"

CONVOY_BEGIN_PER_FILE(gpu::preprocess)

struct RaggedBatch {
  int count;
  std::int64_t room;  ///< In pixels. The images from the first that does not fit on are skipped.
  bool is_nhwc;
};

/// A tile of a batch: its image, where that image's output lies, and its number among that image's tiles.
struct FoundTile {
  Image image;
  OutputAccessor y;
  int height, width;
  std::int64_t index;
};

/// Where an image's output ends, counted from the start of the batch.
struct Totals {
  std::int64_t pixels, tiles;

  CONVOY_DEVICE Totals operator+(const Totals& other) const { return {pixels + other.pixels, tiles + other.tiles}; }
};

/// An inclusive scan over the block: ends[i] becomes the sum of `before` and of `own` in threads 0 to i.
CONVOY_DEVICE void scan(Totals own, Totals before, Totals (&ends)[kThreads]) {
  const auto thread = static_cast<int>(threadIdx.x);
  for (int step = 1; step < kWarpSize; step *= 2) {
    const Totals lower{__shfl_up_sync(kAllLanes, own.pixels, step), __shfl_up_sync(kAllLanes, own.tiles, step)};
    if (lane_index() >= step) own = own + lower;
  }
  __syncthreads();
  ends[thread] = own;
  __syncthreads();
  for (int last = kWarpSize - 1; last < thread - lane_index(); last += kWarpSize) own = own + ends[last];
  __syncthreads();
  ends[thread] = own + before;
  __syncthreads();
}

/// The whole block calls process(count, find) for up to `AtOnce` of its tiles at a time, and find(i) gives the i-th of
/// those. tiles_of(height, width) counts the tiles of an output that is not empty.
template <int AtOnce, class Table, class TilesOf, class Process>
CONVOY_DEVICE void for_ragged_tiles(const Constants& k, const RaggedBatch& batch, const Table& images,
                                    Interpolation filter, TilesOf tiles_of, Process process) {
  __shared__ Totals ends[kThreads];
  Totals before{0, 0};
  std::int64_t tile = blockIdx.x;
  for (std::int64_t first = 0; first < batch.count && before.pixels <= batch.room; first += kThreads) {
    Totals own{0, 0};
    if (const std::int64_t n = first + threadIdx.x; n < batch.count) {
      const Window size = ragged_extents(images[static_cast<int>(n)], k.policy, filter);
      own.pixels = min(std::int64_t{size.height} * size.width, batch.room + 1);
      if (own.pixels > 0 && own.pixels <= batch.room) own.tiles = tiles_of(size.height, size.width);
    }
    scan(own, before, ends);
    const int fitting = __syncthreads_count(ends[threadIdx.x].pixels <= batch.room ? 1 : 0);
    const std::int64_t end = fitting > 0 ? ends[fitting - 1].tiles : 0;
    while (tile < end) {
      const int taken = AtOnce == 1 ? 1 : clamp_to(ceil_div(end - tile, gridDim.x), 1, AtOnce);
      process(taken, [&](int i) {
        const std::int64_t wanted = tile + std::int64_t{i} * gridDim.x;
        int index = 0;
        for (int step = kThreads / 2; step > 0; step /= 2) index += ends[index + step - 1].tiles <= wanted ? step : 0;
        const Totals start = index > 0 ? ends[index - 1] : before;
        const Image image = images[static_cast<int>(first) + index];
        const Window size = ragged_extents(image, k.policy, filter);
        return FoundTile{image,
                         ragged_output(k.y, batch.is_nhwc, k.stored_channels, start.pixels, size.height, size.width),
                         size.height, size.width, wanted - start.tiles};
      });
      tile += std::int64_t{taken} * gridDim.x;
      __syncthreads();
    }
    before = ends[kThreads - 1];
  }
}

CONVOY_END_PER_FILE
