#include <cmath>
#include <random>
#include <set>

#include "bench/gpu/images.hpp"
#include "bench/gpu/indexing.cuh"
#include "bench/gpu/replay.hpp"
#include "convoy/core/placement.hpp"
#include "convoy/core/resize.hpp"

namespace convoy::bench {
namespace {

constexpr std::size_t kAllocationAlignment = 256;
constexpr float kBorder = 114;

__host__ __device__ float mean_of(std::int64_t channel) { return 120 - 5 * static_cast<float>(channel % 4); }
__host__ __device__ float stddev_of(std::int64_t channel) { return 57 + static_cast<float>(channel % 4); }

__global__ void reference_kernel(const Image* images, std::int64_t channels, Array y, float scale, float* expected) {
  for (std::int64_t i = first_item(); i < y.count(); i += item_step()) {
    [[maybe_unused]] const auto [n, c, h, w, d] = y.coordinates(i);
    const Image& image = images[n];
    const std::int64_t column = image.window.left + (image.mirror ? y.extents.w - 1 - w : w);
    const auto* const pixel =
        static_cast<const std::uint8_t*>(image.data) + ((image.window.top + h) * image.width + column) * channels;
    expected[i] = c < channels ? (pixel[c] - mean_of(c)) / stddev_of(c) / scale : 0;
  }
}

/// This follows the library's definition of resizing, which the tests hold against OpenCV and Pillow.
__global__ void resized_kernel(const Image* images, detail::ResizeRule rule, Array y, float scale, float* expected) {
  for (std::int64_t i = first_item(); i < y.count(); i += item_step()) {
    const Coordinates at = y.coordinates(i);
    const auto image =
        detail::Resize::of(images[at.n], rule, static_cast<int>(y.extents.h), static_cast<int>(y.extents.w));
    const auto row = static_cast<int>(at.h);
    const auto column = static_cast<int>(at.w);
    float pixel = kBorder;
    if (at.c < 3 && image.axes[0].has(row) && image.axes[1].has(column)) {
      const int source = static_cast<int>(rule.is_nv12 ? at.c : 2 - at.c);
      pixel = image.filter<std::uint8_t>(rule, image.axes[0].taps(rule, row), image.axes[1].taps(rule, column), source);
    }
    expected[i] = at.c < 3 ? (pixel - mean_of(at.c)) / stddev_of(at.c) / scale : 0;
  }
}

__global__ void values_kernel(Array array, float factor, float* values) {
  for (std::int64_t i = first_item(); i < array.count(); i += item_step())
    values[i] = factor * array[array.coordinates(i)];
}

}  // namespace

Normalize ImageLayer::normalize() const {
  std::vector<float> mean, stddev;
  for (std::int64_t c = 0; c < channels; ++c) {
    mean.push_back(mean_of(c));
    stddev.push_back(stddev_of(c));
  }
  Normalize plain = Normalize{}.mean(mean).stddev(stddev).out_of_bounds(OutOfBounds::pad);
  if (filter == Interpolation::none) return plain;
  return (is_nv12 ? plain.from_nv12(YuvMatrix::bt709) : plain.order({2, 1, 0})).resize(filter).border({kBorder});
}

std::vector<Image> ImageLayer::draw() const {
  std::mt19937 random(1);
  const auto whole = [&](std::int64_t least, std::int64_t most) {
    return static_cast<int>(std::uniform_int_distribution<std::int64_t>(least, most)(random));
  };
  const auto real = [&](double least, double most) { return std::uniform_real_distribution(least, most)(random); };
  std::vector<Image> images(static_cast<std::size_t>(output.n()));
  for (Image& image : images) {
    image.height = whole(min_h, max_h);
    image.width = whole(min_w, max_w);
    auto height = static_cast<int>(is_letterboxed ? image.height : output.h());
    auto width = static_cast<int>(is_letterboxed ? image.width : output.w());
    if (is_letterboxed) image.target = letterbox({height, width}, {output.h(), output.w()})->target;
    for (bool fits = is_letterboxed || filter == Interpolation::none; !fits;) {
      const double side = std::sqrt(real(0.08, 1) * image.height * image.width);
      const double stretch = std::pow(4.0 / 3, real(-0.5, 0.5));
      height = static_cast<int>(std::ceil(side / stretch));
      width = static_cast<int>(std::ceil(side * stretch));
      fits = height <= image.height && width <= image.width;
    }
    image.window = {whole(0, image.height - height), whole(0, image.width - width), height, width};
    image.mirror = std::bernoulli_distribution(mirror_share)(random);
  }
  return images;
}

std::size_t ImageLayer::window_bytes() const {
  if (filter == Interpolation::none) return static_cast<std::size_t>(output.n() * output.h() * output.w() * channels);
  const detail::ResizeRule rule(normalize().desc(), ImageBatch{});
  std::size_t bytes = 0;
  for (const Image& image : draw()) {
    const Window to = detail::effective_target(image, static_cast<int>(output.h()), static_cast<int>(output.w()));
    const detail::ResizeAxis down(rule, image.height, to.height, {image.window.top, image.window.height},
                                  {0, to.height}, false);
    std::set<int> rows, chroma_rows;
    for (int row = 0; row < to.height; ++row) {
      const detail::Taps taps = down.taps(rule, row);
      for (int tap = 0; tap < taps.count; ++tap) {
        rows.insert(taps.first + tap);
        chroma_rows.insert((taps.first + tap) / 2);
      }
    }
    bytes +=
        static_cast<std::size_t>(image.window.width) * (is_nv12 ? rows.size() + chroma_rows.size() : 3 * rows.size());
  }
  return bytes;
}

Images::Images(const ImageLayer& layer, int sets) : layer_(layer), normalize_(layer.normalize()) {
  const std::vector<Image> images = layer.draw();
  const auto bytes_of = [&](const Image& image) {  // An NV12 image leaves half of its room unused.
    return detail::round_up(static_cast<std::size_t>(layer.channels * image.height * image.width),
                            kAllocationAlignment);
  };
  std::size_t set_bytes = 0;
  for (const Image& image : images) set_bytes += bytes_of(image);

  pixels_ = allocate(set_bytes * static_cast<std::size_t>(sets));
  char* next = pixels_.get();
  for (int set = 0; set < sets; ++set) {
    fill_random(next, DataType::uint8, set_bytes, 1);
    for (const Image& image : images) {
      descriptors_.emplace_back(image).data = next;
      if (layer.is_nv12) descriptors_.back().chroma = next + std::int64_t{image.height} * image.width;
      next += bytes_of(image);
    }
  }
  const std::size_t descriptor_bytes = descriptors_.size() * sizeof(Image);
  device_descriptors_ = allocate(descriptor_bytes);
  check(cudaMemcpyAsync(device_descriptors_.get(), descriptors_.data(), descriptor_bytes, cudaMemcpyHostToDevice,
                        stream()));
}

ImageBatch Images::on_host(int set) const {
  const std::int64_t count = layer_.output.n();
  return ImageBatch::on_host(descriptors_.data() + set * count, count, static_cast<int>(layer_.channels));
}

ImageBatch Images::on_device(int set) const {
  const ImageBatch batch = on_host(set);
  return ImageBatch::on_device(reinterpret_cast<const Image*>(device_descriptors_.get()) + set * batch.count,
                               batch.count, batch.channels);
}

TensorDesc Images::output(DataType type, Layout layout) const {
  TensorDesc y(type, layout, layer_.output);
  if (is_integer(type)) y.quantization.scale = 0.02F;
  return y;
}

Expected Images::expected(const TensorDesc& y) const {
  Expected values(y.shape);
  const unsigned blocks = blocks_for(y.shape.elements());
  const ImageBatch batch = on_device(0);
  if (layer_.filter == Interpolation::none) {
    reference_kernel<<<blocks, kThreads, 0, stream()>>>(batch.images, layer_.channels, {y, nullptr},
                                                        y.quantization.scale, values.data());
  } else {
    resized_kernel<<<blocks, kThreads, 0, stream()>>>(batch.images, {normalize_.desc(), batch}, {y, nullptr},
                                                      y.quantization.scale, values.data());
  }
  check(cudaGetLastError());
  return values;
}

Buffers::Buffers(std::size_t bytes, int sets)
    : pitch_(detail::round_up(bytes, kAllocationAlignment)),
      sets_(sets),
      memory_(allocate(pitch_ * static_cast<std::size_t>(sets))) {
  check(cudaMemsetAsync(memory_.get(), 0xff, pitch_ * static_cast<std::size_t>(sets), stream()));
}

void Buffers::check_against(const Expected& expected, const ArrayDesc& desc) const {
  double tolerance = desc.type == DataType::fp32 ? 1e-6 : 0;
  if (size_of(desc.type) == 2) tolerance = desc.type == DataType::fp16 ? 1e-3 : 8e-3;
  const double error = expected.worst_error(desc, memory_.get(), sets_, pitch_);
  if (error > tolerance) throw std::runtime_error(detail::text("the result is WRONG: its error is ", error));
}

Expected values_of(const ArrayDesc& desc, const void* data, float factor) {
  Expected values(desc.shape);
  values_kernel<<<blocks_for(desc.shape.elements()), kThreads, 0, stream()>>>({desc, data}, factor, values.data());
  check(cudaGetLastError());
  return values;
}

}  // namespace convoy::bench
