// Refuses a crop-mirror-normalize that is invalid, with the number of the image or channel at fault.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "convoy/core/backend.hpp"
#include "convoy/core/conversion.hpp"
#include "convoy/core/crop.hpp"

namespace convoy::detail {

inline Status check_pixel_format(int channels) {
  if (channels >= 1 && channels <= (1 << 24)) return {};
  return invalid("the images have ", channels, " channels; give the number in each pixel, from 1 to 2^24");
}

/// `name` is that of the tensor that takes the result.
inline Status check_normalize(const NormalizeDesc& how, int image_channels, PixelType type, const char* name,
                              const TensorDesc& output) {
  CONVOY_TRY(check_pixel_format(image_channels));
  for (std::size_t c = 0; c < how.order.size(); ++c) {
    if (how.order[c] < 0 || how.order[c] >= image_channels) {
      return invalid("order takes channel ", how.order[c], " for channel ", c, "; the images have channels 0 to ",
                     image_channels - 1);
    }
  }
  const std::int64_t taken = taken_channels(how, image_channels);
  if (output.shape.c() < taken) {
    return invalid(name, " has ", output.shape.c(), " channels but ", taken,
                   " are taken from the images; give it as many, or choose fewer with order()");
  }
  const auto check_length = [&](const char* list, const std::vector<float>& values, std::int64_t other_length) {
    const auto length = static_cast<std::int64_t>(values.size());
    if (length == 1 || length == taken || length == other_length) return Status{};
    return invalid(list, " has ", length, " values; give one, or one for each of the ", taken, " channels");
  };
  CONVOY_TRY(check_length("mean", how.mean, 1));
  CONVOY_TRY(check_length("stddev", how.stddev, 1));
  CONVOY_TRY(check_length("fill", how.fill, output.shape.c()));
  if (!is_finite(how.scale) || !is_finite(how.shift)) {
    return invalid("scale is ", how.scale, " and shift is ", how.shift, "; both must be finite");
  }
  for (std::int64_t c = 0; c < taken; ++c) {
    const float mean = how.mean[how.mean.size() == 1 ? 0 : static_cast<std::size_t>(c)];
    const float stddev = how.stddev[how.stddev.size() == 1 ? 0 : static_cast<std::size_t>(c)];
    if (stddev == 0 || !is_finite(stddev)) {
      return invalid("stddev of channel ", c, " is ", stddev, "; it divides, so it must be finite and not zero");
    }
    const ChannelRule rule = rule_of(how, image_channels, type, output.quantization.scale, c);
    if (!is_finite(rule.multiplier) || !is_finite(rule.offset)) {
      return invalid("channel ", c, " has mean ", mean, " and stddev ", stddev,
                     ", which give no finite FP32 result; use values in the image's units");
    }
  }
  return {};
}

/// What can be said of a batch without reading its descriptors.
inline Status check_batch(const ImageBatch& batch, OutOfBounds policy) {
  if (batch.count < 0) return invalid("the batch has ", batch.count, " images; that may not be negative");
  if (batch.count > 0 && (batch.images == nullptr || alignment_of(batch.images) < int{alignof(Image)})) {
    return invalid("the batch's descriptors are at ", batch.images, "; pass the address of an array of Image");
  }
  if (!batch.descriptors_on_device || policy != OutOfBounds::error) return {};
  return invalid(
      "out_of_bounds is error, but descriptors in device memory cannot be checked before the launch; "
      "choose OutOfBounds::pad or trim, or pass the descriptors on the host");
}

/// The descriptor itself, and that the image is clear of the output.
inline Status check_image(const ImageBatch& batch, std::int64_t index, OutOfBounds policy, const ArrayDesc& y,
                          const void* y_data, std::size_t y_bytes) {
  const Image& image = batch.images[index];
  const Window& asked = image.window;
  if (image.height < 0 || image.width < 0 || asked.height < 0 || asked.width < 0) {
    return invalid("image ", index, " is ", image.height, "x", image.width, " with window ", asked,
                   "; no extent may be negative");
  }
  const Window window = effective_window(image, OutOfBounds::pad);
  if (policy == OutOfBounds::error && (window.top < 0 || window.left < 0 || window.height > image.height - window.top ||
                                       window.width > image.width - window.left)) {
    return invalid("image ", index, " is ", image.height, "x", image.width, " and its window, ", window,
                   ", is out of bounds; move the window, or choose OutOfBounds::pad or trim");
  }
  if (image.height == 0 || image.width == 0) return {};

  if (image.data == nullptr) return invalid("image ", index, " is a null pointer; pass its address");
  const int element = size_of(batch.type);
  const std::int64_t row_bytes = std::int64_t{image.width} * batch.channels * element;
  const std::int64_t pitch = image.row_pitch != 0 ? image.row_pitch : row_bytes;
  if (pitch < row_bytes || saturating_mul(pitch, image.height) >= kTooLarge) {
    return invalid("image ", index, " has a row pitch of ", pitch, "; give it in bytes, at least the ", row_bytes,
                   " of a row, and keep the image under 2^60 bytes");
  }
  const auto start = reinterpret_cast<std::uintptr_t>(image.data);
  if (alignment_of(start | static_cast<std::uint64_t>(pitch)) < element) {
    return invalid("image ", index, " is at ", image.data, " with a row pitch of ", pitch, "; align both to the ",
                   element, " bytes of its ", batch.type, " samples");
  }
  const auto y_start = reinterpret_cast<std::uintptr_t>(y_data);
  if (start >= y_start + y_bytes || y_start >= start + static_cast<std::uintptr_t>(pitch * image.height)) return {};
  const TensorDesc bytes(DataType::uint8, NCHW, {1, 1, image.height, row_bytes}, Strides2d{0, 0, pitch, 1});
  if (!overlap(y, y_data, bytes, image.data)) return {};
  return invalid("y at ", y_data, " overlaps image ", index, " at ", image.data, "; give it memory of its own");
}

/// For windows that make up the dense tensor called `name`, of extents `shape`. The call writes y.
inline Status check_dense_batch(const ImageBatch& batch, OutOfBounds policy, const char* name, const Shape2d& shape,
                                const ArrayDesc& y, const void* y_data) {
  CONVOY_TRY(check_batch(batch, policy));
  if (batch.count != shape.n() || shape.h() > INT32_MAX || shape.w() > INT32_MAX) {
    return invalid(name, " has extents ", shape, " but the batch has ", batch.count,
                   " images; give it {images, channels, window height, window width}");
  }
  const std::size_t y_bytes = y.span_bytes();
  for (std::int64_t i = 0; i < batch.count && !batch.descriptors_on_device; ++i) {
    CONVOY_TRY(check_image(batch, i, policy, y, y_data, y_bytes));
    const Window window = effective_window(batch.images[i], policy);
    if (window.height != shape.h() || window.width != shape.w()) {
      return invalid("image ", i, " gives ", window.height, "x", window.width, " pixels but ", name, " has extents ",
                     shape, "; give its window that height and width (only a Ragged output takes different sizes)");
    }
  }
  return {};
}

inline Status check_preprocessing(const Preprocessing& job) {
  const ImageBatch& batch = job.batch;
  const OutOfBounds policy = job.how.out_of_bounds;
  CONVOY_TRY(check_output("y", job.y));
  if (job.y.type == DataType::int32) return unsupported("y is int32; make it fp32, fp16, bf16, int8 or uint8");
  CONVOY_TRY(check_normalize(job.how, batch.channels, batch.type, "y", job.y));
  CONVOY_TRY(check_address("y", job.y, job.data));
  if (!job.is_ragged) return check_dense_batch(batch, policy, "y", job.y.shape, job.y, job.data);

  CONVOY_TRY(check_batch(batch, policy));
  const std::size_t y_bytes = job.y.span_bytes();
  std::int64_t pixels = 0;
  for (std::int64_t i = 0; i < batch.count && !batch.descriptors_on_device; ++i) {
    CONVOY_TRY(check_image(batch, i, policy, job.y, job.data, y_bytes));
    const Window window = effective_window(batch.images[i], policy);
    pixels = saturating_add(pixels, std::int64_t{window.height} * window.width);
  }
  if (pixels <= job.y.shape.w()) return {};
  return invalid("y has room for ", job.y.shape.w(), " pixels; give it the ", pixels, " of all windows together");
}

/// Asking the driver about every image of a batch would take longer than the kernel, so a release build asks about the
/// first one alone.
inline Status check_images_reachable(const ImageBatch& batch, const Backend& backend, int ordinal) {
  if (batch.descriptors_on_device) return backend.check_reachable("the array of descriptors", batch.images, ordinal);
  for (std::int64_t i = 0; i < batch.count; ++i) {
    const Image& image = batch.images[i];
    if (image.height == 0 || image.width == 0) continue;
    CONVOY_TRY(backend.check_reachable(text("image ", i).c_str(), image.data, ordinal));
#if defined(NDEBUG)
    break;
#endif
  }
  return {};
}

}  // namespace convoy::detail
