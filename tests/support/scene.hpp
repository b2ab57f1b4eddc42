// Random images in guarded memory, and what crop-mirror-normalize should make of them. It shares no arithmetic with
// the library.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "convoy/core/normalize.hpp"
#include "tests/support/buffer.hpp"

namespace convoy::test {

class Scene {
 public:
  explicit Scene(Machine& machine, int channels = 3, PixelType type = PixelType::uint8)
      : machine_(&machine), channels_(channels), type_(type) {}

  /// Adds an image with `gap` samples after each row, `offset` samples into an allocation that ends with its last
  /// pixel, so that a sanitizer sees any read beyond it. The rest of the allocation is poison.
  Image& add(int height, int width, Window window = {}, bool mirror = false, int gap = 0, int offset = 0);

  /// Adds descriptors that only device memory lets through. None has a pixel inside its window.
  void add_nonsense();

  [[nodiscard]] std::vector<Image>& images() { return images_; }
  [[nodiscard]] ImageBatch on_host() const;

  /// Copies the descriptors as they are now, always to the same address.
  ImageBatch on_device();

  [[nodiscard]] double sample(std::size_t image, std::int64_t row, std::int64_t column, std::int64_t channel) const;

  /// One image's result in real units and unrounded, as {1, channels, height, width}.
  [[nodiscard]] Array expected(std::size_t image, const Normalize& normalize, std::int64_t channels) const;

  /// Those of all images, which must have one size.
  [[nodiscard]] Array expected(const Normalize& normalize, std::int64_t channels) const;

 private:
  Machine* machine_;
  int channels_;
  PixelType type_;
  Random random_{17};
  std::vector<Image> images_;
  std::vector<Array> samples_;
  std::vector<std::shared_ptr<unsigned char>> memory_;
  std::shared_ptr<unsigned char> descriptors_;
};

/// Crop-mirror-normalize on this machine. On the GPU it is captured in a graph.
Status preprocess(Machine& machine, const ImageBatch& images, const TensorDesc& y, void* data, const Normalize& how);
Status preprocess(Machine& machine, const ImageBatch& images, const RaggedDesc& y, void* data, const Normalize& how);

/// Whether `stored` is `real` in this storage, to within half a step of its type and FP32's error on the way.
::testing::AssertionResult is_rounded(const Array& stored, const Array& real, const Storage& storage);

/// ImageNet's statistics.
inline Normalize imagenet() {
  return Normalize{}.mean({123.675F, 116.28F, 103.53F}).stddev({58.395F, 57.12F, 57.375F});
}

}  // namespace convoy::test
