// The pass that finds a tensor's statistics. A block sums one share of the pixels of a few channels of one image, in
// FP64 and as deviations from each channel's first pixel. common/reduce/statistics.cuh then adds up the shares.
//
//   warps           8, all alike
//   barriers        __syncthreads(), in the sum across the block
//   shared memory   a thread's Deviations for that sum
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/core/passes.hpp"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/indexing/pieces.cuh"
#include "convoy/gpu/common/reduce/statistics.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr int kStatisticsThreads = 256;
inline constexpr int kStatisticsPiece = 4;  ///< The elements that one load brings, where they lie side by side.

struct StatisticsShares {
  InputAccessor x;
  StatisticsPartials partials;  ///< With one share it has no data, and the blocks write the result themselves.
  Moments* moments;
  std::int64_t frame_stride, rows, row_pieces, plane_pieces;
  std::int64_t channel_pieces, channel_blocks;
  double pixels;
  int lanes;  ///< The threads that take neighbouring channels. The block's others take neighbouring pixels.

  /// Packed tensors have all their pixels in one row, and need no division.
  [[nodiscard]] CONVOY_DEVICE std::int64_t offset_of(std::int64_t piece, int piece_pixels) const {
    if (row_pieces == plane_pieces) return piece * piece_pixels * x.addressing.column;
    const std::int64_t row = piece / row_pieces;
    return row / rows * frame_stride + row % rows * x.addressing.row +
           piece % row_pieces * piece_pixels * x.addressing.column;
  }
};

/// The real values of several pieces. Their loads are in flight together.
template <int Width, int Count>
CONVOY_DEVICE void load_pieces(const InputAccessor& x, const std::int64_t (&offsets)[Count],
                               float (&values)[Count * Width]) {
  with_element_type(x.type, [&](auto element) {
    using T = decltype(element);
    Words<ceil_div(Width * sizeof(T), 4)> pieces[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i)
      pieces[i] = load_constant_piece<Width * sizeof(T)>(static_cast<const T*>(x.data) + offsets[i]);
    change_each(values,
                [&](float, int i) { return real_of(element_of<T>(pieces[i / Width], i % Width), x.quantization); });
  });
}

