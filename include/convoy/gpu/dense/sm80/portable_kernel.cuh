// Dense convolution on any GPU, as a product of the filter (rows) with the output pixels (columns).
//
// A block takes one tile, and one share of its reduction if that is split. It copies both operands into a ring in
// shared memory, some steps ahead of the products. Afterwards the ring's memory serves the epilogue.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/reduce/output_partials.cuh"
#include "convoy/gpu/dense/sm80/portable_epilogue.cuh"
#include "convoy/gpu/dense/sm80/portable_ring.cuh"
#include "convoy/gpu/dense/staged_epilogue.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

struct PortableSchedule {
  Reduction reduction;
  int steps_per_share;
  std::uint32_t flip;
  VectorAxis axis;
};

using PortableStagedEpilogue = StagedEpilogue<2>;

template <class Sum, int Rows, int Columns, class Order>
CONVOY_DEVICE void store_share(Sum (&sums)[Rows][Columns][4], const Order& order, const OutputPartials& split) {
#pragma unroll
  for (int i = 0; i < 2 * Rows; i += kQuad) {
#pragma unroll
    for (int j = 0; j < 2 * Columns; ++j) {
      Words<kQuad> quad;
#pragma unroll
      for (int e = 0; e < kQuad; ++e) quad[e] = bit_cast<std::uint32_t>(sum_at(sums, i + e, j));
      std::uint32_t* const to = split.address(static_cast<int>(blockIdx.y), order.pixel_of(Order::own_column(j)),
                                              order.channel_of(Order::own_row(i)));
      store_if(to != nullptr, to, quad);
    }
  }
}

template <class Tile, class Sum, int Rows, int Columns, class Functor>
CONVOY_DEVICE void finish_in_stages(const Sum (&sums)[Rows][Columns][4], const StageWindow& tile,
                                    const PortableStagedEpilogue& epilogue, const Functor& functor) {
  static_assert(Tile::kThreads == kStageThreads);
  const auto member = static_cast<int>(threadIdx.x);
  auto* const stage = reinterpret_cast<Sum*>(shared_memory());
  auto& tables = *reinterpret_cast<StageTables*>(shared_memory() + kStageBytes);
#pragma unroll 1
  for (int part = 0; part < Tile::kChannels / kStageChannels * (Tile::kPixels / kStagePixels); ++part) {
    const int channel = part % (Tile::kChannels / kStageChannels) * kStageChannels;
    const int pixel = part / (Tile::kChannels / kStageChannels) * kStagePixels;
    const StageWindow window{tile.first_channel + channel, tile.first_pixel + pixel, kStagePixels, tile.end_channel,
                             tile.phase};
    __syncthreads();
    if (Tile::warp_channel() / kStageChannels * kStageChannels == channel &&
        Tile::warp_pixel() / kStagePixels * kStagePixels == pixel) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        epilogue.template stage<Tile::kWarpPixels>(&sums[i][0][0], stage + (Tile::warp_pixel() - pixel) * kStagePitch,
                                                   Tile::warp_channel() - channel + 16 * i);
      }
    }
    epilogue.fill(tables, window, member);
    __syncthreads();
    epilogue.template drain<Sum>(
        tables, window, member, [&](int word) { return load_words<4>(stage + word); }, functor);
  }
}

template <class Tile, class Functor>
CONVOY_DEVICE void convolve_tile(const PortableSchedule& schedule, const OperandAddresses& operands,
                                 const OutputPartials& split, const PortableStagedEpilogue& staged,
                                 const Functor& functor) {
  const PixelIndex& pixels = staged.pixels();
  const Slice slice = schedule.reduction.slices[static_cast<int>(blockIdx.x)];
  const TileOrder<Tile> order{schedule.axis, slice.window};

  RingLoader<Tile> loader(schedule.reduction, operands, slice, pixels, order);
  Accumulator<typename Tile::Element> sums[Tile::kWarpChannels / 16][Tile::kWarpPixels / 8][4] = {};
  const int groups = slice.rows.count * slice.columns.count * schedule.reduction.tap_groups.value();
  const int steps = (max(groups, 1) - 1) / (Tile::kRowBytes / kFullAlignment) + 1;  // Without taps, one of zeros.
  const int first = static_cast<int>(blockIdx.y) * schedule.steps_per_share;
  Ring<Tile>(loader, first, min(first + schedule.steps_per_share, steps), schedule.flip).sum(sums);

  if (split.is_split()) {
    store_share(sums, order, split);
  } else if (schedule.axis != VectorAxis::none) {
    auto& tables = *reinterpret_cast<typename RegisterEpilogue<Tile>::Tables*>(shared_memory());
    __syncthreads();
    RegisterEpilogue<Tile>(staged.bound(), pixels, order, tables).finish(sums);
  } else {
    finish_in_stages<Tile>(sums, slice.window, staged, functor);
  }
}

template <class Tile, class Functor>
__global__ void __launch_bounds__(Tile::kIsEmpty ? kWarpSize : Tile::kThreads, Tile::kBlocksPerMultiprocessor)
    portable_kernel(const __grid_constant__ PortableSchedule schedule,
                    const __grid_constant__ OperandAddresses operands, const __grid_constant__ OutputPartials split,
                    const __grid_constant__ PortableStagedEpilogue staged, const Functor functor) {
  if constexpr (!Tile::kIsEmpty) convolve_tile<Tile>(schedule, operands, split, staged, functor);
}

}  // namespace convoy::detail::CONVOY_GPU::dense
