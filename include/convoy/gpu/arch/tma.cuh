// TMA's copies between global and shared memory. common/operands/tensor_maps.cuh makes their tensor maps.
#pragma once

#include <cstdint>

#include <cuda.h>

#include "convoy/gpu/arch/mbarrier.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

CONVOY_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

CONVOY_DEVICE void load_box(std::uint32_t to, const CUtensorMap& map, const Mbarrier& full, int inner, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(
          to),
      "l"(&map), "r"(full.address()), "r"(inner), "r"(outer)
      : "memory");
}

CONVOY_DEVICE void load_box(std::uint32_t to, const CUtensorMap& map, const Mbarrier& full, int inner, int middle,
                            int outer) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::
          "r"(to),
      "l"(&map), "r"(full.address()), "r"(inner), "r"(middle), "r"(outer)
      : "memory");
}

CONVOY_DEVICE void load_box(std::uint32_t to, const CUtensorMap& map, const Mbarrier& full, int c, int w, int h,
                            int n) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
      "[%2];" ::"r"(to),
      "l"(&map), "r"(full.address()), "r"(c), "r"(w), "r"(h), "r"(n)
      : "memory");
}

CONVOY_DEVICE void load_box(std::uint32_t to, const CUtensorMap& map, const Mbarrier& full, int inner, int c, int w,
                            int h, int n) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6, %7}], "
      "[%2];" ::"r"(to),
      "l"(&map), "r"(full.address()), "r"(inner), "r"(c), "r"(w), "r"(h), "r"(n)
      : "memory");
}

/// (w, h, n) is the corner of the first output's window, and (right, down) the tap's place in it.
CONVOY_DEVICE void load_windows(std::uint32_t to, const CUtensorMap& map, const Mbarrier& full, int c, int w, int h,
                                int n, int right, int down) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(full.address()), "r"(c), "r"(w), "r"(h), "r"(n), "h"(static_cast<std::uint16_t>(right)),
      "h"(static_cast<std::uint16_t>(down))
      : "memory");
}

CONVOY_DEVICE void load_windows(std::uint32_t to, const CUtensorMap& map, const Mbarrier& full, int c, int w, int h,
                                int d, int n, int right, int down, int deep) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
      "l"(&map), "r"(full.address()), "r"(c), "r"(w), "r"(h), "r"(d), "r"(n), "h"(static_cast<std::uint16_t>(right)),
      "h"(static_cast<std::uint16_t>(down)), "h"(static_cast<std::uint16_t>(deep))
      : "memory");
}

// These two load into both blocks of a cluster of two, at the same address and on the same barrier in each.
inline constexpr std::uint16_t kBothBlocks = 0b11;

CONVOY_DEVICE void multicast_box(std::uint32_t to, const CUtensorMap& map, const Mbarrier& full, int inner, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(to),
      "l"(&map), "r"(full.address()), "r"(inner), "r"(outer), "h"(kBothBlocks)
      : "memory");
}

CONVOY_DEVICE void multicast_windows(std::uint32_t to, const CUtensorMap& map, const Mbarrier& full, int c, int w,
                                     int h, int n, int right, int down) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8}, %9;" ::"r"(to),
      "l"(&map), "r"(full.address()), "r"(c), "r"(w), "r"(h), "r"(n), "h"(static_cast<std::uint16_t>(right)),
      "h"(static_cast<std::uint16_t>(down)), "h"(kBothBlocks)
      : "memory");
}

/// Lets TMA and wgmma see this thread's writes to shared memory.
CONVOY_DEVICE void async_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

CONVOY_DEVICE void store_box(const CUtensorMap& map, std::uint32_t from, int inner, int outer) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(&map), "r"(from),
               "r"(inner), "r"(outer)
               : "memory");
}

CONVOY_DEVICE void store_box(const CUtensorMap& map, std::uint32_t from, int inner, int middle, int outer) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map), "r"(from),
               "r"(inner), "r"(middle), "r"(outer)
               : "memory");
}

CONVOY_DEVICE void store_box(const CUtensorMap& map, std::uint32_t from, int c, int w, int h, int n) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(&map),
               "r"(from), "r"(c), "r"(w), "r"(h), "r"(n)
               : "memory");
}

/// To consecutive pixels from (w, h, n) on, across rows and images, with a map_windows() of a 1 x 1 filter.
CONVOY_DEVICE void store_pixels(const CUtensorMap& map, std::uint32_t from, int c, int w, int h, int n) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(&map),
      "r"(from), "r"(c), "r"(w), "r"(h), "r"(n)
      : "memory");
}

CONVOY_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but the last `Pending` of this thread's committed stores have read their shared memory.
template <int Pending>
CONVOY_DEVICE void wait_until_stores_have_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

CONVOY_END_PER_FILE
