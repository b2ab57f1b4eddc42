// How the lean Hopper kernel cuts a problem into tiles and steps, and how it lays out its shared memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/gpu/implicit_gemm/hopper_schedule.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

inline constexpr int kMostLeanSlots = 8;
inline constexpr int kLeanThreads = kMostConsumers * kWarpgroupThreads + kWarpSize;

/// The blocks that split a reduction share out the tile in units of this many pixels.
inline constexpr int kUnitPixels = 32;
inline constexpr int kUnitSumsBytes = kStageChannels * kUnitPixels * 4;

/// At the start of shared memory.
struct alignas(1024) LeanBarriers {
  MemoryBarrier landed[kMostLeanSlots];
  MemoryBarrier consumed[kMostLeanSlots];
  MemoryBarrier gathered[kMostConsumers];  ///< All the blocks' sums for this block's units.
};

struct LeanCut {
  int consumer_pixels;
  int splits;  ///< Blocks of a cluster that share one tile's reduction.
  Arrangement arrangement;
  bool keeps_filter;  ///< In shared memory, for a block whose tiles all have the same channels.
};

/// The taps along one axis, in the order of the window.
struct LeanTaps {
  int first = 0, step = 1, dilation;

  LeanTaps(std::int64_t count, const ConvAxis& axis, bool is_reversed) : dilation(static_cast<int>(axis.dilation)) {
    if (!is_reversed) return;
    first = static_cast<int>(count) - 1;
    step = -1;
  }
};

struct TileCorner {
  int channel, pixel;
};

/// What the first load needs comes first, since every 64 bytes are a miss in the constant cache.
struct LeanSchedule {
  int consumers, slots = 0;
  Divisor channel_tiles;
  int tile_channels, tile_pixels;
  bool is_matrix;  ///< x is under a plain 1 x 1 filter.
  bool transposes_filter, keeps_filter, shares_pixels;
  int tiles = 0, blocks = 0, block_steps = 0;
  int addend_steps;  ///< An addend comes through the ring, 64 channels in each slot.

  // After the barriers come the ring's slots for the pixels, its slots for the filter or else the whole filter, and
  // each consumer's room: its buffer for the output, and with a split the sums that it gathers.
  int slot_bytes, filter_bytes, filter_start = 0;
  Divisor tap_steps, row_taps;
  LeanTaps rows, columns;
  int room_start = 0, room_bytes = 0, buffer_bytes = 0;

  Divisor splits;
  int steps, block_units;
  int lead = 0;  ///< As in HopperSchedule.
  bool x_is_unsigned;
  Finishing finishing;

  /// `channels` are those that are read at one tap.
  LeanSchedule(const Request& request, const Geometry& g, int channels, bool reads_matrix, bool reads_filter_transposed,
               Addend addend, const LeanCut& cut)
      : consumers(cut.arrangement == Arrangement::one_consumer ? 1 : kMostConsumers),
        tile_channels(kStageChannels * (cut.arrangement == Arrangement::same_pixels ? kMostConsumers : 1)),
        tile_pixels(cut.consumer_pixels * (cut.arrangement == Arrangement::same_channels ? kMostConsumers : 1)),
        is_matrix(reads_matrix),
        transposes_filter(reads_filter_transposed),
        keeps_filter(cut.keeps_filter),
        shares_pixels(cut.arrangement != Arrangement::same_channels),
        addend_steps(addend == Addend::none ? 0 : tile_channels / kStageChannels),
        slot_bytes(tile_pixels * kStepBytes),
        filter_bytes(tile_channels * kStepBytes),
        tap_steps(ceil_div(channels * size_of(request.problem.x.type), kStepBytes)),
        row_taps(g.s),
        rows(g.r, g.rows, is_reversed(request.problem)),
        columns(g.s, g.columns, is_reversed(request.problem)),
        splits(cut.splits),
        steps(static_cast<int>(g.r * g.s) * tap_steps.value()),
        block_units(cut.consumer_pixels / kUnitPixels / cut.splits),
        x_is_unsigned(request.problem.x.type == DataType::uint8),
        finishing(request.problem, addend) {
    const Shape2d& y = request.problem.y.shape;
    channel_tiles = Divisor(ceil_div(y.c(), tile_channels));
    tiles = static_cast<int>(
        std::min<std::int64_t>(channel_tiles.value() * ceil_div(y.n() * y.h() * y.w(), tile_pixels), kMostTiles));
    blocks = cut.splits > 1 ? tiles * cut.splits : std::min(tiles, request.device.multiprocessors);
    block_steps = ceil_div(steps, cut.splits);
    share_out_memory(request, cut);
    if (consumers == kMostConsumers && tiles >= 3 * blocks) lead = std::min({2, block_steps, slots - 1});
  }

