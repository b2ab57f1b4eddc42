// What the lean kernel's planner, producer and consumers agree on: the kinds of kernel, the tiles and shared memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/cluster.cuh"
#include "convoy/gpu/arch/tma.cuh"
#include "convoy/gpu/common/epilogue/subtile_stores.cuh"
#include "convoy/gpu/common/indexing/frames.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/common/reduce/statistics.cuh"
#include "convoy/gpu/dense/sm90/tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

inline constexpr int kMostLeanStages = 8;

/// The kinds of lean kernel.
enum class Lean : std::uint8_t {
  pixels,  ///< It writes NHWC.
  split,   ///< The same, and the blocks of a cluster split a tile's reduction.
  planes,  ///< It writes NCHW. Each image's pixels are counted up to whole boxes.
  lanes,   ///< It writes VECT_C.
  ragged,  ///< It writes NCHW whose planes TMA cannot address (ragged_planes.cuh).
};

CONVOY_HOST_DEVICE constexpr bool writes_nhwc(Lean kind) { return kind == Lean::pixels || kind == Lean::split; }

CONVOY_HOST_DEVICE constexpr bool writes_nchw(Lean kind) { return kind == Lean::planes || kind == Lean::ragged; }
CONVOY_HOST_DEVICE constexpr bool stores_by_tma(Lean kind) { return kind != Lean::lanes && kind != Lean::ragged; }

/// A kernel that writes NCHW or VECT_C32 may also read it in place, under a plain 1 x 1 filter.
CONVOY_HOST_DEVICE constexpr bool may_read_planes(Lean kind) { return !writes_nhwc(kind); }

/// Whether a whole warpgroup copies the pixels, where otherwise one thread has TMA load them.
CONVOY_HOST_DEVICE constexpr bool copies_planes(Lean kind, InputForm form) {
  return kind == Lean::ragged && form == InputForm::planes;
}

CONVOY_HOST_DEVICE constexpr int lean_threads(Lean kind, InputForm form = InputForm::planes,
                                              int consumers = kMostConsumers) {
  return consumers * kWarpgroupThreads + (copies_planes(kind, form) ? kWarpgroupThreads : kWarpSize);
}

/// Whether the consumers transpose each stage, for which each needs pixels of its own.
CONVOY_HOST_DEVICE constexpr bool transposes_bytes(Lean kind, InputForm form, std::size_t element_bytes) {
  return writes_nchw(kind) && form == InputForm::planes && element_bytes == 1;
}

/// A pixel of VECT_C32 is one row of one MMA. TMA is slow with such short rows, so it copies four as one. Its swizzle
/// then differs from the MMA's, which shuffles the pixels (TilePlace).
inline constexpr int kRowPixels = kKBlockBytes / kMmaBytes;

/// With split-K, a block finishes one unit of a consumer's pixels.
inline constexpr int kUnitPixels = 32;
inline constexpr int kUnitPartialBytes = kSubtileChannels * kUnitPixels * 4;

CONVOY_HOST_DEVICE constexpr int splits_of(Lean kind, int consumer_pixels) {
  return kind == Lean::split ? consumer_pixels / kUnitPixels : 1;
}

/// With a short reduction, two consumers' latencies leave the schedulers idle half the time. Narrow tiles take few
/// enough registers for a second block to fill those gaps.
CONVOY_HOST_DEVICE constexpr int most_resident_blocks(Lean kind, int consumer_pixels) {
  return kind != Lean::split && kind != Lean::ragged && consumer_pixels <= 96 ? 2 : 1;
}

/// A narrow tile's k-block takes no longer than its producer needs to issue it, and layers of a few microseconds run on
/// such tiles. So only the wide kernels have the choices below, each of which costs the producer some instructions.
CONVOY_HOST_DEVICE constexpr bool is_wide_tile(int consumer_pixels) { return consumer_pixels > 96; }

CONVOY_HOST_DEVICE constexpr bool may_pair(Lean kind, int consumer_pixels) {
  return kind == Lean::pixels && is_wide_tile(consumer_pixels);
}

CONVOY_HOST_DEVICE constexpr bool has_run_time_width(Lean kind, int consumer_pixels) {
  return kind == Lean::pixels && is_wide_tile(consumer_pixels);
}

CONVOY_HOST_DEVICE constexpr bool has_short_k_blocks(Lean kind, int consumer_pixels) {
  return kind != Lean::lanes && is_wide_tile(consumer_pixels);
}

/// Split-K has depth too, for the small volumes at the bottom of a U-Net.
CONVOY_HOST_DEVICE constexpr bool may_have_depth(Lean kind, int consumer_pixels) {
  return kind == Lean::split || is_wide_tile(consumer_pixels);
}

/// A kernel for `consumer_pixels` also has main loops for the widths down to the next kernel's, so that its tiles can
/// fill whole waves. Its epilogue keeps the full width, and TMA stores only what was multiplied.
inline constexpr int kWidthStep = 16;

