// The dense filter gradient on any GPU.
//
// The columns run over 16-byte vectors of channels, tap after tap, so no channel count wastes a tile. A block of four
// warps copies a few pixels of dy, and of x as its columns see them, into a ring in shared memory, some steps ahead of
// the products. The warps stand two by two over the tile. Afterwards the ring stages their sums.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/gpu/dense/wgrad/inputs.cuh"
#include "convoy/gpu/dense/wgrad/products.cuh"
#include "convoy/gpu/dense/wgrad/tiling.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

template <class T, int Rows, int Columns>
struct PortableTile {
  static constexpr int kThreads = 128;
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;
  static constexpr int kPixels = 64 / sizeof(T);
  static constexpr int kSlots = 4;
  static constexpr int kBlocksPerMultiprocessor = Rows * Columns > 64 * 64 ? 2 : 4;
  static constexpr int kDyPitch = Rows + kRowPadding;
  static constexpr int kXPitch = Columns + kRowPadding;
  static constexpr int kSlotElements = kPixels * (kDyPitch + kXPitch);
  static constexpr int kStagePitch = Columns / 2 + kRowPadding;
  static constexpr std::size_t kSharedBytes =
      std::max(sizeof(T) * kSlots * kSlotElements, sizeof(float) * 2 * Rows * kStagePitch);
};

struct PortableSchedule {
  Tiling tiling;
  int height, width;
};

/// One thread's share of the copies: every eighth vector of every 16th pixel.
template <class T, class Shape>
class RingLoader {
 public:
  CONVOY_DEVICE RingLoader(const PortableSchedule& s, const InputPixels& in, const Tile& tile)
      : s_(s),
        in_(in),
        pixel_(tile.first_step * Shape::kPixels + own_pixel()),
        end_(min(s.tiling.pixels.count, (tile.first_step + tile.steps) * Shape::kPixels)),
        dy_channels_(in.dy.group_channels - tile.first_row - channel(0)) {
    dy_ = in.dy.data + (tile.group * in.dy.group_channels + tile.first_row + channel(0)) * kBytes;
#pragma unroll
    for (int j = 0; j < kXVectors; ++j) {
      const int index = tile.first_column + channel(j);
      const Column column = s.tiling.column(min(index, s.tiling.columns - kVectorChannels));
      x_[j] = in.x.data + column.down * in.x.row + column.right * in.x.column +
              (tile.group * in.x.group_channels + column.c) * kBytes;
      down_[j] = index < s.tiling.columns ? column.down : kFarBelow;
      right_[j] = column.right;
    }
  }

  /// Past the block's last step it writes zeros, which spares the main loop a branch.
  CONVOY_DEVICE void load_next(T* slot) {
    const PixelIndex& pixels = s_.tiling.pixels;
#pragma unroll
    for (int i = 0; i < Shape::kPixels; i += kPixelsAtOnce) {
      const int own = i + own_pixel();
      const int pixel = pixel_ + i;
      const char* const dy = dy_ + pixel * in_.dy.pitch;
#pragma unroll
      for (int j = 0; j < kDyVectors; ++j) {
        copy_async(slot + own * Shape::kDyPitch + channel(j), dy + j * kChannelsAtOnce * kBytes,
                   pixel < end_ && j * kChannelsAtOnce < dy_channels_);
      }
      const PixelPlace corner = pixels.window(pixel);
      const std::int64_t window = corner.n * in_.x.image + corner.row * in_.x.row + corner.column * in_.x.column;
#pragma unroll
      for (int j = 0; j < kXVectors; ++j) {
        const bool inside = pixel < end_ &&
                            static_cast<unsigned>(corner.row + down_[j]) < static_cast<unsigned>(s_.height) &&
                            static_cast<unsigned>(corner.column + right_[j]) < static_cast<unsigned>(s_.width);
        copy_async(slot + Shape::kPixels * Shape::kDyPitch + own * Shape::kXPitch + channel(j), x_[j] + window, inside);
      }
    }
    pixel_ += Shape::kPixels;
    commit_copies();
  }

 private:
  static constexpr std::int64_t kBytes = sizeof(T);
  static constexpr int kVectorChannels = kFullAlignment / sizeof(T);
  static constexpr int kPixelThreads = 8;
  static constexpr int kPixelsAtOnce = Shape::kThreads / kPixelThreads;
  static constexpr int kChannelsAtOnce = kPixelThreads * kVectorChannels;
  static constexpr int kDyVectors = Shape::kRows / kChannelsAtOnce;
  static constexpr int kXVectors = Shape::kColumns / kChannelsAtOnce;
  static constexpr int kFarBelow = 1 << 30;

