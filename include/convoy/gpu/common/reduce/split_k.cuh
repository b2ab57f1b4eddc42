// Split-K in two passes. A long reduction is cut into splits, whose blocks store their accumulators in the workspace as
// partials. A second kernel adds the partials in a fixed order, so that results repeat, and in FP64 or INT64, so that
// the number of splits adds no drift and no wrap. It hands the totals to a Sink, which knows what they mean:
//
//   struct Sink {
//     using Element = T;               // The operands' type.
//     int source(int index) const;     // Which quad of a partial the index-th thread adds up.
//     Place locate(int index) const;   // Where its totals go. This runs while the loads are in flight.
//     void store(const Place&, Totals<T>) const;
//   };
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/arch/vector.cuh"
#include "convoy/gpu/common/indexing/divisor.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Partials are stored and added four accumulators at a time.
inline constexpr int kQuad = 4;

template <class T>
struct alignas(16) Totals {
  typename Traits<T>::WideAccumulator value[kQuad];
};

/// One array of quads for each split, side by side in the workspace.
struct Partials {
  Words<kQuad>* data;
  int splits;  ///< 0 if the first kernel writes the output itself, and there is no second pass.
  int quads;   ///< In each partial.

  Partials(void* workspace, int split_count, std::int64_t quad_count)
      : data(static_cast<Words<kQuad>*>(workspace)), splits(split_count), quads(static_cast<int>(quad_count)) {}

  static std::size_t bytes(std::int64_t splits, std::int64_t quads) {
    return static_cast<std::size_t>(splits * quads) * sizeof(Words<kQuad>);
  }

  /// How many partials a filter gradient may have, once repacked operands have `taken` bytes of the workspace. The cap
  /// keeps the workspace within the operands' size plus 64 MB.
  static int most_splits(const Options& options, std::size_t taken, std::int64_t quads) {
    constexpr std::size_t kMostBytes = 48'000'000;
    const std::size_t left = options.workspace_limit - std::min(options.workspace_limit, taken);
    return static_cast<int>(std::min(left, kMostBytes) / bytes(1, quads));
  }

  [[nodiscard]] CONVOY_HOST_DEVICE Words<kQuad>* of(int split) const { return data + std::int64_t{split} * quads; }
};

namespace split_k {

inline constexpr int kThreads = 256;
inline constexpr int kMostThreadsPerQuad = 32;
inline constexpr int kBatch = 8;  ///< The loads that a thread has in flight.

/// Floats are first added in a tree of depth 3, because most GPUs have next to no FP64 units.
template <class T>
CONVOY_DEVICE void add_batch(Totals<T>& totals, const Words<kQuad> (&batch)[kBatch]) {
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    if constexpr (Traits<T>::kIsInteger) {
#pragma unroll
      for (const Words<kQuad>& quad : batch) totals.value[i] += static_cast<std::int32_t>(quad[i]);
    } else {
      const auto pair = [&](int j) { return __uint_as_float(batch[j][i]) + __uint_as_float(batch[j + 1][i]); };
      totals.value[i] += (pair(0) + pair(2)) + (pair(4) + pair(6));
    }
  }
}

/// A block has `block_quads` neighbouring quads. The threads of one quad take the splits in turn, and then the first of
/// them adds up the others' totals from shared memory.
template <class Sink>
__global__ void __launch_bounds__(kThreads, 3)
    reduce_kernel(const Partials partials, const Divisor block_quads, const __grid_constant__ Sink sink) {
  using T = typename Sink::Element;
  __shared__ Totals<T> shared[kThreads];
  const auto [turn, own] = block_quads.divide(static_cast<int>(threadIdx.x));
  const int turns = block_quads.divide(kThreads).quotient;
  const int wanted = static_cast<int>(blockIdx.x) * block_quads.value() + own;
  const int index = min(wanted, partials.quads - 1);
  const int source = sink.source(index);

  Words<kQuad> batch[kBatch];
  const auto load_batch = [&](int first) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int split = first + i * turns;
      batch[i] = split < partials.splits ? load_constant_words<kQuad>(partials.of(split) + source) : Words<kQuad>{};
    }
  };
  load_batch(turn);
  const auto place = sink.locate(index);
  Totals<T> totals{};
#pragma unroll 1
  for (int next = turn + kBatch * turns;; next += kBatch * turns) {
    add_batch(totals, batch);
    if (next >= partials.splits) break;
    load_batch(next);
  }

  if (turns > 1) {
    shared[threadIdx.x] = totals;
    __syncthreads();
  }
  if (turn > 0 || wanted != index) return;
#pragma unroll 4
  for (int other = 1; other < turns; ++other) {
    const Totals<T> more = shared[other * block_quads.value() + own];
#pragma unroll
    for (int i = 0; i < kQuad; ++i) totals.value[i] += more.value[i];
  }
  sink.store(place, totals);
}

}  // namespace split_k

/// The second pass, as a plan holds it.
template <class Sink>
class SplitKReduction {
 public:
  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(const Partials& partials, const Sink& sink, Stream stream) const {
    if (partials.splits == 0) return {};
    int turns = 1;
    while (turns * split_k::kBatch < partials.splits && turns < split_k::kMostThreadsPerQuad) turns *= 2;
    const int block_quads = split_k::kThreads / turns;
    const dim3 grid(static_cast<unsigned>(ceil_div(partials.quads, block_quads)));
    return launch_kernel(kernel_, {grid, split_k::kThreads}, stream, partials, Divisor(block_quads), sink);
  }

 private:
  decltype(&split_k::reduce_kernel<Sink>) kernel_ = split_k::reduce_kernel<Sink>;
};

CONVOY_END_PER_FILE
