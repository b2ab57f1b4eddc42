// Random images on the GPU, in as many sets as it takes to keep them out of the cache, and the result that they should
// give. Every set holds the same pixels, so one reference checks them all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "bench/gpu/data.hpp"
#include "convoy/core/normalize.hpp"

namespace convoy::bench {

/// A row of a table such as bench/shapes/cmn.csv. Sizes are drawn between the bounds, and windows placed at random.
struct ImageLayer {
  std::string name;
  std::int64_t min_h, max_h, min_w, max_w, channels;
  Shape2d output;
  double mirror_share;

  // These are for bench/shapes/resize.csv. A window that is resized is drawn as torchvision's RandomResizedCrop does.
  Interpolation filter = Interpolation::none;
  bool is_nv12 = false, is_letterboxed = false;

  /// The same each time, and without addresses.
  [[nodiscard]] std::vector<Image> draw() const;
  [[nodiscard]] Normalize normalize() const;

  /// The bytes of the windows' rows that weigh on some output.
  [[nodiscard]] std::size_t window_bytes() const;
};

class Images {
 public:
  Images(const ImageLayer& layer, int sets);

  [[nodiscard]] ImageBatch on_host(int set) const;
  [[nodiscard]] ImageBatch on_device(int set) const;

  [[nodiscard]] const Normalize& normalize() const { return normalize_; }

  /// A packed tensor for the result, with a scale that suits it if it is INT8.
  [[nodiscard]] TensorDesc output(DataType type, Layout layout) const;

  /// In steps of the scale of `y`.
  [[nodiscard]] Expected expected(const TensorDesc& y) const;

 private:
  ImageLayer layer_;
  Normalize normalize_;
  std::vector<Image> descriptors_;
  std::shared_ptr<char> pixels_, device_descriptors_;
};

/// A buffer for each set. It starts as NaN.
class Buffers {
 public:
  Buffers(std::size_t bytes, int sets);

  [[nodiscard]] char* operator[](int set) const { return memory_.get() + static_cast<std::size_t>(set) * pitch_; }

  /// Throws unless every set holds the expected values, to the rounding of its type.
  void check_against(const Expected& expected, const ArrayDesc& desc) const;

 private:
  std::size_t pitch_;
  int sets_;
  std::shared_ptr<char> memory_;
};

/// What an array holds, times `factor`.
Expected values_of(const ArrayDesc& desc, const void* data, float factor = 1);

}  // namespace convoy::bench
