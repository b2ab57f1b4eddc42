// How a kernel gets its images' descriptors: from device memory, or as a launch parameter. The second needs no
// allocation and no copy that the stream would wait for, and a graph keeps it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/image.hpp"
#include "convoy/gpu/arch/target.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// The fields of an Image that a plain crop reads. Leaving the others out keeps a launch's parameters small.
struct CroppedImage {
  const void* data;
  std::int32_t height, width;
  std::int64_t row_pitch;
  Window window;
  bool mirror;
};

/// A kernel takes it as a __grid_constant__.
template <int Capacity, class Stored = CroppedImage>
struct ImageTable {
  const Image* on_device = nullptr;
  Stored copies[Capacity];

  /// How many images one launch takes.
  static std::int64_t most(const ImageBatch& batch) { return batch.descriptors_on_device ? INT32_MAX : Capacity; }

  ImageTable(const ImageBatch& batch, std::int64_t first, std::int64_t count) {
    if (batch.descriptors_on_device) on_device = batch.images + first;
    for (std::int64_t i = 0; i < count && !batch.descriptors_on_device; ++i)
      copies[i] = as<Stored>(batch.images[first + i]);
  }

  CONVOY_DEVICE Image operator[](int index) const {
    if (on_device == nullptr) return as<Image>(copies[index]);
    return on_device[index];
  }

 private:
  template <class To, class From>
  CONVOY_HOST_DEVICE static To as(const From& image) {
    if constexpr (std::is_same_v<To, From>) {
      return image;
    } else {
      return {image.data, image.height, image.width, image.row_pitch, image.window, image.mirror};
    }
  }
};

CONVOY_END_PER_FILE
