// Crop-mirror-normalize on the CPU. A task is a band of rows, done one channel of a row at a time while the row is in
// the cache. Bytes go through a table of their 256 results.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "convoy/core/resize.hpp"
#include "convoy/core/threads.hpp"

namespace convoy::detail::cpu {

/// `Bits` is an unsigned integer as large as an element of the output.
template <class Bits>
class ChannelWriter {
 public:
  ChannelWriter(const Preprocessing& job, std::int64_t channel)
      : rule_(job.rule(channel)),
        y_(job.output()),
        type_(job.how.resamples() && job.batch.type != PixelType::uint8 ? PixelType::fp32 : job.batch.type),
        pads_(channel >= taken_channels(job.how, job.batch.channels)),
        fill_(encode(rule_.fill)) {
    if (pads_ || type_ != PixelType::uint8) return;
    for (std::size_t byte = 0; byte < table_.size(); ++byte) table_[byte] = encode(rule_(static_cast<float>(byte)));
  }

  [[nodiscard]] bool pads() const { return pads_; }
  [[nodiscard]] int source() const { return rule_.source; }

  /// Writes this channel of a row of `width` elements that lie `stride` apart. Those from `first` to `end` come from
  /// samples that lie `step` bytes apart, and the others hold the fill value.
  void write(void* output, int width, std::int64_t stride, int first, int end, const char* samples,
             std::int64_t step) const {
    for (int x = 0; x < first; ++x) store_element(output, x * stride, fill_);
    for (int x = end; x < width; ++x) store_element(output, x * stride, fill_);
    const auto each = [&](auto result) {
      for (int x = first; x < end; ++x) store_element(output, x * stride, result(samples + (x - first) * step));
    };
    if (type_ == PixelType::uint8) return each([&](const char* at) { return table_[static_cast<std::uint8_t>(*at)]; });
    each([&](const char* at) { return encode(rule_(load_sample(at, type_))); });
  }

 private:
  [[nodiscard]] Bits encode(float steps) const {
    std::array<char, 4> bytes{};
    store_real(bytes.data(), 0, y_.type, y_.quantization, steps);
    return load_element<Bits>(bytes.data(), 0);
  }

  ChannelRule rule_;
  OutputAccessor y_;
  PixelType type_;
  bool pads_;
  Bits fill_;
  std::array<Bits, 256> table_{};
};

/// Rows of one image's output, and where that output lies.
struct Band {
  const Image* image;
  OutputAccessor y;
  int height, width, first_row, end_row;

  template <class Bits>
  [[nodiscard]] Bits* row(std::size_t channel, int index) const {
    return static_cast<Bits*>(y.data) + y.addressing.offset({0, static_cast<std::int64_t>(channel), index, 0});
  }
};

template <class Job>
std::vector<Band> bands_of(const Job& job) {
  constexpr int kBandPixels = 1 << 14;
  std::vector<Band> bands;
  std::int64_t pixels_before = 0;
  for (std::int64_t n = 0; n < job.batch.count; ++n) {
    const Window size = job.extents(n);
    if (size.width == 0) continue;
    OutputAccessor y = job.output();
    if (job.is_ragged) {
      y = ragged_output(y, job.y.layout == NHWC, job.stored_channels(), pixels_before, size.height, size.width);
    } else {
      y.data = static_cast<char*>(y.data) + n * y.addressing.outer * size_of(y.type);
    }
    pixels_before += std::int64_t{size.height} * size.width;
    for (int row = 0; row < size.height; row = bands.back().end_row) {
      const int rows = std::min(ceil_div(kBandPixels, size.width), size.height - row);
      bands.push_back({job.batch.images + n, y, size.height, size.width, row, row + rows});
    }
  }
  return bands;
}

template <class Bits>
void crop_band(const Preprocessing& job, const Band& band, const std::vector<ChannelWriter<Bits>>& writers) {
  const Crop crop(*band.image, job.how.out_of_bounds, job.batch.channels, size_of(job.batch.type));
  for (int row = band.first_row; row < band.end_row; ++row) {
    for (std::size_t c = 0; c < writers.size(); ++c) {
      const bool reads = !writers[c].pads() && crop.is_inside(row, crop.first_column);
      writers[c].write(band.row<Bits>(c, row), band.width, band.y.addressing.column, reads ? crop.first_column : 0,
                       reads ? crop.end_column : 0,
                       reads ? crop.pixel(row, crop.first_column) + writers[c].source() : nullptr, crop.step);
    }
  }
}

/// Resizes one channel of an image a row at a time. It keeps the rows that it has filtered across while they are
/// needed.
template <class Sample>
class RowResizer {
 public:
  RowResizer(const Resize& image, const ResizeRule& rule) : image_(image), rule_(rule) {
    for (int x = image.axes[1].first; x < image.axes[1].end; ++x) {
      const Taps& taps = columns_.emplace_back(image.axes[1].taps(rule, x));
      taps.for_each([&](int /*tap*/, int weight) { weights_.push_back(weight); });
    }
    kept_.resize(static_cast<std::size_t>(std::min(image.axes[0].most_taps, image.axes[0].source)));
    result_.resize(columns_.size());
  }

