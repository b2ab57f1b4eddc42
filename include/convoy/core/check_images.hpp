// Refuses a crop-mirror-normalize that is invalid, with the number of the image or channel at fault.
#pragma once

#include <algorithm>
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
  if (how.is_nv12 && (image_channels != 3 || type != PixelType::uint8)) {
    return invalid("the batch has ", image_channels, " channels of ", type, "; give an NV12 batch 3 of uint8");
  }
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
  CONVOY_TRY(how.fill_is_pixel ? check_length("border", how.fill, 1)
                               : check_length("fill", how.fill, output.shape.c()));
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

/// The memory that a call writes, which no image may share.
struct Written {
  const ArrayDesc& y;
  const void* data;
  std::size_t bytes = y.span_bytes();
};

/// A message calls the plane "image 3" or "the chroma of image 3", with `part` as the words before "image".
inline Status check_plane(const Plane& plane, const char* part, std::int64_t index, PixelType type, const Written& to) {
  const void* const data = plane.data;
  if (data == nullptr) return invalid(part, "image ", index, " is a null pointer; pass its address");
  if (plane.pitch < plane.row_bytes || saturating_mul(plane.pitch, plane.rows) >= kTooLarge) {
    return invalid(part, "image ", index, " has a row pitch of ", plane.pitch, "; give it in bytes, at least the ",
                   plane.row_bytes, " of a row, and keep the image under 2^60 bytes");
  }
  if (!plane.is_readable(size_of(type))) {
    return invalid("image ", index, " is at ", data, " with a row pitch of ", plane.pitch, "; align both to the ",
                   size_of(type), " bytes of its ", type, " samples");
  }
  const auto start = reinterpret_cast<std::uintptr_t>(data);
  const auto y_start = reinterpret_cast<std::uintptr_t>(to.data);
  if (start >= y_start + to.bytes || y_start >= start + static_cast<std::uintptr_t>(plane.bytes())) return {};
  const TensorDesc bytes(DataType::uint8, NCHW, {1, 1, plane.rows, plane.row_bytes}, Strides2d{0, 0, plane.pitch, 1});
  if (!overlap(to.y, to.data, bytes, data)) return {};
  return invalid("y at ", to.data, " overlaps ", part, "image ", index, " at ", data, "; give it memory of its own");
}

/// Checks that an image's window and its target suit an output of these extents.
inline Status check_target(const Image& image, std::int64_t index, const NormalizeDesc& how, const Window& output) {
  const Window& asked = image.target;
  const bool resizes = how.interpolation != Interpolation::none;
  if (!resizes && (asked.top | asked.left | asked.height | asked.width) != 0) {
    return invalid("image ", index, " has the target ", asked, " but no filter is named; choose one with resize()");
  }
  if (!how.resamples()) return {};
  const auto is_resizable = [&](const Window& r) {
    return (!resizes || std::min(r.height, r.width) >= 1) && std::max(r.height, r.width) <= kMostResized;
  };
  if (const Window window = effective_window(image, how.out_of_bounds); !is_resizable(window)) {
    return invalid("image ", index, " gives ", window.height, "x", window.width,
                   " pixels; give its window from 1 to 2^24 each way");
  }
  const Window to = effective_target(image, output.height, output.width);
  const bool shows = to.top < output.height && to.left < output.width && to.top > -to.height && to.left > -to.width;
  if (!resizes || (is_resizable(to) && shows)) return {};
  return invalid("image ", index, " has the target ", asked, " in an output of ", output.height, "x", output.width,
                 "; give it from 1 to 2^24 pixels each way, and some of them inside the output");
}

inline Status check_image(const ImageBatch& batch, std::int64_t index, const NormalizeDesc& how, const Window& output,
                          const Written& written) {
  const Image& image = batch.images[index];
  const Window& asked = image.window;
  if (image.height < 0 || image.width < 0 || asked.height < 0 || asked.width < 0) {
    return invalid("image ", index, " is ", image.height, "x", image.width, " with window ", asked,
                   "; no extent may be negative");
  }
  const Window window = effective_window(image, OutOfBounds::pad);
  if (how.out_of_bounds == OutOfBounds::error &&
      (window.top < 0 || window.left < 0 || window.height > image.height - window.top ||
       window.width > image.width - window.left)) {
    return invalid("image ", index, " is ", image.height, "x", image.width, " and its window, ", window,
                   ", is out of bounds; move the window, or choose OutOfBounds::pad or trim");
  }
  CONVOY_TRY(check_target(image, index, how, output));
  if (image.height == 0 || image.width == 0) return {};
  if (how.is_nv12) {
    CONVOY_TRY(check_plane(chroma_of(image), "the chroma of ", index, batch.type, written));
  } else if (image.chroma != nullptr) {
    return invalid("image ", index, " has chroma at ", image.chroma, "; name its colours with from_nv12()");
  }
  const int pixel_bytes = how.is_nv12 ? 1 : batch.channels * size_of(batch.type);
  return check_plane(pixels_of(image, pixel_bytes), "", index, batch.type, written);
}

