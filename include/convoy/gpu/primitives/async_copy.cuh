// Copies from global to shared memory that run in the background (cp.async). Before Ampere they are ordinary copies.
#pragma once

#include <cstdint>

#include "convoy/gpu/primitives/vector.cuh"

namespace convoy::detail::CONVOY_GPU {

CONVOY_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Copies 16 bytes, or writes 16 zero bytes without touching `from`.
CONVOY_DEVICE void copy_async(void* to, const void* from, bool exists = true) {
#if CONVOY_ARCH >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
#else
  store_words(to, exists ? load_constant_words<4>(from) : Words<4>{});
#endif
}

/// Closes a group of this thread's copies.
CONVOY_DEVICE void commit_copies() {
#if CONVOY_ARCH >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most `Pending` of this thread's groups are unfinished. Other threads need a barrier after it.
template <int Pending>
CONVOY_DEVICE void wait_for_copies() {
#if CONVOY_ARCH >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

CONVOY_DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// A barrier for `threads` threads, in whole warps. `id` is 1 to 15, since __syncthreads() has 0.
CONVOY_DEVICE void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Counts towards such a barrier without waiting for it.
CONVOY_DEVICE void arrive_at(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

}  // namespace convoy::detail::CONVOY_GPU
