// Background copies to shared memory of less than 16 bytes, or through the L1 cache. async_copy.cuh has the waits.
#pragma once

#include <cstdint>

#include "convoy/gpu/primitives/async_copy.cuh"

namespace convoy::detail::CONVOY_GPU {

/// Whether the L1 cache should keep the bytes. It always keeps those of a copy of less than 16.
enum class Reuse : std::uint8_t { unlikely, likely };

/// Copies 4, 8 or 16 aligned bytes unless `reads` is 0. Then it writes zeros, and `from` may be any address.
template <int Bytes, Reuse Cache = Reuse::unlikely>
CONVOY_DEVICE void copy_or_zero(void* to, const void* from, unsigned reads = 1) {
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

/// `value`, hidden from the compiler, which then keeps it in a register and does not work it out again in a loop.
CONVOY_DEVICE std::uint32_t pinned(std::uint32_t value) {
  return __shfl_sync(kAllLanes, value, static_cast<int>(threadIdx.x % kWarpSize));
}

}  // namespace convoy::detail::CONVOY_GPU
