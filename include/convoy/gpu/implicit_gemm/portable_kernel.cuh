// Dense convolution on any GPU, as a product of the filter (rows) with the output pixels (columns).
//
// The reduction runs over 16-byte groups of channels, tap after tap, so no channel count wastes a step. A block of four
// warps copies 64 bytes of it for each row and column into a ring in shared memory, some steps ahead of the products.
// The warps stand two by two over the tile. Afterwards the ring stages the sums for the epilogue.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/gpu/implicit_gemm/operands.cuh"
#include "convoy/gpu/implicit_gemm/portable_products.cuh"
#include "convoy/gpu/implicit_gemm/staged_epilogue.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

template <int Channels, int Pixels>
struct PortableTile {
  static constexpr int kChannels = Channels;
  static constexpr int kPixels = Pixels;
  static constexpr int kSlots = 4;
  static constexpr int kSlotBytes = (Channels + Pixels) * kRowBytes;
  static constexpr int kBlocksPerMultiprocessor = Channels * Pixels > 64 * 128 ? 2 : 3;
  static constexpr int kEpilogueItems = 2;
  static constexpr int kSharedBytes = kSlots * kSlotBytes;
  static_assert(kSharedBytes >= kStageBytes + sizeof(StageTables));
};

struct PortableSchedule {
  Divisor channel_tiles, tap_groups, row_taps;
  int output_channels, filter_rows, height, width, row_dilation, column_dilation;
  int steps;
  bool flips_filter;
  std::uint32_t flip;  ///< Turns UINT8 into INT8 with 128 less.
};

/// One thread's share of the copies: the same group of every 32nd row.
template <class Tile>
class RingLoader {
 public:
  CONVOY_DEVICE RingLoader(const PortableSchedule& s, const OperandAddresses& at, const PixelIndex& pixels,
                           const StageWindow& tile)
      : s_(s), at_(at) {
#pragma unroll
    for (int i = 0; i < kFilterRows; ++i) {
      filter_[i] = at.w.data + min(tile.first_channel + row(i), s.output_channels - 1) * at.w.outer;
    }
#pragma unroll
    for (int i = 0; i < kPixelRows; ++i) {
      const PixelPlace corner = pixels.window(min(tile.first_pixel + row(i), pixels.count - 1));
      pixels_[i] = at.x.data + corner.n * at.x.outer + corner.row * at.x.row + corner.column * at.x.column;
      top_[i] = corner.row;
      left_[i] = corner.column;
    }
  }

  CONVOY_DEVICE void load(int step, char* slot) const {
    const Quotient in_tap = s_.tap_groups.divide(step * kRowGroups + group());
    const auto [r, s] = s_.row_taps.divide(in_tap.quotient);
    const bool exists = r < s_.filter_rows;
    const int down = r * s_.row_dilation;
    const int right = s * s_.column_dilation;
    const std::int64_t in_filter = (s_.flips_filter ? s_.filter_rows - 1 - r : r) * at_.w.row +
                                   (s_.flips_filter ? s_.row_taps.value() - 1 - s : s) * at_.w.column +
                                   in_tap.remainder * kFullAlignment;
    const std::int64_t in_window = down * at_.x.row + right * at_.x.column + in_tap.remainder * kFullAlignment;
    char* const to = slot + swizzled(row(0), group());
#pragma unroll
    for (int i = 0; i < kFilterRows; ++i) copy_async(to + i * kRowsAtOnce * kRowBytes, filter_[i] + in_filter, exists);
#pragma unroll
    for (int i = 0; i < kPixelRows; ++i) {
      const bool inside = exists && static_cast<unsigned>(top_[i] + down) < static_cast<unsigned>(s_.height) &&
                          static_cast<unsigned>(left_[i] + right) < static_cast<unsigned>(s_.width);
      copy_async(to + (Tile::kChannels + i * kRowsAtOnce) * kRowBytes, pixels_[i] + in_window, inside);
    }
  }

