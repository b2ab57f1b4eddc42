// The end of a dense filter gradient. The filter is small and its sums are long, so blocks share out the pixels. Each
// writes its part of the sums into the workspace in FP32, and a second kernel adds the parts in a fixed order. A block
// that has all the pixels writes the gradient itself.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/indexing/divisor.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

/// Through a shuffle, so that the compiler knows it to be uniform.
CONVOY_DEVICE int own_warp() { return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0); }

/// The sums of four neighbouring input channels, from `c` on, for filter `k` at one tap.
struct QuadPlace {
  int k, tap, c;
};

/// How the sums are split. A part is an array [k][tap][c], then the bias's sums, with c and those rounded up to quads.
class Split {
 public:
  /// `taken` bytes of the workspace are not for the parts.
  Split(const Request& request, std::size_t taken, int parts)
      : parts_(parts),
        floats_(floats_of(request.problem)),
        is_buffered_(parts > 1 || (is_scattered(request.problem) && parts_that_fit(request, taken) > 0)) {}

  static std::int64_t floats_of(const Problem& problem) {
    const Shape2d& w = problem.w.shape;
    return Shape2d{w.k(), round_up(w.c(), 4), w.r(), w.s()}.elements() +
           (problem.filter_gradient.bias ? round_up(w.k(), 4) : 0);
  }

  /// In the workspace that is left after `taken` bytes.
  static int parts_that_fit(const Request& request, std::size_t taken) {
    constexpr std::size_t kMostBytes = 48'000'000;
    const std::size_t limit = request.options.workspace_limit;
    const std::size_t bytes = std::min(limit - std::min(limit, taken), kMostBytes);
    return static_cast<int>(bytes / sizeof(float) / static_cast<std::size_t>(floats_of(request.problem)));
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int parts() const { return parts_; }
  [[nodiscard]] CONVOY_HOST_DEVICE bool is_buffered() const { return is_buffered_; }
  [[nodiscard]] CONVOY_HOST_DEVICE int floats() const { return static_cast<int>(floats_); }

  [[nodiscard]] std::size_t bytes() const {
    return is_buffered_ ? static_cast<std::size_t>(parts_ * floats_) * sizeof(float) : 0;
  }

  /// To write the parts, read them back and launch the kernel that does so.
  [[nodiscard]] double seconds(const Device& device) const {
    constexpr double kBytesPerClock = 7.5;  // For each multiprocessor, there and back.
    const double rate = kBytesPerClock * device.multiprocessors * device.clock_hz;
    return is_buffered_ ? kLaunchSeconds + static_cast<double>(bytes()) / rate : 0;
  }

 private:
  /// A tile would write single elements of such a gradient. The second kernel writes runs.
  static bool is_scattered(const Problem& problem) { return problem.w.strides.c() != 1; }

  int parts_;
  std::int64_t floats_;
  bool is_buffered_;
};

/// Where the sums go. dw holds T or float.
template <class T>
class SplitSums {
 public:
  SplitSums(const Problem& problem, const Arguments& args, const Split& split, void* buffer)
      : output_(problem, args),
        split_(split),
        buffer_(static_cast<float*>(buffer)),
        row_taps_(problem.w.shape.s()),
        filters_(static_cast<int>(problem.w.shape.k())),
        taps_(static_cast<int>(problem.w.shape.r() * problem.w.shape.s())),
        channels_(static_cast<int>(problem.w.shape.c())),
        tap_floats_(round_up(channels_, 4)),
        has_whole_quads_(has_whole_quads(problem.w)) {}

  [[nodiscard]] CONVOY_HOST_DEVICE const Split& split() const { return split_; }
  [[nodiscard]] CONVOY_HOST_DEVICE bool has_bias() const { return output_.dbias != nullptr; }

