// A kernel takes about a microsecond to work out its first loads, mostly on misses in the caches for instructions and
// constants, and memory would stand idle. So its first instructions ask L2 for the starts of its operands.
#pragma once

#include <algorithm>
#include <cstddef>

#include "convoy/core/descriptor.hpp"
#include "convoy/gpu/arch/async_copy.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Make it a kernel's first parameter, whose line of the constant cache every kernel needs anyway.
class HeadStart {
 public:
  static constexpr std::size_t kMostBytes = 2 << 20;  ///< More would hold up the loads that are needed first.

  /// Takes up to two arrays, and passes over one with gaps.
  void add(const ArrayDesc& array, const void* data) {
    const std::size_t bytes = array.span_bytes();
    if (data == nullptr || bytes != static_cast<std::size_t>(array.shape.elements() * size_of(array.type))) return;
    Range& range = ranges_[ranges_[0].lines == 0 ? 0 : 1];
    range = {static_cast<const char*>(data), static_cast<unsigned>(std::min(bytes, kMostBytes) / kLineBytes)};
  }

  /// Each thread of a one-dimensional grid asks for at most one line of each array.
  CONVOY_DEVICE void take() const {
    const unsigned line = (threadIdx.x / kWarpSize * gridDim.x + blockIdx.x) * kWarpSize + threadIdx.x % kWarpSize;
#pragma unroll
    for (const Range& range : ranges_) {
      if (line < range.lines) prefetch_to_l2(range.first + line * kLineBytes);
    }
  }

 private:
  static constexpr unsigned kLineBytes = 128;

  struct Range {
    const char* first = nullptr;
    unsigned lines = 0;
  };

  Range ranges_[2];
};

CONVOY_END_PER_FILE
