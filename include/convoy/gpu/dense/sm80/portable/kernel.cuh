// The portable kernel: dense convolution on any GPU, as a product of the filter (rows) with the output pixels
// (columns). A block takes one tile, and one split of its reduction.
//
// Warps     All four load with cp.async, multiply (mma.cuh) and finish their own part of the tile.
// Barriers  One __syncthreads() for each k-block, in the pipeline.
// Shared    The pipeline's stages, each the filter's rows and then the pixels'. Afterwards the same memory holds the
//           epilogue's tables, and its subtile if there is one.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/common/epilogue/subtile_stores.cuh"
#include "convoy/gpu/common/indexing/slices.cuh"
#include "convoy/gpu/common/pipeline/multistage_pipeline.cuh"
#include "convoy/gpu/common/reduce/output_partials.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/dense/operands.cuh"
#include "convoy/gpu/dense/sm80/portable/mma.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

inline constexpr int kPortableThreads = 4 * kWarpSize;

struct PipelineShape {
  int row_bytes;  ///< The depth of one k-block.
  int stages;
};

/// A block has four warps. Each takes 64 channels, except in the smallest tile.
/// A tile that `YieldsToHopper` is compiled empty where the Hopper kernels are, and declines there.
template <class TileMma, int Channels, int Pixels, bool YieldsToHopper = false>
struct PortableTile {
  using Mma = TileMma;
  using Element = typename Mma::Element;

  static constexpr bool kYieldsToHopper = YieldsToHopper;
  static constexpr int kChannels = Channels;
  static constexpr int kPixels = Pixels;
  static constexpr int kThreads = kPortableThreads;
  static constexpr int kWarpChannels = Channels * Pixels > 64 * 64 ? 64 : 32;
  static constexpr int kWarpsAcross = Channels / kWarpChannels;
  static constexpr int kWarpPixels = Pixels * kWarpsAcross / 4;

  /// The larger tiles on tensor cores have no registers to spare for it, and split a very long reduction instead.
  static constexpr bool kHasSecondLevel =
      !Traits<Element>::kIsInteger && (Channels * Pixels == 64 * 64 || Mma::kUnit == Unit::ordinary_cores);

  /// A multiprocessor holds as many blocks as their registers allow.
  static constexpr CONVOY_HOST_DEVICE int blocks_per_multiprocessor(bool has_async_copies) {
    const int registers = Channels * Pixels / kThreads + Mma::kOperandRegisters + (has_async_copies ? 0 : 32);
    if (registers <= 96) return 4;
    return registers <= 128 ? 3 : 2;
  }

  /// Without background copies a k-block waits in registers, so it is short and only one is under way.
  static constexpr CONVOY_HOST_DEVICE PipelineShape pipeline_shape(bool has_async_copies) {
    return has_async_copies ? PipelineShape{Mma::kIsQuick ? 128 : 64, 3} : PipelineShape{64, 2};
  }

  // These depend on the architecture being compiled, so only device code may use them.
  static constexpr bool kIsEmpty = YieldsToHopper && CONVOY_HAS_WARPGROUPS;
  static constexpr int kBlocksPerMultiprocessor = blocks_per_multiprocessor(CONVOY_ARCH >= 800);
  static constexpr int kRowBytes = pipeline_shape(CONVOY_ARCH >= 800).row_bytes;
  static constexpr int kStages = pipeline_shape(CONVOY_ARCH >= 800).stages;

  static CONVOY_DEVICE int warp_channel() {
    return static_cast<int>(threadIdx.x / kWarpSize % kWarpsAcross) * kWarpChannels;
  }
  static CONVOY_DEVICE int warp_pixel() {
    return static_cast<int>(threadIdx.x / kWarpSize / kWarpsAcross) * kWarpPixels;
  }
};

/// Quick MMAs would wait for so many small copies.
template <class Tile>
inline constexpr bool kCanReadPlanes = Traits<typename Tile::Element>::kIsFp32 && !Tile::Mma::kIsQuick;

/// An operand's strides, in units of one copy: 16 bytes, or an element of a plane. Offsets in them fit in 32 bits,
/// which saves a register for each row. They may wrap on the way, in the padding.
struct CopyStrides {
  std::uint32_t outer, row, column;
};

struct Reduction {
  Slices slices;
  Divisor tap_vectors;
  int outputs;                  ///< Channels, of all groups.
  int channels, height, width;  ///< Of one group's input.
  std::uint32_t plane;          ///< The stride between channels, if the input is read in planes.
  bool reads_planes;
  CopyStrides x{}, w{};
};