  /// One thread's share of a tile in shared memory: the same quad of `rows` filters that are `k_step` apart. The quad
  /// may lie past the last tap or channel.
  template <class Read>
  CONVOY_DEVICE void put(int part, QuadPlace at, int rows, int k_step, Read read_row) const {
    if (at.tap >= taps_ || at.c >= channels_) return;
    if (split_.is_buffered()) {
      float* const first = buffer_ + part * split_.floats() + index_of(at);
#pragma unroll 4
      for (int i = 0; i < rows; ++i) store_words(first + i * k_step * taps_ * tap_floats_, read_row(i));
      return;
    }
    store(at, rows, k_step, read_row);
  }

  CONVOY_DEVICE void put_bias(int part, int k, float sum) const {
    if (!split_.is_buffered()) return output_.store_bias(k, sum);
    buffer_[part * split_.floats() + index_of({filters_, 0, k})] = sum;
  }

  /// The bias counts as one more filter, with its sums for channels.
  [[nodiscard]] CONVOY_DEVICE const float* part_of(int part, const QuadPlace& at) const {
    return buffer_ + part * split_.floats() + index_of(at);
  }

  CONVOY_DEVICE void store_total(const QuadPlace& at, Words<4> sums) const {
    if (at.k < filters_) return store(at, 1, 0, [&](int) { return sums; });
#pragma unroll 1
    for (int k = at.c; k < min(at.c + 4, filters_); ++k, sums = shift_in(sums, 0.0F)) {
      output_.store_bias(k, __uint_as_float(sums[0]));
    }
  }

 private:
  static bool has_whole_quads(const FilterDesc& w) {
    const Addressing at = addressing_of(w);
    return at.channel == 1 && (w.shape.c() | at.outer | at.row | at.column) % 4 == 0 &&
           w.alignment >= 4 * size_of(w.type);
  }

  [[nodiscard]] CONVOY_DEVICE int index_of(const QuadPlace& at) const {
    return (at.k * taps_ + at.tap) * tap_floats_ + at.c;
  }

  template <class Read>
  CONVOY_DEVICE void store(const QuadPlace& at, int rows, int k_step, Read read_row) const {
    if constexpr (sizeof(T) == 2) {
      using Packer = std::conditional_t<std::is_same_v<T, Half>, PackFp16, PackBf16>;
      if (output_.filter.type != DataType::fp32) return store_as<T, Packer>(at, rows, k_step, read_row);
    }
    store_as<float, PackFp32>(at, rows, k_step, read_row);
  }

  template <class Out, class Packer, class Read>
  CONVOY_DEVICE void store_as(const QuadPlace& at, int rows, int k_step, Read read_row) const {
    const auto [r, s] = row_taps_.divide(at.tap);
    const Addressing& strides = output_.filter.addressing;
    Out* to = static_cast<Out*>(output_.dw) + output_.filter.origin + at.k * strides.outer + at.c * strides.channel +
              r * strides.row + s * strides.column;
    const auto finished = [&](int row, const float (&old)[4]) {
      const Words<4> sums = read_row(row);
      float values[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = output_.alpha * __uint_as_float(sums[i]) + old[i];
      return pack(Packer{}, values);
    };
    if (has_whole_quads_ && !output_.accumulates) {
#pragma unroll 4
      for (int row = 0; row < rows; ++row, to += k_step * strides.outer) store_words(to, finished(row, {}));
      return;
    }
#pragma unroll 1
    for (int row = 0; row < rows; ++row, to += k_step * strides.outer) {
      float old[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        old[i] = output_.accumulates && at.c + i < channels_ ? to_float(to[i * strides.channel]) : 0;
      }
      const Words<sizeof(Out)> packed = finished(row, old);
      if (has_whole_quads_) store_words(to, packed);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (!has_whole_quads_ && at.c + i < channels_) to[i * strides.channel] = element_of<Out>(packed, i);
      }
    }
  }

