// How the lean Hopper kernel cuts a problem into tiles and steps, and how it lays out its shared memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/dense/sm90/hopper_schedule.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

inline constexpr int kMostLeanSlots = 8;
inline constexpr int kLeanThreads = kMostConsumers * kWarpgroupThreads + kWarpSize;

/// The kinds of lean kernel.
enum class Lean : std::uint8_t {
  pixels,  ///< It writes NHWC.
  split,   ///< The same, and the blocks of a cluster share a tile's reduction. Each finishes one unit of its pixels.
  planes,  ///< It writes NCHW. Each image's pixels are counted up to whole boxes.
  lanes,   ///< It writes VECT_C.
};

CONVOY_HOST_DEVICE constexpr bool writes_nhwc(Lean kind) { return kind == Lean::pixels || kind == Lean::split; }

/// A kernel that writes NCHW or VECT_C32 may also read it in place, under a plain 1 x 1 filter.
CONVOY_HOST_DEVICE constexpr bool may_read_planes(Lean kind) { return !writes_nhwc(kind); }

/// Each consumer then needs pixels of its own.
CONVOY_HOST_DEVICE constexpr bool transposes_bytes(Lean kind, InputForm form, std::size_t element_bytes) {
  return kind == Lean::planes && form == InputForm::planes && element_bytes == 1;
}

/// A pixel of VECT_C32 is one row of one product. TMA is slow with such short rows, so it copies four as
/// one. Its swizzle then differs from the product's, whose column p is pixel p ^ (p / 8 % 4).
inline constexpr int kProductBytes = kStepBytes / kStepProducts;
inline constexpr int kRowPixels = kStepBytes / kProductBytes;

inline constexpr int kUnitPixels = 32;
inline constexpr int kUnitSumsBytes = kStageChannels * kUnitPixels * 4;

CONVOY_HOST_DEVICE constexpr int splits_of(Lean kind, int consumer_pixels) {
  return kind == Lean::split ? consumer_pixels / kUnitPixels : 1;
}

/// The channels in a box of the output or of an addend.
CONVOY_HOST_DEVICE constexpr int box_channels(int element_bytes) {
  return element_bytes == 4 ? kStepBytes / 4 : kStageChannels;
}

/// A consumer's results leave in parts of its pixels. A buffer for all its FP32 results would leave the ring too short.
CONVOY_HOST_DEVICE constexpr int parts_of(Lean kind, int consumer_pixels, int element_bytes) {
  if (kind == Lean::split) return splits_of(kind, consumer_pixels);
  return element_bytes == 4 ? 2 : 1;
}

/// At the start of shared memory.
struct alignas(1024) LeanBarriers {
  Mbarrier landed[kMostLeanSlots];
  Mbarrier consumed[kMostLeanSlots];
  Mbarrier gathered[kMostConsumers];  ///< All the blocks' sums for this block's unit.
};

struct LeanCut {
  Lean kind;
  int consumer_pixels;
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
  InputForm form;  ///< windows, matrix or planes.
  bool transposes_filter, keeps_filter, shares_pixels;
  int tiles = 0, blocks = 0, block_steps = 0;
  int addend_steps;  ///< An addend comes through the ring, the channels of one box in each slot.

  // After the barriers come the ring's slots for the pixels, its slots for the filter or else the whole filter, and
  // each consumer's room: its buffer for the output, and with a split the sums that it gathers.
  int slot_bytes, filter_bytes, filter_start = 0;
  Divisor tap_steps, row_taps;
  LeanTaps rows, columns;
  int room_start = 0, room_bytes = 0, buffer_bytes = 0;

  Divisor counted_plane;
  int plane, images, splits, steps;
  int lead = 0;  ///< As in HopperSchedule.
  bool x_is_unsigned;
  Finishing finishing;

  /// `channels` are those that are read at one tap.
  LeanSchedule(const Request& request, const Geometry& g, int channels, InputForm input, bool reads_filter_transposed,
               const OutputRoute& output, const LeanCut& cut)
      : consumers(cut.arrangement == Arrangement::one_consumer ? 1 : kMostConsumers),
        tile_channels(kStageChannels * (cut.arrangement == Arrangement::same_pixels ? kMostConsumers : 1)),
        tile_pixels(cut.consumer_pixels * (cut.arrangement == Arrangement::same_channels ? kMostConsumers : 1)),
        form(input),
        transposes_filter(reads_filter_transposed),
        keeps_filter(cut.keeps_filter),
        shares_pixels(cut.arrangement != Arrangement::same_channels),
        addend_steps(output.addend == Addend::none ? 0 : tile_channels / box_channels(size_of(request.problem.y.type))),
        slot_bytes(tile_pixels * kStepBytes),
        filter_bytes(tile_channels * kStepBytes),
        tap_steps(ceil_div(channels * size_of(request.problem.x.type), kStepBytes)),
        row_taps(g.s),
        rows(g.r, g.rows, is_reversed(request.problem)),
        columns(g.s, g.columns, is_reversed(request.problem)),
        counted_plane(round_up(pixels_in(request.problem.y), counted_run(input, cut))),
        plane(pixels_in(request.problem.y)),
        images(static_cast<int>(request.problem.y.shape.n())),
        splits(splits_of(cut.kind, cut.consumer_pixels)),
        steps(static_cast<int>(g.r * g.s) * tap_steps.value()),
        x_is_unsigned(request.problem.x.type == DataType::uint8),
        finishing(request.problem, output.addend) {
    const Shape2d& y = request.problem.y.shape;
    channel_tiles = Divisor(ceil_div(y.c(), tile_channels));
    const std::int64_t pixels = y.n() * counted_plane.value();
    const std::int64_t count = pixels > (1 << 30) ? kMostTiles : channel_tiles.value() * ceil_div(pixels, tile_pixels);
    tiles = static_cast<int>(std::min<std::int64_t>(count, kMostTiles));
    blocks = splits > 1 ? tiles * splits : std::min(tiles, request.device.multiprocessors);
    block_steps = ceil_div(steps, splits);
    share_out_memory(request, cut);
    if (consumers == kMostConsumers && tiles >= 3 * blocks) lead = std::min({2, block_steps, slots - 1});
  }