template <class T, class Functor>
CONVOY_HOST_DEVICE constexpr int narrowest_width(Lean kind, int consumer_pixels) {
  // FP32 leaves in two parts, and FP8's amax and a user's functor may see only real outputs.
  if (!has_run_time_width(kind, consumer_pixels) || Traits<T>::kIsFp32 || Traits<T>::kIsFp8 ||
      !std::is_same_v<Functor, NoFunctor>)
    return consumer_pixels;
  if (consumer_pixels == 192) return 128 + kWidthStep;
  return consumer_pixels == 128 ? consumer_pixels - kWidthStep : consumer_pixels;
}

template <class T>
CONVOY_HOST_DEVICE constexpr bool finds_statistics(Lean kind, int consumer_pixels) {
  return Traits<T>::kIs16Bit && kind == Lean::pixels && is_wide_tile(consumer_pixels);
}

/// The channels in a box of the output or of an addend.
CONVOY_HOST_DEVICE constexpr int box_channels(int element_bytes) {
  return element_bytes == 4 ? kKBlockBytes / 4 : kSubtileChannels;
}

/// A consumer's results leave in parts of its pixels. A buffer for all its FP32 results would leave the pipeline too
/// short.
CONVOY_HOST_DEVICE constexpr int parts_of(Lean kind, int consumer_pixels, int element_bytes) {
  if (kind == Lean::split) return splits_of(kind, consumer_pixels);
  return element_bytes == 4 ? 2 : 1;
}

struct alignas(1024) LeanBarriers {
  TmaPipeline<kMostLeanStages> pipeline;
  Mbarrier gathered[kMostConsumers];
};

/// The taps along one axis, in the order of the window.
struct LeanTaps {
  int first, step, dilation;
};

struct TileCorner {
  int channel, pixel;
};

/// What the first load needs comes first, since every 64 bytes are a miss in the constant cache.
struct LeanSchedule {
  int consumers, stages;
  Divisor channel_tiles;
  int tile_channels, tile_pixels;
  InputForm form;  ///< windows, matrix or planes.
  bool transposes_filter, has_same_pixels;
  bool keeps_filter;  ///< The whole filter stays in shared memory, in a block whose tiles all have the same channels.
  int tiles, blocks, split_k_blocks;
  int addend_stages;  ///< Those that a tile's addend takes, each with the channels of one box.
  int pixel_stage_bytes, filter_stage_bytes, filter_start;
  Divisor tap_k_blocks, row_taps;
  LeanTaps rows, columns;  ///< The filter's rows count through all its frames.
  int epilogue_start, epilogue_bytes, buffer_bytes;
  int k_blocks;
  int lead;  ///< The k-blocks by which the first consumer starts ahead, so that one multiplies during the other's
             ///< epilogue.
  bool x_is_unsigned;
  PixelIndex pixels;
  FrameIndex frames;

  // Most of the narrow kernels read none of these.
  CountedImages counted;
  int splits, loaded_addend;
  Divisor frame_taps;  ///< The filter's rows in one frame.
  int depth_dilation;
  int width;           ///< A consumer's pixels.
  bool is_paired;      ///< Two blocks with the same pixels form a cluster, and each loads half of them for both.
  int last_mmas;       ///< A tap's last k-block loads and multiplies no more of each pixel than these need.
  int channel_period;  ///< The scales and biases repeat after so many channels, if pixels are joined.
  StatisticsPartials statistics;  ///< It has no shares unless they are wanted.
  int run_step;                   ///< A run is a consumer's pixels of one tile. Each consumer takes every run_step-th.

  /// The share of the k-blocks' bytes that is loaded and multiplied.
  [[nodiscard]] double fullness() const { return 1 - (1 - 1.0 * last_mmas / kKBlockMmas) / tap_k_blocks.value(); }
  [[nodiscard]] int block_tiles() const { return ceil_div(tiles * splits, blocks); }

  /// Channels vary fastest, so that blocks which run together read the same pixels.
  [[nodiscard]] CONVOY_DEVICE TileCorner corner_of(int tile) const {
    const Quotient at = channel_tiles.divide(tile);
    return {at.remainder * tile_channels, at.quotient * tile_pixels};
  }
};

/// The tiles and k-blocks of one block. With a split it has one tile.
template <int Splits>
struct LeanWork {
  int rank = static_cast<int>(blockIdx.x % Splits), first_tile = static_cast<int>(blockIdx.x / Splits), k_blocks;

  CONVOY_DEVICE explicit LeanWork(const LeanSchedule& s)
      : k_blocks(Splits > 1 ? min(s.split_k_blocks, s.k_blocks - rank * s.split_k_blocks) : s.split_k_blocks) {}
};

struct LeanMaps {
  CUtensorMap x, w, y, addend;
  CUtensorMap short_x;  ///< For a last k-block with fewer MMAs, since TMA fills zeros at a request for every 32 bytes.
};

CONVOY_DEVICE LeanBarriers& lean_barriers() { return *reinterpret_cast<LeanBarriers*>(shared_memory()); }

CONVOY_END_PER_FILE
