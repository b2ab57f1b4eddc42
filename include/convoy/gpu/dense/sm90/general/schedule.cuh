// What the general Hopper kernel and its planner share: how a problem is divided into tiles and k-blocks, and how
// shared memory is laid out.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/gpu/common/epilogue/output_route.cuh"
#include "convoy/gpu/common/indexing/slices.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/sm90/tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

inline constexpr int kMostPatchMmas = 52;

/// How the pixels get from TMA to the tensor cores. Any but `direct` takes one more warpgroup.
enum class Feed : std::uint8_t {
  direct,
  transposed,   ///< From planes of words or bytes.
  compensated,  ///< FP32, whose low parts are split off, and which is transposed too if it comes in planes.
};

/// What all the tile configurations of one problem have in common.
struct HopperLayout {
  InputForm form;
  bool x_is_unsigned, transposes_filter;
  int pixel_words;  ///< In a plane of words; 0 in one of bytes.
  int plane;        ///< The output pixels of one image and phase.
  Divisor counted_plane;

  // The reduction is divided into pieces, each one tap of up to 128 bytes of channels. Narrow pieces share a k-block.
  int piece_bytes, piece_channels, k_block_pieces, k_block_piece_bits = 0;
  Divisor tap_pieces;
  int most_pieces, most_k_blocks;
  int stage_pieces;  ///< A k-block's pieces, except that one patch serves a whole tile's.
  int patch_columns, halo_rows;
  int no_channel;  ///< Beyond both operands, so that it reads as zeros.

  OutputRoute output;
  Slices slices;
  std::uint32_t patch_offsets[kMostPatchMmas] = {};  ///< Where each MMA's pixels start, in sixteenths.

  /// `channels` are those that a group reads at one tap.
  HopperLayout(const Problem& problem, const Geometry& window, InputForm input, Feed feed, int channels,
               bool reads_filter_transposed)
      : form(input),
        x_is_unsigned(problem.x.type == DataType::uint8),
        transposes_filter(reads_filter_transposed),
        pixel_words(problem.x.lanes * size_of(problem.x.type) / 4),
        plane(static_cast<int>(window.p * window.q)),
        counted_plane(is_planar(form) ? round_up(plane, kSubtilePixels) : plane),
        patch_columns(kStripColumns - 1 + static_cast<int>(window.columns.window(window.s))),
        halo_rows(static_cast<int>(window.rows.window(window.r)) - 1),
        no_channel(round_up(channels * static_cast<int>(window.groups), kKBlockBytes)),
        slices(problem, geometry_of(problem), channels) {
    const Geometry g = geometry_of(problem);
    // A piece may overhang the last channel, but not into the next group.
    const int bytes = channels * size_of(problem.x.type);
    const auto is_too_wide = [&] { return window.groups > 1 ? bytes % piece_bytes != 0 : bytes <= piece_bytes / 2; };
    const bool may_narrow = feed == Feed::direct && !is_planar(form);
    for (piece_bytes = kKBlockBytes; may_narrow && piece_bytes > 32 && is_too_wide(); piece_bytes /= 2)
      ++k_block_piece_bits;
    piece_channels = piece_bytes / size_of(problem.x.type);
    k_block_pieces = 1 << k_block_piece_bits;
    tap_pieces = Divisor(ceil_div(channels, piece_channels));
    most_pieces = slices.rows.most_taps().value() * slices.columns.most_taps().value() * tap_pieces.value();
    most_k_blocks = ceil_div(most_pieces, k_block_pieces);
    stage_pieces = form == InputForm::patches ? most_pieces : k_block_pieces;
    for (int i = 0; form == InputForm::patches && i < most_pieces * piece_bytes / 32; ++i) {
      const int tap = i * 32 / piece_bytes;
      const int row = slices.rows.unstrided.first_offset + tap / static_cast<int>(g.s) * slices.rows.offset_step;
      const int column =
          slices.columns.unstrided.first_offset + tap % static_cast<int>(g.s) * slices.columns.offset_step;
      patch_offsets[i] = ((row * patch_columns + column) * piece_bytes + i * 32 % piece_bytes) / 16;
    }
    const bool is_transposed = problem.pass == Pass::backward_data;
    output = OutputRoute(problem, {is_planar(form), form == InputForm::patches, is_transposed ? g.rows.stride : 1,
                                   is_transposed ? g.columns.stride : 1});
  }
};