  static CONVOY_DEVICE int own_pixel() { return static_cast<int>(threadIdx.x / kPixelThreads); }
  static CONVOY_DEVICE int channel(int j) {
    return static_cast<int>(threadIdx.x % kPixelThreads) * kVectorChannels + j * kChannelsAtOnce;
  }

  const PortableSchedule& s_;
  const InputPixels& in_;
  int pixel_, end_;
  int dy_channels_;  ///< From this thread's first to the end of the group.
  const char* dy_;
  const char* x_[kXVectors];
  int down_[kXVectors], right_[kXVectors];
};

template <class Products, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocksPerMultiprocessor)
    portable_kernel(const __grid_constant__ PortableSchedule schedule, const __grid_constant__ InputPixels inputs,
                    const __grid_constant__ SplitSums<typename Products::Element> output) {
  using T = typename Products::Element;
  constexpr int kWarpRows = Shape::kRows / 2;
  constexpr int kWarpColumns = Shape::kColumns / 2;
  const Tiling& t = schedule.tiling;
  const Tile tile = t.own_tile();
  const auto thread = static_cast<int>(threadIdx.x);
  const int warp = thread / kWarpSize;
  const int warp_row = warp % 2 * kWarpRows;
  const int warp_column = warp / 2 * kWarpColumns;
  const bool adds_bias = output.has_bias() && tile.first_column == 0 && thread < Shape::kRows;
  const auto slot_of = [](int step) {
    return reinterpret_cast<T*>(shared_memory()) + (step & (Shape::kSlots - 1)) * Shape::kSlotElements;
  };

  using Fragments = typename Products::template Fragments<kWarpRows / 16, kWarpColumns / 8>;
  const auto read = [&](Fragments& fragments, const T* slot, int pixel) {
    fragments.load(slot + pixel * Shape::kDyPitch + warp_row, Shape::kDyPitch,
                   slot + Shape::kPixels * Shape::kDyPitch + pixel * Shape::kXPitch + warp_column, Shape::kXPitch);
  };

  RingLoader<T, Shape> loader(schedule, inputs, tile);
#pragma unroll 1
  for (int step = 0; step < Shape::kSlots - 1; ++step) loader.load_next(slot_of(step));
  float sums[kWarpRows / 16][kWarpColumns / 8][4] = {};
  float bias = 0;
  // Each set of fragments is read while the other is multiplied. A step's last ones wait for the next turn of the loop,
  // or the compiler would move their products ahead of the barrier.
  Fragments even;
  Fragments odd{};
#pragma unroll 1
  for (int step = 0; step < tile.steps; ++step) {
    const T* const slot = slot_of(step);
    wait_for_copies<Shape::kSlots - 2>();
    __syncthreads();  // This step has landed, and every warp is done with the slot that is filled next.
    read(even, slot, 0);
    loader.load_next(slot_of(step + Shape::kSlots - 1));
    odd.multiply(sums);
#pragma unroll 1
    for (int pixel = 2 * Products::kPixels; pixel < Shape::kPixels; pixel += 2 * Products::kPixels) {
      read(odd, slot, pixel - Products::kPixels);
      even.multiply(sums);
      read(even, slot, pixel);
      odd.multiply(sums);
    }
    read(odd, slot, Shape::kPixels - Products::kPixels);
    even.multiply(sums);
    if (adds_bias) {
#pragma unroll 8
      for (int pixel = 0; pixel < Shape::kPixels; ++pixel) bias += to_float(slot[pixel * Shape::kDyPitch + thread]);
    }
  }
  odd.multiply(sums);

  wait_for_copies<0>();
  __syncthreads();
  float* const stage = reinterpret_cast<float*>(shared_memory()) + warp * kWarpRows * Shape::kStagePitch;
  Products::template stage<Shape::kStagePitch>(sums, stage);
  __syncwarp();
  t.drain<kWarpColumns, Shape::kStagePitch>(output, tile, stage, warp_row, kWarpRows, warp_column);
  if (adds_bias) t.put_bias(output, tile, thread, bias);
}

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