/// Copies the operands into a stage. The reduction runs over 16-byte vectors of channels, tap after tap, so no channel
/// count wastes a k-block. A thread copies the same vector of several rows. FP32 planes, such as NCHW's, are read in
/// place: there a thread copies the same element of every vector, and each tap is padded to whole k-blocks.
template <class Tile>
class PortableLoader {
  using T = typename Tile::Element;
  static constexpr int kVectors = Tile::kRowBytes / kFullAlignment;
  static constexpr int kVectorChannels = kFullAlignment / sizeof(T);
  static constexpr int kRowsAtOnce = Tile::kThreads / kVectors;
  static constexpr int kFilterCopies = Tile::kChannels / kRowsAtOnce;
  static constexpr int kPixelCopies = Tile::kPixels / kRowsAtOnce;
  static constexpr int kFarBelow = 1 << 30;  // The row of a pixel that does not exist, past any image's last.

 public:
  static constexpr int kCopies = kFilterCopies + kPixelCopies;

  /// `order` says which channel each row of the tile holds, and which pixel each column. Those past the end are zeros:
  /// to read the last one for all of them would queue up at one line of the cache.
  CONVOY_DEVICE PortableLoader(const Reduction& reduction, const OperandAddresses& at, const Slice& slice,
                               const PixelIndex& pixels, const TileOrder<Tile>& order)
      : r_(reduction), at_(at), row_taps_(slice.row_taps), tap_rows_(slice.rows.count) {
    const std::uint32_t first_tap = slice.rows.first_tap * r_.w.row + slice.columns.first_tap * r_.w.column +
                                    slice.filter_channel / kVectorChannels;
    const std::uint32_t first_channel =
        reads_planes() ? slice.input_channel * r_.plane : slice.input_channel / kVectorChannels;
    const int own = order.channel_in_tile(row(0));
    filter_ = (slice.filter_row + own) * r_.w.outer + first_tap;
    outputs_left_ = min(slice.window.end_channel, r_.outputs) - slice.window.first_channel - own;
    // The order only shuffles the bits of a row's number, so these are the same for every thread.
#pragma unroll
    for (int i = 0; i < kFilterCopies; ++i) channel_steps_[i] = order.channel_in_tile(i * kRowsAtOnce);

    // The lanes that copy the same pixels work out one each.
    const auto from_lane = [](auto value, int lane) { return __shfl_sync(kAllLanes, value, lane, kVectors); };
    const int pixel = order.pixel_of(row(vector()));
    const PixelPlace corner = pixels.window(pixel);
    const int top = pixel < pixels.count ? corner.row + slice.rows.first_offset : kFarBelow;
    const int left = corner.column + slice.columns.first_offset;
    const std::uint32_t start = first_channel + corner.n * r_.x.outer + top * r_.x.row + left * r_.x.column;
    static_assert(kPixelCopies <= kVectors);
#pragma unroll
    for (int i = 0; i < kPixelCopies; ++i) {
      top_[i] = from_lane(top, i);
      left_[i] = from_lane(left, i);
      pixels_[i] = from_lane(start, i);
    }
  }

  /// What a thread's copies of one k-block have in common.
  struct KBlock {
    char* stage;
    std::uint32_t in_filter, in_window;
    int down, right;
    unsigned height;    ///< 0 past the last tap.
    int channels_left;  ///< From the thread's first on.
    int outputs_left;   ///< Likewise, and 0 where the filter has no such vector.
  };

  [[nodiscard]] CONVOY_DEVICE KBlock locate(int k_block, char* stage) const {
    const auto [tap, in_tap] = r_.tap_vectors.divide(k_block * kVectors + vector());
    const auto [r, s] = row_taps_.divide(tap);
    const bool exists = r < tap_rows_;
    const int down = r * r_.slices.rows.offset_step;
    const int right = s * r_.slices.columns.offset_step;
    const int channel = reads_planes() ? (in_tap - vector()) * kVectorChannels + vector() : in_tap * kVectorChannels;
    return {
        stage,
        filter_ + r * (r_.slices.rows.tap_step * r_.w.row) + s * (r_.slices.columns.tap_step * r_.w.column) + in_tap,
        down * r_.x.row + right * r_.x.column + (reads_planes() ? channel * r_.plane : in_tap),
        down,
        right,
        exists ? static_cast<unsigned>(r_.height) : 0,
        r_.channels - channel,
        exists && (!reads_planes() || in_tap * kVectorChannels < r_.channels) ? outputs_left_ : 0};
  }

