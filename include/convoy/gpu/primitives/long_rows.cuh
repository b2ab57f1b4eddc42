// A few long rows between global and shared memory. Hopper's copy engine moves each with one instruction, which leaves
// the warps free for arithmetic. Elsewhere the threads move them, as in rows.cuh.
#pragma once

#include <cstdint>

#include "convoy/gpu/primitives/rows.cuh"

namespace convoy::detail::CONVOY_GPU {

inline constexpr bool kBulkLoad = CONVOY_ARCH >= 900;
inline constexpr bool kBulkStore = CONVOY_ARCH >= 900;

/// The whole chunks of a row, as offsets from its start. What lies before `first` and from `end` is part of a chunk.
struct WholeChunks {
  int first, end;

  CONVOY_DEVICE WholeChunks(const void* row, int bytes)
      : first(min(-phase_of(row) & (kChunkBytes - 1), bytes)), end(first + ((bytes - first) & -kChunkBytes)) {}
};

/// load_rows() by one warp, if kBulkLoad. `barrier` is 8 aligned bytes of shared memory.
CONVOY_DEVICE void load_rows_in_bulk([[maybe_unused]] const Rows<const char>& rows, [[maybe_unused]] Bounds bounds,
                                     [[maybe_unused]] void* barrier) {
#if CONVOY_ARCH >= 900
  const auto arrivals = static_cast<std::uint32_t>(__cvta_generic_to_shared(barrier));
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  if (lane == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 32;\n\tfence.proxy.async.shared::cta;" ::"r"(arrivals)
                 : "memory");
  }
  __syncwarp();
  int expected = 0;
#pragma unroll 1
  for (int row = lane; row < rows.count; row += kWarpSize) {
    const char* const from = advance(rows.global, row, rows.global_pitch);
    char* const to = rows.shared + row * rows.shared_pitch;
    int first = -phase_of(from);
    int end = first + ((rows.bytes - first + kChunkBytes - 1) & -kChunkBytes);
    const WholeChunks whole(from, rows.bytes);
    if (from + first < bounds.begin || from + end > bounds.end) {
      first = whole.first;
      end = whole.end;
    }
    if (end > first) {
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                       static_cast<std::uint32_t>(__cvta_generic_to_shared(to + first))),
                   "l"(from + first), "r"(end - first), "r"(arrivals)
                   : "memory");
      expected += end - first;
    }
    if (first > 0)
      copy_part_of_chunk(to - phase_of(from), from - phase_of(from), phase_of(from), phase_of(from) + first);
    if (end < rows.bytes) copy_part_of_chunk(to + end, from + end, 0, rows.bytes - end);
  }
  asm volatile(
      "{\n\t.reg .pred done;\n\t"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n"
      "waiting:\n\t"
      "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;\n\t"
      "@!done bra waiting;\n\t}" ::"r"(arrivals),
      "r"(expected)
      : "memory");
  __syncwarp();
  if (lane == 0) asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(arrivals) : "memory");
#endif
}

/// At most 32 rows to store. Both first bytes have the same phase, and so have both pitches.
struct LongRows {
  char* global;
  const char* shared;
  std::int64_t global_pitch;
  int shared_pitch;
  int count, bytes;
};

/// The whole block calls this right after it has written the rows, with no barrier. Not every thread calls `get_rows`.
template <class GetRows>
CONVOY_DEVICE void store_long_rows(GetRows get_rows) {
  const auto thread = static_cast<int>(threadIdx.x);
#if CONVOY_ARCH >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
  if (kBulkStore && thread >= kWarpSize) return;
  const LongRows rows = get_rows();
  if constexpr (!kBulkStore) {
#pragma unroll 1
    for (int row = 0; row < rows.count; ++row) {
      char* const to = rows.global + row * rows.global_pitch;
      const char* const from = rows.shared + row * rows.shared_pitch;
      const WholeChunks whole(to, rows.bytes);
#pragma unroll 1
      for (int i = whole.first + thread * kChunkBytes; i < whole.end; i += static_cast<int>(blockDim.x) * kChunkBytes) {
        store_words(to + i, load_words<4>(from + i));
      }
    }
  }
  if (thread >= rows.count) return;
  char* const to = rows.global + thread * rows.global_pitch;
  const char* const from = rows.shared + thread * rows.shared_pitch;
  const WholeChunks whole(to, rows.bytes);
#if CONVOY_ARCH >= 900
  if (kBulkStore && whole.end > whole.first) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\n\tcp.async.bulk.commit_group;" ::"l"(
                     to + whole.first),
                 "r"(static_cast<std::uint32_t>(__cvta_generic_to_shared(from + whole.first))),
                 "r"(whole.end - whole.first)
                 : "memory");
  }
#endif
  const int phase = phase_of(to);
  if (whole.first > 0) copy_part_of_chunk(to - phase, from - phase, phase, phase + whole.first);
  if (whole.end < rows.bytes) copy_part_of_chunk(to + whole.end, from + whole.end, 0, rows.bytes - whole.end);
#if CONVOY_ARCH >= 900
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
#endif
}

}  // namespace convoy::detail::CONVOY_GPU
