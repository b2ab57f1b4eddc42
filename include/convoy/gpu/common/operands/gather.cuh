// Copies planes (NCHW or VECT_C) into aligned NHWC, with no shared memory and few instructions.
//
// A thread gathers 16 bytes of one pixel's channels from as many planes as hold them. Neighbouring threads take first a
// few such chunks and then the next pixels, so that a warp reads and writes whole sectors. Pixels may lie any distance
// apart on both sides, so a copy can pass over those that a strided filter never reads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/conversion.hpp"
#include "convoy/gpu/common/indexing/divisor.cuh"
#include "convoy/gpu/common/operands/rows.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::repack)

struct Gather {
  static constexpr int kThreads = 256;
  static constexpr int kChunks = 2;  ///< Of each thread.

  /// In bytes.
  struct Steps {
    std::int64_t outer, row, column;

    Steps(const Addressing& at, int size) : outer(at.outer * size), row(at.row * size), column(at.column * size) {}
  };

  const char* source;
  char* destination;
  Divisor chunk_tiles, columns, rows;
  int chunks, pixels;
  int across_bits;  ///< Of the threads that share a pixel.
  int plane_bits;   ///< Of the chunks that lie side by side in one plane.
  std::int64_t plane_bytes;
  Steps from, to;

  /// What one load takes from a plane.
  static int piece_bytes(const TensorDesc& from) { return std::min(from.lanes * size_of(from.type), kChunkBytes); }

  static bool can_copy(const TensorDesc& from, const TensorDesc& to) {
    const int size = size_of(from.type);
    const auto is_aligned = [&](const TensorDesc& t, std::int64_t between_chunks, int bytes) {
      const Addressing at = addressing_of(t);
      return (t.alignment | ((at.outer | at.row | at.column | between_chunks) * size)) % bytes == 0;
    };
    const std::int64_t bytes = to.shape.elements() * size;
    return (from.lanes == 1 ? from.strides.c() != 1 : size == 1) && to.lanes == 1 && to.strides.c() == 1 &&
           from.shape.c() == to.shape.c() && bytes <= INT32_MAX &&
           is_aligned(from, addressing_of(from).channel, piece_bytes(from)) &&
           is_aligned(to, to.shape.c(), kChunkBytes);
  }

  /// Single elements are slow to gather, so large NCHW goes by tiles, unless its pixels are not consecutive.
  static bool takes(const TensorDesc& from, const TensorDesc& to) {
    constexpr std::int64_t kMostPlanarBytes = 8 << 20;
    return can_copy(from, to) && (from.lanes > 1 || addressing_of(from).column > 1 ||
                                  to.shape.elements() * size_of(to.type) <= kMostPlanarBytes);
  }

  explicit Gather(const Conversion& job)
      : source(static_cast<const char*>(job.source)),
        destination(static_cast<char*>(job.destination)),
        columns(job.to.shape.w()),
        rows(job.to.shape.h()),
        chunks(static_cast<int>(job.to.shape.c() * size_of(job.to.type) / kChunkBytes)),
        pixels(static_cast<int>(job.to.shape.elements() / job.to.shape.c())),
        across_bits(chunks > 3 * kChunks ? 2 : std::min(chunks - 1, 1)),
        plane_bits(job.from.lanes > kChunkBytes ? 1 : 0),
        plane_bytes(addressing_of(job.from).channel * size_of(job.from.type)),
        from(addressing_of(job.from), size_of(job.from.type)),
        to(addressing_of(job.to), size_of(job.to.type)) {
    chunk_tiles = Divisor(ceil_div(chunks, kChunks << across_bits));
  }

  [[nodiscard]] int blocks() const { return chunk_tiles.value() * ceil_div(pixels, kThreads >> across_bits); }
};

template <int PieceBytes>
CONVOY_DEVICE Words<4> gather_chunk(const Gather& g, const char* pixel, int chunk) {
  if constexpr (PieceBytes == kChunkBytes) {
    return load_constant_words<4>(pixel + (chunk >> g.plane_bits) * g.plane_bytes +
                                  (chunk & g.plane_bits) * kChunkBytes);
  } else {
    constexpr int kPieces = kChunkBytes / PieceBytes;
    const char* piece = pixel + chunk * kPieces * g.plane_bytes;
    Words<4> words{};
#pragma unroll
    for (int byte = 0; byte < kChunkBytes; byte += PieceBytes, piece += g.plane_bytes) {
      words[byte / 4] += load_constant_bits<PieceBytes>(piece) << (byte % 4 * 8);
    }
    return words;
  }
}

/// Backwards, so that L2 still has the start of the copy for the kernel that reads it.
CONVOY_DEVICE int gathering_block() { return static_cast<int>(gridDim.x - 1 - blockIdx.x); }

template <int PieceBytes>
CONVOY_DEVICE void gather_tile(const Gather& g, int block) {
  const auto thread = static_cast<int>(threadIdx.x);
  const Quotient tile = g.chunk_tiles.divide(block);
  const int pixel = tile.quotient * (Gather::kThreads >> g.across_bits) + (thread >> g.across_bits);
  if (pixel >= g.pixels) return;
  const Quotient across = g.columns.divide(pixel);
  const Quotient down = g.rows.divide(across.quotient);
  const auto offset = [&](const Gather::Steps& steps) {
    return down.quotient * steps.outer + down.remainder * steps.row + across.remainder * steps.column;
  };
  const auto chunk = [&](int i) {
    return ((tile.remainder * Gather::kChunks + i) << g.across_bits) + (thread & ((1 << g.across_bits) - 1));
  };
  Words<4> words[Gather::kChunks];
#pragma unroll
  for (int i = 0; i < Gather::kChunks; ++i) {
    words[i] = gather_chunk<PieceBytes>(g, g.source + offset(g.from), min(chunk(i), g.chunks - 1));
  }
#pragma unroll
  for (int i = 0; i < Gather::kChunks; ++i) {
    store_if(chunk(i) < g.chunks, g.destination + offset(g.to) + chunk(i) * kChunkBytes, words[i]);
  }
}

template <int PieceBytes>
__global__ void __launch_bounds__(Gather::kThreads) gather_kernel(const Gather g) {
  gather_tile<PieceBytes>(g, gathering_block());
}

/// Two copies for the cost of one launch.
template <int PieceBytes>
__global__ void __launch_bounds__(Gather::kThreads)
    gather_pair_kernel(const Gather first, const int first_blocks, const Gather second) {
  const int block = gathering_block();
  if (block < first_blocks) return gather_tile<PieceBytes>(first, block);
  gather_tile<PieceBytes>(second, block - first_blocks);
}

CONVOY_END_PER_FILE