  /// Starts the copies from `first` up to `last`, of kCopies.
  CONVOY_DEVICE void start(const KBlock& k_block, int first = 0, int last = kCopies, bool wanted = true) {
#pragma unroll
    for (int i = first; i < min(last, kPixelCopies); ++i) {
      const std::uint32_t from = pixels_[i] + k_block.in_window;
      const bool inside = static_cast<unsigned>(top_[i] + k_block.down) < k_block.height &&
                          static_cast<unsigned>(left_[i] + k_block.right) < static_cast<unsigned>(r_.width);
      if (reads_planes()) {
#pragma unroll
        for (int g = 0; g < kVectors; ++g) {
          copy<1>(wanted, element_place(k_block, i, g), at_.x.data, from + g * kVectorChannels * r_.plane,
                  inside && g * kVectorChannels < k_block.channels_left, &held_[i][g]);
        }
      } else {
        copy<4>(wanted, vector_place(k_block, Tile::kChannels, i), at_.x.data, from, inside, held_[i]);
      }
    }
#pragma unroll
    for (int i = max(first - kPixelCopies, 0); i < last - kPixelCopies; ++i) {
      copy<4>(wanted, vector_place(k_block, 0, i), at_.w.data, k_block.in_filter + channel_steps_[i] * r_.w.outer,
              channel_steps_[i] < k_block.outputs_left, held_[kPixelCopies + i]);
    }
  }

  /// Before Ampere, moves what start() loaded from registers to the stage.
  CONVOY_DEVICE void land([[maybe_unused]] const KBlock& k_block) const {
#if CONVOY_ARCH < 800
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const Words<4> words{{held_[i][0], held_[i][1], held_[i][2], held_[i][3]}};
      if (i >= kPixelCopies) {
        store_words(vector_place(k_block, 0, i - kPixelCopies), words);
      } else if (reads_planes()) {
#pragma unroll
        for (int g = 0; g < kVectors; ++g) store_words<1>(element_place(k_block, i, g), {{words[g]}});
      } else {
        store_words(vector_place(k_block, Tile::kChannels, i), words);
      }
    }
#endif
  }

 private:
  static CONVOY_DEVICE int vector() { return static_cast<int>(threadIdx.x % kVectors); }
  static CONVOY_DEVICE int row(int i) { return static_cast<int>(threadIdx.x / kVectors) + i * kRowsAtOnce; }

  static CONVOY_DEVICE char* vector_place(const KBlock& k_block, int first_row, int i) {
    return k_block.stage + swizzled<Tile::kRowBytes>(row(0), vector()) +
           (first_row + i * kRowsAtOnce) * Tile::kRowBytes;
  }

  static CONVOY_DEVICE char* element_place(const KBlock& k_block, int i, int g) {
    return k_block.stage + swizzled<Tile::kRowBytes>(row(0), g) + vector() * sizeof(T) +
           (Tile::kChannels + i * kRowsAtOnce) * Tile::kRowBytes;
  }

  template <int Count>
  static CONVOY_DEVICE void copy([[maybe_unused]] bool wanted, [[maybe_unused]] char* to, const char* array,
                                 std::uint32_t offset, bool exists, [[maybe_unused]] std::uint32_t* held) {
    const char* const from = advance(array, static_cast<int>(offset), 4 * Count);
#if CONVOY_ARCH >= 800
    if constexpr (Count == 4) {
      copy_async_if(wanted, to, from, exists);
    } else if (wanted) {
      copy_async<4 * Count>(to, from, exists);
    }
#else
    const Words<Count> words = exists ? load_constant_words<Count>(from) : Words<Count>{};
#pragma unroll
    for (int i = 0; i < Count; ++i) held[i] = words[i];
#endif
  }

  [[nodiscard]] CONVOY_DEVICE bool reads_planes() const { return kCanReadPlanes<Tile> && r_.reads_planes; }

  const Reduction& r_;
  const OperandAddresses& at_;
  Divisor row_taps_;
  int tap_rows_;
  int outputs_left_, channel_steps_[kFilterCopies];
  std::uint32_t filter_, pixels_[kPixelCopies];
  int top_[kPixelCopies], left_[kPixelCopies];
  std::uint32_t held_[kCopies][kVectors];
};

/// The main loop. Accumulators move to their second level after each run of k-blocks.
template <class Tile>
class PortableMainLoop {
  using Mma = typename Tile::Mma;
  using Loader = PortableLoader<Tile>;
  static constexpr int kStageBytes = (Tile::kChannels + Tile::kPixels) * Tile::kRowBytes;
  static constexpr int kFragments = Tile::kRowBytes / kFullAlignment / Mma::kFragmentVectors;
  static constexpr int kUnrolledFragments = Mma::kIsQuick ? kFragments : 1;  // The others gain nothing by it.
  static constexpr int kRunKBlocks = Mma::kRunProducts * sizeof(typename Tile::Element) / Tile::kRowBytes;