  [[nodiscard]] bool is_valid() const {
    const bool may_keep_filter = tiles > blocks && blocks % channel_tiles.value() == 0;
    return slots >= std::min(3, block_steps + addend_steps) && slots >= addend_steps && tiles < kMostTiles &&
           (splits - 1) * block_steps < steps && (!keeps_filter || may_keep_filter);
  }

  [[nodiscard]] int consumer_pixels() const { return tile_pixels / (shares_pixels ? 1 : kMostConsumers); }
  [[nodiscard]] int block_tiles() const { return ceil_div(tiles * splits, blocks); }

  /// Channels vary fastest, so that blocks which run together read the same pixels.
  [[nodiscard]] CONVOY_DEVICE TileCorner corner_of(int tile) const {
    const Quotient at = channel_tiles.divide(tile);
    return {at.remainder * tile_channels, at.quotient * tile_pixels};
  }

  [[nodiscard]] LaunchShape launch_shape(bool is_dependent) const {
    return {dim3(static_cast<unsigned>(blocks)), consumers * kWarpgroupThreads + kWarpSize,
            static_cast<std::size_t>(room_start + consumers * room_bytes), splits, is_dependent};
  }

 private:
  static constexpr int kMostTiles = 1 << 27;

  static int pixels_in(const TensorDesc& y) { return static_cast<int>(y.shape.h() * y.shape.w()); }

  /// A product needs its rows evenly spaced, so a consumer's pixels of VECT_C32 must be one box.
  static int counted_run(InputForm input, const LeanCut& cut) {
    if (cut.kind == Lean::planes) return kStagePixels;
    return input == InputForm::planes ? cut.consumer_pixels : 1;
  }

  static bool is_reversed(const Problem& problem) {
    return problem.conv.flips_filter() != (problem.pass == Pass::backward_data);
  }

  void share_out_memory(const Request& request, const LeanCut& cut) {
    const int size = size_of(request.problem.y.type);
    buffer_bytes = cut.consumer_pixels / parts_of(cut.kind, cut.consumer_pixels, size) * kStageChannels * size;
    room_bytes = buffer_bytes + (splits > 1 ? splits * kUnitSumsBytes : 0);
    const std::int64_t kept = keeps_filter ? std::int64_t{steps} * filter_bytes : 0;
    const int step_bytes = slot_bytes + (keeps_filter ? 0 : filter_bytes);
    const std::int64_t free = static_cast<std::int64_t>(request.device.shared_memory_per_block) -
                              int{sizeof(LeanBarriers)} - consumers * room_bytes - kept;
    const std::int64_t needed = std::int64_t{block_steps + addend_steps} * block_tiles();
    slots = static_cast<int>(
        std::min<std::int64_t>({std::max<std::int64_t>(free, 0) / step_bytes, kMostLeanSlots, needed}));
    if (slots == 0) return;
    filter_start = int{sizeof(LeanBarriers)} + slots * slot_bytes;
    room_start = int{sizeof(LeanBarriers)} + slots * step_bytes + static_cast<int>(kept);
  }
};

/// The tiles and steps of one block. With a split it has one tile.
template <int Splits>
struct LeanWork {
  int rank = static_cast<int>(blockIdx.x % Splits), first_tile = static_cast<int>(blockIdx.x / Splits), steps;

  CONVOY_DEVICE explicit LeanWork(const LeanSchedule& s)
      : steps(Splits > 1 ? min(s.block_steps, s.steps - rank * s.block_steps) : s.block_steps) {}
};

struct LeanMaps {
  CUtensorMap x, w, y, addend;
};

CONVOY_DEVICE LeanBarriers& lean_barriers() { return *reinterpret_cast<LeanBarriers*>(shared_memory()); }

}  // namespace convoy::detail::CONVOY_GPU::dense
