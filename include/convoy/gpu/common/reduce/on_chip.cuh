// Split-K in one pass. The warps of a block, or the blocks of a cluster, leave their partials in shared memory, and
// each adds up a share of them in a fixed order, so that results repeat.
#pragma once

#include <type_traits>

#include "convoy/gpu/arch/cluster.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr int kLargestCluster = 8;  ///< Larger ones are not portable.

/// Adds four accumulators of a partial to their totals, all given as bits.
template <class Acc>
CONVOY_DEVICE void add_partial(Words<4>& total, const Words<4>& part) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    total[i] = std::is_integral_v<Acc> ? total[i] + part[i]
                                       : __float_as_uint(__uint_as_float(total[i]) + __uint_as_float(part[i]));
  }
}

/// Adds the four accumulators that each of the cluster's blocks has at the place of `own`.
template <int MostBlocks, class Acc>
CONVOY_DEVICE Words<4> sum_over_cluster(const Acc* own, int blocks = MostBlocks) {
  Words<4> parts[MostBlocks];
#pragma unroll
  for (int rank = 0; rank < MostBlocks; ++rank) parts[rank] = rank < blocks ? load_from_cluster(own, rank) : Words<4>{};
#pragma unroll
  for (int rank = 1; rank < MostBlocks; ++rank) add_partial<Acc>(parts[0], parts[rank]);
  return parts[0];
}

/// A cluster meets once when its partials are ready, and once before a block leaves and takes its own along. Both
/// barriers expect every thread, so the warps that have no partials call this.
CONVOY_DEVICE void join_cluster_sum() {
  __syncwarp();
  for (int barrier = 0; barrier < 2; ++barrier) {
    arrive_in_cluster_relaxed();
    wait_for_cluster();
  }
}

CONVOY_END_PER_FILE
