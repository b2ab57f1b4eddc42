// Barriers for a part of a block's threads.
#pragma once

#include "convoy/gpu/arch/target.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// A barrier for `threads` threads, in whole warps. `id` is 1 to 15, since __syncthreads() has 0.
CONVOY_DEVICE void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// As sync_threads(), for warps that reach the barrier from different places in the code.
CONVOY_DEVICE void meet_at(int id, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Counts towards such a meeting without waiting for it.
CONVOY_DEVICE void arrive_at(int id, int threads) {
  asm volatile("barrier.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

CONVOY_END_PER_FILE
