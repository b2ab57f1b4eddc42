// Copies from global to shared memory that run in the background (cp.async). Before Ampere they are ordinary copies.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/vector.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

CONVOY_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

template <class T = char>
CONVOY_DEVICE T* at_shared(std::uint32_t address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

/// Whether the L1 cache should keep the bytes. It always keeps those of a copy of less than 16.
enum class Reuse : std::uint8_t { unlikely, likely };

/// Copies 4, 8 or 16 aligned bytes unless `reads` is 0. Then it writes zeros, and `from` may be any address.
template <int Bytes = 16, Reuse Cache = Reuse::unlikely>
CONVOY_DEVICE void copy_async(void* to, const void* from, unsigned reads = 1) {
#if CONVOY_ARCH >= 800
  const auto address = shared_address(to);
#define CONVOY_COPY(level)                                                                                 \
  asm volatile("{.reg .pred p; setp.eq.s32 p, %3, 0; cp.async." level ".shared.global [%0], [%1], %2, p;}" \
               :                                                                                           \
               : "r"(address), "l"(from), "n"(Bytes), "r"(reads)                                           \
               : "memory")
  if constexpr (Bytes == 16 && Cache == Reuse::unlikely) {
    CONVOY_COPY("cg");
  } else {
    CONVOY_COPY("ca");
  }
#undef CONVOY_COPY
#else
  store_words(to, reads != 0 ? load_words<Bytes / 4>(from) : Words<Bytes / 4>{});
#endif
}

/// As copy_async(), if `wanted`, from Ampere on. An `if` would split the code around it and prevent interleaving.
CONVOY_DEVICE void copy_async_if(bool wanted, void* to, const void* from, bool exists) {
  asm volatile(
      "{.reg .pred wanted, absent; setp.ne.s32 wanted, %0, 0; setp.eq.s32 absent, %3, 0;\n\t"
      "@wanted cp.async.cg.shared.global [%1], [%2], 16, absent;}" ::"r"(static_cast<int>(wanted)),
      "r"(shared_address(to)), "l"(from), "r"(static_cast<int>(exists))
      : "memory");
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

inline constexpr int kCacheLineBytes = 128;

CONVOY_DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

CONVOY_END_PER_FILE
