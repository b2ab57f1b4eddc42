// Crop-mirror-normalize by its definition: which pixel an output reads, and what becomes of it. Every kernel, on either
// processor, gets its addresses and constants from here, so all of them give the same bits.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/core/normalize.hpp"

namespace convoy::detail {

/// An image's window in the output's coordinates. It is safe to make from any descriptor: one that makes no sense has
/// no pixel inside.
struct Crop {
  const char* begin;  ///< The image's bytes.
  const char* end;
  std::int64_t origin;  ///< From `begin` to the first pixel that is inside.
  std::int64_t pitch;
  int step;  ///< Bytes to the next column: negative if mirrored.
  int height, width;
  int first_row, end_row, first_column, end_column;  ///< The part that is inside the image.

  CONVOY_HOST_DEVICE Crop(const Image& image, OutOfBounds policy, int channels, int element_bytes)
      : begin(static_cast<const char*>(image.data)) {
    const int pixel_bytes = channels * element_bytes;
    const Plane plane = pixels_of(image, pixel_bytes);
    const bool readable = plane.is_readable(element_bytes);
    pitch = plane.pitch;
    const Window window = effective_window(image, policy);
    height = window.height;
    width = window.width;

    const std::int64_t right = std::int64_t{window.left} + width;
    const std::int64_t leftmost = image.mirror ? right - image.width : -std::int64_t{window.left};
    first_row = clamp_to(-std::int64_t{window.top}, 0, height);
    end_row = readable ? clamp_to(std::int64_t{image.height} - window.top, 0, height) : first_row;
    first_column = clamp_to(leftmost, 0, width);
    end_column = readable ? clamp_to(leftmost + image.width, 0, width) : first_column;

    const std::int64_t column = image.mirror ? right - 1 - first_column : std::int64_t{window.left} + first_column;
    step = image.mirror ? -pixel_bytes : pixel_bytes;
    origin = readable ? (std::int64_t{window.top} + first_row) * pitch + column * pixel_bytes : 0;
    end = readable ? begin + plane.bytes() : begin;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE bool is_inside(int row, int column) const {
    return row >= first_row && row < end_row && column >= first_column && column < end_column;
  }

  /// For an output that is inside.
  [[nodiscard]] CONVOY_HOST_DEVICE const char* pixel(int row, int column) const {
    return begin + (origin + (row - first_row) * pitch + std::int64_t{column - first_column} * step);
  }
};

CONVOY_HOST_DEVICE inline float load_sample(const char* address, PixelType type) {
  switch (type) {
    case PixelType::uint8: return load_element<std::uint8_t>(address, 0);
    case PixelType::uint16: return load_element<std::uint16_t>(address, 0);
    case PixelType::fp16: return to_float(load_element<Half>(address, 0));
    default: return load_element<float>(address, 0);
  }
}

/// One channel of the output, in steps of the output's scale.
struct ChannelRule {
  float multiplier;  ///< 0 for a channel that pads the output, whose offset is then its fill.
  float offset;
  float fill;
  int source;  ///< Bytes into the pixel.

  [[nodiscard]] CONVOY_HOST_DEVICE float operator()(float sample) const { return fmaf(sample, multiplier, offset); }
};

/// How many of the output's channels come from the image.
inline std::int64_t taken_channels(const NormalizeDesc& how, int image_channels) {
  return how.order.empty() ? image_channels : static_cast<std::int64_t>(how.order.size());
}

/// Rounds its constants as DALI's GPU kernels do. `channel` may be one that pads the output.
inline ChannelRule rule_of(const NormalizeDesc& how, int image_channels, PixelType type, float output_scale,
                           std::int64_t channel) {
  const auto c = static_cast<std::size_t>(channel);
  const auto of = [&](const std::vector<float>& values) { return double{values[values.size() == 1 ? 0 : c]}; };
  if (channel >= taken_channels(how, image_channels)) {
    const float fill = c > 0 && c < how.fill.size() ? how.fill[c] / output_scale : 0;
    return {0, fill, fill, 0};
  }
  const auto fill = static_cast<float>(of(how.fill));
  const int source = (how.order.empty() ? static_cast<int>(c) : how.order[c]) * size_of(type);
  ChannelRule rule{0, how.shift / output_scale, fill / output_scale, source};
  if (how.scale != 0) {
    rule.multiplier = static_cast<float>(how.scale / of(how.stddev) / output_scale);
    rule.offset = -static_cast<float>(of(how.mean) - how.shift * (of(how.stddev) / how.scale)) * rule.multiplier;
  }
  if (how.fill_is_pixel) rule.fill = rule(fill);
  return rule;
}

/// The extents of an image's output in a ragged batch. A target's extent of 0 keeps the window's.
CONVOY_HOST_DEVICE inline Window ragged_extents(const Image& image, OutOfBounds policy, Interpolation filter) {
  const Window window = effective_window(image, policy);
  if (filter == Interpolation::none) return window;
  const auto corner = [](std::int64_t first, int extent, int kept) {
    return clamp_to(extent < 0 ? 0 : first + (extent == 0 ? kept : extent), 0, INT32_MAX);
  };
  const Window& to = image.target;
  return {0, 0, corner(to.top, to.height, window.height), corner(to.left, to.width, window.width)};
}

/// One call's arguments.
struct Preprocessing {
  ImageBatch batch;
  const NormalizeDesc& how;
  TensorDesc y;  ///< If it is ragged, its storage.
  void* data;
  bool is_ragged;

  Preprocessing(const ImageBatch& images, const NormalizeDesc& normalize, const TensorDesc& output, void* address)
      : batch(images), how(normalize), y(output), data(address), is_ragged(false) {}

  Preprocessing(const ImageBatch& images, const NormalizeDesc& normalize, const RaggedDesc& output, void* address)
      : batch(images), how(normalize), y(output.storage), data(address), is_ragged(true) {}

  [[nodiscard]] std::int64_t stored_channels() const { return round_up(y.shape.c(), y.lanes); }

  [[nodiscard]] ChannelRule rule(std::int64_t channel) const {
    return rule_of(how, batch.channels, batch.type, y.quantization.scale, channel);
  }

  /// The extents of image n's output. The descriptors are on the host.
  [[nodiscard]] Window extents(std::int64_t n) const {
    if (is_ragged) return ragged_extents(batch.images[n], how.out_of_bounds, how.interpolation);
    return {0, 0, static_cast<int>(y.shape.h()), static_cast<int>(y.shape.w())};
  }

  /// Takes values in steps, as the rules give them.
  [[nodiscard]] OutputAccessor output() const {
    OutputAccessor accessor(y, data);
    accessor.quantization.scale = 1;
    return accessor;
  }
};

/// Where one output of a ragged batch lies, after `pixels_before` of the others.
CONVOY_HOST_DEVICE inline OutputAccessor ragged_output(OutputAccessor storage, bool is_nhwc,
                                                       std::int64_t stored_channels, std::int64_t pixels_before,
                                                       int height, int width) {
  const int lane_bits = storage.addressing.lane_bits;
  const std::int64_t column = is_nhwc ? stored_channels : std::int64_t{1} << lane_bits;
  storage.addressing = {0, is_nhwc ? 1 : column * width * height, column * width, column, lane_bits};
  storage.data = static_cast<char*>(storage.data) + pixels_before * stored_channels * size_of(storage.type);
  return storage;
}

}  // namespace convoy::detail
