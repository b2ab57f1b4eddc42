// The kernels of crop-mirror-normalize, which differ in how blocks find their tiles.
//
// The outputs of a tensor are all cut alike, so there is a block for each tile. Those of a ragged batch are not, and
// only the GPU may know their sizes. There every block sums the sizes itself, and takes every gridDim-th tile: one huge
// image among many tiny ones is spread as evenly as any other batch.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/gpu/preprocess/tile.cuh"
#include "convoy/gpu/primitives/image_table.cuh"

namespace convoy::detail::CONVOY_GPU::preprocess {

inline constexpr int kFewImages = 16;
inline constexpr int kManyImages = 256;  ///< 12 KB of launch parameters, which a small batch should not pay for.

struct DenseTiles {
  Cut cut;
  Divisor pieces, bands;
};

template <int Capacity>
__global__ void __launch_bounds__(Tuning::kThreads)
    dense_kernel(const __grid_constant__ Constants k, const DenseTiles tiles,
                 const __grid_constant__ ImageTable<Capacity> images) {
  process_tile(k, [&] {
    const Quotient across = tiles.pieces.divide(static_cast<int>(blockIdx.x));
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
template <int Capacity>
__global__ void __launch_bounds__(Tuning::kThreads)
    ragged_kernel(const __grid_constant__ Constants k, const int count, const std::int64_t room, const bool is_nhwc,
                  const __grid_constant__ ImageTable<Capacity> images) {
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
    for (; tile < ends[Tuning::kThreads - 1].tiles; tile += gridDim.x) {
      const int index = __syncthreads_count(ends[threadIdx.x].tiles <= tile ? 1 : 0);
      if (ends[index].pixels > room) return;
      process_tile(k, [&] {
        const Totals start = index > 0 ? ends[index - 1] : before;
        const Crop crop(images[static_cast<int>(first) + index], k.policy, k.image_channels, k.sample_bytes);
        const Cut cut(k, crop.height, crop.width);
        const OutputAccessor y = ragged_output(k.y, is_nhwc, k.stored_channels, start.pixels, crop.height, crop.width);
        const std::int64_t own_tile = tile - start.tiles;
        return Tile(k, cut, crop, y, static_cast<int>(own_tile / cut.pieces), static_cast<int>(own_tile % cut.pieces));
      });
    }
    before = ends[Tuning::kThreads - 1];
  }
}

template <int Capacity>
Status launch_dense(const Preprocessing& job, Constants k, Stream stream) {
  const Cut cut(k, static_cast<int>(job.y.shape.h()), static_cast<int>(job.y.shape.w()));
  if (cut.tiles() > INT32_MAX) return unsupported("y has extents ", job.y.shape, "; split windows that large");
  const std::int64_t most = std::min(ImageTable<Capacity>::most(job.batch), INT32_MAX / cut.tiles());
  for (std::int64_t first = 0; first < job.batch.count; first += most) {
    const std::int64_t count = std::min(most, job.batch.count - first);
    k.y.data = static_cast<char*>(job.data) + first * k.y.addressing.outer * k.element_bytes;
    const LaunchShape shape{dim3(static_cast<unsigned>(count * cut.tiles())), Tuning::kThreads, k.shared_bytes()};
    CONVOY_TRY(launch_kernel(dense_kernel<Capacity>, shape, stream, k, {cut, Divisor(cut.pieces), Divisor(cut.bands)},
                             {job.batch, first, count}));
  }
  return {};
}

template <int Capacity>
Status launch_ragged(const Preprocessing& job, Constants k, int multiprocessors, Stream stream) {
  constexpr int kResidentBlocks = 8;
  const std::int64_t most = ImageTable<Capacity>::most(job.batch);
  std::int64_t room = job.y.shape.w();
  for (std::int64_t first = 0; first < job.batch.count; first += most) {
    const std::int64_t count = std::min(most, job.batch.count - first);
    const auto blocks = std::min<std::int64_t>(count + room / k.tile_pixels, kResidentBlocks * multiprocessors);
    CONVOY_TRY(launch_kernel(ragged_kernel<Capacity>,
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

/// `job` is valid and not empty.
template <bool IsRagged>
CONVOY_LOCAL Status launch(const Preprocessing& job, int multiprocessors, Stream stream) {
  for (std::int64_t channel = 0; channel < job.stored_channels(); channel += Tuning::kChannels) {
    const Constants k(job, channel, multiprocessors);
    if constexpr (IsRagged) {
      CONVOY_TRY(launch_ragged<kManyImages>(job, k, multiprocessors, stream));
    } else if (job.batch.descriptors_on_device || job.batch.count <= kFewImages) {
      CONVOY_TRY(launch_dense<kFewImages>(job, k, stream));
    } else {
      CONVOY_TRY(launch_dense<kManyImages>(job, k, stream));
    }
  }
  return {};
}

}  // namespace convoy::detail::CONVOY_GPU::preprocess
