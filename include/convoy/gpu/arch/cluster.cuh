// A cluster's barrier, and access to the shared memory of its other blocks. It needs sm_90.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/async_copy.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Every thread of the cluster arrives and then waits. After the wait, all see what it wrote to its shared memory.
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

/// Arrives at an mbarrier of any block of the cluster.
CONVOY_DEVICE void arrive_at_block(std::uint32_t own_barrier, int rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_cluster(own_barrier, rank)) : "memory");
}

/// Writes to another block's shared memory, and counts the bytes on that block's mbarrier.
CONVOY_DEVICE void send_in_cluster(std::uint32_t to, const Words<4>& words, std::uint32_t barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(barrier)
      : "memory");
}

CONVOY_END_PER_FILE