  [[nodiscard]] bool is_valid() const {
    const bool may_keep_filter = tiles > blocks && blocks % channel_tiles.value() == 0;
    return slots >= std::min(3, block_steps + addend_steps) && tiles < kMostTiles &&
           (splits.value() - 1) * block_steps < steps && (!keeps_filter || may_keep_filter);
  }

  [[nodiscard]] int block_tiles() const { return ceil_div(tiles * splits.value(), blocks); }

  /// Channels vary fastest, so that blocks which run together read the same pixels.
  [[nodiscard]] CONVOY_DEVICE TileCorner corner_of(int tile) const {
    const Quotient at = channel_tiles.divide(tile);
    return {at.remainder * tile_channels, at.quotient * tile_pixels};
  }

  [[nodiscard]] LaunchShape launch_shape(bool is_dependent) const {
    return {dim3(static_cast<unsigned>(blocks)), consumers * kWarpgroupThreads + kWarpSize,
            static_cast<std::size_t>(room_start + consumers * room_bytes), splits.value(), is_dependent};
  }

 private:
  static constexpr int kMostTiles = 1 << 27;

  static bool is_reversed(const Problem& problem) {
    return problem.conv.flips_filter() != (problem.pass == Pass::backward_data);
  }

  void share_out_memory(const Request& request, const LeanCut& cut) {
    buffer_bytes = block_units * kUnitPixels * kStageChannels * size_of(request.problem.y.type);
    room_bytes = buffer_bytes + (cut.splits > 1 ? block_units * cut.splits * kUnitSumsBytes : 0);
    const std::int64_t kept = keeps_filter ? std::int64_t{steps} * filter_bytes : 0;
    const int step_bytes = slot_bytes + (keeps_filter ? 0 : filter_bytes);
    const std::int64_t free = static_cast<std::int64_t>(request.device.shared_memory_per_block) -
                              int{sizeof(LeanBarriers)} - consumers * room_bytes - kept;
    const std::int64_t needed = std::int64_t{block_steps + addend_steps} * block_tiles();
    slots = static_cast<int>(std::min<std::int64_t>({std::max<std::int64_t>(free, 0) / step_bytes, kMostLeanSlots, needed}));
    if (slots == 0) return;
    filter_start = int{sizeof(LeanBarriers)} + slots * slot_bytes;
    room_start = int{sizeof(LeanBarriers)} + slots * step_bytes + static_cast<int>(kept);
  }
};

/// The tiles and steps of one block. With a split it has one tile.
template <bool Splits>
struct LeanWork {
  int rank = 0, first_tile = static_cast<int>(blockIdx.x), steps;

  CONVOY_DEVICE explicit LeanWork(const LeanSchedule& s) : steps(s.block_steps) {
    if constexpr (Splits) {
      const Quotient at = s.splits.divide(first_tile);
      first_tile = at.quotient;
      rank = at.remainder;
      steps = min(steps, s.steps - rank * s.block_steps);
    }
  }
};

struct LeanMaps {
  CUtensorMap x, w, y, addend;
};

CONVOY_DEVICE LeanBarriers& lean_barriers() { return *reinterpret_cast<LeanBarriers*>(shared_memory()); }

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