  GradientAccessor output_;
  Split split_;
  float* buffer_;
  Divisor row_taps_;
  int filters_, taps_, channels_, tap_floats_;
  bool has_whole_quads_;
};

/// Counts the quads of a part in the order in which dw holds them, then those of the bias.
class QuadOrder {
 public:
  QuadOrder(const Problem& problem, const Split& split)
      : layout_(problem.w.layout),
        filters_(static_cast<int>(problem.w.shape.k())),
        count_(split.floats() / 4),
        filter_quads_(count_ - (problem.filter_gradient.bias ? ceil_div(filters_, 4) : 0)) {
    const std::int64_t taps = problem.w.shape.r() * problem.w.shape.s();
    const std::int64_t quads = ceil_div(problem.w.shape.c(), 4);
    inner_ = Divisor(layout_ == KCRS ? taps : filters_);
    if (layout_ == KRSC) inner_ = Divisor(quads);
    middle_ = Divisor(layout_ == KRSC ? taps : quads);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int count() const { return count_; }

  CONVOY_DEVICE QuadPlace operator[](int index) const {
    if (index >= filter_quads_) return {filters_, 0, 4 * (index - filter_quads_)};
    const auto [rest, inner] = inner_.divide(index);
    const auto [outer, middle] = middle_.divide(rest);
    if (layout_ == FilterLayout::krsc) return {outer, middle, 4 * inner};
    return layout_ == FilterLayout::kcrs ? QuadPlace{outer, inner, 4 * middle} : QuadPlace{inner, outer, 4 * middle};
  }

 private:
  FilterLayout layout_;
  int filters_, count_, filter_quads_;
  Divisor inner_, middle_;
};

inline constexpr int kAddingThreads = 256;
inline constexpr int kPartsAtOnce = 8;  ///< Loads that a thread has in flight.

/// A warp has 2^quad_bits quads, and the lanes of one quad share out its parts.
template <class T>
__global__ void __launch_bounds__(kAddingThreads, 4)
    add_parts_kernel(const __grid_constant__ SplitSums<T> sums, const __grid_constant__ QuadOrder order,
                     int quad_bits) {
  const auto warp = static_cast<int>(first_item() / kWarpSize);
  const int lane = lane_index();
  const int index = (warp << quad_bits) + (lane & ((1 << quad_bits) - 1));
  const int share = lane >> quad_bits;
  const int shares = kWarpSize >> quad_bits;
  const QuadPlace at = order[min(index, order.count() - 1)];
  float total[4] = {};
  for (int first = share; first < sums.split().parts(); first += kPartsAtOnce * shares) {
    Words<4> parts[kPartsAtOnce];
#pragma unroll
    for (int i = 0; i < kPartsAtOnce; ++i) {
      const int part = first + i * shares;
      parts[i] = part < sums.split().parts() ? load_constant_words<4>(sums.part_of(part, at)) : Words<4>{};
    }
#pragma unroll
    for (int i = 0; i < 4 * kPartsAtOnce; ++i) total[i % 4] += __uint_as_float(parts[i / 4][i % 4]);
  }
  for (int apart = kWarpSize / 2; apart >= 1 << quad_bits; apart /= 2) {
#pragma unroll
    for (float& sum : total) sum += __shfl_xor_sync(kAllLanes, sum, apart);
  }
  if (share == 0 && index < order.count()) sums.store_total(at, pack(PackFp32{}, total));
}

template <class T>
class PartsAdder {
 public:
  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(const Problem& problem, const SplitSums<T>& sums, Stream stream) const {
    if (!sums.split().is_buffered()) return {};
    const QuadOrder order(problem, sums.split());
    int quad_bits = 5;
    while (quad_bits > 1 && (kWarpSize >> quad_bits) * kPartsAtOnce < sums.split().parts()) --quad_bits;
    const auto blocks = static_cast<unsigned>(ceil_div(order.count(), kAddingThreads / kWarpSize << quad_bits));
    return launch_kernel(kernel_, {dim3(blocks), kAddingThreads}, stream, sums, order, quad_bits);
  }

 private:
  decltype(&add_parts_kernel<T>) kernel_ = add_parts_kernel<T>;
};

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
