// Where a grouped filter gradient's sums go. The cells of each strip (cells.cuh) are dealt to jobs, and a job's quads
// hold its accumulators in the order of the lanes, then its strip's bias. Blocks that share a slab write those quads as
// split-K partials, and a block that has a slab to itself writes the gradient. Sums that are off the diagonal are
// dropped, so no group's data can reach another's gradient.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/reduce/split_k.cuh"
#include "convoy/gpu/grouped/gradient/cells.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

inline constexpr int kCellQuads = kCellSums / kQuad;

/// A strip's cells are counted by k-block of inputs, filter row and column.
struct Jobs {
  Divisor per_strip, taps, filter_columns;
  int cells;      ///< Of each.
  Divisor quads;  ///< Of each.

  static constexpr int quads_for(int cells) { return cells * kCellQuads + kCellChannels / kQuad; }
};

/// It is also the sink of the second pass.
template <class T>
struct GradientOutput {
  using Element = T;

  Partials partials;
  Band band;
  Jobs jobs;
  GradientAccessor output;

  /// Where the sums of a quad belong: four of one filter, or four of the bias.
  struct Place {
    std::int64_t offsets[kQuad];  ///< Negative for a sum that is dropped.
    bool is_bias;
  };

  [[nodiscard]] CONVOY_DEVICE int source(int index) const { return index; }

  [[nodiscard]] CONVOY_DEVICE Place locate(int index) const {
    const auto [job, quad] = jobs.quads.divide(index);
    const auto [strip, in_strip] = jobs.per_strip.divide(job);
    const int cell = quad / kCellQuads;
    const auto [k_block, tap] = jobs.taps.divide(in_strip * jobs.cells + cell);
    const auto [row, column] = jobs.filter_columns.divide(tap);
    const int lane = quad % kWarpSize;
    const int half = quad / kWarpSize % 2;
    const int k = strip * kCellChannels + place_in_cell<T>(lane, half, 0).output;
    const ChannelRange group = band.inputs_of(k, k);
    const int first = band.reach(strip).first + k_block * kCellChannels - group.begin;
    const std::int64_t corner = output.filter.offset({k, 0, row, column});
    Place to{{}, cell == jobs.cells};
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const int c = first + place_in_cell<T>(lane, half, i).input;
      const bool is_on_diagonal = k < band.outputs() && c >= 0 && c < group.end - group.begin;
      to.offsets[i] = is_on_diagonal ? corner + c * output.filter.addressing.channel : -1;
      const int biased = strip * kCellChannels + kQuad * lane + i;
      if (to.is_bias) to.offsets[i] = output.dbias != nullptr && in_strip == 0 && biased < band.outputs() ? biased : -1;
    }
    return to;
  }

  /// It branches on the type once, so that any old values are loaded together.
  template <class Sums>
  CONVOY_DEVICE void store(const Place& to, const Sums& sums) const {
    void* const data = to.is_bias ? output.dbias : output.dw;
    const auto store_as = [&](DataType type) {
      float values[kQuad] = {};
      change_each(values, [&](float, int i) {
        const float old = output.accumulates && to.offsets[i] >= 0 ? load_float(data, to.offsets[i], type) : 0;
        return output.alpha * static_cast<float>(sums.value[i]) + old;
      });
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        if (to.offsets[i] >= 0) store_float(data, to.offsets[i], type, values[i]);
      }
    };
    const DataType type = to.is_bias ? output.bias_type : output.filter.type;
    if (type == DataType::fp16) return store_as(DataType::fp16);
    if (type == DataType::bf16) return store_as(DataType::bf16);
    store_as(DataType::fp32);
  }

  /// Adds up the accumulators of the warps that have the same job, through shared memory from `staging` on. The block
  /// has `copies` warps for each of its `slab_jobs`.
  CONVOY_DEVICE void put(const Job& job, int slab_jobs, int copies, char* staging) const {
    constexpr int kQuadsAtOnce = 5;
    auto* const all = reinterpret_cast<Quad*>(staging);
    Quad* const own = all + warp_index() * jobs.quads.value();
    const int lane = lane_index();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * kJobCells; ++i) {
      const auto sum = [&](int j) { return sum_in(job.cells[i / 2], i % 2, j); };
      if (i < 2 * jobs.cells) own[i * kWarpSize + lane] = {{sum(0), sum(1), sum(2), sum(3)}};
    }
    if (lane % 4 == 0) {
      auto* const bias = reinterpret_cast<float*>(own + jobs.cells * kCellQuads);
      bias[place_in_cell<T>(lane, 0, 0).output] = job.bias[0];
      bias[place_in_cell<T>(lane, 1, 0).output] = job.bias[2];
    }
    __syncthreads();
    const int quads = slab_jobs * jobs.quads.value();
    const int before = static_cast<int>(blockIdx.x) * quads;
#pragma unroll 1
    for (int first = thread_index(); first < quads; first += kQuadsAtOnce * block_threads()) {
      const auto quad = [&](int i) { return first + i * block_threads(); };
      Quad totals[kQuadsAtOnce] = {};
#pragma unroll 1
      for (int copy = 0; copy < copies; ++copy) {
#pragma unroll
        for (int i = 0; i < kQuadsAtOnce; ++i) {
          if (quad(i) >= quads) continue;
          const Quad more = all[copy * quads + quad(i)];
          change_each(totals[i].value, [&](float total, int j) { return total + more.value[j]; });
        }
      }
      if (partials.splits == 0) {
        rolled_for_each(totals, [&](const Quad& total, int i) {
          if (quad(i) < quads) store(locate(before + quad(i)), total);
        });
        continue;
      }
#pragma unroll
      for (int i = 0; i < kQuadsAtOnce; ++i) {
        if (quad(i) < quads) store_words(partials.data + before + quad(i), pack(PackFp32{}, totals[i].value));
      }
    }
  }

 private:
  struct alignas(16) Quad {
    float value[kQuad];
  };
};

CONVOY_END_PER_FILE
