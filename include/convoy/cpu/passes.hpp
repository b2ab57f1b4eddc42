// The CPU's streaming passes. They move short lines of elements through a buffer of floats, with the vector routines of
// the tiles' epilogue.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "convoy/core/definition.hpp"
#include "convoy/core/passes.hpp"
#include "convoy/cpu/convert.hpp"
#include "convoy/cpu/gather.hpp"
#include "convoy/cpu/shares.hpp"
#include "convoy/cpu/vector/select.hpp"

namespace convoy::detail::cpu {

/// Up to kLength floats in each of kLines lines. The lines are pixels if the tensor's channels are adjacent, and
/// otherwise channels, so that a line is always a run of memory.
class FloatLines {
 public:
  static constexpr std::int64_t kLength = 128, kLines = 16;

  FloatLines(const Routines& routines, const TensorDesc& desc)
      : routines_(routines), along_channels_(has_adjacent_channels(desc)) {}

  static bool has_adjacent_channels(const TensorDesc& desc) { return channel_step(addressing_of(desc)) == 1; }

  [[nodiscard]] std::int64_t most_pixels() const { return along_channels_ ? kLines : kLength; }
  [[nodiscard]] std::int64_t most_channels() const { return along_channels_ ? kLength : kLines; }

  /// Reads the real values of some pixels of a row, for channels that are evenly spaced.
  Sums load(const InputAccessor& from, const Coordinates& at, std::int64_t pixels, std::int64_t channels) {
    const ByteFormat format = ByteFormat::of(from.type, from.quantization.zero_point);
    const Copy copy = towards_lines(from, at, pixels, channels, &format);
    const Sums sums{values_.data(), copy.lines, round_up(copy.count, 16), kLength, along_channels_};
    for (std::int64_t line = 0; line < sums.lines; ++line) std::fill_n(&values_[line * kLength], sums.length, 0.0F);
    if (from.type != DataType::int32) {
      routines_.add(from.type, copy, from.quantization.scale);
      return sums;
    }
    for (std::int64_t i = 0; i < pixels * channels; ++i) {
      const std::int64_t pixel = i / channels, c = i % channels;
      values_[along_channels_ ? pixel * kLength + c : c * kLength + pixel] =
          from.load({at.n, at.c + c, at.h, at.w + pixel});
    }
    return sums;
  }

  /// `to` has a floating-point type.
  void store(const OutputAccessor& to, const Coordinates& at, std::int64_t pixels, std::int64_t channels) {
    const Copy in = towards_lines(to, at, pixels, channels, nullptr);
    routines_.store(to.type, {address_of(to, at), in.from_line, in.from_step, in.to, kLength, 1, in.lines, in.count});
  }

 private:
  template <class Void>
  Copy towards_lines(const TensorAccessor<Void>& tensor, const Coordinates& at, std::int64_t pixels,
                     std::int64_t channels, const ByteFormat* format) {
    const std::int64_t column = tensor.addressing.column, channel = channel_step(tensor.addressing);
    const char* const from = address_of(tensor, at);
    return along_channels_ ? Copy{values_.data(), kLength, 1, from, column, channel, pixels, channels, format}
                           : Copy{values_.data(), kLength, 1, from, channel, column, channels, pixels, format};
  }

  alignas(kCacheLineBytes) std::array<float, kLength * kLines> values_;
  const Routines& routines_;
  bool along_channels_;
};

class CpuPasses final : public Passes {
 public:
  explicit CpuPasses(const Routines& routines) : routines_(routines) {}

  [[nodiscard]] double seconds(double passes, double bytes, const Device& device) const override {
    constexpr double kSecondsPerPass = 3e-7;
    return passes * kSecondsPerPass + bytes / device.bytes_per_second;
  }

  /// A kernel then finds what was staged in the last-level cache.
  [[nodiscard]] std::size_t largest_stage() const override { return std::size_t{8} << 20; }

