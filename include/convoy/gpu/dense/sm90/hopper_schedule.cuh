// How the Hopper kernel cuts a problem into tiles and steps, and how it lays out its shared memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/gpu/arch/wgmma.cuh"
#include "convoy/gpu/dense/sm90/hopper_layout.cuh"
#include "convoy/gpu/dense/sm90/tile_values.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

inline constexpr int kMostConsumers = 2;  ///< Warpgroups that multiply.
inline constexpr int kMostSlots = 16;
inline constexpr int kMostSplits = 8;                      ///< The largest cluster that every Hopper GPU can launch.
inline constexpr int kMostSplitPixels = 2 * kStagePixels;  ///< So that a block's share is one stage at most.

// Named barriers.
inline constexpr int kConsumerBarrier = 1;  ///< One for each.
inline constexpr int kRingIsDrained = kConsumerBarrier + kMostConsumers;
inline constexpr int kBarriersAreSetUp = kRingIsDrained + 1;     ///< Among the warps that set them up.
inline constexpr int kBarriersAreShown = kBarriersAreSetUp + 1;  ///< To the first warpgroup.
inline constexpr int kLeadIsTaken = kBarriersAreShown + 1;

CONVOY_HOST_DEVICE constexpr int feeding_warpgroups(Feed feed) { return feed == Feed::direct ? 1 : 2; }
constexpr int hopper_threads(Feed feed) { return (feeding_warpgroups(feed) + kMostConsumers) * kWarpgroupThreads; }
CONVOY_HOST_DEVICE constexpr bool is_wide(int consumer_pixels) { return consumer_pixels > kStagePixels; }

/// Each consumer has 64 channels of `consumer_pixels` pixels.
enum class Arrangement : std::uint8_t { same_pixels, same_channels, one_consumer };

struct HopperCut {
  int consumer_pixels;
  int splits;  ///< Blocks of a cluster that share one tile's reduction.
  Arrangement arrangement;
  Feed feed;
  bool keeps_filter;  ///< In shared memory, for a block whose tiles all have the same channels.
};

struct HopperShared {
  Words<kWarpSize> zeros;  ///< 8 rows of 16 bytes, which a descriptor without strides repeats.
  Mbarrier landed[kMostSlots];
  Mbarrier converted[kMostSlots];
  Mbarrier consumed[kMostSlots];
  Mbarrier ready[kMostConsumers][2];  ///< A buffer is empty, or holds its addend.
  Mbarrier filled[kMostConsumers][2];
};

/// It comes before the epilogue's room, because compute-sanitizer takes a product with `zeros` to read kilobytes.
inline constexpr int kHopperSharedBytes = 1024;
static_assert(sizeof(HopperShared) <= kHopperSharedBytes);

struct HopperSchedule : HopperLayout {
  int consumer_pixels, splits;
  Arrangement arrangement;
  Feed feed;
  bool keeps_filter;
  int consumers, tile_channels, tile_pixels;
  int tiles, blocks, block_steps;
  int split_bits = 0;
  /// Steps by which the first consumer starts ahead, so that one multiplies during the other's epilogue.
  int lead = 0;
  Finishing finishing;

  // Shared memory holds the ring's slots for the pixels, its slots for the filter or else the whole filter, two slots
  // for the pixels' low parts if there are any, HopperShared, and each consumer's room for the epilogue.
  int slots, slot_bytes, filter_start, lows_start, ring_bytes, epilogue_bytes;
  int consumer_bytes;         ///< Of one piece of a consumer's pixels, or of its patch.
  int buffers, buffer_bytes;  ///< A second buffer lets a short reduction run further ahead of the stores.

  MatrixDescriptor filter[kStepProducts], pixels[kStepProducts];  ///< For the first consumer and a slot at address 0.
  std::uint32_t next_filter, next_pixels;                         ///< To the second consumer's, in sixteenths.