  /// The samples of an output row from the first column that has any. `source` is as in Resize::sample().
  const Sample* row(int output_row, int source) {
    const Taps taps = image_.axes[0].taps(rule_, output_row);
    sums_.assign(columns_.size(), {});
    taps.for_each([&](int tap, int weight) {
      const Sample* const across = filtered(taps.first + tap, source);
      for (std::size_t x = 0; x < sums_.size(); ++x) sums_[x].add(across[x], weight);
    });
    std::transform(sums_.begin(), sums_.end(), result_.begin(), [&](auto sum) { return sum.result(taps.bits); });
    return result_.data();
  }

 private:
  struct Kept {
    int row = -1, source = 0;
    std::vector<Sample> samples;
  };

  const Sample* filtered(int row, int source) {
    Kept& kept = kept_[static_cast<std::size_t>(row) % kept_.size()];
    if (kept.row == row && kept.source == source) return kept.samples.data();
    kept.row = row;
    kept.source = source;
    kept.samples.resize(columns_.size());
    const int* weight = weights_.data();
    std::transform(columns_.begin(), columns_.end(), kept.samples.begin(), [&](const Taps& taps) {
      WeightedSum<Sample> sum;
      for (int i = 0; i < taps.count; ++i)
        sum.add(image_.sample<Sample>(rule_, row, taps.first + i, source), *weight++);
      return sum.result(taps.bits);
    });
    return kept.samples.data();
  }

  Resize image_;
  ResizeRule rule_;
  std::vector<Taps> columns_;
  std::vector<int> weights_;
  std::vector<Kept> kept_;
  std::vector<WeightedSum<Sample>> sums_;
  std::vector<Sample> result_;
};

template <class Sample, class Bits>
void resize_band(const Preprocessing& job, const Band& band, const std::vector<ChannelWriter<Bits>>& writers) {
  const ResizeRule rule(job.how, job.batch);
  const Resize image = Resize::of(*band.image, rule, band.height, band.width);
  RowResizer<Sample> resizer(image, rule);
  for (std::size_t c = 0; c < writers.size(); ++c) {
    for (int row = band.first_row; row < band.end_row; ++row) {
      const bool reads = !writers[c].pads() && image.axes[0].has(row);
      const void* const samples = reads ? resizer.row(row, writers[c].source()) : nullptr;
      writers[c].write(band.row<Bits>(c, row), band.width, band.y.addressing.column, reads ? image.axes[1].first : 0,
                       reads ? image.axes[1].end : 0, static_cast<const char*>(samples), sizeof(Sample));
    }
  }
}

template <class Bits>
void preprocess_into(const Preprocessing& job, const Threads& threads) {
  std::vector<ChannelWriter<Bits>> writers;
  writers.reserve(static_cast<std::size_t>(job.stored_channels()));
  for (std::int64_t c = 0; c < job.stored_channels(); ++c) writers.emplace_back(job, c);
  const std::vector<Band> bands = bands_of(job);
  threads.for_each(static_cast<std::int64_t>(bands.size()), [&](std::int64_t task) {
    const Band& band = bands[static_cast<std::size_t>(task)];
    if (!job.how.resamples()) return crop_band(job, band, writers);
    if (job.batch.type == PixelType::uint8) return resize_band<std::uint8_t>(job, band, writers);
    resize_band<float>(job, band, writers);
  });
}

/// This and bands_of() are templates so that only a file that preprocesses compiles them.
template <class Job>
void preprocess(const Job& job, const Threads& threads) {
  if (job.y.empty()) return;
  switch (size_of(job.y.type)) {
    case 1: return preprocess_into<std::uint8_t>(job, threads);
    case 2: return preprocess_into<std::uint16_t>(job, threads);
    default: return preprocess_into<std::uint32_t>(job, threads);
  }
}

}  // namespace convoy::detail::cpu