  Status copy(const Conversion& job, const Queue& queue) const override {
    convert(job, *queue.threads);
    return {};
  }

  Status run(const InputPass& pass, const Queue& queue) const override {
    const TensorDesc& to = pass.arrays.to;
    if (is_fp8(to.type)) {
      const InputPassItems items(pass);
      for_each_task(*queue.threads, 50.0 * items.count(), items.count(), items);
      return {};
    }
    for_each_task(*queue.threads, static_cast<double>(to.shape.elements()), to.shape.n() * to.shape.h(),
                  [&](std::int64_t task) { write_row(pass, task / to.shape.h(), task % to.shape.h()); });
    return {};
  }

  Status run(const FilterFold& pass, const Queue& queue) const override {
    for_each_task(*queue.threads, 50.0 * pass.count(), pass.count(), pass);
    return {};
  }

  Status run(const StatisticsPass& pass, const Queue& queue) const override {
    const TensorDesc& desc = pass.desc;
    constexpr std::int64_t kCacheLineOfChannels = 32;
    const std::int64_t adjacent = desc.lanes > 1 ? desc.lanes : kCacheLineOfChannels;
    const std::int64_t width = FloatLines::has_adjacent_channels(desc) ? adjacent : 1;
    const std::int64_t blocks = ceil_div(desc.shape.c(), width);
    for_each_task(*queue.threads, static_cast<double>(desc.shape.elements()), desc.shape.n() * blocks,
                  [&](std::int64_t task) {
                    const std::int64_t first = task % blocks * width;
                    find_moments(pass, task / blocks, {first, std::min(first + width, desc.shape.c())});
                  });
    return {};
  }

 private:
  /// Writes x's own pixels where upsampling puts the first of their copies, and then repeats them within the result.
  CONVOY_CPU_OWN_FRAME void write_row(const InputPass& pass, std::int64_t n, std::int64_t row) const {
    const SpatialAxis& columns = pass.columns;
    const std::int64_t factor = columns.resampling.upsampling, left = columns.conv.pad_before;
    const std::int64_t channels = pass.arrays.to.shape.c(),
                       source_row = pass.rows.source(row - pass.rows.conv.pad_before);
    const InputAccessor from(pass.arrays.from, pass.arrays.source);
    const OutputAccessor to(pass.arrays.to, pass.arrays.destination);
    OutputAccessor own = to;
    own.data = address_of(to, {n, 0, row, left});
    own.addressing.column *= factor;

    if (pass.prologue.is_none()) {
      copy_pixels(own, {}, from, {n, 0, source_row, 0}, columns.inputs, channels);
    } else {
      apply_prologue(pass, own, {n, 0, source_row, 0});
    }
    InputAccessor firsts(pass.arrays.to, own.data);
    firsts.addressing = own.addressing;
    for (std::int64_t copy = 1; copy < factor; ++copy) {
      own.data = address_of(to, {n, 0, row, left + copy});
      copy_pixels(own, {}, firsts, {}, columns.inputs, channels);
    }
    const std::int64_t right = left + columns.upsampled();
    for (const Range padding : {Range{0, left}, Range{right, right + columns.conv.pad_after}}) {
      for (std::int64_t w = padding.begin; w < padding.end; ++w)
        copy_pixels(to, {n, 0, row, w}, firsts, {0, 0, 0, columns.source(w - left)}, 1, channels);
    }
  }

