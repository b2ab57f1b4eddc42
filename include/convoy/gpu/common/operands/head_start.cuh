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
    const int i = lines_[0] == 0 ? 0 : 1;
    starts_[i] = static_cast<const char*>(data);
    lines_[i] = static_cast<unsigned>(std::min(bytes, kMostBytes) / kCacheLineBytes);
  }

  /// Each thread of a one-dimensional grid asks for at most one line of each array. gridDim lies in a line of the
  /// constant cache of its own, so a kernel whose parameters hold the count of `blocks` passes that.
  CONVOY_DEVICE void take(unsigned blocks = gridDim.x) const {
    const unsigned line = (threadIdx.x / kWarpSize * blocks + blockIdx.x) * kWarpSize + threadIdx.x % kWarpSize;
#pragma unroll
    for (int i = 0; i < kArrays; ++i) {
      if (line < lines_[i]) prefetch_to_l2(starts_[i] + line * kCacheLineBytes);
    }
  }

 private:
  static constexpr int kArrays = 2;

  const char* starts_[kArrays] = {};
  unsigned lines_[kArrays] = {};
};

CONVOY_END_PER_FILE