inline Status check_is_2d(const char* name, const AnyShape& shape) {
  return shape.rank() == 2 ? Status{} : invalid(name, " has extents ", shape, "; images need {n, c, h, w}");
}

/// For images that make up the dense tensor called `name`, of extents `shape`.
inline Status check_dense_batch(const ImageBatch& batch, const NormalizeDesc& how, const char* name,
                                const AnyShape& shape, const Written& written) {
  CONVOY_TRY(check_is_2d(name, shape));
  CONVOY_TRY(check_batch(batch, how.out_of_bounds));
  if (batch.count != shape.n() || shape.h() > INT32_MAX || shape.w() > INT32_MAX) {
    return invalid(name, " has extents ", shape, " but the batch has ", batch.count,
                   " images; give it {images, channels, height, width}");
  }
  const Window output{0, 0, static_cast<int>(shape.h()), static_cast<int>(shape.w())};
  for (std::int64_t i = 0; i < batch.count && !batch.descriptors_on_device; ++i) {
    CONVOY_TRY(check_image(batch, i, how, output, written));
    const Window window = effective_window(batch.images[i], how.out_of_bounds);
    if (how.interpolation == Interpolation::none && (window.height != output.height || window.width != output.width)) {
      return invalid("image ", i, " gives ", window.height, "x", window.width, " pixels but ", name, " has extents ",
                     shape, "; give its window that size, name a filter with resize(), or pass a Ragged output");
    }
  }
  return {};
}

inline Status check_preprocessing(const Preprocessing& job) {
  const ImageBatch& batch = job.batch;
  CONVOY_TRY(check_output("y", job.y));
  if (is_fp8(job.y.type))
    return unsupported("y is ", job.y.type, "; make it fp16, and let the first prologue quantise it");
  if (job.y.type == DataType::int32) return unsupported("y is int32; make it fp32, fp16, bf16, int8 or uint8");
  CONVOY_TRY(check_normalize(job.how, batch.channels, batch.type, "y", job.y));
  CONVOY_TRY(check_address("y", job.y, job.data));
  const Written written{job.y, job.data};
  if (!job.is_ragged) return check_dense_batch(batch, job.how, "y", job.y.shape, written);

  CONVOY_TRY(check_batch(batch, job.how.out_of_bounds));
  std::int64_t pixels = 0;
  for (std::int64_t i = 0; i < batch.count && !batch.descriptors_on_device; ++i) {
    const Window output = job.extents(i);
    CONVOY_TRY(check_image(batch, i, job.how, output, written));
    pixels = saturating_add(pixels, std::int64_t{output.height} * output.width);
  }
  if (pixels <= job.y.shape.w()) return {};
  return invalid("y has room for ", job.y.shape.w(), " pixels; give it the ", pixels, " of all outputs together");
}

/// Asking the driver about every image of a batch would take longer than the kernel, so a release build asks about the
/// first one alone.
inline Status check_images_reachable(const ImageBatch& batch, const Backend& backend, int ordinal) {
  if (batch.descriptors_on_device) return backend.check_reachable("the array of descriptors", batch.images, ordinal);
  for (std::int64_t i = 0; i < batch.count; ++i) {
    const Image& image = batch.images[i];
    if (image.height == 0 || image.width == 0) continue;
    CONVOY_TRY(backend.check_reachable(text("image ", i).c_str(), image.data, ordinal));
    if (image.chroma != nullptr) {
      CONVOY_TRY(backend.check_reachable(text("the chroma of image ", i).c_str(), image.chroma, ordinal));
    }
#if defined(NDEBUG)
    break;
#endif
  }
  return {};
}

}  // namespace convoy::detail
