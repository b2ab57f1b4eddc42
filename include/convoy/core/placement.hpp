// The two usual ways to fit an image into a network's input, as the rectangle for Image::target.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "convoy/core/image.hpp"

namespace convoy {

struct Placement {
  Window target;    ///< Its top and left are the offsets of the image in the output.
  float scale = 1;  ///< The output's pixels for each of the image's.

  /// These map a coordinate in the output, such as a box's corner, back into the image.
  [[nodiscard]] CONVOY_HOST_DEVICE float image_y(float y) const { return (y - static_cast<float>(target.top)) / scale; }
  [[nodiscard]] CONVOY_HOST_DEVICE float image_x(float x) const {
    return (x - static_cast<float>(target.left)) / scale;
  }
};

struct Extents {
  std::int64_t height = 0, width = 0;
};

namespace detail {

inline Status check_resizable(const char* name, const Extents& size) {
  if (std::min(size.height, size.width) >= 1 && std::max(size.height, size.width) <= kMostResized) return {};
  return invalid(name, " is ", size.height, "x", size.width, "; give it from 1 to 2^24 pixels each way");
}

}  // namespace detail

/// Centres the whole image in the output, as large as it fits and in its own proportions, as Ultralytics does. With a
/// `largest_scale` of 1, a small image is not enlarged.
inline Result<Placement> letterbox(const Extents& image, const Extents& output, double largest_scale = 1 << 24) {
  CONVOY_TRY(detail::check_resizable("the image", image));
  CONVOY_TRY(detail::check_resizable("the output", output));
  if (!(largest_scale > 0)) return detail::invalid("largest_scale is ", largest_scale, "; make it positive");
  const auto ratio = [](std::int64_t a, std::int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  const double scale = std::min({ratio(output.height, image.height), ratio(output.width, image.width), largest_scale});
  const auto scaled = [&](std::int64_t extent) {
    return std::max(static_cast<std::int32_t>(std::nearbyint(static_cast<double>(extent) * scale)), 1);
  };
  const auto half = [](std::int64_t slack) { return static_cast<std::int32_t>(slack / 2); };
  const std::int32_t height = scaled(image.height);
  const std::int32_t width = scaled(image.width);
  return Placement{{half(output.height - height), half(output.width - width), height, width},
                   static_cast<float>(scale)};
}

/// Resizes the image's shorter side to `shorter_side` and takes the output from the centre, as torchvision's Resize
/// and CenterCrop do.
inline Result<Placement> center_crop(const Extents& image, const Extents& output, std::int32_t shorter_side) {
  CONVOY_TRY(detail::check_resizable("the image", image));
  CONVOY_TRY(detail::check_resizable("the output", output));
  const std::int64_t shorter = std::min(image.height, image.width);
  const Extents resized{image.height * shorter_side / shorter, image.width * shorter_side / shorter};
  CONVOY_TRY(detail::check_resizable("the image with that shorter_side", resized));
  const auto offset = [](std::int64_t slack) {  // torchvision rounds a border down, and a cut to even.
    const double half = static_cast<double>(slack) / 2;
    return static_cast<std::int32_t>(slack > 0 ? half : std::nearbyint(half));
  };
  return Placement{{offset(output.height - resized.height), offset(output.width - resized.width),
                    static_cast<std::int32_t>(resized.height), static_cast<std::int32_t>(resized.width)},
                   static_cast<float>(shorter_side) / static_cast<float>(shorter)};
}

}  // namespace convoy
