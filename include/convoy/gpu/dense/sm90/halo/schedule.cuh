// What the halo kernel's planner, producers and consumers agree on: how pixels are counted, the tiles, the order of the
// loads, and shared memory.
//
// The taps in a row of the filter see the same pixels, shifted. So each row of the output is counted a few pixels
// longer than it is, one load brings a run of pixels with that halo, and each tap's MMAs start a few rows into it. The
// added pixels yield nothing. Where that would waste too much, each tap has a load of its own.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/pixel_tile.cuh"
#include "convoy/gpu/common/operands/tensor_maps.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/sm90/tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

inline constexpr int kHaloThreads = kConsumersThreads + kWarpgroupThreads;
inline constexpr int kHaloConsumerWarps = kMostConsumers * kWarpgroupWarps;
inline constexpr int kMmaRows = 64;
inline constexpr int kMostPixelStages = 8;
inline constexpr int kMostFilterStages = 16;
inline constexpr int kMostHaloChannels = 128;
inline constexpr int kRowTaps = 3;  ///< FP8 may take this many taps at once, and the filter has no fewer stages.

/// A consumer has up to four MMA tiles, each of 64 pixels by all the tile's channels.
struct HaloShape {
  int channels, mma_tiles;
};

/// The kernel has a main loop for each of these.
inline constexpr HaloShape kHaloShapes[] = {{128, 2}, {96, 2}, {64, 4}, {64, 2}, {32, 4}, {32, 2}, {128, 1}};
inline constexpr int kHaloShapeCount = sizeof(kHaloShapes) / sizeof(HaloShape);

template <int Index>
inline constexpr int kShapeChannels = kHaloShapes[Index].channels;

template <int Index>
inline constexpr int kShapeMmaTiles = kHaloShapes[Index].mma_tiles;

/// An MMA tile of so many channels has the registers of 2^bits fragments.
CONVOY_HOST_DEVICE constexpr int tile_bits_of(int channels) {
  return channels > 2 * kFragmentChannels ? 2 : channels / (2 * kFragmentChannels);
}

struct alignas(1024) HaloHeader {
  TmaPipeline<kMostPixelStages> pixels[kMostConsumers];
  TmaPipeline<kMostFilterStages> filter;
  PairFactors factors[kMostHaloChannels / 2];
};

CONVOY_DEVICE HaloHeader& halo_header() { return *reinterpret_cast<HaloHeader*>(shared_memory()); }

/// The channels that all of a block's tiles have.
struct HaloChannels {
  int first, end;  ///< In y. The end is the group's.
  int input, filter_row, filter_channel;
};

/// Consecutive counted pixels of one phase, and the taps that reach them.
struct HaloTile {
  int first_pixel;
  int frame_phase;
  Phase phase;
  AxisTaps frames, rows, columns;
};

/// One k-block of the pixels, for one or more taps in a row of the filter.
struct HaloLoad {
  TapOffset offset;
  int k_block;
  int filter_row;  ///< It counts through all the filter's frames.
  int first_tap;   ///< Among the tile's columns. The others follow HaloSchedule::period apart.
};

struct HaloSchedule {
  AxisPhases frame_taps, row_taps, column_taps;
  PixelIndex pixels;  ///< Its rows have their counted length.
  FrameIndex frames;
  CountedImages counted{};
  int frame_spread = 1, output_frames = 1;

  int shape = 0;  ///< An index into kHaloShapes.
  int tile_channels = 0, consumer_pixels = 0;
  Divisor row_loads;  ///< For load().
  Divisor channel_tiles, group_tiles, phases;
  int group_inputs = 0, group_outputs = 0;
  bool is_transposed = false, x_is_variant = false;

  /// A block keeps to its channels, and takes every walkers-th of the tiles that have them.
  int tiles = 0, walkers = 0;
  Divisor image_tiles;  ///< For the statistics.

  bool shares_loads = false;
  int period = 1;                       ///< The loads for one k-block of a row of the filter.
  int shift_step = 0;                   ///< In pixels, from one tap of a load to the next.
  Divisor k_blocks;                     ///< Of one tap.
  int k_block_mmas = 0, last_mmas = 0;  ///< The last k-block may be short.
  int frame_rows = 0;                   ///< The filter's rows in one frame.

  int row_bytes = 0, load_rows = 0;
  int pixel_stages = 0, pixel_stage_bytes = 0;
  int filter_stages = 0, filter_stage_bytes = 0, filter_start = 0;
  int kept_filter_bytes = 0;  ///< All of it may stay in shared memory, with a stage for each of a tile's loads of it.
  MatrixDescriptor pixel_matrix{}, filter_matrix{};  ///< Of the first stages, if shared memory started at address 0.
  std::uint32_t row_step = 0, pixel_step = 0, filter_step = 0;  ///< A row and the two stages, as a descriptor counts.
  int buffer_start = 0, buffer_bytes = 0;
  int lead = 0;  ///< The loads by which the first consumer starts ahead, to multiply during the other's epilogue.