inline constexpr int kBlockPixels = kWarpSize;  ///< Planes of words come in boxes that one warp can transpose.
inline constexpr int kMostStages = 16;
inline constexpr int kMostSplits = 8;                        ///< The largest portable cluster.
inline constexpr int kMostSplitPixels = 2 * kSubtilePixels;  ///< A block then finishes one subtile at most.

/// After so many k-blocks, FP32 accumulators move to their second level.
inline constexpr int kRunKBlocks = 256;

/// The wider compensated tiles have no registers to spare for it, and split a very long reduction instead.
CONVOY_HOST_DEVICE constexpr bool has_second_level(int consumer_pixels, Feed feed) {
  return feed != Feed::compensated || consumer_pixels == 64;
}

// Named barriers, after those of tile.cuh.
inline constexpr int kPipelineIsDrained = kLeadIsTaken + 1;
inline constexpr int kBarriersAreSetUp = kPipelineIsDrained + 1;  ///< Among the warps that initialise the mbarriers.
inline constexpr int kBarriersAreShown = kBarriersAreSetUp + 1;   ///< Lets the first warpgroup use them.

CONVOY_HOST_DEVICE constexpr int feeding_warpgroups(Feed feed) { return feed == Feed::direct ? 1 : 2; }
constexpr int hopper_threads(Feed feed) { return (feeding_warpgroups(feed) + kMostConsumers) * kWarpgroupThreads; }
CONVOY_HOST_DEVICE constexpr bool is_wide(int consumer_pixels) { return consumer_pixels > kSubtilePixels; }

/// Wide tiles need the registers that the other warpgroups do not use.
CONVOY_HOST_DEVICE constexpr bool moves_registers(int consumer_pixels, Feed feed) {
  return is_wide(consumer_pixels) || feed != Feed::direct;
}

/// Subtiles and split-K are half of the kernel's code and gain little from more widths, so some widths leave them out.
CONVOY_HOST_DEVICE constexpr bool has_subtiles(int consumer_pixels, Feed feed) {
  return feed != Feed::direct || consumer_pixels == 64 || consumer_pixels == 128;
}

struct HopperTile {
  int consumer_pixels;
  int splits;  ///< Blocks of a cluster that share one tile's reduction.
  Arrangement arrangement;
  Feed feed;
  bool keeps_filter;  ///< In shared memory, for a block whose tiles all have the same channels.
};

struct HopperShared {
  Words<kWarpSize> zeros;  ///< 8 rows of 16 bytes, which a descriptor without strides repeats.
  TmaPipeline<kMostStages> pipeline;
  Mbarrier converted[kMostStages];
  Mbarrier ready[kMostConsumers][2];  ///< A buffer is empty, or holds its addend.
  Mbarrier filled[kMostConsumers][2];
};

/// It comes before the epilogue's memory, because compute-sanitizer takes an MMA with `zeros` to read kilobytes.
inline constexpr int kHopperSharedBytes = 1024;
static_assert(sizeof(HopperShared) <= kHopperSharedBytes);

struct HopperSchedule : HopperLayout {
  int consumer_pixels, splits;
  Arrangement arrangement;
  Feed feed;
  bool keeps_filter;
  int consumers, tile_channels, tile_pixels;
  int tiles, blocks, split_k_blocks;
  int images, split_bits = 0;
  /// K-blocks by which the first consumer starts ahead, so that one multiplies during the other's epilogue.
  int lead = 0;

  int stages, pixel_stage_bytes, filter_start, lows_start, pipeline_bytes, epilogue_bytes;
  int consumer_bytes;         ///< Of one piece of a consumer's pixels, or of its patch.
  int buffers, buffer_bytes;  ///< A second buffer lets a short reduction run further ahead of the stores.

  MatrixDescriptor filter[kKBlockMmas], pixels[kKBlockMmas];  ///< For the first consumer and a stage at address 0.
  std::uint32_t next_filter, next_pixels;                     ///< To the second consumer's, in sixteenths.

  HopperSchedule(const Problem& problem, const HopperLayout& layout, const HopperTile& tile, const Device& device)
      : HopperLayout(layout),
        consumer_pixels(tile.consumer_pixels),
        splits(tile.splits),
        arrangement(tile.arrangement),
        feed(tile.feed),
        keeps_filter(tile.keeps_filter) {
    if (splits > 1) output = {};
    const Shape2d& y = problem.y.shape;
    std::int64_t counted = counted_plane.value();
    if (form == InputForm::patches) {
      counted = round_up(y.w(), kStripColumns) * round_up(y.h(), consumer_pixels / kStripColumns);
      plane = static_cast<int>(std::min<std::int64_t>(counted, INT32_MAX));
      counted_plane = Divisor(plane);
    }
    images = static_cast<int>(y.n());
    count_tiles(y.n() * counted, device);
    lay_out_memory(size_of(problem.y.type), static_cast<int>(device.shared_memory_per_block));
    describe_operands();
    // A lead holds up the last tile, which only a block with several makes up for.
    if (consumers == kMostConsumers && feed == Feed::direct && tiles >= 3 * blocks) {
      lead = form == InputForm::patches ? ceil_div(split_k_blocks, 2) : std::min({2, split_k_blocks, stages - 1});
    }
  }