 private:
  static constexpr int kRowsAtOnce = kStageThreads / kRowGroups;
  static constexpr int kFilterRows = Tile::kChannels / kRowsAtOnce;
  static constexpr int kPixelRows = Tile::kPixels / kRowsAtOnce;

  static CONVOY_DEVICE int group() { return static_cast<int>(threadIdx.x % kRowGroups); }
  static CONVOY_DEVICE int row(int i) { return static_cast<int>(threadIdx.x / kRowGroups) + i * kRowsAtOnce; }

  const PortableSchedule& s_;
  const OperandAddresses& at_;
  const char* filter_[kFilterRows];
  const char* pixels_[kPixelRows];
  int top_[kPixelRows], left_[kPixelRows];
};

template <class Products, class Tile, class Functor>
__global__ void __launch_bounds__(kStageThreads, Tile::kBlocksPerMultiprocessor)
    portable_kernel(const __grid_constant__ PortableSchedule schedule,
                    const __grid_constant__ OperandAddresses operands,
                    const __grid_constant__ StagedEpilogue<Tile::kEpilogueItems> epilogue, const Functor functor) {
  using Sum = Accumulator<typename Products::Element>;
  constexpr int kWarpChannels = Tile::kChannels / 2;
  constexpr int kWarpPixels = Tile::kPixels / 2;
  const auto member = static_cast<int>(threadIdx.x);
  const int warp_channel = member / kWarpSize % 2 * kWarpChannels;
  const int warp_pixel = member / kWarpSize / 2 * kWarpPixels;
  const Quotient place = schedule.channel_tiles.divide(static_cast<int>(blockIdx.x));
  const StageWindow tile{place.remainder * Tile::kChannels, place.quotient * Tile::kPixels, Tile::kPixels};
  const auto slot_of = [](int step) { return shared_memory() + (step & (Tile::kSlots - 1)) * Tile::kSlotBytes; };

  const RingLoader<Tile> loader(schedule, operands, epilogue.pixels(), tile);
  Sum sums[kWarpChannels / 16][kWarpPixels / 8][4] = {};
#pragma unroll 1
  for (int step = 1 - Tile::kSlots; step < schedule.steps; ++step) {
    if (step >= 0) {
      wait_for_copies<Tile::kSlots - 2>();
      __syncthreads();  // This step has landed, and every warp is done with the slot that is filled next.
    }
    if (const int ahead = step + Tile::kSlots - 1; ahead < schedule.steps) loader.load(ahead, slot_of(ahead));
    commit_copies();
    if (step < 0) continue;
    Products::multiply(sums, slot_of(step) + warp_channel * kRowBytes,
                       slot_of(step) + (Tile::kChannels + warp_pixel) * kRowBytes, schedule.flip);
  }

  auto* const stage = reinterpret_cast<Sum*>(shared_memory());
  auto& tables = *reinterpret_cast<StageTables*>(shared_memory() + kStageBytes);
#pragma unroll 1
  for (int part = 0; part < Tile::kChannels / kStageChannels * (Tile::kPixels / kStagePixels); ++part) {
    const int channel = part % (Tile::kChannels / kStageChannels) * kStageChannels;
    const int pixel = part / (Tile::kChannels / kStageChannels) * kStagePixels;
    const StageWindow window{tile.first_channel + channel, tile.first_pixel + pixel, kStagePixels};
    __syncthreads();
    if (warp_channel / kStageChannels * kStageChannels == channel &&
        warp_pixel / kStagePixels * kStagePixels == pixel) {
#pragma unroll
      for (int i = 0; i < kWarpChannels / 16; ++i) {
        epilogue.template stage<kWarpPixels>(&sums[i][0][0], stage + (warp_pixel - pixel) * kStagePitch,
                                             warp_channel - channel + 16 * i);
      }
    }
    epilogue.fill(tables, window, member);
    __syncthreads();
    epilogue.template drain<Sum>(
        tables, window, member, [&](int word) { return load_words<4>(stage + word); }, functor);
  }
}

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
