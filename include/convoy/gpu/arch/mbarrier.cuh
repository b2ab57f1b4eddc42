// An mbarrier: the barrier in shared memory that also counts the bytes of TMA loads. It needs sm_90.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/async_copy.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// A phase ends when the expected threads have arrived and the expected bytes have landed.
// NOLINTBEGIN(readability-make-member-function-const): the assembly writes the state
class Mbarrier {
 public:
  /// A warp runs this for one address at a time, so several barriers are best left to several warps.
  CONVOY_DEVICE void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  /// Makes initialize() visible to TMA. Other threads need a barrier too.
  static CONVOY_DEVICE void publish() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

  CONVOY_DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  CONVOY_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  /// This thread arrives once its earlier copy_async() calls have landed.
  CONVOY_DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

#define CONVOY_WAIT(scope)                                                                  \
  asm volatile("{\n\t.reg .pred done;\nagain:\n\tmbarrier.try_wait.parity" scope            \
               ".shared::cta.b64 done, [%0], %1;\n\t@!done bra again;\n}" ::"r"(address()), \
               "r"(parity)                                                                  \
               : "memory")

  /// Waits for the end of the phase with this parity. On a fresh barrier, parity 1 passes at once.
  CONVOY_DEVICE void wait(int parity) const { CONVOY_WAIT(""); }

  /// For bytes that other blocks send. Their st.async releases at the cluster's scope, and a plain wait acquires only
  /// at the block's.
  CONVOY_DEVICE void wait_for_other_blocks(int parity) const { CONVOY_WAIT(".acquire.cluster"); }

#undef CONVOY_WAIT

  [[nodiscard]] CONVOY_DEVICE std::uint32_t address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};
// NOLINTEND(readability-make-member-function-const)

/// True in one lane. The whole warp calls it.
CONVOY_DEVICE bool elect_one() {
  std::uint32_t elected = 0;
  asm volatile("{\n\t.reg .pred one;\n\telect.sync _|one, 0xffffffff;\n\tselp.u32 %0, 1, 0, one;\n}" : "=r"(elected));
  return elected != 0;
}

CONVOY_END_PER_FILE