 public:
  /// Starts on the k-blocks from `first` up to `end`, of which there is at least one.
  CONVOY_DEVICE PortableMainLoop(Loader& loader, int first, int end, std::uint32_t flip)
      : loader_(loader),
        pipeline_(first, end,
                  [&](int k_block, int stage) {
                    const auto located = loader.locate(k_block, shared_memory() + stage);
                    loader.start(located);
                    loader.land(located);
                  }),
        k_blocks_(end - first),
        flip_(flip) {}

  template <class Acc, int Rows, int Columns>
  CONVOY_DEVICE void run(Acc (&accumulators)[Rows][Columns][4]) {
    if constexpr (!Tile::kHasSecondLevel) {
      multiply(accumulators, INT32_MAX);
    } else {
      SecondLevel<Rows * Columns * 4> second_level;
      AccumulationRuns runs(k_blocks_, kRunKBlocks);
#pragma unroll 1
      do {
        multiply(accumulators, kRunKBlocks);
      } while (runs.flush(second_level, accumulators));
    }
  }

 private:
  template <class Acc, int Rows, int Columns>
  CONVOY_DEVICE void multiply(Acc (&accumulators)[Rows][Columns][4], int most_k_blocks) {
    if constexpr (Mma::kIsQuick && CONVOY_ARCH >= 800) {
      multiply_with_loads_ahead(accumulators, most_k_blocks);
    } else {
#pragma unroll 1
      do {
        const auto later = k_block_to_load();
        if (pipeline_.has_more_to_load()) loader_.start(later);
#pragma unroll kUnrolledFragments
        for (int i = 0; i < kFragments; ++i) Mma::multiply(accumulators, operands(), i * Mma::kFragmentVectors);
        if (pipeline_.has_more_to_load()) loader_.land(later);
        pipeline_.advance();
      } while (goes_on(most_k_blocks));
    }
  }

  /// Each set of fragments is loaded while the one before it is multiplied, even across the barrier, and the copies are
  /// spread between the MMAs.
  template <class Acc, int Rows, int Columns>
  CONVOY_DEVICE void multiply_with_loads_ahead(Acc (&accumulators)[Rows][Columns][4], int most_k_blocks) {
    using Fragments = typename Mma::template Fragments<Rows, Columns>;
    constexpr auto copies_before = [](int i) { return i * Loader::kCopies / (kFragments - 1); };
    Fragments now(operands(), 0);
#pragma unroll 1
    do {
      const auto later = k_block_to_load();
#pragma unroll
      for (int i = 0; i < kFragments; ++i) {
        if (i + 1 == kFragments) pipeline_.advance();
        const Fragments next(operands(), (i + 1) % kFragments * Mma::kFragmentVectors);
        if (i + 1 < kFragments)
          loader_.start(later, copies_before(i), copies_before(i + 1), pipeline_.has_more_to_load());
        Mma::multiply(accumulators, now, flip_);
        now = next;
      }
    } while (goes_on(most_k_blocks));
  }

  CONVOY_DEVICE bool goes_on(int& left_in_run) const {
    return (!Tile::kHasSecondLevel || --left_in_run > 0) && !pipeline_.is_done();
  }

  CONVOY_DEVICE auto k_block_to_load() const {
    return loader_.locate(pipeline_.k_block_to_load(), shared_memory() + pipeline_.empty_stage());
  }

  [[nodiscard]] CONVOY_DEVICE WarpOperands<Tile::kRowBytes> operands() const {
    const int stage = pipeline_.full_stage();
    return {stage + Tile::warp_channel() * Tile::kRowBytes,
            stage + (Tile::kChannels + Tile::warp_pixel()) * Tile::kRowBytes, flip_};
  }

  Loader& loader_;
  MultistagePipeline<Tile::kStages, kStageBytes> pipeline_;
  int k_blocks_;
  std::uint32_t flip_;
};

struct PortableSchedule {
  Reduction reduction;
  int split_k_blocks;
  std::uint32_t flip;  ///< Turns UINT8 pixels into INT8 with 128 less.
  VectorAxis axis;
};

template <class T>
using PortableEpilogue = SubtileEpilogue<2, AnyOutputOf<T>>;

