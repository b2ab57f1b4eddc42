// The filter gradient.
//
// A block keeps to one slab, which is the jobs (output.cuh) of a few strips or some of those of one strip. It steps
// through tiles of dy and the patches of x under them.
//
//   Warps          up to 16, each with one job's accumulators in its registers all the while. Those that have the same
//                  job take turns at a tile's pixels. All of them load.
//   Barriers       those of TilePipeline, and __syncthreads() around the staging of the accumulators.
//   Shared memory  a row of zeros; the barriers; the stages, each with a patch, a tile of dy and their table of
//                  PixelOffsets, which in the end stage the accumulators.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/grouped/box.cuh"
#include "convoy/gpu/grouped/gradient/output.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

struct GradientSchedule {
  Tiling tiling;
  Box patch, gradients;
  TilePipeline pipeline;
  Divisor slabs, slab_jobs;
  int fragments, gradients_offset, table_offset;
  int run;  ///< The tiles between two flushes, with those of the other workers.

  /// Where a tile overhangs dy, the gradients are zeros, but the windows may hold an infinity. Unless those pixels are
  /// masked, every tile has the same table, which is written only on the first lap of the pipeline.
  bool masks_overhang;
};

template <class Multiplier>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 1)
    gradient_kernel(const HeadStart head_start, const GradientSchedule s, const __grid_constant__ Source x,
                    const __grid_constant__ Source dy, const GradientOutput<typename Multiplier::Element> output) {
  using T = typename Multiplier::Element;
  constexpr int kBytes = sizeof(T);
  constexpr int kCellBytes = kCellChannels * kBytes;
  head_start.take();
  const Axes& axes = s.tiling.axes();
  const Band& band = output.band;
  const Jobs& jobs = output.jobs;
  const Quotient block = s.slabs.divide(static_cast<int>(blockIdx.x));
  const int first_job = block.remainder * s.slab_jobs.value();
  const auto [first_strip, first_in_strip] = jobs.per_strip.divide(first_job);
  const int first_k_block = jobs.taps.divide(first_in_strip * jobs.cells).quotient;
  const int first_input = band.reach(first_strip).first + first_k_block * kCellChannels;

  const auto load = [&, first_strip = first_strip](int index, char* stage, Mbarrier& full) {
    const bool has_table = !s.masks_overhang && index >= s.pipeline.stages * s.pipeline.workers;
    const int pixels = has_table ? 0 : s.fragments * kFragmentPixels;
    if (s.pipeline.uses_tma() && thread_index() >= pixels && !is_producer_warp()) return;
    const Tile tile = s.tiling.tile(index);
    s.patch.start_loading<T>(stage, full, x, first_input / (kChunkBytes / kBytes), axes, tile.first_plane,
                             tile.rows.inputs, tile.columns.inputs);
    s.gradients.start_loading<T>(stage + s.gradients_offset, full, dy, first_strip * (kCellBytes / kChunkBytes), axes,
                                 tile.first_plane, tile.rows.outputs, tile.columns.outputs);
    const Pitches& pitches = s.gradients.pitches();
#pragma unroll 1
    for (int pixel = thread_index(); pixel < pixels; pixel += block_threads()) {
      const TilePixel at = s.tiling.pixel_at(pixel);
      const OutputPixel place = s.tiling.output_of(tile, at, s.patch.pitches());
      const bool counts = s.masks_overhang ? place.image >= 0 : at.is_in_tile;
      const int base = static_cast<int>(stage - shared_memory()) | (counts ? 0 : INT32_MIN);
      const int own = at.plane * pitches.plane + at.row * pitches.row + at.column * pitches.pixel;
      reinterpret_cast<PixelOffsets*>(stage + s.table_offset)[pixel] = {base + s.gradients_offset + own,
                                                                        base + place.window};
    }
  };
  s.pipeline.start(block.quotient, load);

  const Quotient warp = s.slab_jobs.divide(warp_index());
  const int copies = s.slab_jobs.divide(block_threads() / kWarpSize).quotient;

  const auto [strip, in_strip] = jobs.per_strip.divide(first_job + warp.remainder);
  const Reach reach = band.reach(strip);
  const int cells =
      strip < band.strips() ? min(reach.k_blocks * jobs.taps.value() - in_strip * jobs.cells, jobs.cells) : 0;
  Job job{};
  job.dy_offset = (strip - first_strip) * kCellBytes;
  job.has_bias = output.output.dbias != nullptr && in_strip == 0;
#pragma unroll
  for (int i = 0; i < kJobCells; ++i) {
    const auto [k_block, tap] = jobs.taps.divide(in_strip * jobs.cells + (i < cells ? i : 0));
    const auto [row, column] = jobs.filter_columns.divide(tap);
    job.offsets[i] = (reach.first - first_input) * kBytes + k_block * kCellBytes + row * s.patch.pitches().row +
                     column * s.patch.pitches().pixel;
  }
  if (thread_index() < kZeroRowBytes / 4) reinterpret_cast<float*>(shared_memory())[thread_index()] = 0;

  SecondLevel<kJobCells * 8 + 2> second_level;
  AccumulationRuns runs(s.tiling.count() - block.quotient, s.run);
  const auto use = [&](int index, const char* stage) {
    const auto* const table = reinterpret_cast<const PixelOffsets*>(stage + s.table_offset);
    const PixelOffsets* const first = table + warp.quotient * kFragmentPixels;
    const PixelOffsets* const end = table + s.fragments * kFragmentPixels;
    if (cells > 6) {
      accumulate<Multiplier, kJobCells>(job, first, end, copies);
    } else if (cells > 3) {
      accumulate<Multiplier, 6>(job, first, end, copies);
    } else if (cells > 0) {
      accumulate<Multiplier, 3>(job, first, end, copies);
    }
    if (index + s.pipeline.workers - block.quotient >= runs.end()) {
      runs.flush(second_level, job.cells, job.bias[0], job.bias[2]);
    }
  };

  s.pipeline.run(block.quotient, s.tiling.count(), load, use);
  output.put(job, s.slab_jobs.value(), copies, shared_memory() + s.pipeline.offset);
}

CONVOY_END_PER_FILE
