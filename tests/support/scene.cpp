#include "tests/support/scene.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "convoy/api/cpu_preprocess.hpp"
#include "convoy/convoy.hpp"

namespace convoy::test {
namespace {

double draw_sample(Random& random, PixelType type, unsigned char* bytes) {
  if (type == PixelType::uint16) {
    const auto value = static_cast<std::uint16_t>(random());
    std::memcpy(bytes, &value, sizeof(value));
    return value;
  }
  const DataType real = type == PixelType::fp16 ? DataType::fp16 : DataType::fp32;
  const DataType stored = type == PixelType::uint8 ? DataType::uint8 : real;
  const double value = round_to(stored, static_cast<double>(uniform(random, 0, 25500)) / 100);
  encode(stored, value, bytes);
  return value;
}

struct Span {
  std::int64_t first, count;
};

Span span_of(std::int64_t first, std::int64_t extent, std::int64_t size, OutOfBounds policy) {
  std::int64_t end = extent == 0 ? size : first + extent;
  if (policy == OutOfBounds::trim) {
    first = std::max<std::int64_t>(first, 0);
    end = std::min(end, size);
  }
  return {first, std::max<std::int64_t>(end - first, 0)};
}

template <class Desc>
Status run(Machine& machine, const ImageBatch& images, const Desc& y, void* data, const Normalize& how) {
#if defined(CONVOY_DEV_HAS_CUDA)
  if (machine.stream() != nullptr) {
    return machine.captured([&] { return crop_mirror_normalize(images, y, data, how, machine.stream()); });
  }
#endif
  CpuContext context;
  return machine.captured([&] { return crop_mirror_normalize(images, y, data, how, context); });
}

}  // namespace

Image& Scene::add(int height, int width, Window window, bool mirror, int gap, int offset) {
  const std::int64_t bytes = size_of(type_);
  const std::int64_t pitch = (std::int64_t{width} * channels_ + gap) * bytes;
  Array& samples = samples_.emplace_back(Index{1, height, width, channels_});
  if (samples.values.empty()) return images_.emplace_back(Image{nullptr, height, width, 0, window, mirror});

  Bytes content(static_cast<std::size_t>(height * pitch + (offset - gap) * bytes), GuardedBytes::kPoison);
  for_each_index(samples.extents, [&](const Index& at) {
    samples[at] =
        draw_sample(random_, type_, content.data() + at[1] * pitch + (offset + at[2] * channels_ + at[3]) * bytes);
  });
  unsigned char* const memory = memory_.emplace_back(machine_->allocate(content.size())).get();
  machine_->copy(memory, content.data(), content.size());
  return images_.emplace_back(Image{memory + offset * bytes, height, width, gap == 0 ? 0 : pitch, window, mirror});
}

void Scene::add_nonsense() {
  const std::vector<Window> windows{{INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX},
                                    {INT32_MIN, INT32_MIN, INT32_MAX, INT32_MAX},
                                    {INT32_MIN, 0, 0, 0},
                                    {0, INT32_MAX, 8, INT32_MAX},
                                    {0, 0, -5, -5},
                                    {9, 0, 8, 8},
                                    {0, -8, 8, 8}};
  for (const Window& window : windows) {
    for (const bool mirror : {false, true}) add(9, 9, window, mirror);
  }
  add(9, 9).row_pitch = 1;
  add(9, 9).row_pitch = -27;
  add(9, 9).data = nullptr;
  add(9, 9, {0, 0, 8, 8}).height = -9;
  add(9, 9, {0, 0, 8, 8}).width = -9;
}

ImageBatch Scene::on_host() const {
  return ImageBatch::on_host(images_.data(), static_cast<std::int64_t>(images_.size()), channels_, type_);
}

ImageBatch Scene::on_device() {
  const std::size_t bytes = images_.size() * sizeof(Image);
  if (!descriptors_) descriptors_ = machine_->allocate(bytes);
  machine_->copy(descriptors_.get(), images_.data(), bytes);
  return ImageBatch::on_device(reinterpret_cast<const Image*>(descriptors_.get()), on_host().count, channels_, type_);
}

double Scene::sample(std::size_t image, std::int64_t row, std::int64_t column, std::int64_t channel) const {
  return samples_[image][{0, row, column, channel}];
}

Array Scene::expected(std::size_t image, const Normalize& normalize, std::int64_t channels) const {
  const NormalizeDesc& how = normalize.desc();
  const Image& from = images_[image];
  const Span rows = span_of(from.window.top, from.window.height, from.height, how.out_of_bounds);
  const Span columns = span_of(from.window.left, from.window.width, from.width, how.out_of_bounds);
  const std::size_t taken = how.order.empty() ? static_cast<std::size_t>(channels_) : how.order.size();
  Array result({1, channels, rows.count, columns.count});
  for_each_index(result.extents, [&](const Index& at) {
    const auto c = static_cast<std::size_t>(at[1]);
    const auto of = [&](const std::vector<float>& list) { return double{list.size() > 1 ? list.at(c) : list[0]}; };
    const std::int64_t row = rows.first + at[2];
    const std::int64_t column = columns.first + (from.mirror ? columns.count - 1 - at[3] : at[3]);
    if (c >= taken) {
      result[at] = how.fill.size() > taken ? of(how.fill) : 0;
    } else if (row < 0 || row >= from.height || column < 0 || column >= from.width) {
      result[at] = of(how.fill);
    } else {
      const double value = sample(image, row, column, how.order.empty() ? at[1] : how.order[c]);
      result[at] = how.scale * (value - of(how.mean)) / of(how.stddev) + how.shift;
    }
  });
  return result;
}

Array Scene::expected(const Normalize& normalize, std::int64_t channels) const {
  Array all = expected(0, normalize, channels);
  for (std::size_t image = 1; image < images_.size(); ++image, ++all.extents[0]) {
    const Array next = expected(image, normalize, channels);
    all.values.insert(all.values.end(), next.values.begin(), next.values.end());
  }
  return all;
}

Status preprocess(Machine& machine, const ImageBatch& images, const TensorDesc& y, void* data, const Normalize& how) {
  return run(machine, images, y, data, how);
}

Status preprocess(Machine& machine, const ImageBatch& images, const RaggedDesc& y, void* data, const Normalize& how) {
  return run(machine, images, y, data, how);
}

::testing::AssertionResult is_rounded(const Array& stored, const Array& real, const Storage& storage) {
  if (stored.extents != real.extents) return ::testing::AssertionFailure() << "the extents differ";
  const float scale = storage.quantization.scale;
  const std::int32_t zero_point = storage.quantization.zero_point;
  for (std::size_t i = 0; i < real.values.size(); ++i) {
    const double slack = 0x1p-21 * (4 + std::abs(real.values[i]));
    const double least = round_to(storage.type, (real.values[i] - slack) / scale + zero_point);
    const double most = round_to(storage.type, (real.values[i] + slack) / scale + zero_point);
    if (stored.values[i] >= least && stored.values[i] <= most) continue;
    return ::testing::AssertionFailure() << "element " << i << " of " << ::testing::PrintToString(real.extents)
                                         << " is " << stored.values[i] << " and not " << least;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace convoy::test
