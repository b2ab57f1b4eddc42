// What the benchmark's own kernels need to walk over an array.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::bench {

using detail::gpu::first_item;
using detail::gpu::item_step;

inline constexpr unsigned kThreads = 256;

inline unsigned blocks_for(std::int64_t count) {
  return static_cast<unsigned>(std::clamp<std::int64_t>(detail::ceil_div(count, kThreads), 1, 8192));
}

struct Array {
  const void* data;
  detail::Addressing addressing;
  std::int64_t frame_stride;
  Coordinates extents;
  DataType type;

  Array(const ArrayDesc& desc, const void* address)
      : data(address),
        addressing(detail::addressing_of(desc)),
        frame_stride(desc.strides.d()),
        extents{desc.shape.n(), desc.shape.c(), desc.shape.h(), desc.shape.w(), desc.shape.d()},
        type(desc.type) {}

  [[nodiscard]] __host__ __device__ std::int64_t count() const {
    return extents.n * extents.c * extents.d * extents.h * extents.w;
  }

  [[nodiscard]] __device__ Coordinates coordinates(std::int64_t index) const {
    const std::int64_t row = index / extents.w;
    const std::int64_t frame = row / extents.h;
    const std::int64_t plane = frame / extents.d;
    return {plane / extents.c, plane % extents.c, row % extents.h, index % extents.w, frame % extents.d};
  }

  __device__ float operator[](const Coordinates& at) const {
    return detail::load_real(data, addressing.offset(at) + at.d * frame_stride, type);
  }
};

}  // namespace convoy::bench