  /// `to` starts at the row's first pixel.
  void apply_prologue(const InputPass& pass, const OutputAccessor& to, const Coordinates& row) const {
    const BoundPrologue& prologue = pass.prologue;
    const InputAccessor from(pass.arrays.from, pass.arrays.source);
    const std::int64_t channels = pass.arrays.from.shape.c(), pixels = pass.columns.inputs;
    FloatLines lines(routines_, pass.arrays.from);
    alignas(kCacheLineBytes) std::array<float, FloatLines::kLength> scales{}, shifts{};
    const BoundActivation unbounded{};
    const Affine affine{scales.data(), shifts.data(), unbounded.lower, unbounded.upper, nullptr, false};
    for (std::int64_t c = 0, count = 0; c < channels; c += count) {
      count = channel_run(from.addressing, c, std::min(lines.most_channels(), channels - c));
      for (std::int64_t i = 0; i < count; ++i) {
        scales[i] = prologue.scale.value_or(row.n, c + i, 1);
        shifts[i] = prologue.shift.value_or(row.n, c + i, 0);
      }
      for (std::int64_t w = 0; w < pixels; w += lines.most_pixels()) {
        const std::int64_t own = std::min(lines.most_pixels(), pixels - w);
        const Sums sums = lines.load(from, {row.n, c, row.h, w}, own, count);
        routines_.affine(sums, affine);
        if (prologue.activation.kind != Activation::identity) routines_.activate(sums, prologue.activation);
        lines.store(to, {0, c, 0, w}, own, count);
      }
    }
  }

  /// Each channel's origin is its first value.
  CONVOY_CPU_OWN_FRAME void find_moments(const StatisticsPass& pass, std::int64_t n, Range channels) const {
    const AnyShape& shape = pass.desc.shape;
    InputAccessor frame(pass.desc, pass.data);
    FloatLines lines(routines_, pass.desc);
    DeviationSums sums{};
    for (std::int64_t i = 0; i < DeviationSums::kWidth; ++i) {
      sums.origins[i] = frame.load({n, channels.begin + i % channels.size(), 0, 0});
    }
    for (std::int64_t row = 0; row < shape.d() * shape.h(); ++row) {
      frame.data = static_cast<const char*>(pass.data) + (row / shape.h() * frame_bytes(pass.desc));
      for (std::int64_t w = 0; w < shape.w(); w += lines.most_pixels()) {
        const std::int64_t pixels = std::min(lines.most_pixels(), shape.w() - w);
        const Sums read = lines.load(frame, {n, channels.begin, row % shape.h(), w}, pixels, channels.size());
        for (std::int64_t line = 0; line < read.lines; ++line)
          sums.add(read.values + (line * read.pitch), read.along_channels ? channels.size() : pixels);
      }
    }
    const auto pixels = static_cast<double>(shape.d() * shape.h() * shape.w());
    for (std::int64_t i = 0; i < channels.size(); ++i) {
      pass.moments[n * shape.c() + channels.begin + i] = sums.moments(i, channels.size() == 1, pixels);
    }
  }

  /// A lane for each channel, or all lanes for one.
  struct DeviationSums {
    static constexpr std::int64_t kWidth = 32;
    std::array<double, kWidth> origins, plain, squared;

    void add(const float* values, std::int64_t count) {
      for (; count >= kWidth; count -= kWidth, values += kWidth) {
        for (std::int64_t i = 0; i < kWidth; ++i) add(i, values[i]);
      }
      for (std::int64_t i = 0; i < count; ++i) add(i, values[i]);
    }

    void add(std::int64_t lane, float value) {
      const double deviation = value - origins[lane];
      plain[lane] += deviation;
      squared[lane] += deviation * deviation;
    }

    [[nodiscard]] Moments moments(std::int64_t lane, bool has_all_lanes, double pixels) const {
      Deviations total;
      for (std::int64_t i = lane; i < (has_all_lanes ? kWidth : lane + 1); ++i) total.add({plain[i], squared[i]});
      return total.moments(origins[lane], pixels);
    }
  };

  Routines routines_;
};

/// It is a template so that only a file that makes a call on the CPU compiles the passes. `Dependent` is any type.
template <class Dependent>
auto passes_for(InstructionSet set) {
  constexpr bool kIntegerSums = sizeof(Dependent*) == 0;
  return std::enable_if_t<!kIntegerSums, CpuPasses>(pass_routines_for<kIntegerSums>(set));
}

}  // namespace convoy::detail::cpu
