// Images as a decoder or a camera leaves them: interleaved pixels in rows, each image with its own size and window.
#pragma once

#include <cmath>
#include <cstdint>

#include "convoy/core/config.hpp"
#include "convoy/core/status.hpp"

namespace convoy {

enum class PixelType : std::uint8_t { uint8, uint16, fp16, fp32 };

CONVOY_HOST_DEVICE constexpr int size_of(PixelType type) {
  if (type == PixelType::uint8) return 1;
  return type == PixelType::fp32 ? 4 : 2;
}

constexpr const char* to_string(PixelType type) {
  switch (type) {
    case PixelType::uint8: return "uint8";
    case PixelType::uint16: return "uint16";
    case PixelType::fp16: return "fp16";
    case PixelType::fp32: return "fp32";
  }
  return "an unknown type";
}

/// A rectangle in an image's pixels. An extent of 0 runs to the image's edge, so Window{} is the whole image.
struct Window {
  std::int32_t top = 0, left = 0;
  std::int32_t height = 0, width = 0;
};

inline std::string to_string(const Window& window) {
  return detail::text(window.height, "x", window.width, " at row ", window.top, ", column ", window.left);
}

/// Plain values, so an array of them can be copied to the GPU or written by a kernel.
struct Image {
  const void* data = nullptr;
  std::int32_t height = 0, width = 0;
  std::int64_t row_pitch = 0;  ///< In bytes. 0 means that the rows are packed.
  Window window = {};
  bool mirror = false;  ///< Left to right, inside the window.

  /// Under Normalize::resize(), the rectangle of the output that the window fills. Window{} is the whole output. What
  /// lies beyond the output is cut off, and the rest of the output holds the border.
  Window target = {};

  /// Under Normalize::from_nv12(), the plane of U and V. Its pitch is in bytes, and 0 means that of the Y plane.
  const void* chroma = nullptr;
  std::int64_t chroma_pitch = 0;
};

/// What becomes of a window that leaves its image.
enum class OutOfBounds : std::uint8_t {
  error,  ///< The call is refused.
  pad,    ///< The part outside holds the fill values.
  trim,   ///< The window shrinks to the part inside.
};

/// Images of one pixel format. It points to the caller's descriptors.
struct ImageBatch {
  const Image* images = nullptr;
  std::int64_t count = 0;
  int channels = 3;
  PixelType type = PixelType::uint8;
  bool descriptors_on_device = false;

  /// The descriptors are checked and copied during the call. The pixels lie wherever the call runs.
  static ImageBatch on_host(const Image* images, std::int64_t count, int channels, PixelType type = PixelType::uint8) {
    return {images, count, channels, type, false};
  }

  /// The kernel reads the descriptors, so each replay of a graph can take new frames and windows.
  static ImageBatch on_device(const Image* images, std::int64_t count, int channels,
                              PixelType type = PixelType::uint8) {
    return {images, count, channels, type, true};
  }
};

enum class AnchorRounding : std::uint8_t {
  nearest,  ///< Halves go away from zero. DALI's "round".
  truncate,
};

/// A window by its relative position, as DALI gives it: 0 is the top or left, 0.5 the centre, 1 the bottom or right.
struct RelativeCrop {
  std::int32_t height = 0, width = 0;  ///< 0 or less leaves that axis whole.
  float y = 0.5F, x = 0.5F;
  AnchorRounding rounding = AnchorRounding::nearest;
};

namespace detail {

/// The longest side of a window that is resized, and of its target.
inline constexpr std::int32_t kMostResized = 1 << 24;

CONVOY_HOST_DEVICE constexpr std::int32_t clamp_to(std::int64_t value, std::int32_t least, std::int32_t most) {
  if (value < least) return least;
  return value > most ? most : static_cast<std::int32_t>(value);
}

/// Gives one axis of a window its extent, and trims it if the policy says so.
CONVOY_HOST_DEVICE constexpr void settle_axis(std::int32_t& first, std::int32_t& extent, std::int32_t size, bool trim) {
  size = clamp_to(size, 0, INT32_MAX);
  if (extent <= 0) extent = extent == 0 ? clamp_to(std::int64_t{size} - first, 0, INT32_MAX) : 0;
  if (!trim) return;
  const std::int32_t end = clamp_to(std::int64_t{first} + extent, 0, size);
  first = clamp_to(first, 0, size);
  extent = end - first;
}

CONVOY_HOST_DEVICE constexpr Window effective_target(const Image& image, int output_height, int output_width) {
  Window target = image.target;
  settle_axis(target.top, target.height, output_height, false);
  settle_axis(target.left, target.width, output_width, false);
  return target;
}

/// The memory of an image, or of one of NV12's two planes.
struct Plane {
  const char* data;
  std::int64_t pitch, row_bytes;
  int rows;

