// Hopper's barriers in shared memory, and those of a cluster. Only code for sm_90a calls these.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/async_copy.cuh"

namespace convoy::detail::CONVOY_GPU {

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

  /// Waits for the end of the phase with this parity. On a fresh barrier, parity 1 passes at once.
  CONVOY_DEVICE void wait(int parity) const {
    asm volatile(
        "{\n\t.reg .pred done;\n"
        "again:\n\t"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n\t"
        "@!done bra again;\n}" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};
// NOLINTEND(readability-make-member-function-const)

/// A position in a ring of buffers, with the parity of its lap.
struct RingPosition {
  int slot = 0;
  int parity = 0;

  CONVOY_DEVICE void advance(int slots) {
    if (++slot < slots) return;
    slot = 0;
    parity ^= 1;
  }
};

// Every thread of the cluster arrives and then waits. What it wrote to its shared memory before is visible to all
// after.
CONVOY_DEVICE void arrive_in_cluster() {
#if CUDART_VERSION >= 12080  // A full release also waits for global memory.
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;\n\tbarrier.cluster.arrive.relaxed;" ::: "memory");
#else
  asm volatile("barrier.cluster.arrive.release;" ::: "memory");
#endif
}

CONVOY_DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

/// For a thread with nothing to show, which need not wait for its stores.
CONVOY_DEVICE void arrive_in_cluster_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }

/// Reads what block `rank` of the cluster has at the same place in its shared memory.
CONVOY_DEVICE Words<4> load_from_cluster(const void* own, int rank) {
  Words<4> words;
  asm volatile(
      "{\n\t.reg .u32 remote;\n\t"
      "mapa.shared::cluster.u32 remote, %4, %5;\n\t"
      "ld.shared::cluster.v4.u32 {%0, %1, %2, %3}, [remote];\n}"
      : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
      : "r"(shared_address(own)), "r"(rank));
  return words;
}

/// The address that block `rank` of the cluster has for the same place in its shared memory.
CONVOY_DEVICE std::uint32_t address_in_cluster(std::uint32_t own, int rank) {
  std::uint32_t remote = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(own), "r"(rank));
  return remote;
}

/// Writes to another block's shared memory, and counts the bytes on its barrier `landed`.
CONVOY_DEVICE void send_in_cluster(std::uint32_t to, const Words<4>& words, std::uint32_t landed) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(landed)
      : "memory");
}

/// True in one lane. The whole warp calls it.
CONVOY_DEVICE bool elect_one() {
  std::uint32_t elected = 0;
  asm volatile("{\n\t.reg .pred one;\n\telect.sync _|one, 0xffffffff;\n\tselp.u32 %0, 1, 0, one;\n}" : "=r"(elected));
  return elected != 0;
}

}  // namespace convoy::detail::CONVOY_GPU