template <class Acc, int Rows, int Columns, class Order>
CONVOY_DEVICE void store_partial(Acc (&accumulators)[Rows][Columns][4], const Order& order,
                                 const OutputPartials& split) {
#pragma unroll
  for (int i = 0; i < 2 * Rows; i += kQuad) {
#pragma unroll
    for (int j = 0; j < 2 * Columns; ++j) {
      Words<kQuad> quad;
#pragma unroll
      for (int e = 0; e < kQuad; ++e) quad[e] = bit_cast<std::uint32_t>(accumulator_at(accumulators, i + e, j));
      std::uint32_t* const to = split.address(static_cast<int>(blockIdx.y), order.pixel_of(Order::own_column(j)),
                                              order.channel_of(Order::own_row(i)));
      store_if(to != nullptr, to, quad);
    }
  }
}

template <class Tile, class Acc, int Rows, int Columns, class Functor>
CONVOY_DEVICE void finish_in_subtiles(const Acc (&accumulators)[Rows][Columns][4], const OutputTile& tile,
                                      const PortableEpilogue<typename Tile::Element>& epilogue,
                                      const Functor& functor) {
  static_assert(Tile::kThreads == kSubtileThreads);
  const auto member = static_cast<int>(threadIdx.x);
  auto* const subtile = reinterpret_cast<Acc*>(shared_memory());
  auto& tables = *reinterpret_cast<SubtileTables*>(shared_memory() + kSubtileBytes);
#pragma unroll 1
  for (int part = 0; part < Tile::kChannels / kSubtileChannels * (Tile::kPixels / kSubtilePixels); ++part) {
    const int channel = part % (Tile::kChannels / kSubtileChannels) * kSubtileChannels;
    const int pixel = part / (Tile::kChannels / kSubtileChannels) * kSubtilePixels;
    const OutputTile window{tile.first_channel + channel, tile.first_pixel + pixel, kSubtilePixels, tile.end_channel,
                            tile.phase};
    __syncthreads();
    if (Tile::warp_channel() / kSubtileChannels * kSubtileChannels == channel &&
        Tile::warp_pixel() / kSubtilePixels * kSubtilePixels == pixel) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        epilogue.template put<Tile::kWarpPixels>(&accumulators[i][0][0],
                                                 subtile + (Tile::warp_pixel() - pixel) * kSubtilePitch,
                                                 Tile::warp_channel() - channel + 16 * i);
      }
    }
    epilogue.fill(tables, window, member);
    __syncthreads();
    epilogue.template drain<Acc>(
        tables, window, member, [&](int word) { return load_words<4>(subtile + word); }, functor);
  }
}

template <class Tile, class Functor>
CONVOY_DEVICE void convolve_tile(const PortableSchedule& schedule, const OperandAddresses& operands,
                                 const OutputPartials& split, const PortableEpilogue<typename Tile::Element>& subtiles,
                                 const Functor& functor) {
  const PixelIndex& pixels = subtiles.pixels();
  const Slice slice = schedule.reduction.slices[static_cast<int>(blockIdx.x)];
  const TileOrder<Tile> order{schedule.axis, slice.window};

  PortableLoader<Tile> loader(schedule.reduction, operands, slice, pixels, order);
  Accumulator<typename Tile::Element> accumulators[Tile::kWarpChannels / 16][Tile::kWarpPixels / 8][4] = {};
  const int vectors = slice.rows.count * slice.columns.count * schedule.reduction.tap_vectors.value();
  const int k_blocks =
      (max(vectors, 1) - 1) / (Tile::kRowBytes / kFullAlignment) + 1;  // A phase without taps has one, of zeros.
  const int first = static_cast<int>(blockIdx.y) * schedule.split_k_blocks;
  PortableMainLoop<Tile>(loader, first, min(first + schedule.split_k_blocks, k_blocks), schedule.flip)
      .run(accumulators);

  if (split.is_split()) {
    store_partial(accumulators, order, split);
  } else if (schedule.axis != VectorAxis::none) {
    auto& tables = *reinterpret_cast<typename MmaTile<Tile>::Tables*>(shared_memory());
    __syncthreads();
    MmaTile<Tile>(subtiles.arithmetic(), subtiles.correction(), pixels, order, tables).finish(accumulators, functor);
  } else {
    finish_in_subtiles<Tile>(accumulators, order.window, subtiles, functor);
  }
}

template <class Tile, class Functor>
__global__ void __launch_bounds__(Tile::kIsEmpty ? kWarpSize : Tile::kThreads, Tile::kBlocksPerMultiprocessor)
    portable_kernel(const __grid_constant__ PortableSchedule schedule,
                    const __grid_constant__ OperandAddresses operands, const __grid_constant__ OutputPartials split,
                    const __grid_constant__ PortableEpilogue<typename Tile::Element> subtiles, const Functor functor) {
  if constexpr (!Tile::kIsEmpty) convolve_tile<Tile>(schedule, operands, split, subtiles, functor);
}

CONVOY_END_PER_FILE