  [[nodiscard]] CONVOY_HOST_DEVICE bool is_readable(int sample_bytes) const {
    const bool is_aligned = ((reinterpret_cast<std::uintptr_t>(data) | pitch) & (sample_bytes - 1)) == 0;
    return data != nullptr && is_aligned && rows > 0 && row_bytes > 0 && pitch >= row_bytes;
  }

  /// From the first pixel to the end of the last, if it is readable.
  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t bytes() const { return (rows - 1) * pitch + row_bytes; }
};

CONVOY_HOST_DEVICE inline Plane pixels_of(const Image& image, int pixel_bytes) {
  const std::int64_t row_bytes = std::int64_t{image.width} * pixel_bytes;
  return {static_cast<const char*>(image.data), image.row_pitch != 0 ? image.row_pitch : row_bytes, row_bytes,
          image.height};
}

/// A pair of U and V serves two rows and two columns, or what is left of them at an odd edge.
CONVOY_HOST_DEVICE inline Plane chroma_of(const Image& image) {
  const std::int64_t row_bytes = std::int64_t{image.width} + (image.width & 1);
  const std::int64_t pitch = image.chroma_pitch != 0 ? image.chroma_pitch : image.row_pitch;
  return {static_cast<const char*>(image.chroma), pitch != 0 ? pitch : row_bytes, row_bytes,
          image.height - image.height / 2};
}

}  // namespace detail

/// The window that is read. Unless it is resized, its extents are those of the image's output. An extent of 0 is empty.
CONVOY_HOST_DEVICE constexpr Window effective_window(const Image& image, OutOfBounds policy) {
  Window window = image.window;
  detail::settle_axis(window.top, window.height, image.height, policy == OutOfBounds::trim);
  detail::settle_axis(window.left, window.width, image.width, policy == OutOfBounds::trim);
  return window;
}

/// The window that DALI would take from an image of this size.
inline Result<Window> window_of(const RelativeCrop& crop, std::int32_t image_height, std::int32_t image_width) {
  if (!(crop.y >= 0 && crop.y <= 1 && crop.x >= 0 && crop.x <= 1)) {  // NOLINT(readability-simplify-boolean-expr): NaN
    return detail::invalid("the crop's position is y ", crop.y, ", x ", crop.x, "; both must lie between 0 and 1");
  }
  if (image_height < 0 || image_width < 0) {
    return detail::invalid("the image is ", image_height, "x", image_width, "; neither extent may be negative");
  }
  const auto anchor = [&](float position, std::int32_t slack) {
    const double exact = static_cast<double>(position) * slack;
    return static_cast<std::int32_t>(crop.rounding == AnchorRounding::nearest ? std::round(exact) : exact);
  };
  const std::int32_t height = crop.height > 0 ? crop.height : image_height;
  const std::int32_t width = crop.width > 0 ? crop.width : image_width;
  return Window{anchor(crop.y, image_height - height), anchor(crop.x, image_width - width), height, width};
}

}  // namespace convoy
