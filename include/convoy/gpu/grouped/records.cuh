// The end of a filter gradient. The cells of each strip (gradient_products.cuh) are dealt to jobs, and a job's record
// holds its sums in the order of the lanes, then its strip's bias. Blocks that share a slab write their records side by
// side into the workspace, and a second kernel adds those in a fixed order. A block that has a slab to itself writes
// the gradient. Sums that are off the diagonal are dropped, so no group's data can reach another's gradient.
#pragma once

#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/gpu/grouped/gradient_products.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

inline constexpr int kCellQuads = kCellSums / 4;

/// A strip's cells are counted by step, filter row and column.
struct Jobs {
  Divisor per_strip, taps, filter_columns;
  int cells;  ///< Of each.
  Divisor record_quads;

  static constexpr int record_quads_for(int cells) { return cells * kCellQuads + kCellChannels / 4; }
};

CONVOY_DEVICE void add_quad(float4& total, const float4& part) {
  total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
}

struct Records {
  float4* quads;
  int part_quads, parts;
  Band band;
  Jobs jobs;
  GradientAccessor output;

  /// Where the sums of a quad of a part belong: four of one output, or four of the bias.
  struct Destination {
    std::int64_t offsets[4];  ///< Negative for a sum that is dropped.
    bool is_bias;
  };

  template <class T>
  [[nodiscard]] CONVOY_DEVICE Destination destination(int index) const {
    const auto [job, quad] = jobs.record_quads.divide(index);
    const auto [strip, share] = jobs.per_strip.divide(job);
    const int cell = quad / kCellQuads;
    const auto [step, tap] = jobs.taps.divide(share * jobs.cells + cell);
    const auto [row, column] = jobs.filter_columns.divide(tap);
    const int lane = quad % kWarpSize;
    const int half = quad / kWarpSize % 2;
    const int k = strip * kCellChannels + place_in_cell<T>(lane, half, 0).output;
    const ChannelRange group = band.inputs_of(k, k);
    const int first = band.reach(strip).first + step * kCellChannels - group.begin;
    const std::int64_t corner = output.filter.offset({k, 0, row, column});
    Destination to{{}, cell == jobs.cells};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int c = first + place_in_cell<T>(lane, half, i).input;
      const bool is_on_diagonal = k < band.outputs() && c >= 0 && c < group.end - group.begin;
      to.offsets[i] = is_on_diagonal ? corner + c * output.filter.addressing.channel : -1;
      const int biased = strip * kCellChannels + 4 * lane + i;
      if (to.is_bias) to.offsets[i] = output.dbias != nullptr && share == 0 && biased < band.outputs() ? biased : -1;
    }
    return to;
  }

  /// It branches on the type once, so that any old values are loaded together.
  CONVOY_DEVICE void store(const Destination& to, const float4& total) const {
    void* const data = to.is_bias ? output.dbias : output.dw;
    const auto store_as = [&](DataType type) {
      const float sums[4] = {total.x, total.y, total.z, total.w};
      float old[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (output.accumulates && to.offsets[i] >= 0) old[i] = load_real(data, to.offsets[i], type);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (to.offsets[i] >= 0) store_real(data, to.offsets[i], type, {}, output.alpha * sums[i] + old[i]);
      }
    };
    const DataType type = to.is_bias ? output.bias_type : output.filter.type;
    if (type == DataType::fp16) return store_as(DataType::fp16);
    if (type == DataType::bf16) return store_as(DataType::bf16);
    store_as(DataType::fp32);
  }
};

