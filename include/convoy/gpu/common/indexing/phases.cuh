// The data gradient, or a transposed convolution, as forward convolutions with stride 1.
//
// Along an axis with stride S, the outputs a, a + S, a + 2 S and so on form phase a. They all use the same taps, and
// consecutive ones read consecutive inputs, so no product is spent on an inserted zero. All phases slide one window
// over the input, and differ in which places of it they read. A forward convolution is a single phase.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "convoy/core/problem.hpp"
#include "convoy/gpu/common/indexing/divisor.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr std::int64_t kLongestTransposedStride = 1 << 15;  ///< Its square must fit in an int.

/// How many outputs before its own the transposed window starts. Negative if the padding cuts off more than that.
inline std::int64_t transposed_padding(const ConvAxis& axis, std::int64_t taps) {
  const std::int64_t excess = axis.window(taps) - 1 - axis.pad_before;
  return excess >= 0 ? excess / axis.stride : -ceil_div(-excess, axis.stride);
}

/// One axis of the window that all phases share. Its outputs are one phase's, and its paddings may be negative.
inline SpatialAxis window_axis(const Problem& problem, int along) {
  const SpatialAxis axis = spatial_axis(problem, along);
  if (problem.pass != Pass::backward_data) return axis;
  const std::int64_t read = axis.outputs, written = axis.inputs, stride = axis.conv.stride;
  const std::int64_t before = transposed_padding(axis.conv, axis.taps);
  const std::int64_t last_phase = std::min(stride, written) - 1;
  const std::int64_t window = std::max<std::int64_t>(before + (last_phase + axis.conv.pad_before) / stride, 0) + 1;
  const std::int64_t outputs = ceil_div(written, stride);
  return {{1, 1, before, outputs + window - 1 - read - before}, {}, read, window, outputs};
}

/// That window within one frame. c and k are the channels read and written.
inline Geometry forward_form(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  if (problem.pass != Pass::backward_data) return g;
  const SpatialAxis rows = window_axis(problem, kHeight), columns = window_axis(problem, kWidth);
  return {g.n,          g.k,          rows.inputs,     columns.inputs, g.c,       rows.taps,
          columns.taps, rows.outputs, columns.outputs, g.groups,       rows.conv, columns.conv};
}

/// How many of `blocks` should take turns at tiles whose phases count fastest. Phases differ in their taps, so each
/// block has to meet them all in turn, as it does if the two counts share no factor.
constexpr int blocks_that_meet_every_phase(int blocks, int tiles, int phases) {
  if (blocks >= tiles) return tiles;
  while (std::gcd(blocks, phases) > 1) --blocks;
  return blocks;
}

/// One phase's taps along an axis. The j-th is tap first_tap + j * tap_step of the filter as it is stored, and meets
/// place first_offset + j * offset_step of the window.
struct AxisTaps {
  int count, first_tap, first_offset;
};

class AxisPhases {
 public:
  int tap_step, offset_step;
  AxisTaps unstrided;  ///< The taps, if there are no phases to tell apart.

  AxisPhases(const Problem& problem, const ConvAxis& axis, std::int64_t taps, std::int64_t written) {
    const auto i = [](std::int64_t value) { return static_cast<int>(value); };
    const bool transposed = problem.pass == Pass::backward_data;
    const std::int64_t stride = transposed ? axis.stride : 1;
    const std::int64_t common = std::gcd(stride, axis.dilation);
    const std::int64_t period = stride / common;
    direction_ = problem.conv.flips_filter() ? -1 : 1;
    tap_step = direction_ * i(period);
    offset_step = i(transposed ? -axis.dilation / common : axis.dilation);
    unstrided = {i(taps), direction_ > 0 ? 0 : i(taps) - 1, transposed ? i(axis.window(taps)) - 1 : 0};
    most_taps_ = Divisor(ceil_div(taps, period));
    if (stride == 1) return;
    fewer_taps_ = Divisor(std::max(most_taps_.value() - 1, 1));
    count_ = Divisor(std::min(stride, written));
    stride_ = Divisor(stride);
    common_ = Divisor(common);
    period_ = Divisor(period);
    while (inverse_ * (axis.dilation / common) % period != 1 % period) ++inverse_;
    dilation_ = i(axis.dilation);
    padding_ = i(axis.pad_before);
    origin_ = i(transposed_padding(axis, taps) * stride + axis.pad_before);
    first_phase_ = (count_.value() - padding_ % count_.value()) % count_.value();
  }

  [[nodiscard]] CONVOY_HOST_DEVICE const Divisor& count() const { return count_; }
  [[nodiscard]] CONVOY_HOST_DEVICE bool is_strided() const { return stride_.value() > 1; }
  [[nodiscard]] CONVOY_HOST_DEVICE const Divisor& most_taps() const { return most_taps_; }

  /// Those with the most taps come first, so that the short ones fill the last wave.
  [[nodiscard]] CONVOY_DEVICE int phase(int index) const { return count_.divide(first_phase_ + index).remainder; }

  /// Tap r reaches the phase if the stride divides phase + padding - r * dilation.
  [[nodiscard]] CONVOY_DEVICE AxisTaps taps_of(int phase) const {
    const Quotient reduced = common_.divide(phase + padding_);
    const int first = period_.divide(period_.divide(reduced.quotient).remainder * inverse_).remainder;
    if (reduced.remainder != 0 || first >= unstrided.count) return {};
    const int most = most_taps_.value();
    return {first + (most - 1) * period_.value() < unstrided.count ? most : most - 1,
            unstrided.first_tap + direction_ * first, stride_.divide(origin_ + phase - first * dilation_).quotient};
  }

  [[nodiscard]] CONVOY_DEVICE Divisor divisor_for(const AxisTaps& taps) const {
    return taps.count == most_taps_.value() ? most_taps_ : fewer_taps_;
  }

 private:
  Divisor most_taps_, fewer_taps_, count_, stride_;
  Divisor common_, period_;  ///< The stride's share with the dilation, and the rest of it.
  int inverse_ = 0;          ///< Of the rest of the dilation, modulo the period.
  int direction_;
  int dilation_ = 0, padding_ = 0, origin_ = 0, first_phase_ = 0;
};

CONVOY_END_PER_FILE
