// The dense filter gradient on any GPU. The columns run over 16-byte vectors of channels, tap after tap, so that no
// channel count wastes a tile.
//
//   Warps          4, two by two over the tile. All of them load and all multiply.
//   Barriers       __syncthreads() once for each k-block (MultistagePipeline).
//   Shared memory  4 stages, each with a k-block's pixels of dy and then of x as the columns see them, one row for each
//                  pixel. In the end it stages the accumulators.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/gpu/common/operands/gradient_operands.cuh"
#include "convoy/gpu/common/pipeline/multistage_pipeline.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/dense/wgrad/tiling.cuh"
#include "convoy/gpu/dense/wgrad/warp_tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad)

template <class T, int Rows, int Columns>
struct PortableShape {
  static constexpr int kThreads = 128;
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;
  static constexpr int kPixels = 2 * Traits<T>::kMmaDepth;
  static constexpr int kStages = 4;
  static constexpr int kBlocksPerMultiprocessor = Rows * Columns > 64 * 64 ? 2 : 4;
  static constexpr int kDyPitch = Rows + kRowPadding;
  static constexpr int kXPitch = Columns + kRowPadding;
  static constexpr int kStageBytes = kPixels * (kDyPitch + kXPitch) * Traits<T>::kBytes;
  static constexpr int kStagingPitch = Columns / 2 + kRowPadding;
  static constexpr std::size_t kSharedBytes = std::max(kStages * kStageBytes, 4 * 2 * Rows * kStagingPitch);
};

struct PortableSchedule {
  Tiling tiling;
  int height, width;                        ///< Of x.
  int x_group_channels, dy_group_channels;  ///< With their padding.
  std::int64_t dy_pixel_bytes;
};

/// One thread's share of the copies: every eighth vector of every 16th pixel.
template <class T, class Shape>
class PortableLoader {
 public:
  CONVOY_DEVICE PortableLoader(const PortableSchedule& s, const GradientRows& rows, const Tile& tile)
      : s_(s),
        x_rows_(rows.x),
        pixel_(tile.first_k_block * Shape::kPixels + own_pixel()),
        end_(min(s.tiling.pixels.count, (tile.first_k_block + tile.k_blocks) * Shape::kPixels)),
        dy_channels_(s.dy_group_channels - tile.first_row - channel(0)) {
    dy_ = rows.dy.data + (tile.group * s.dy_group_channels + tile.first_row + channel(0)) * kBytes;
#pragma unroll
    for (int j = 0; j < kXVectors; ++j) {
      const int index = tile.first_column + channel(j);
      const Column column = s.tiling.column(min(index, s.tiling.columns - kVectorChannels<T>));
      x_[j] = rows.x.data + column.down * rows.x.row + column.right * rows.x.column +
              (tile.group * s.x_group_channels + column.c) * kBytes;
      down_[j] = index < s.tiling.columns ? column.down : kFarBelow;
      right_[j] = column.right;
    }
  }

  /// Past the block's last k-block it writes zeros, which spares the main loop a branch.
  CONVOY_DEVICE void load_next(T* stage) {
#pragma unroll
    for (int i = 0; i < Shape::kPixels; i += kPixelsAtOnce) {
      const int own = i + own_pixel();
      const int pixel = pixel_ + i;
      const char* const dy = dy_ + pixel * s_.dy_pixel_bytes;
#pragma unroll
      for (int j = 0; j < kDyVectors; ++j) {
        copy_async(stage + own * Shape::kDyPitch + channel(j), dy + j * kChannelsAtOnce * kBytes,
                   pixel < end_ && j * kChannelsAtOnce < dy_channels_);
      }
      const PixelPlace corner = s_.tiling.pixels.window(pixel);
      const std::int64_t window = corner.n * x_rows_.outer + corner.row * x_rows_.row + corner.column * x_rows_.column;
#pragma unroll
      for (int j = 0; j < kXVectors; ++j) {
        const bool inside = pixel < end_ &&
                            static_cast<unsigned>(corner.row + down_[j]) < static_cast<unsigned>(s_.height) &&
                            static_cast<unsigned>(corner.column + right_[j]) < static_cast<unsigned>(s_.width);
        copy_async(stage + Shape::kPixels * Shape::kDyPitch + own * Shape::kXPitch + channel(j), x_[j] + window,
                   inside);
      }
    }
    pixel_ += Shape::kPixels;
  }

