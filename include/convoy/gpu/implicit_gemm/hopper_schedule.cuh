// How the Hopper kernel cuts a problem into tiles and steps, and how it lays out its shared memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/gpu/implicit_gemm/output_route.cuh"
#include "convoy/gpu/primitives/launch.cuh"
#include "convoy/gpu/primitives/wgmma.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

inline constexpr int kMostConsumers = 2;  ///< Warpgroups that multiply. One more loads.
inline constexpr int kHopperThreads = (kMostConsumers + 1) * kWarpgroupThreads;
inline constexpr int kStepBytes = 128;  ///< Of the reduction, for each slot of the ring.
inline constexpr int kStepProducts = kStepBytes / 32;
inline constexpr int kMostSlots = 16;
inline constexpr int kMostSplits = 8;                      ///< The largest cluster that every Hopper GPU can launch.
inline constexpr int kMostSplitPixels = 2 * kStagePixels;  ///< So that a block's share is one stage at most.

/// Each consumer has 64 channels of `consumer_pixels` pixels.
enum class Arrangement : std::uint8_t { same_pixels, same_channels, one_consumer };

struct HopperCut {
  int consumer_pixels;
  Arrangement arrangement;
  int splits;  ///< Blocks of a cluster that share one tile's reduction.
};

enum class InputForm : std::uint8_t {
  windows,  ///< NHWC, gathered tap by tap.
  matrix,   ///< NHWC under a plain 1 x 1 filter.
  planes,   ///< 16-bit NCHW under a plain 1 x 1 filter. Each image's pixels are counted up to a multiple of 64.
};

struct HopperShared {
  Words<kWarpSize> zeros;  ///< 8 rows of 16 bytes, which a descriptor without strides repeats.
  MemoryBarrier landed[kMostSlots];
  MemoryBarrier consumed[kMostSlots];
};

struct HopperSchedule : HopperCut {
  InputForm form;
  OutputRoute output;
  bool flips_filter, x_is_unsigned;

  int consumers, tile_channels, tile_pixels;
  Divisor channel_tiles, counted_plane;
  int plane;
  int tiles, blocks;
  int split_bits = 0;

  // The reduction is cut into pieces, each one tap of up to 128 bytes of channels. Narrow pieces share a step.
  int piece_bytes, piece_channels, pieces, step_pieces, steps, block_steps;
  int products;  ///< Each is 32 bytes deep.
  Divisor tap_pieces, row_taps;
  int filter_rows, row_dilation, column_dilation;

  // Shared memory holds the ring, each consumer's room for the epilogue, and HopperShared. A slot of the ring holds the
  // filter's pieces and then the pixels'.
  int slot_bytes, slots, ring_bytes, epilogue_bytes;
  int second_buffer;  ///< Its offset, or 0. It lets a short reduction run further ahead of the stores.
  int producers;      ///< No more than slots, or one could get a whole lap ahead and misread a barrier's parity.
  MatrixDescriptor filter[kStepProducts], pixels[kStepProducts];  ///< For a slot at address 0.

  /// `channels` is the input's, as it is read.
  HopperSchedule(const Problem& problem, const Geometry& g, int channels, InputForm input, const HopperCut& cut,
                 const Device& device)
      : HopperCut(cut),
        form(input),
        output(splits > 1 ? OutputRoute() : OutputRoute(problem, form == InputForm::planes)),
        flips_filter(problem.conv.flips_filter()),
        x_is_unsigned(problem.x.type == DataType::uint8) {
    cut_output(g, round_up(g.k, problem.y.lanes), device);
    cut_reduction(g, channels, size_of(problem.x.type));
    share_out_memory(size_of(problem.y.type), static_cast<int>(device.shared_memory_per_block));
    describe_operands();
  }

  [[nodiscard]] bool is_valid() const {
    return slots >= 2 && tiles < kMostTiles && (splits - 1) * block_steps < steps &&
           (form != InputForm::planes || consumer_pixels % kStagePixels == 0);
  }

  [[nodiscard]] LaunchShape launch_shape() const {
    return {dim3(static_cast<unsigned>(blocks)), (consumers + 1) * kWarpgroupThreads,
            ring_bytes + consumers * epilogue_bytes + sizeof(HopperShared), splits};
  }

 private:
  static constexpr int kMostTiles = 1 << 27;

  void cut_output(const Geometry& g, std::int64_t stored_channels, const Device& device) {
    consumers = arrangement == Arrangement::one_consumer ? 1 : kMostConsumers;
    tile_channels = kStageChannels * (arrangement == Arrangement::same_pixels ? kMostConsumers : 1);
    tile_pixels = consumer_pixels * (arrangement == Arrangement::same_channels ? kMostConsumers : 1);
    channel_tiles = Divisor(ceil_div(stored_channels, tile_channels));
    plane = static_cast<int>(g.p * g.q);
    counted_plane = Divisor(form == InputForm::planes ? round_up(plane, kStagePixels) : plane);
    const std::int64_t counted = g.n * counted_plane.value();
    tiles = counted > (1 << 30) ? kMostTiles
                                : static_cast<int>(std::min<std::int64_t>(
                                      channel_tiles.value() * ceil_div(counted, tile_pixels), kMostTiles));
    blocks = splits > 1 ? tiles * splits : std::min(tiles, device.multiprocessors);
    while ((1 << split_bits) < splits) ++split_bits;
  }

