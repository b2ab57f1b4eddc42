#include <random>

#include "bench/gpu/images.hpp"
#include "bench/gpu/indexing.cuh"
#include "bench/gpu/replay.hpp"

namespace convoy::bench {
namespace {

constexpr std::size_t kAllocationAlignment = 256;

__host__ __device__ float mean_of(std::int64_t channel) { return 120 - 5 * static_cast<float>(channel % 4); }
__host__ __device__ float stddev_of(std::int64_t channel) { return 57 + static_cast<float>(channel % 4); }

__global__ void reference_kernel(const Image* images, std::int64_t channels, Array y, float scale, float* expected) {
  for (std::int64_t i = first_item(); i < y.count(); i += item_step()) {
    const auto [n, c, h, w] = y.coordinates(i);
    const Image& image = images[n];
    const std::int64_t column = image.window.left + (image.mirror ? y.extents.w - 1 - w : w);
    const auto* const pixel =
        static_cast<const std::uint8_t*>(image.data) + ((image.window.top + h) * image.width + column) * channels;
    expected[i] = c < channels ? (pixel[c] - mean_of(c)) / stddev_of(c) / scale : 0;
  }
}

__global__ void values_kernel(Array array, float factor, float* values) {
  for (std::int64_t i = first_item(); i < array.count(); i += item_step())
    values[i] = factor * array[array.coordinates(i)];
}

}  // namespace

Images::Images(const ImageLayer& layer, int sets) : layer_(layer) {
  std::vector<float> mean, stddev;
  for (std::int64_t c = 0; c < layer.channels; ++c) {
    mean.push_back(mean_of(c));
    stddev.push_back(stddev_of(c));
  }
  normalize_ = Normalize{}.mean(mean).stddev(stddev).out_of_bounds(OutOfBounds::pad);

  std::mt19937 random(1);
  const auto draw = [&](std::int64_t least, std::int64_t most) {
    return static_cast<int>(std::uniform_int_distribution<std::int64_t>(least, most)(random));
  };
  std::vector<Image> images(static_cast<std::size_t>(layer.output.n()));
  const auto bytes_of = [&](const Image& image) {
    return detail::round_up(static_cast<std::size_t>(layer.channels * image.height * image.width),
                            kAllocationAlignment);
  };
  std::size_t set_bytes = 0;
  for (Image& image : images) {
    image.height = draw(layer.min_h, layer.max_h);
    image.width = draw(layer.min_w, layer.max_w);
    image.window = {draw(0, image.height - layer.output.h()), draw(0, image.width - layer.output.w()),
                    static_cast<int>(layer.output.h()), static_cast<int>(layer.output.w())};
    image.mirror = std::bernoulli_distribution(layer.mirror_share)(random);
    set_bytes += bytes_of(image);
  }

  pixels_ = allocate(set_bytes * static_cast<std::size_t>(sets));
  char* next = pixels_.get();
  for (int set = 0; set < sets; ++set) {
    fill_random(next, DataType::uint8, set_bytes, 1);
    for (const Image& image : images) {
      descriptors_.emplace_back(image).data = next;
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
  reference_kernel<<<blocks_for(y.shape.elements()), kThreads, 0, stream()>>>(
      on_device(0).images, layer_.channels, {y, nullptr}, y.quantization.scale, values.data());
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