/// Adds the sums of the warps that share a job, through `all` in shared memory. The block has jobs * splits warps.
template <class T>
CONVOY_DEVICE void finish_jobs(const Job& job, int jobs, int splits, float4* all, const Records& records) {
  constexpr int kQuadsAtOnce = 5;
  const int cells = records.jobs.cells;
  const int record = records.jobs.record_quads.value();
  const int lane = lane_index();
  float4* const own = all + warp_index() * record;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 2 * kJobCells; ++i) {
    const float (&sum)[4] = job.cells[i / 2].sum[i % 2];
    if (i < 2 * cells) own[i * kWarpSize + lane] = {sum[0], sum[1], sum[2], sum[3]};
  }
  if (lane % 4 == 0) {
    auto* const bias = reinterpret_cast<float*>(own + cells * kCellQuads);
    bias[place_in_cell<T>(lane, 0, 0).output] = job.bias.sum[0][0];
    bias[place_in_cell<T>(lane, 1, 0).output] = job.bias.sum[1][0];
  }
  __syncthreads();
  const int quads = jobs * record;
#pragma unroll 1
  for (int first = thread_index(); first < quads; first += kQuadsAtOnce * block_threads()) {
    const auto quad = [&](int i) { return first + i * block_threads(); };
    float4 totals[kQuadsAtOnce] = {};
#pragma unroll 1
    for (int split = 0; split < splits; ++split) {
#pragma unroll
      for (int i = 0; i < kQuadsAtOnce; ++i) {
        if (quad(i) < quads) add_quad(totals[i], all[split * quads + quad(i)]);
      }
    }
    const int before = static_cast<int>(blockIdx.x) * quads;
    if (records.parts == 1) {
      rolled_for_each(totals, [&](const float4& total, int i) {
        if (quad(i) < quads) records.store(records.destination<T>(before + quad(i)), total);
      });
      continue;
    }
#pragma unroll
    for (int i = 0; i < kQuadsAtOnce; ++i) {
      if (quad(i) < quads) records.quads[before + quad(i)] = totals[i];
    }
  }
}

inline constexpr int kAddingThreads = 256;
inline constexpr int kPartsAtOnce = 8;

/// A block has so many neighbouring quads, and the threads that it has for each share the parts.
template <class T>
__global__ void __launch_bounds__(kAddingThreads, 3) add_records_kernel(const Records r, const Divisor block_quads) {
  __shared__ float4 shares[kAddingThreads];
  const auto [sharer, own] = block_quads.divide(thread_index());
  const int sharers = block_quads.divide(kAddingThreads).quotient;
  const int index = static_cast<int>(blockIdx.x) * block_quads.value() + own;
  float4 parts[kPartsAtOnce];
  const auto fetch = [&](int first) {
#pragma unroll
    for (int i = 0; i < kPartsAtOnce; ++i) {
      const int part = first + i * sharers;
      parts[i] = part < r.parts && index < r.part_quads ? r.quads[part * r.part_quads + index] : float4{};
    }
  };
  fetch(sharer);
  const Records::Destination to = r.destination<T>(index);  // While the first parts are on their way.
  float4 total{};
#pragma unroll 1
  for (int next = sharer + kPartsAtOnce * sharers;; next += kPartsAtOnce * sharers) {
#pragma unroll
    for (const float4& part : parts) add_quad(total, part);
    if (next >= r.parts) break;
    fetch(next);
  }
  shares[thread_index()] = total;
  __syncthreads();
  if (sharer > 0 || index >= r.part_quads) return;
#pragma unroll 4
  for (int other = 1; other < sharers; ++other) add_quad(total, shares[other * block_quads.value() + own]);
  r.store(to, total);
}

template <class T>
class RecordsAdder {
 public:
  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(const Records& records, Stream stream) const {
    constexpr int kMostSharers = 32;
    if (records.parts == 1) return {};
    int sharers = 1;
    while (sharers * kPartsAtOnce < records.parts && sharers < kMostSharers) sharers *= 2;
    const int block_quads = kAddingThreads / sharers;
    const auto blocks = static_cast<unsigned>(ceil_div(records.part_quads, block_quads));
    return launch_kernel(kernel_, {dim3(blocks), kAddingThreads}, stream, records, Divisor(block_quads));
  }

 private:
  decltype(&add_records_kernel<T>) kernel_ = add_records_kernel<T>;
};

}  // namespace convoy::detail::CONVOY_GPU::grouped
