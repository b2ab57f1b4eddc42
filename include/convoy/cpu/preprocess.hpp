// Crop-mirror-normalize on the CPU. A task is a band of rows, done one channel of a row at a time while the row is in
// the cache. Bytes go through a table of their 256 results.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "convoy/core/crop.hpp"
#include "convoy/core/threads.hpp"

namespace convoy::detail::cpu {

/// `Bits` is an unsigned integer as large as an element of the output.
template <class Bits>
class ChannelWriter {
 public:
  ChannelWriter(const Preprocessing& job, std::int64_t channel)
      : rule_(job.rule(channel)),
        y_(job.output()),
        type_(job.batch.type),
        pads_(channel >= taken_channels(job.how, job.batch.channels)),
        fill_(encode(rule_.fill)) {
    if (pads_ || type_ != PixelType::uint8) return;
    for (std::size_t byte = 0; byte < table_.size(); ++byte) table_[byte] = encode(rule_(static_cast<float>(byte)));
  }

  /// Writes this channel of a row, whose elements lie `stride` apart.
  void write(const Crop& crop, int row, void* output, std::int64_t stride) const {
    const bool reads = !pads_ && crop.is_inside(row, crop.first_column);
    const int first = reads ? crop.first_column : 0;
    const int end = reads ? crop.end_column : 0;
    for (int x = 0; x < first; ++x) store_element(output, x * stride, fill_);
    for (int x = end; x < crop.width; ++x) store_element(output, x * stride, fill_);
    if (!reads) return;
    const char* const samples = crop.pixel(row, first) + rule_.source;
    const std::int64_t step = crop.step;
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

/// Rows of one image, and where that image's output lies.
struct Band {
  Crop crop;
  OutputAccessor y;
  int first_row, end_row;
};

inline std::vector<Band> bands_of(const Preprocessing& job) {
  constexpr int kBandPixels = 1 << 14;
  std::vector<Band> bands;
  std::int64_t pixels_before = 0;
  for (std::int64_t n = 0; n < job.batch.count; ++n) {
    const Crop crop(job.batch.images[n], job.how.out_of_bounds, job.batch.channels, size_of(job.batch.type));
    if (crop.width == 0) continue;
    OutputAccessor y = job.output();
    if (job.is_ragged) {
      y = ragged_output(y, job.y.layout == NHWC, job.stored_channels(), pixels_before, crop.height, crop.width);
    } else {
      y.data = static_cast<char*>(y.data) + n * y.addressing.outer * size_of(y.type);
    }
    pixels_before += std::int64_t{crop.height} * crop.width;
    for (int row = 0; row < crop.height; row = bands.back().end_row) {
      bands.push_back({crop, y, row, row + std::min(ceil_div(kBandPixels, crop.width), crop.height - row)});
    }
  }
  return bands;
}

template <class Bits>
void preprocess_into(const Preprocessing& job, const Threads& threads) {
  std::vector<ChannelWriter<Bits>> writers;
  writers.reserve(static_cast<std::size_t>(job.stored_channels()));
  for (std::int64_t c = 0; c < job.stored_channels(); ++c) writers.emplace_back(job, c);
  const std::vector<Band> bands = bands_of(job);
  threads.for_each(static_cast<std::int64_t>(bands.size()), [&](std::int64_t task) {
    const auto& [crop, y, first_row, end_row] = bands[static_cast<std::size_t>(task)];
    for (int row = first_row; row < end_row; ++row) {
      for (std::size_t c = 0; c < writers.size(); ++c) {
        const std::int64_t first = y.addressing.offset({0, static_cast<std::int64_t>(c), row, 0});
        writers[c].write(crop, row, static_cast<Bits*>(y.data) + first, y.addressing.column);
      }
    }
  });
}

inline void preprocess(const Preprocessing& job, const Threads& threads) {
  if (job.y.empty()) return;
  switch (size_of(job.y.type)) {
    case 1: return preprocess_into<std::uint8_t>(job, threads);
    case 2: return preprocess_into<std::uint16_t>(job, threads);
    default: return preprocess_into<std::uint32_t>(job, threads);
  }
}

}  // namespace convoy::detail::cpu
