// The kernels read NHWC in aligned chunks of channels. Any other tensor is repacked into the workspace in each run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/common/operands/repack.cuh"
#include "convoy/gpu/grouped/box.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

template <class T>
class CONVOY_LOCAL Input {
 public:
  Input(const TensorDesc& given, const Device& device)
      : multiprocessors_(device.multiprocessors),
        is_repacked_(!is_readable(given)),
        read_(is_repacked_ ? padded_nhwc(given, kChunkChannels) : given) {}

  [[nodiscard]] std::size_t scratch_bytes() const {
    return is_repacked_ ? round_up(read_.span_bytes(), std::size_t{256}) : 0;
  }

  [[nodiscard]] double repack_seconds(const Device& device) const {
    constexpr double kShareOfBandwidth = 0.7;
    const double bytes = 2 * static_cast<double>(scratch_bytes());
    return is_repacked_ ? kLaunchSeconds + bytes / (kShareOfBandwidth * device.bytes_per_second) : 0;
  }

  Status load(const Device& device) const { return is_repacked_ ? repack_.load(device) : Status{}; }

  /// TMA pads with zeros alone, and cannot repeat an element.
  [[nodiscard]] bool can_be_mapped(const Device& device, const Axes& axes) const {
    bool can =
        device.has_wgmma && axes.rows.is_dense() && axes.columns.is_dense() && read_.quantization.zero_point == 0;
    for (const int axis : {0, 2, 3}) {
      can = can && (read_.shape[axis] == 1 || (read_.strides[axis] > 0 && read_.strides[axis] < (1LL << 38)));
    }
    return can;
  }

  /// A mapped box is a chunk wider than its slab. If the slabs, which start at first_channel(slab), cut a pixel into
  /// equal windows, that chunk falls outside the window and is not fetched.
  template <class FirstChannel>
  void fit_windows(const BoxShape& box, int slabs, FirstChannel first_channel) {
    bool are_even = chunks() % box.chunks == 0;
    for (int slab = 0; slab < slabs && are_even; ++slab) {
      are_even = first_channel(slab) % (box.chunks * kChunkChannels) == 0;
    }
    if (are_even) window_chunks_ = box.chunks;
  }

  /// Queues the repacking, if there is any.
  Status prepare(Source& source, const BoxShape& box, const TensorDesc& given, const void* data, void* scratch,
                 Stream stream) const {
    if (is_repacked_) {
      CONVOY_TRY(repack_.launch({given, data, padded_nhwc(given, kChunkChannels), scratch}, multiprocessors_, stream));
    }
    constexpr std::int64_t kBytes = sizeof(T);
    const Addressing at = addressing_of(read_);
    source = {{},
              Divisor(window_chunks_),
              static_cast<const char*>(is_repacked_ ? scratch : data),
              at.outer * kBytes,
              at.row * kBytes,
              at.column * kBytes,
              chunks(),
              static_cast<std::uint8_t>(given.quantization.zero_point) * 0x01010101U};
    return box.is_mapped ? map(source, box) : Status{};
  }

 private:
  static constexpr int kChunkChannels = kChunkBytes / sizeof(T);

  static bool is_readable(const TensorDesc& a) {
    const Addressing at = addressing_of(a);
    return a.lanes == 1 && at.channel == 1 && a.alignment >= kChunkBytes &&
           (a.shape.c() | at.outer | at.row | at.column) % kChunkChannels == 0;
  }

  [[nodiscard]] int chunks() const { return static_cast<int>(read_.shape.c() / kChunkChannels); }

  Status map(Source& source, const BoxShape& box) const {
    const auto extent = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
    const auto stride = [&](std::int64_t bytes) { return extent(std::max<std::int64_t>(bytes, kChunkBytes)); };
    const auto side = [](int value) { return static_cast<cuuint32_t>(value); };
    const std::int64_t window = std::int64_t{window_chunks_} * kChunkBytes;
    const Shape2d& shape = read_.shape;
    const MappedArray<5> words{source.data,
                               4,
                               false,
                               {extent(window / 4), extent(chunks() / window_chunks_), extent(shape.w()),
                                extent(shape.h()), extent(shape.n())},
                               {stride(window), stride(source.column), stride(source.row), stride(source.image)},
                               false,
                               CU_TENSOR_MAP_L2_PROMOTION_L2_128B};
    return map_boxes<5>(source.map, words,
                        {side(box.pitches.pixel / 4), 1, side(box.columns), side(box.rows), side(box.planes)});
  }

  int multiprocessors_;
  bool is_repacked_;
  TensorDesc read_;
  int window_chunks_ = chunks();
  Repack<T> repack_;
};

}  // namespace convoy::detail::CONVOY_GPU::grouped
