// Moves rows of bytes between global and shared memory, 16 aligned bytes at a time wherever the rows start and end.
// The trick is that a byte keeps its address modulo 16, so a chunk that is aligned on one side is aligned on the other.
#pragma once

#include <cstdint>

#include "convoy/core/integer_math.hpp"
#include "convoy/gpu/arch/async_copy.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr int kChunkBytes = 16;

CONVOY_DEVICE int phase_of(const void* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % kChunkBytes);
}

/// The most chunks that a row touches.
CONVOY_HOST_DEVICE constexpr int chunks_in_row(int bytes, bool aligned) {
  return (bytes + (aligned ? 1 : 2) * (kChunkBytes - 1)) / kChunkBytes;
}

/// A distance between rows in shared memory at which they keep their phase and share no chunk. An odd number of chunks
/// spreads a column over the banks.
CONVOY_HOST_DEVICE constexpr int shared_pitch(int chunks, std::int64_t global_pitch) {
  const auto phase = static_cast<int>(global_pitch & (kChunkBytes - 1));
  return (chunks | 1) * kChunkBytes + phase;
}

/// Where rows lie in both memories. Both first bytes have the same phase.
template <class Byte>
struct Rows {
  Byte* global;
  char* shared;
  int global_pitch, shared_pitch;
  int count, bytes;

  /// Calls move(global chunk, shared chunk, first, end) on the block's chunks, of which bytes [first, end) are in the
  /// row. `chunks` divides by at least chunks_in_row().
  template <class AnyDivisor, class Move>
  CONVOY_DEVICE void for_each_chunk(const AnyDivisor& chunks, Move move) const {
    const int total = count * chunks.value();
    const auto each = [&](auto body) {
#pragma unroll 1
      for (auto i = static_cast<int>(threadIdx.x); i < total; i += static_cast<int>(blockDim.x)) {
        const auto [row, chunk] = chunks.divide(i);
        body(advance(global, row, global_pitch), shared + row * shared_pitch, chunk * kChunkBytes);
      }
    };
    if (((phase_of(global) | global_pitch | bytes) & (kChunkBytes - 1)) == 0) {
      return each([&](Byte* row, char* staged, int offset) {
        if (offset < bytes) move(row + static_cast<unsigned>(offset), staged + offset, 0, kChunkBytes);
      });
    }
    each([&](Byte* row, char* staged, int offset) {
      offset -= phase_of(row);
      if (offset < bytes) move(row + offset, staged + offset, -offset, bytes - offset);
    });
  }
};

/// The bytes that a kernel may read.
struct Bounds {
  const char* begin;
  const char* end;
};

/// Starts to copy bytes [first, end) of a chunk. The others come along, but none from outside `bounds`.
CONVOY_DEVICE void start_loading_chunk(const char* from, char* to, int first, int end, const Bounds& bounds) {
  const bool is_whole = first <= 0 && end >= kChunkBytes;
  if (is_whole || (from >= bounds.begin && from + kChunkBytes <= bounds.end)) return copy_async(to, from);
#pragma unroll 1
  for (int i = max(first, 0); i < min(end, kChunkBytes); ++i) to[i] = from[i];
}

/// Starts the copies, as a group of copy_async(). The whole block calls it.
template <class AnyDivisor>
CONVOY_DEVICE void start_loading(const Rows<const char>& rows, const AnyDivisor& chunks, Bounds bounds) {
  rows.for_each_chunk(chunks, [&](const char* from, char* to, int first, int end) {
    start_loading_chunk(from, to, first, end, bounds);
  });
  commit_copies();
}

/// Copies bytes [first, end) of a chunk in the widest aligned pieces: rising in size from `first`, then falling.
CONVOY_DEVICE void copy_part_of_chunk(char* to, const char* from, int first, int end) {
  const auto piece = [&](auto bits, bool rising) {
    using Bits = decltype(bits);
    constexpr int kBytes = sizeof(Bits);
    if (first + kBytes > end || (rising && (first & kBytes) == 0)) return;
    *reinterpret_cast<Bits*>(to + first) = *reinterpret_cast<const Bits*>(from + first);
    first += kBytes;
  };
  piece(std::uint8_t{}, true);
  piece(std::uint16_t{}, true);
  piece(std::uint32_t{}, true);
  piece(std::uint64_t{}, false);
  piece(std::uint32_t{}, false);
  piece(std::uint16_t{}, false);
  piece(std::uint8_t{}, false);
}

/// The whole block calls this. Only the rows' own bytes are written.
template <class AnyDivisor>
CONVOY_DEVICE void store_rows(const Rows<char>& rows, const AnyDivisor& chunks) {
  rows.for_each_chunk(chunks, [](char* to, const char* from, int first, int end) {
    if (first <= 0 && end >= kChunkBytes) return store_words(to, load_words<4>(from));
    copy_part_of_chunk(to, from, max(first, 0), min(end, kChunkBytes));
  });
}

CONVOY_END_PER_FILE
