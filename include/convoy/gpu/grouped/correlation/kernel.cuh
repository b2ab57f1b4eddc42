// The forward pass and the data gradient.
//
// These layers are bound by memory, so each input is fetched once for all taps. A block keeps to one slab, which is a
// few strips of channels (band.cuh), and steps through tiles of pixels. Neighbouring blocks have the slabs of one tile,
// so together they read and write whole pixels.
//
//   Warps          up to 16, each with one strip. A warp multiplies it by batches of 64 pixels, reading every tap's
//                  inputs straight from the patch, and stores the results from its registers. All of them load.
//   Barriers       those of TilePipeline.
//   Shared memory  the slab's scales and biases; its weights, if they fit; the barriers; the stages, each with a tile's
//                  input patch and its table of Targets.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/grouped/box.cuh"
#include "convoy/gpu/grouped/correlation/stores.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

struct CorrelationSchedule {
  Band band;
  Tiling tiling;
  Box patch;
  TilePipeline pipeline;
  Divisor slabs, slab_strips;
  int batches, patch_bytes, strip_bytes;
  bool holds_weights, confines_non_finite;
  std::uint32_t flip;
};

template <class Multiplier, int Strip, class Functor>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 1)
    correlation_kernel(const HeadStart head_start, const CorrelationSchedule s, const __grid_constant__ Source x,
                       const char* const filter,
                       const __grid_constant__ PixelStores<Strip / 4, AnyOutputOf<typename Multiplier::Element>> stores,
                       const Functor functor) {
  using T = typename Multiplier::Element;
  using Warp = WarpTile<Multiplier, Strip>;
  constexpr int kBytes = sizeof(T);
  head_start.take();
  const Axes& axes = s.tiling.axes();
  const Quotient block = s.slabs.divide(static_cast<int>(blockIdx.x));
  const int first_strip = block.remainder * s.slab_strips.value();
  const int strips = min(s.slab_strips.value(), s.band.strips() - first_strip);
  const int first_input = s.band.reach(first_strip).first;

  const auto load = [&](int index, char* stage, Mbarrier& full) {
    const int pixels = s.batches * kBatchPixels;
    if (s.pipeline.uses_tma() && thread_index() >= pixels && !is_producer_warp()) return;
    const Tile tile = s.tiling.tile(index);
    s.patch.start_loading<T>(stage, full, x, first_input / (kChunkBytes / kBytes), axes, tile.first_plane,
                             tile.rows.inputs, tile.columns.inputs);
#pragma unroll 1
    for (int pixel = thread_index(); pixel < pixels; pixel += block_threads()) {
      reinterpret_cast<Target*>(stage + s.patch_bytes)[pixel] =
          stores.target(s.tiling.output_of(tile, s.tiling.pixel_at(pixel), s.patch.pitches()));
    }
  };
  s.pipeline.start(block.quotient, load);

  const int slab_channels = s.slab_strips.value() * Strip;
  auto* const affines = reinterpret_cast<Affine*>(shared_memory());
  char* const held_weights = reinterpret_cast<char*>(affines + slab_channels);
  const char* const slab_weights = filter + first_strip * s.strip_bytes;
  if (s.holds_weights) {
#pragma unroll 2
    for (int i = thread_index() * kChunkBytes; i < strips * s.strip_bytes; i += block_threads() * kChunkBytes) {
      copy_async(held_weights + i, slab_weights + i);
    }
  }
  if (thread_index() < slab_channels) {
    stores.stage_affine(affines[thread_index()], first_strip * Strip + thread_index());
  }

  const Quotient warp = s.slab_strips.divide(warp_index());
  const int strip_warps = s.slab_strips.divide(block_threads() / kWarpSize).quotient;
  const int strip = first_strip + warp.remainder;
  const Reach reach = s.band.reach(strip);

  const auto use = [&](int index, const char* stage) {
    if (warp.remainder >= strips) return;
    constexpr int kTapBytes = Strip * kMmaBytes;
    const int row_bytes = axes.columns.filter_taps * kTapBytes;
    int first_weight = warp.remainder * s.strip_bytes;
    int rows = axes.rows.taps;
    int columns = axes.columns.taps;
    if (axes.phases() > 1) {
      const Tile tile = s.tiling.tile(index);
      first_weight += tile.rows.first_tap * row_bytes + tile.columns.first_tap * kTapBytes;
      rows = tile.rows.taps;
      columns = tile.columns.taps;
    }
#pragma unroll 1
    for (int batch = warp.quotient; batch < s.batches; batch += strip_warps) {
      const BatchOperands operands{reinterpret_cast<const Target*>(stage + s.patch_bytes) + batch * kBatchPixels,
                                   stage + (reach.first - first_input) * kBytes,
                                   s.patch.pitches(),
                                   kKBlockChannels<T> * kBytes,
                                   (s.holds_weights ? held_weights : slab_weights) + first_weight,
                                   held_weights + first_weight,
                                   axes.rows.filter_taps * row_bytes,
                                   axes.rows.tap_step.value() * row_bytes,
                                   axes.columns.tap_step.value() * kTapBytes,
                                   rows,
                                   columns,
                                   strip * Strip,
                                   reach,
                                   s.tiling.shape().stack > 1,
                                   s.flip,
                                   x.padding};
      typename Warp::Accumulators accumulators = {};
      Warp::accumulate(accumulators, operands, s.band);
      if constexpr (!Traits<T>::kIsInteger) {
        if (s.confines_non_finite) confine_non_finite<T, Strip>(accumulators, operands, s.band);
      }
      // Otherwise the compiler would prepare every path of the epilogue ahead of the loops, and run out of registers.
      const auto first_output = static_cast<int>(pinned(operands.first_output));
      stores.finish(accumulators, operands.targets, affines + warp.remainder * Strip, first_output, functor);
    }
  };

  s.pipeline.run(block.quotient, s.tiling.count(), load, use);
}

CONVOY_END_PER_FILE
