// How a kernel gets its images' descriptors: from device memory, or as a launch parameter. The second needs no
// allocation and no copy that the stream would wait for, and a graph keeps it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/image.hpp"
#include "convoy/gpu/arch/target.cuh"

namespace convoy::detail::CONVOY_GPU {

/// A kernel takes it as a __grid_constant__.
template <int Capacity>
struct ImageTable {
  const Image* on_device = nullptr;
  Image copies[Capacity];

  /// How many images one launch takes.
  static std::int64_t most(const ImageBatch& batch) { return batch.descriptors_on_device ? INT32_MAX : Capacity; }

  ImageTable(const ImageBatch& batch, std::int64_t first, std::int64_t count) {
    if (batch.descriptors_on_device) {
      on_device = batch.images + first;
    } else {
      std::copy_n(batch.images + first, count, copies);
    }
  }

  CONVOY_DEVICE Image operator[](int index) const {
    if (on_device == nullptr) return copies[index];
    return on_device[index];
  }
};

}  // namespace convoy::detail::CONVOY_GPU
