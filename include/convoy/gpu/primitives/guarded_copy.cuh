// A background copy under a predicate. An `if` would split the code around it, which then cannot be interleaved.
#pragma once

#include "convoy/gpu/primitives/async_copy.cuh"

namespace convoy::detail::CONVOY_GPU {

/// As copy_async(), if `wanted`. For Ampere and later.
CONVOY_DEVICE void copy_async_if(bool wanted, void* to, const void* from, bool exists) {
  asm volatile(
      "{.reg .pred wanted, absent; setp.ne.s32 wanted, %0, 0; setp.eq.s32 absent, %3, 0;\n\t"
      "@wanted cp.async.cg.shared.global [%1], [%2], 16, absent;}" ::"r"(static_cast<int>(wanted)),
      "r"(shared_address(to)), "l"(from), "r"(static_cast<int>(exists))
      : "memory");
}

}  // namespace convoy::detail::CONVOY_GPU