  void cut_reduction(const Geometry& g, int channels, int element_bytes) {
    piece_bytes = kStepBytes;
    while (form != InputForm::planes && piece_bytes > 32 && channels * element_bytes <= piece_bytes / 2)
      piece_bytes /= 2;
    piece_channels = piece_bytes / element_bytes;
    tap_pieces = Divisor(ceil_div(channels, piece_channels));
    row_taps = Divisor(g.s);
    filter_rows = static_cast<int>(g.r);
    row_dilation = static_cast<int>(g.rows.dilation);
    column_dilation = static_cast<int>(g.columns.dilation);
    pieces = filter_rows * row_taps.value() * tap_pieces.value();
    step_pieces = kStepBytes / piece_bytes;
    steps = ceil_div(pieces, step_pieces);
    block_steps = ceil_div(steps, splits);
    products = pieces * (piece_bytes / 32);
  }

  void share_out_memory(int output_element_bytes, int shared_bytes) {
    const int buffer_bytes = output.route == Route::staged
                                 ? 0
                                 : kStageChannels * round_up(consumer_pixels, kStagePixels) * output_element_bytes;
    const int room = shared_bytes - static_cast<int>(sizeof(HopperShared));
    const int block_tiles = ceil_div(tiles * splits, blocks);
    slot_bytes = (tile_channels + tile_pixels) * kStepBytes;
    const bool has_room = (room - 2 * consumers * buffer_bytes) / slot_bytes > steps;
    second_buffer = output.route == Route::copy_engine && block_tiles > 1 && has_room ? buffer_bytes : 0;
    // Every route has room for the staged one, which an extreme scale turns to at run time.
    epilogue_bytes = std::max<int>(round_up(kStageBytes + sizeof(StageTables), 1024), buffer_bytes + second_buffer);
    slots = std::min(
        {(room - consumers * epilogue_bytes) / slot_bytes, kMostSlots, std::max(2, block_steps * block_tiles)});
    producers = std::min(slots, kWarpgroupThreads / kWarpSize);
    // A split tile's sums are staged in the ring, all at once.
    ring_bytes =
        std::max(slots * slot_bytes, splits > 1 ? round_up(consumers * consumer_pixels * kStagePitch * 4, 1024) : 0);
  }

  void describe_operands() {
    const MatrixDescriptor rows = matrix_descriptor(piece_bytes);
    const MatrixDescriptor pixel_rows = form == InputForm::planes ? transposed_matrix_descriptor(piece_channels) : rows;
    for (int i = 0; i < kStepProducts; ++i) {
      const int piece = i * 32 / piece_bytes;
      const int within = i * 32 % piece_bytes;
      const int in_pixels = form == InputForm::planes ? i * 16 * 128 : piece * tile_pixels * piece_bytes + within;
      filter[i] = rows.moved((piece * tile_channels * piece_bytes + within) / 16);
      pixels[i] = pixel_rows.moved((tile_channels * kStepBytes + in_pixels) / 16);
    }
  }
};

/// The tiles and steps of one block.
struct HopperWork {
  const HopperSchedule& s;
  int rank, first_tile, first_step, steps;

  CONVOY_DEVICE explicit HopperWork(const HopperSchedule& schedule)
      : s(schedule),
        rank(static_cast<int>(blockIdx.x) & (s.splits - 1)),
        first_tile(static_cast<int>(blockIdx.x) >> s.split_bits),
        first_step(rank * s.block_steps),
        steps(min(s.block_steps, s.steps - first_step)) {}

  /// Channels vary fastest, so that blocks which run together read the same pixels.
  [[nodiscard]] CONVOY_DEVICE StageWindow window(int tile, int consumer) const {
    const Quotient at = s.channel_tiles.divide(tile);
    const bool same_pixels = s.arrangement == Arrangement::same_pixels;
    return {at.remainder * s.tile_channels + (same_pixels ? consumer * kStageChannels : 0),
            at.quotient * s.tile_pixels + (same_pixels ? 0 : consumer * s.consumer_pixels), s.consumer_pixels};
  }

  /// The output pixels of part of a window. It does not cross a multiple of 64 if the input is planes.
  [[nodiscard]] CONVOY_DEVICE StageWindow part_of(const StageWindow& window, int first, int pixels) const {
    if (s.form != InputForm::planes) return {window.first_channel, window.first_pixel + first, pixels};
    const Quotient at = s.counted_plane.divide(window.first_pixel + first);
    return {window.first_channel, at.quotient * s.plane + at.remainder, min(pixels, s.plane - at.remainder)};
  }
};

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
