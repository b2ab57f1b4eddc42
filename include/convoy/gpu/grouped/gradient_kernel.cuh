// The filter gradient.
//
// A block keeps to one slab, which is the jobs (records.cuh) of a few strips or some of those of one strip. It steps
// through tiles of dy and the patches of x under them. A warp holds one job's sums in its registers all the while, and
// the warps that have the same job take turns at a tile's pixels.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/grouped/records.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

struct GradientSchedule {
  Tiling tiling;
  Box patch, gradients;
  Ring ring;  ///< Follows the row of zeros. A stage has the patch, the gradients and the table of pairs.
  Divisor slabs, slab_jobs;
  int fragments, gradients_offset, pairs_offset;

  /// Where a tile overhangs dy, the gradients are zeros, but the windows may hold an infinity. Unless those pixels are
  /// masked, every tile has the same pairs, and they are written only on the first lap of the ring.
  bool masks_overhang;
};

template <class Products>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 1)
    gradient_kernel(const HeadStart head_start, const GradientSchedule s, const __grid_constant__ Source x,
                    const __grid_constant__ Source dy, const Records records) {
  using T = typename Products::Element;
  constexpr int kBytes = sizeof(T);
  constexpr int kCellBytes = kCellChannels * kBytes;
  head_start.take();
  const Axes& axes = s.tiling.axes();
  const Band& band = records.band;
  const Jobs& jobs = records.jobs;
  const Quotient block = s.slabs.divide(static_cast<int>(blockIdx.x));
  const int first_job = block.remainder * s.slab_jobs.value();
  const auto [first_strip, first_share] = jobs.per_strip.divide(first_job);
  const int first_step = jobs.taps.divide(first_share * jobs.cells).quotient;
  const int first_input = band.reach(first_strip).first + first_step * kCellChannels;

  const auto load = [&, first_strip = first_strip](int index, char* stage, Mbarrier& landed) {
    const bool has_pairs = !s.masks_overhang && index >= s.ring.stages * s.ring.workers;
    const int pixels = has_pairs ? 0 : s.fragments * kFragmentPixels;
    if (s.ring.mapped_boxes > 0 && thread_index() >= pixels && !is_fetching_warp()) return;
    const Tile tile = s.tiling.tile(index);
    s.patch.start_loading<T>(stage, landed, x, first_input / (kChunkBytes / kBytes), axes, tile.first_plane,
                             tile.rows.inputs, tile.columns.inputs);
    s.gradients.start_loading<T>(stage + s.gradients_offset, landed, dy, first_strip * (kCellBytes / kChunkBytes), axes,
                                 tile.first_plane, tile.rows.outputs, tile.columns.outputs);
    const Pitches& pitches = s.gradients.pitches();
#pragma unroll 1
    for (int pixel = thread_index(); pixel < pixels; pixel += block_threads()) {
      const Spot spot = s.tiling.spot(pixel);
      const Place place = place_of(s.tiling, tile, spot, s.patch.pitches());
      const bool counts = s.masks_overhang ? place.image >= 0 : spot.is_in_tile;
      const int base = static_cast<int>(stage - shared_memory()) | (counts ? 0 : INT32_MIN);
      const int own = spot.plane * pitches.plane + spot.row * pitches.row + spot.column * pitches.pixel;
      reinterpret_cast<Pair*>(stage + s.pairs_offset)[pixel] = {base + s.gradients_offset + own, base + place.window};
    }
  };
  s.ring.start(block.quotient, load);

  const Quotient warp = s.slab_jobs.divide(warp_index());
  const int splits = s.slab_jobs.divide(block_threads() / kWarpSize).quotient;

  const auto [strip, share] = jobs.per_strip.divide(first_job + warp.remainder);
  const Reach reach = band.reach(strip);
  const int cells = strip < band.strips() ? min(reach.steps * jobs.taps.value() - share * jobs.cells, jobs.cells) : 0;
  Job job{};
  job.dy_offset = (strip - first_strip) * kCellBytes;
  job.has_bias = records.output.dbias != nullptr && share == 0;
#pragma unroll
  for (int i = 0; i < kJobCells; ++i) {
    const auto [step, tap] = jobs.taps.divide(share * jobs.cells + (i < cells ? i : 0));
    const auto [row, column] = jobs.filter_columns.divide(tap);
    job.offsets[i] = (reach.first - first_input) * kBytes + step * kCellBytes + row * s.patch.pitches().row +
                     column * s.patch.pitches().pixel;
  }
  if (thread_index() < kZeroRowBytes / 4) reinterpret_cast<float*>(shared_memory())[thread_index()] = 0;

  const auto use = [&](int /*index*/, const char* stage) {
    const auto* const pairs = reinterpret_cast<const Pair*>(stage + s.pairs_offset);
    const Pair* const first = pairs + warp.quotient * kFragmentPixels;
    const Pair* const end = pairs + s.fragments * kFragmentPixels;
    if (cells > 6) {
      Products::template accumulate<kJobCells>(job, first, end, splits);
    } else if (cells > 3) {
      Products::template accumulate<6>(job, first, end, splits);
    } else if (cells > 0) {
      Products::template accumulate<3>(job, first, end, splits);
    }
  };

  s.ring.run(block.quotient, s.tiling.count(), load, use);
  finish_jobs<T>(job, s.slab_jobs.value(), splits, reinterpret_cast<float4*>(shared_memory() + s.ring.offset), records);
}

}  // namespace convoy::detail::CONVOY_GPU::grouped