template <int Channels, int Pixels>
__global__ void __launch_bounds__(kStatisticsThreads) statistics_kernel(const __grid_constant__ StatisticsShares p) {
  constexpr int kWidth = Channels * Pixels, kInFlight = 8;
  const std::int64_t n = blockIdx.x / p.channel_blocks;
  const std::int64_t piece = blockIdx.x % p.channel_blocks * p.lanes + thread_index() % p.lanes;
  const std::int64_t c = min(piece, p.channel_pieces - 1) * Channels;
  const std::int64_t start = p.x.addressing.offset({n, c, 0, 0});
  const int walkers = kStatisticsThreads / p.lanes;

  float origins[kWidth];
  load_pieces<kWidth>(p.x, {start}, origins);
  Deviations sums[Channels];
#pragma unroll 1
  for (std::int64_t first = std::int64_t{blockIdx.y} * kInFlight * walkers + thread_index() / p.lanes;
       first < p.plane_pieces; first += std::int64_t{gridDim.y} * kInFlight * walkers) {
    std::int64_t offsets[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      offsets[i] = start + p.offset_of(min(first + i * walkers, p.plane_pieces - 1), Pixels);
    float values[kInFlight * kWidth];
    load_pieces<kWidth>(p.x, offsets, values);
#pragma unroll
    for (int i = 0; i < kInFlight * kWidth; ++i) {
      const double deviation = double{values[i]} - origins[i % Channels];
      if (first + i / kWidth * walkers < p.plane_pieces) sums[i % Channels].add({deviation, deviation * deviation});
    }
  }
#pragma unroll
  for (int i = 0; i < Channels; ++i) {
    const Deviations total = add_across_block<kStatisticsThreads>(sums[i], p.lanes);
    if (thread_index() >= p.lanes || piece >= p.channel_pieces) continue;
    if (p.partials.data != nullptr) {
      p.partials.of(n, static_cast<int>(blockIdx.y), c + i) = total;
    } else {
      p.moments[n * p.partials.channels + c + i] = total.moments(origins[i], p.pixels);
    }
  }
}

/// Every kernel depends on these parameters, so that only a file that uses the class compiles them.
template <class User = void, int Piece = kStatisticsPiece, int Single = 1>
class StatisticsKernels {
 public:
  static std::size_t scratch_for(const TensorDesc& desc) {
    const StatisticsPartials partials{nullptr, desc.shape.n(), desc.shape.c(), Partition(desc).shares()};
    return partials.shares > 1 ? partials.bytes() : 0;
  }

  Status load(const Device& device) const {
    for (const Function& kernel : kernels_) CONVOY_TRY(load_kernel(kernel, device));
    return reduction_.load(device);
  }

  Status launch(const StatisticsPass& pass, Stream stream) const {
    const Partition partition(pass.desc);
    const AnyShape& shape = pass.desc.shape;
    const int shares = pass.scratch != nullptr ? partition.shares() : 1;
    const std::int64_t pixels = shape.d() * shape.h() * shape.w();
    const StatisticsShares p{
        {partition.desc, pass.data},
        {shares > 1 ? static_cast<Deviations*>(pass.scratch) : nullptr, shape.n(), shape.c(), shares},
        pass.moments,
        partition.desc.strides.d(),
        partition.desc.shape.h(),
        partition.desc.shape.w() / partition.piece_pixels,
        partition.plane_pieces,
        partition.channel_pieces,
        ceil_div(partition.channel_pieces, partition.lanes),
        static_cast<double>(pixels),
        partition.lanes};
    const dim3 grid(static_cast<unsigned>(partition.blocks()), static_cast<unsigned>(shares));
    const int kernel = (partition.piece_channels > 1 ? 1 : 0) + (partition.piece_pixels > 1 ? 2 : 0);
    CONVOY_TRY(launch_kernel(kernels_[kernel], {grid, kStatisticsThreads}, stream, p));
    return shares > 1 ? reduction_.launch(p.partials, p.x, pixels, pass.moments, stream) : Status{};
  }

 private:
  /// How the threads share out a tensor. It does not depend on the device, so neither do the results.
  struct Partition {
    TensorDesc desc;
    int piece_channels = 1, piece_pixels = 1, lanes = 1;
    std::int64_t channel_pieces, plane_pieces;

    explicit Partition(const TensorDesc& given) : desc(given.lanes > 1 ? given : with_rank(given, 3)) {
      const int last = desc.shape.axes() - 1;
      for (int axis = last - 1; axis >= 2 && can_join(desc, axis, last); --axis) join(desc, axis, last, last);
      const int bytes = Piece * size_of(desc.type);
      const bool has_aligned_frames = frame_bytes(desc) % bytes == 0;
      if (has_aligned_frames && has_pieces(desc, true, bytes) && desc.shape.c() % Piece == 0) {
        piece_channels = Piece;
      } else if (has_aligned_frames && has_pieces(desc, false, bytes)) {
        piece_pixels = Piece;
      }
      channel_pieces = desc.shape.c() / piece_channels;
      plane_pieces = desc.shape.d() * desc.shape.h() * desc.shape.w() / piece_pixels;
      const bool has_adjacent_channels = desc.lanes > 1 || desc.strides.c() < desc.strides.w();
      constexpr int kLeastPieces = 8;  // Of a thread. A small plane leaves the other threads to further channels.
      while (lanes < channel_pieces && lanes < kWarpSize &&
             (has_adjacent_channels || kStatisticsThreads / lanes * kLeastPieces > 2 * plane_pieces)) {
        lanes *= 2;
      }
    }

    [[nodiscard]] std::int64_t blocks() const { return desc.shape.n() * ceil_div(channel_pieces, lanes); }

    [[nodiscard]] int shares() const {
      constexpr std::int64_t kEnoughBlocks = 1024, kLeastPieces = 32;
      const std::int64_t wanted = ceil_div(kEnoughBlocks, std::max<std::int64_t>(blocks(), 1));
      return static_cast<int>(
          std::clamp<std::int64_t>(plane_pieces * lanes / (kStatisticsThreads * kLeastPieces), 1, wanted));
    }
  };

  using Function = void (*)(StatisticsShares);

  Function kernels_[3] = {statistics_kernel<Single, Single>, statistics_kernel<Piece, 1>, statistics_kernel<1, Piece>};
  MomentsReduction<> reduction_;
};

CONVOY_END_PER_FILE