  explicit HaloSchedule(const Problem& problem)
      : frame_taps(phases_along(problem, kDepth)),
        row_taps(phases_along(problem, kHeight)),
        column_taps(phases_along(problem, kWidth)),
        pixels(problem),
        frames(window_axis(problem, kDepth)) {}

  static AxisPhases phases_along(const Problem& problem, int along) {
    const SpatialAxis axis = spatial_axis(problem, along);
    return {problem, axis.conv, axis.taps, axis.inputs};
  }

  [[nodiscard]] CONVOY_HOST_DEVICE bool keeps_filter() const { return kept_filter_bytes > 0; }

  [[nodiscard]] bool has_phases() const {
    return frame_taps.is_strided() || row_taps.is_strided() || column_taps.is_strided();
  }

  [[nodiscard]] CONVOY_DEVICE int first_tile() const {
    return channel_tiles.divide(static_cast<int>(blockIdx.x)).quotient;
  }

  /// Channels vary fastest among the blocks, so that those which run together read the same pixels.
  [[nodiscard]] CONVOY_DEVICE HaloChannels own_channels() const {
    const auto [group, tile] = group_tiles.divide(channel_tiles.divide(static_cast<int>(blockIdx.x)).remainder);
    const int first = group * group_outputs + tile * tile_channels;
    return {first, (group + 1) * group_outputs, group * group_inputs, is_transposed ? tile * tile_channels : first,
            is_transposed ? group * group_inputs : 0};
  }

  [[nodiscard]] CONVOY_DEVICE HaloTile tile(int index) const {
    const auto [pixel_tile, phase] = phases.divide(index);
    HaloTile tile{pixel_tile * kMostConsumers * consumer_pixels,
                  0,
                  {},
                  frame_taps.unstrided,
                  row_taps.unstrided,
                  column_taps.unstrided};
    if (!is_transposed) return tile;
    const Quotient across = column_taps.count().divide(phase);
    const Quotient down = row_taps.count().divide(across.quotient);
    tile.frame_phase = down.quotient;
    tile.phase = {down.remainder, across.remainder};
    if (frame_taps.is_strided()) tile.frames = frame_taps.taps_of(tile.frame_phase);
    if (row_taps.is_strided()) tile.rows = row_taps.taps_of(tile.phase.row);
    if (column_taps.is_strided()) tile.columns = column_taps.taps_of(tile.phase.column);
    return tile;
  }

  /// The pixels by which the first tap of each of a tile's loads is shifted.
  [[nodiscard]] CONVOY_DEVICE int first_shift(const HaloTile& tile) const {
    return shares_loads ? tile.columns.first_offset : 0;
  }

  [[nodiscard]] CONVOY_DEVICE int loads_of(const HaloTile& tile) const {
    return tile.frames.count * tile.rows.count * k_blocks.value() * min(period, tile.columns.count);
  }

  [[nodiscard]] CONVOY_DEVICE HaloLoad load_at(const HaloTile& tile, int t, int r, int k_block, int tap) const {
    return {
        {tile.columns.first_offset - first_shift(tile) + tap * column_taps.offset_step,
         tile.rows.first_offset + r * row_taps.offset_step, tile.frames.first_offset + t * frame_taps.offset_step},
        k_block,
        (tile.frames.first_tap + t * frame_taps.tap_step) * frame_rows + tile.rows.first_tap + r * row_taps.tap_step,
        tap};
  }

  /// Every warp goes through a tile's loads in this order.
  template <class Each>
  CONVOY_DEVICE void for_each_load(const HaloTile& tile, Each each) const {
#pragma unroll 1
    for (int left = loads_of(tile), t = 0, r = 0, k_block = 0, tap = 0; left > 0; --left) {
      each(load_at(tile, t, r, k_block, tap));
      tap = tap + 1 < min(period, tile.columns.count) ? tap + 1 : 0;
      if (tap == 0) k_block = k_block + 1 < k_blocks.value() ? k_block + 1 : 0;
      if ((tap | k_block) == 0) r = r + 1 < tile.rows.count ? r + 1 : 0;
      if ((tap | k_block | r) == 0) ++t;
    }
  }

  /// One of those by its number, in the forward pass.
  [[nodiscard]] CONVOY_DEVICE HaloLoad load(const HaloTile& tile, int index) const {
    const Quotient by_tap = row_loads.divide(index), by_k_block = k_blocks.divide(by_tap.quotient);
    const auto [t, r] = row_taps.most_taps().divide(by_k_block.quotient);
    return load_at(tile, t, r, by_k_block.remainder, by_tap.remainder);
  }

  [[nodiscard]] CONVOY_DEVICE int pixel_stage_start(int consumer, int stage) const {
    return int{sizeof(HaloHeader)} + (consumer * pixel_stages + stage) * pixel_stage_bytes;
  }

  /// From a counted pixel to PixelIndex's count, which does not round each image up to whole tiles.
  [[nodiscard]] CONVOY_DEVICE int indexed(int pixel) const {
    const auto [n, in_image] = counted.counted_plane.divide(pixel);
    return n * counted.plane + in_image;
  }
};

struct HaloMaps {
  CUtensorMap x, w;
};

CONVOY_END_PER_FILE
