// The stages between a producer that issues TMA loads and the warps that consume them. Each stage has a full barrier,
// which counts the bytes that land in it, and an empty barrier, which counts the warps that are done with it.
#pragma once

#include "convoy/gpu/arch/mbarrier.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// The stage that one side of a pipeline uses next, and the parity of that stage's barriers on this lap.
struct PipelineState {
  int stage = 0;
  int parity = 0;

  CONVOY_DEVICE void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

/// It lives in shared memory. The producer and each consumer keep a PipelineState of their own, and all start at {}.
template <int MostStages>
struct TmaPipeline {
  Mbarrier full_barriers[MostStages];
  Mbarrier empty_barriers[MostStages];

  /// A warp initialises barriers one after another, so kernels deal the stages out to several warps. Afterwards each
  /// calls Mbarrier::publish(), and the block needs a barrier.
  CONVOY_DEVICE void initialize(int stage, int producer_arrivals, int consumer_warps) {
    full_barriers[stage].initialize(producer_arrivals);
    empty_barriers[stage].initialize(consumer_warps);
  }

  /// On the first lap it passes at once.
  CONVOY_DEVICE void wait_until_empty(PipelineState at) const { empty_barriers[at.stage].wait(at.parity ^ 1); }

  /// One producer thread waits for the stage and announces its bytes. The loads then name the barrier returned.
  CONVOY_DEVICE Mbarrier& acquire(PipelineState at, int bytes) {
    wait_until_empty(at);
    full_barriers[at.stage].arrive_expecting(bytes);
    return full_barriers[at.stage];
  }

  CONVOY_DEVICE void wait_until_full(PipelineState at) const { full_barriers[at.stage].wait(at.parity); }

  /// A whole consumer warp calls it.
  CONVOY_DEVICE void release(int stage) {
    if (lane_index() == 0) release_own_reads(stage);
  }

  /// For an empty barrier that counts threads instead of warps.
  CONVOY_DEVICE void release_own_reads(int stage) { empty_barriers[stage].arrive(); }
};

CONVOY_END_PER_FILE