 private:
  static constexpr std::int64_t kBytes = sizeof(T);
  static constexpr int kPixelThreads = 8;
  static constexpr int kPixelsAtOnce = Shape::kThreads / kPixelThreads;
  static constexpr int kChannelsAtOnce = kPixelThreads * kVectorChannels<T>;
  static constexpr int kDyVectors = Shape::kRows / kChannelsAtOnce;
  static constexpr int kXVectors = Shape::kColumns / kChannelsAtOnce;
  static constexpr int kFarBelow = 1 << 30;

  static CONVOY_DEVICE int own_pixel() { return static_cast<int>(threadIdx.x / kPixelThreads); }
  static CONVOY_DEVICE int channel(int j) {
    return static_cast<int>(threadIdx.x % kPixelThreads) * kVectorChannels<T> + j * kChannelsAtOnce;
  }

  const PortableSchedule& s_;
  const PixelRows& x_rows_;
  int pixel_, end_;
  int dy_channels_;  ///< From this thread's first to the end of the group.
  const char* dy_;
  const char* x_[kXVectors];
  int down_[kXVectors], right_[kXVectors];
};

template <class Multiplier, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocksPerMultiprocessor)
    portable_kernel(const __grid_constant__ PortableSchedule s, const __grid_constant__ GradientRows rows,
                    const __grid_constant__ GradientOutput<typename Multiplier::Element> output) {
  using T = typename Multiplier::Element;
  constexpr int kWarpRows = Shape::kRows / 2;
  constexpr int kWarpColumns = Shape::kColumns / 2;
  using Warp = WarpTile<Multiplier, kWarpRows / 16, kWarpColumns / 8>;
  const Tile tile = s.tiling.own_tile();
  const int thread = thread_index();
  const int warp = thread / kWarpSize;
  const int warp_row = warp % 2 * kWarpRows;
  const int warp_column = warp / 2 * kWarpColumns;
  const bool adds_bias = output.has_bias() && tile.first_column == 0 && thread < Shape::kRows;
  const auto stage_at = [](int offset) { return reinterpret_cast<T*>(shared_memory() + offset); };

  PortableLoader<T, Shape> loader(s, rows, tile);
  MultistagePipeline<Shape::kStages, Shape::kStageBytes> pipeline(
      0, tile.k_blocks, [&](int /*k_block*/, int stage) { loader.load_next(stage_at(stage)); });
  typename Warp::Accumulators accumulators = {};
  float bias = 0;
  SecondLevel<kWarpRows * kWarpColumns / kWarpSize + 1> second_level;
  AccumulationRuns runs(tile.k_blocks, s.tiling.split_k.run);
  // Each set of fragments is read while the other is multiplied. A k-block's last ones wait for the next turn of the
  // loop, or the compiler would move their MMAs ahead of the barrier.
  Warp even;
  Warp odd{};
  int k_block = 0;
  do {
#pragma unroll 1
    for (; k_block < runs.end(); ++k_block, pipeline.advance()) {
      const T* const stage = stage_at(pipeline.full_stage());
      const auto read = [&](Warp& fragments, int pixel) {
        fragments.load(stage + pixel * Shape::kDyPitch + warp_row, Shape::kDyPitch,
                       stage + Shape::kPixels * Shape::kDyPitch + pixel * Shape::kXPitch + warp_column, Shape::kXPitch);
      };
      read(even, 0);
      loader.load_next(stage_at(pipeline.empty_stage()));
      odd.multiply(accumulators);
#pragma unroll 1
      for (int pixel = 2 * Warp::kPixels; pixel < Shape::kPixels; pixel += 2 * Warp::kPixels) {
        read(odd, pixel - Warp::kPixels);
        even.multiply(accumulators);
        read(even, pixel);
        odd.multiply(accumulators);
      }
      read(odd, Shape::kPixels - Warp::kPixels);
      even.multiply(accumulators);
      if (adds_bias) {
        float sum = 0;
#pragma unroll 8
        for (int pixel = 0; pixel < Shape::kPixels; ++pixel) sum += to_float(stage[pixel * Shape::kDyPitch + thread]);
        bias += sum;
      }
    }
  } while (runs.flush(second_level, accumulators, bias));
  odd.multiply(accumulators);

  wait_for_copies<0>();
  __syncthreads();
  float* const staged = reinterpret_cast<float*>(shared_memory()) + warp * kWarpRows * Shape::kStagingPitch;
  stage_accumulators<Warp>(accumulators, staged, Shape::kStagingPitch);
  __syncwarp();
  s.tiling.put<kWarpColumns, Shape::kStagingPitch>(output, tile, staged, warp_row, kWarpRows, warp_column);
  if (adds_bias) s.tiling.put_bias(output, tile, thread, bias);
}

CONVOY_END_PER_FILE
