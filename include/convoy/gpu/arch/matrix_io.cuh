// Moves four 8 x 8 matrices of 16-bit elements between shared memory and a warp's fragments. Lane i gives the address
// of row i % 8 of matrix i / 8, and word m of lane i is row i / 4, columns 2 (i % 4) and the next, of matrix m.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/async_copy.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Only the first two matrices.
template <bool Transposed>
CONVOY_DEVICE Words<2> load_two_matrices([[maybe_unused]] const void* row) {
  Words<2> words{};
#if CONVOY_ARCH >= 750
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(shared_address(row)));
  }
#endif
  return words;
}

CONVOY_DEVICE Words<4> load_matrices([[maybe_unused]] const void* row) {
  Words<4> words{};
#if CONVOY_ARCH >= 750
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row)));
#endif
  return words;
}

/// Word m of lane i is column i / 4, rows 2 (i % 4) and the next.
CONVOY_DEVICE Words<4> load_matrices_transposed([[maybe_unused]] const void* row) {
  Words<4> words{};
#if CONVOY_ARCH >= 750
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row)));
#endif
  return words;
}

// The stores are for Hopper and later.
CONVOY_DEVICE void store_matrices(std::uint32_t row, const Words<4>& words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

CONVOY_DEVICE void store_matrices_transposed(std::uint32_t row, const Words<4>& words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

CONVOY_END_PER_FILE