  [[nodiscard]] bool is_valid() const {
    const bool may_keep_filter = splits == 1 && !slices.has_phases() && blocks % slices.channel_tiles() == 0;
    return (output.route != Route::subtiles || has_subtiles(consumer_pixels, feed)) && stages >= 2 &&
           tiles < kMostTiles && (splits - 1) * split_k_blocks < most_k_blocks &&
           (splits == 1 || !slices.has_phases()) && (!is_planar(form) || consumer_pixels % kSubtilePixels == 0) &&
           (keeps_filter ? may_keep_filter : form != InputForm::patches);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int patch_pixels() const {
    return patch_columns * (consumer_pixels / kStripColumns + halo_rows);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int epilogue_offset(int consumer) const {
    return pipeline_bytes + kHopperSharedBytes + consumer * epilogue_bytes;
  }

  /// Where a k-block's filter lies, from filter_start.
  [[nodiscard]] CONVOY_DEVICE std::uint32_t filter_offset(int k_block, int stage) const {
    return (keeps_filter ? k_block : stage) * tile_channels * kKBlockBytes;
  }

  [[nodiscard]] LaunchShape launch_shape(bool is_dependent) const {
    return {dim3(static_cast<unsigned>(blocks)), (feeding_warpgroups(feed) + consumers) * kWarpgroupThreads,
            static_cast<std::size_t>(epilogue_offset(consumers)), splits, is_dependent};
  }

 private:
  void count_tiles(std::int64_t counted_pixels, const Device& device) {
    consumers = arrangement == Arrangement::one_consumer ? 1 : kMostConsumers;
    tile_channels = kSubtileChannels * (arrangement == Arrangement::same_pixels ? kMostConsumers : 1);
    tile_pixels = consumer_pixels * (arrangement == Arrangement::same_channels ? kMostConsumers : 1);
    tiles = counted_pixels > (1 << 30) ? kMostTiles
                                       : static_cast<int>(std::min<std::int64_t>(
                                             slices.set_tile(tile_channels, tile_pixels, counted_pixels), kMostTiles));
    blocks = splits > 1 ? tiles * splits : std::min(tiles, device.multiprocessors);
    split_k_blocks = ceil_div(most_k_blocks, splits);
    while ((1 << split_bits) < splits) ++split_bits;
  }

  void lay_out_memory(int output_element_bytes, int shared_bytes) {
    buffer_bytes = output.route == Route::subtiles
                       ? 0
                       : kSubtileChannels * round_up(consumer_pixels, kSubtilePixels) * output_element_bytes;
    const int low_bytes = feed == Feed::compensated ? 2 * tile_pixels * kKBlockBytes : 0;
    const std::int64_t kept_bytes = keeps_filter ? round_up(1LL * most_pieces * tile_channels * piece_bytes, 1024) : 0;
    const int kept = static_cast<int>(std::min<std::int64_t>(kept_bytes, shared_bytes));
    const int free = shared_bytes - kHopperSharedBytes - low_bytes - kept;
    const int block_tiles = ceil_div(tiles * splits, blocks);
    const bool has_patches = form == InputForm::patches;
    consumer_bytes = has_patches ? round_up(patch_pixels() * piece_bytes, 1024) : consumer_pixels * piece_bytes;
    pixel_stage_bytes = has_patches ? tile_pixels / consumer_pixels * consumer_bytes : tile_pixels * kKBlockBytes;
    const int stage_bytes = pixel_stage_bytes + (keeps_filter ? 0 : tile_channels * kKBlockBytes);
    // An addend is loaded into the buffer, and with only one that would wait for the stores.
    const int tile_stages = has_patches ? 1 : split_k_blocks;
    const int enough_stages = std::min(tile_stages + 1, output.loaded_addend == kNoAddend ? kMostStages : 4);
    const bool fits_two = (free - 2 * consumers * buffer_bytes) / stage_bytes >= enough_stages;
    buffers = output.route == Route::tma && block_tiles > 1 && fits_two ? 2 : 1;
    constexpr int kSubtileRoom = round_up(kSubtileBytes + sizeof(SubtileTables), 1024);
    epilogue_bytes = output.route == Route::subtiles ? kSubtileRoom : buffers * buffer_bytes;
    stages = static_cast<int>(std::min<std::int64_t>({(free - consumers * epilogue_bytes) / stage_bytes, kMostStages,
                                                      std::max<std::int64_t>(2, 1LL * tile_stages * block_tiles)}));
    filter_start = stages * pixel_stage_bytes;
    lows_start = stages * stage_bytes + kept;
    // With split-K, a tile's partials take the place of the drained stages, all at once.
    pipeline_bytes = std::max(lows_start + low_bytes,
                              splits > 1 ? round_up(consumers * consumer_pixels * kSubtilePitch * 4, 1024) : 0);
  }

  void describe_operands() {
    const MatrixDescriptor rows = matrix_descriptor(piece_bytes);
    for (int i = 0; i < kKBlockMmas; ++i) {
      const auto mma = [&](bool is_transposed, int tile_rows) {
        const int piece = i * 32 / piece_bytes * tile_rows * piece_bytes;
        const int within = i * 32 % piece_bytes * (is_transposed ? kSubtileChannels : 1);
        return (is_transposed ? transposed_matrix_descriptor(piece_channels) : rows).moved((piece + within) / 16);
      };
      filter[i] = mma(transposes_filter, tile_channels).moved(filter_start / 16);
      pixels[i] = form == InputForm::patches ? matrix_descriptor(piece_bytes, patch_columns)
                                             : mma(form == InputForm::planes, tile_pixels);
    }
    const bool same_pixels = arrangement == Arrangement::same_pixels;
    next_filter = same_pixels ? kSubtileChannels * piece_bytes / 16 : 0;
    next_pixels = same_pixels ? 0 : consumer_bytes / 16;
  }
};

inline constexpr int kAddendMap = 1;

struct HopperMaps {
  CUtensorMap x, w;
  CUtensorMap y[kMostMappedPhases];  ///< One for each phase, or else the output's and the addend's.
};

struct TileKBlocks {
  int pieces;    ///< Of all the splits. A phase without taps has one, of zeros.
  int k_blocks;  ///< This block's.
};

/// The tiles and k-blocks of one block.
struct HopperWork {
  const HopperSchedule& s;
  int rank, first_tile, first_k_block;

  CONVOY_DEVICE explicit HopperWork(const HopperSchedule& schedule)
      : s(schedule),
        rank(static_cast<int>(blockIdx.x) & (s.splits - 1)),
        first_tile(static_cast<int>(blockIdx.x) >> s.split_bits),
        first_k_block(rank * s.split_k_blocks) {}

  [[nodiscard]] CONVOY_DEVICE TileKBlocks k_blocks_of(const Slice& slice) const {
    const int pieces = max(slice.rows.count * slice.columns.count * s.tap_pieces.value(), 1);
    return {pieces, min(s.split_k_blocks, ((pieces + s.k_block_pieces - 1) >> s.k_block_piece_bits) - first_k_block)};
  }

  [[nodiscard]] CONVOY_DEVICE TileKBlocks k_blocks_of(int tile) const {
    if (s.slices.has_phases()) return k_blocks_of(s.slices[tile]);
    return {s.most_pieces, min(s.split_k_blocks, s.most_k_blocks - first_k_block)};
  }

  [[nodiscard]] CONVOY_DEVICE OutputTile consumer_tile(OutputTile window, int consumer) const {
    const bool same_pixels = s.arrangement == Arrangement::same_pixels;
    window.first_channel += same_pixels ? consumer * kSubtileChannels : 0;
    window.first_pixel += same_pixels ? 0 : consumer * s.consumer_pixels;
    window.pixels = s.consumer_pixels;
    return window;
  }

  /// The output pixels of part of a window. It does not cross a multiple of 64 if the input is planar.
  [[nodiscard]] CONVOY_DEVICE OutputTile part_of(OutputTile window, int first, int pixels) const {
    window.first_pixel += first;
    window.pixels = pixels;
    if (!is_planar(s.form)) return window;
    const Quotient at = s.counted_plane.divide(window.first_pixel);
    window.first_pixel = at.quotient * s.plane + at.remainder;
    window.pixels = min(pixels, s.plane - at.remainder);
    return window;
  }
};

CONVOY_END_PER_FILE