  HopperSchedule(const Problem& problem, const HopperLayout& layout, const HopperCut& cut, const Device& device)
      : HopperLayout(layout),
        consumer_pixels(cut.consumer_pixels),
        splits(cut.splits),
        arrangement(cut.arrangement),
        feed(cut.feed),
        keeps_filter(cut.keeps_filter),
        finishing(problem, output.addend) {
    if (splits > 1) output = {};
    const Shape2d& y = problem.y.shape;
    const std::int64_t strips = round_up(y.w(), kStripColumns) * round_up(y.h(), consumer_pixels / kStripColumns);
    cut_output(y.n() * (form == InputForm::patches ? strips : counted_plane.value()), device);
    share_out_memory(size_of(problem.y.type), static_cast<int>(device.shared_memory_per_block));
    describe_operands();
    // It holds up the last tile, which only a block with several makes up for.
    if (consumers == kMostConsumers && feed == Feed::direct && tiles >= 3 * blocks) {
      lead = form == InputForm::patches ? ceil_div(block_steps, 2) : std::min({2, block_steps, slots - 1});
    }
  }

  [[nodiscard]] bool is_valid() const {
    const bool may_keep_filter = splits == 1 && !slices.has_phases() && blocks % slices.channel_tiles() == 0;
    return slots >= 2 && tiles < kMostTiles && (splits - 1) * block_steps < most_steps &&
           (splits == 1 || !slices.has_phases()) && (!is_planar(form) || consumer_pixels % kStagePixels == 0) &&
           (keeps_filter ? may_keep_filter : form != InputForm::patches);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int patch_pixels() const {
    return patch_columns * (consumer_pixels / kStripColumns + halo_rows);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int room_of(int consumer) const {
    return ring_bytes + kHopperSharedBytes + consumer * epilogue_bytes;
  }

  /// Where a step's filter lies, from filter_start.
  [[nodiscard]] CONVOY_DEVICE std::uint32_t filter_offset(int step, int slot) const {
    return (keeps_filter ? step : slot) * tile_channels * kStepBytes;
  }

  [[nodiscard]] LaunchShape launch_shape(bool is_dependent) const {
    return {dim3(static_cast<unsigned>(blocks)), (feeding_warpgroups(feed) + consumers) * kWarpgroupThreads,
            static_cast<std::size_t>(room_of(consumers)), splits, is_dependent};
  }

 private:
  static constexpr int kMostTiles = 1 << 27;

  void cut_output(std::int64_t counted_pixels, const Device& device) {
    consumers = arrangement == Arrangement::one_consumer ? 1 : kMostConsumers;
    tile_channels = kStageChannels * (arrangement == Arrangement::same_pixels ? kMostConsumers : 1);
    tile_pixels = consumer_pixels * (arrangement == Arrangement::same_channels ? kMostConsumers : 1);
    tiles = counted_pixels > (1 << 30) ? kMostTiles
                                       : static_cast<int>(std::min<std::int64_t>(
                                             slices.cut(tile_channels, tile_pixels, counted_pixels), kMostTiles));
    blocks = splits > 1 ? tiles * splits : std::min(tiles, device.multiprocessors);
    block_steps = ceil_div(most_steps, splits);
    while ((1 << split_bits) < splits) ++split_bits;
  }

  void share_out_memory(int output_element_bytes, int shared_bytes) {
    buffer_bytes = output.route == Route::staged
                       ? 0
                       : kStageChannels * round_up(consumer_pixels, kStagePixels) * output_element_bytes;
    const int low_bytes = feed == Feed::compensated ? 2 * tile_pixels * kStepBytes : 0;
    const std::int64_t kept_bytes = keeps_filter ? round_up(1LL * most_pieces * tile_channels * piece_bytes, 1024) : 0;
    const int kept = static_cast<int>(std::min<std::int64_t>(kept_bytes, shared_bytes));
    const int room = shared_bytes - kHopperSharedBytes - low_bytes - kept;
    const int block_tiles = ceil_div(tiles * splits, blocks);
    const bool has_patches = form == InputForm::patches;
    consumer_bytes = has_patches ? round_up(patch_pixels() * piece_bytes, 1024) : consumer_pixels * piece_bytes;
    slot_bytes = has_patches ? tile_pixels / consumer_pixels * consumer_bytes : tile_pixels * kStepBytes;
    const int step_bytes = slot_bytes + (keeps_filter ? 0 : tile_channels * kStepBytes);
    // An addend is loaded into the buffer, and with only one that would wait for the stores.
    const int tile_slots = has_patches ? 1 : block_steps;
    const int enough_slots = std::min(tile_slots + 1, output.addend == Addend::none ? kMostSlots : 4);
    const bool has_room = (room - 2 * consumers * buffer_bytes) / step_bytes >= enough_slots;
    buffers = output.route == Route::tma && block_tiles > 1 && has_room ? 2 : 1;
    constexpr int kStagedBytes = round_up(kStageBytes + sizeof(StageTables), 1024);
    epilogue_bytes = output.route == Route::staged ? kStagedBytes : buffers * buffer_bytes;
    slots = static_cast<int>(std::min<std::int64_t>({(room - consumers * epilogue_bytes) / step_bytes, kMostSlots,
                                                     std::max<std::int64_t>(2, 1LL * tile_slots * block_tiles)}));
    filter_start = slots * slot_bytes;
    lows_start = slots * step_bytes + kept;
    // A split tile's sums are staged in the ring, all at once.
    ring_bytes = std::max(lows_start + low_bytes,
                          splits > 1 ? round_up(consumers * consumer_pixels * kStagePitch * 4, 1024) : 0);
  }

  void describe_operands() {
    const MatrixDescriptor rows = matrix_descriptor(piece_bytes);
    for (int i = 0; i < kStepProducts; ++i) {
      const auto product = [&](bool is_transposed, int tile_rows) {
        const int piece = i * 32 / piece_bytes * tile_rows * piece_bytes;
        const int within = i * 32 % piece_bytes * (is_transposed ? kStageChannels : 1);
        return (is_transposed ? transposed_matrix_descriptor(piece_channels) : rows).moved((piece + within) / 16);
      };
      filter[i] = product(transposes_filter, tile_channels).moved(filter_start / 16);
      pixels[i] = form == InputForm::patches ? matrix_descriptor(piece_bytes, patch_columns)
                                             : product(form == InputForm::planes, tile_pixels);
    }
    const bool same_pixels = arrangement == Arrangement::same_pixels;
    next_filter = same_pixels ? kStageChannels * piece_bytes / 16 : 0;
    next_pixels = same_pixels ? 0 : consumer_bytes / 16;
  }
};

struct TileSteps {
  int pieces;  ///< Of all the splits. A phase without taps has one, of zeros.
  int steps;   ///< This block's.
};

/// The tiles and steps of one block.
struct HopperWork {
  const HopperSchedule& s;
  int rank, first_tile, first_step;

  CONVOY_DEVICE explicit HopperWork(const HopperSchedule& schedule)
      : s(schedule),
        rank(static_cast<int>(blockIdx.x) & (s.splits - 1)),
        first_tile(static_cast<int>(blockIdx.x) >> s.split_bits),
        first_step(rank * s.block_steps) {}

  [[nodiscard]] CONVOY_DEVICE TileSteps steps_of(const Slice& slice) const {
    const int pieces = max(slice.rows.count * slice.columns.count * s.tap_pieces.value(), 1);
    return {pieces, min(s.block_steps, ((pieces + s.step_pieces - 1) >> s.step_bits) - first_step)};
  }

  [[nodiscard]] CONVOY_DEVICE TileSteps steps_of(int tile) const {
    if (s.slices.has_phases()) return steps_of(s.slices[tile]);
    return {s.most_pieces, min(s.block_steps, s.most_steps - first_step)};
  }

  [[nodiscard]] CONVOY_DEVICE StageWindow share_of(StageWindow window, int consumer) const {
    const bool same_pixels = s.arrangement == Arrangement::same_pixels;
    window.first_channel += same_pixels ? consumer * kStageChannels : 0;
    window.first_pixel += same_pixels ? 0 : consumer * s.consumer_pixels;
    window.pixels = s.consumer_pixels;
    return window;
  }

  /// The output pixels of part of a window. It does not cross a multiple of 64 if the input is planar.
  [[nodiscard]] CONVOY_DEVICE StageWindow part_of(StageWindow window, int first, int pixels) const {
    window.first_pixel += first;
    window.pixels = pixels;
    if (!is_planar(s.form)) return window;
    const Quotient at = s.counted_plane.divide(window.first_pixel);
    window.first_pixel = at.quotient * s.plane + at.remainder;
    window.pixels = min(pixels, s.plane - at.remainder);
    return window;
  }
};

}  // namespace convoy::detail::CONVOY_GPU::dense
