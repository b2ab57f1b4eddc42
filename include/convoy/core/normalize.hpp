// What crop-mirror-normalize does to each pixel, and the output for windows of different sizes.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "convoy/core/descriptor.hpp"
#include "convoy/core/image.hpp"

namespace convoy {

/// A network does best with the filter that it was trained with, so the filters bear the names of their libraries.
enum class Interpolation : std::uint8_t {
  none,             ///< Windows are not resized.
  nearest,          ///< The pixel under the output's centre: Pillow's NEAREST and PyTorch's "nearest-exact".
  opencv_bilinear,  ///< cv::resize's INTER_LINEAR, which is not antialiased.
  pillow_bilinear,  ///< Pillow's BILINEAR, which is antialiased, like torchvision's default.
  pillow_bicubic,   ///< Pillow's BICUBIC, which is antialiased.
};

enum class YuvMatrix : std::uint8_t { bt601, bt709 };

enum class YuvRange : std::uint8_t {
  limited,  ///< Y runs from 16 to 235, as in most video.
  full,     ///< Y runs from 0 to 255, as in JPEG.
};

struct NormalizeDesc {
  std::vector<int> order;  ///< Empty keeps all channels as they are.
  std::vector<float> mean{0}, stddev{1}, fill{0};
  float scale = 1, shift = 0;
  OutOfBounds out_of_bounds = OutOfBounds::error;
  bool fill_is_pixel = false;  ///< The fill values come from border(), and are normalised like any pixel.
  Interpolation interpolation = Interpolation::none;
  bool is_nv12 = false;
  YuvMatrix yuv_matrix = YuvMatrix::bt601;
  YuvRange yuv_range = YuvRange::limited;

  /// Whether an output is anything but one stored pixel, normalised.
  [[nodiscard]] bool resamples() const { return interpolation != Interpolation::none || is_nv12; }
};

/// out = scale * (in - mean[c]) / stddev[c] + shift. Each method returns a changed copy. A list holds one value for all
/// channels or one for each, and c counts the output's channels, after order().
class Normalize {
 public:
  /// The images are NV12, with Y in Image::data and U and V in Image::chroma. They count as three channels: R, G and B.
  [[nodiscard]] Normalize from_nv12(YuvMatrix matrix, YuvRange range = YuvRange::limited) const {
    return with(&NormalizeDesc::is_nv12, true)
        .with(&NormalizeDesc::yuv_matrix, matrix)
        .with(&NormalizeDesc::yuv_range, range);
  }

  /// Resizes each image's window to its Image::target, which by default is the whole output.
  [[nodiscard]] Normalize resize(Interpolation filter) const { return with(&NormalizeDesc::interpolation, filter); }

  /// Output channel c is the image's channel order[c]: {2, 1, 0} makes RGB of BGR, and of BGRx.
  [[nodiscard]] Normalize order(std::vector<int> channels) const {
    return with(&NormalizeDesc::order, std::move(channels));
  }

  /// In the image's units: 0 to 255 for bytes.
  [[nodiscard]] Normalize mean(std::vector<float> values) const {
    return with(&NormalizeDesc::mean, std::move(values));
  }
  [[nodiscard]] Normalize stddev(std::vector<float> values) const {
    return with(&NormalizeDesc::stddev, std::move(values));
  }

  [[nodiscard]] Normalize scale(float value) const { return with(&NormalizeDesc::scale, value); }
  [[nodiscard]] Normalize shift(float value) const { return with(&NormalizeDesc::shift, value); }

  [[nodiscard]] Normalize out_of_bounds(OutOfBounds policy) const {
    return with(&NormalizeDesc::out_of_bounds, policy);
  }

  /// The colour of the outputs that no pixel covers, in the image's units: a letterbox's grey is border({114}). It
  /// takes the place of fill().
  [[nodiscard]] Normalize border(std::vector<float> values) const {
    return fill(std::move(values)).with(&NormalizeDesc::fill_is_pixel, true);
  }

  /// Stored outside the image as they are, without normalising. Channels that pad the output hold 0, unless the list
  /// has a value for those too.
  [[nodiscard]] Normalize fill(std::vector<float> values) const {
    return with(&NormalizeDesc::fill, std::move(values)).with(&NormalizeDesc::fill_is_pixel, false);
  }

  [[nodiscard]] const NormalizeDesc& desc() const { return desc_; }

 private:
  template <class Field>
  [[nodiscard]] Normalize with(Field NormalizeDesc::* field, Field value) const {
    Normalize changed = *this;
    changed.desc_.*field = std::move(value);
    return changed;
  }

  NormalizeDesc desc_;
};

/// Room for outputs of different sizes. Each is a packed tensor {1, channels, height, width} with the extents of its
/// effective_window(), and starts where the one before ends. A resized one reaches to its target's far corner.
struct RaggedDesc {
  TensorDesc storage;  ///< All the room, as one row of pixels.

  RaggedDesc(DataType type, Layout layout, std::int64_t channels, std::int64_t pixels)
      : storage(type, layout, {1, channels, 1, pixels}) {
    storage.alignment = size_of(type);
  }
};

/// The typed view of a RaggedDesc.
template <class T, Layout Order>
class Ragged {
 public:
  /// `pixels` is the room for all outputs together.
  Ragged(T* data, std::int64_t channels, std::int64_t pixels)
      : data_(data), desc_(data_type_of<T>, Order, channels, pixels) {}

  [[nodiscard]] Ragged quantized(float scale, std::int32_t zero_point = 0) const {
    static_assert(std::is_integral_v<T>, "convoy: only an integer tensor has a scale and a zero point");
    Ragged view = *this;
    view.desc_.storage.quantization = {scale, zero_point};
    return view;
  }

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] const RaggedDesc& desc() const { return desc_; }

 private:
  T* data_;
  RaggedDesc desc_;
};

}  // namespace convoy
