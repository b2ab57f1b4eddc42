// Stores a few long rows from shared memory. TMA moves each with one instruction, which leaves the
// warps free for arithmetic. Elsewhere the threads move them.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/operands/rows.cuh"

#define CONVOY_BULK (CONVOY_ARCH >= 900)

CONVOY_BEGIN_PER_FILE(gpu)

/// At most 32 rows. Both first bytes have the same phase, and so have both pitches.
struct LongRows {
  char* global;
  std::int64_t global_pitch;
  int shared;  ///< An offset into shared memory.
  int shared_pitch;
  int count, bytes;
};

/// A barrier that hands the rows just written over to start_storing(), and frees the rows that were given to it before.
CONVOY_DEVICE void sync_for_storing() {
#if CONVOY_BULK
  asm volatile("fence.proxy.async.shared::cta;\n\tcp.async.bulk.wait_group.read 0;" ::: "memory");
#endif
  __syncthreads();
}

/// The whole block calls it.
template <int Threads>
CONVOY_DEVICE void start_storing(const LongRows& rows, const char* shared) {
  constexpr int kWarps = Threads / kWarpSize;
  const int warp = static_cast<int>(threadIdx.x) / kWarpSize;
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const bool shares_row = !CONVOY_BULK && rows.count == 1;
#pragma unroll 1
  for (int row = shares_row ? 0 : kWarps - 1 - warp; row < rows.count; row += kWarps) {
    char* const to = rows.global + row * rows.global_pitch;
    const char* const from = shared + (rows.shared + row * rows.shared_pitch);
    const int bytes = rows.bytes;
    const int phase = phase_of(to);
    const int first = min(-phase & (kChunkBytes - 1), bytes);
    const int end = first + ((bytes - first) & -kChunkBytes);
    const int member = shares_row ? static_cast<int>(threadIdx.x) : lane;
#if CONVOY_BULK
    if (member == 0 && end > first) {
      asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\n\tcp.async.bulk.commit_group;" ::"l"(
                       to + first),
                   "r"(shared_address(from + first)), "r"(end - first)
                   : "memory");
    }
#else
#pragma unroll 2
    for (int i = first + member * kChunkBytes; i < end; i += (shares_row ? Threads : kWarpSize) * kChunkBytes) {
      store_words(to + i, load_words<4>(from + i));
    }
#endif
    // The ends that are not whole chunks, a byte for each lane.
    const int byte = member < kChunkBytes ? member : end + member - kChunkBytes;
    if (byte < (member < kChunkBytes ? first : bytes)) to[byte] = from[byte];
  }
}

/// Before the block ends or its rows are written again.
CONVOY_DEVICE void finish_storing() {
#if CONVOY_BULK
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
#endif
}

CONVOY_END_PER_FILE
