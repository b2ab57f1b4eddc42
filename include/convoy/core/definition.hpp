// A convolution of any rank by its whole definition: with the prologue, upsampling, the padding modes and the shuffle.
// Each item is one output, so a general kernel is a loop over the items.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/core/bound_prologue.hpp"
#include "convoy/core/direct_sum.hpp"
#include "convoy/core/features.hpp"

namespace convoy::detail {

/// What the classes here have beyond the plain features. Statistics always take a pass over the finished output.
inline constexpr Features kDefinedFeatures =
    Feature::depth | Feature::prologue | Feature::upsampling | Feature::padding_mode | Feature::pixel_shuffle;

/// From a filter's address to its depth taps, which appear reversed in a true convolution.
struct DepthTaps {
  std::int64_t first, step;  ///< In bytes.

  explicit DepthTaps(const Problem& problem)
      : first(problem.conv.flips_filter() ? (problem.w.shape.t() - 1) * frame_bytes(problem.w) : 0),
        step(problem.conv.flips_filter() ? -frame_bytes(problem.w) : frame_bytes(problem.w)) {}

  CONVOY_HOST_DEVICE std::int64_t operator[](std::int64_t t) const { return first + t * step; }
};

/// For the forward pass and the data gradient.
template <class T, Pass P>
class DefinedOutputs {
 public:
  DefinedOutputs(const Problem& problem, const Arguments& args)
      : frame_(problem, args),
        prologue_(problem, args),
        quantization_(convolved_quantization(problem)),
        epilogue_(problem, args),
        order_(problem.y),
        depth_(spatial_axis(problem, kDepth)),
        rows_(spatial_axis(problem, kHeight)),
        columns_(spatial_axis(problem, kWidth)),
        taps_(problem),
        frames_(problem.y.shape.d()),
        x_step_(frame_bytes(problem.x)),
        y_step_(frame_bytes(problem.y)),
        before_step_(frame_bytes(problem.epilogue.residual_before.value_or(problem.y))),
        after_step_(frame_bytes(problem.epilogue.residual_after.value_or(problem.y))) {}

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const { return order_.count * frames_; }

#if defined(__NVCC__)
#pragma nv_exec_check_disable  // The functor may be host code only, or device code only.
#endif
  template <class Functor>
  CONVOY_HOST_DEVICE void operator()(std::int64_t item, const Functor& functor) const {
    Coordinates at = order_[item % order_.count];
    at.d = item / order_.count;
    BoundEpilogue epilogue = epilogue_;
    epilogue.y.data = at_byte(epilogue.y.data, at.d * y_step_);
    epilogue.residual_before.data = at_byte(epilogue.residual_before.data, at.d * before_step_);
    epilogue.residual_after.data = at_byte(epilogue.residual_after.data, at.d * after_step_);
    if (at.c >= epilogue.channels) return epilogue.y.store<kIsFp8>(at, 0);
    if constexpr (P == Pass::forward) {
      const Coordinates summed = unshuffled(at);
      epilogue.scale = at_byte(epilogue.scale, (summed.c - at.c) * size_of(epilogue.scale_type));
      epilogue.bias = at_byte(epilogue.bias, (summed.c - at.c) * size_of(epilogue.bias_type));
      epilogue.finish<kIsFp8>(forward_sum(summed), at, functor);
    } else {
      epilogue.finish<kIsFp8>(transposed_sum(at), at, functor);
    }
  }

 private:
  using Wide = typename LongSum<T>::Wide;
  static constexpr bool kIsFp8 = Traits<T>::kIsFp8;

  [[nodiscard]] CONVOY_HOST_DEVICE Coordinates unshuffled(const Coordinates& at) const {
    const std::int64_t deep = depth_.resampling.shuffle, high = rows_.resampling.shuffle,
                       wide = columns_.resampling.shuffle;
    return {at.n, ((at.c * deep + at.d % deep) * high + at.h % high) * wide + at.w % wide, at.h / high, at.w / wide,
            at.d / deep};
  }

  [[nodiscard]] CONVOY_HOST_DEVICE Wide forward_sum(const Coordinates& at) const {
    const InputAccessor& x = frame_.x;
    const FilterAccessor& w = frame_.w;
    const std::int64_t first_channel = at.c / frame_.outputs_per_group * frame_.inputs_per_group;
    const std::int32_t filter_zero = w.zero_point_of(at.c);
    LongSum<T> sum;
    for (std::int64_t t = 0; t < depth_.taps; ++t) {
      const std::int64_t frame = depth_.source(at.d, t);
      if (frame < 0) continue;
      const void* const inputs = at_byte(x.data, frame * x_step_);
      const void* const weights = at_byte(w.data, taps_[t]);
      for (std::int64_t r = 0; r < rows_.taps; ++r) {
        const std::int64_t row = rows_.source(at.h, r);
        for (std::int64_t s = 0; s < columns_.taps && row >= 0; ++s) {
          const std::int64_t column = columns_.source(at.w, s);
          for (std::int64_t c = 0; c < frame_.inputs_per_group && column >= 0; ++c) {
            sum.add(input(inputs, {at.n, first_channel + c, row, column}),
                    load_factor<T>(weights, w.offset({at.c, c, r, s}), w.type, filter_zero));
          }
        }
      }
    }
    return sum.total();
  }

  [[nodiscard]] CONVOY_HOST_DEVICE Accumulator<T> input(const void* frame, const Coordinates& at) const {
    const InputAccessor& x = frame_.x;
    if constexpr (!std::is_integral_v<T>) {
      if (kIsFp8 ? !is_fp8(x.type) : !prologue_.is_none()) {
        const float value = load_float(frame, x.addressing.offset(at), kIsFp8 ? x.type : Traits<T>::kType);
        T rounded{};
        store_real(&rounded, 0, Traits<T>::kType, quantization_, prologue_(value, at.n, at.c));
        return to_float(rounded);
      }
    }
    return load_factor<T>(frame, x.addressing.offset(at), x.type, x.quantization.zero_point);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE Wide transposed_sum(const Coordinates& at) const {
    TransposedSum<T> one = frame_;
    Wide sum = 0;
    for (std::int64_t t = 0; t < depth_.taps; ++t) {
      const std::int64_t frame = window_with(depth_.conv, at.d, t);
      if (frame < 0 || frame >= depth_.outputs) continue;
      one.x.data = at_byte(frame_.x.data, frame * x_step_);
      one.w.data = at_byte(frame_.w.data, taps_[t]);
      sum += one(at);
    }
    return sum;
  }

  OutputSum<T, P> frame_;  ///< The first frame of each operand.
  BoundPrologue prologue_;
  Quantization quantization_;  ///< Of the prologue's result.
  BoundEpilogue epilogue_;
  OutputOrder order_;
  SpatialAxis depth_, rows_, columns_;
  DepthTaps taps_;
  std::int64_t frames_;
  std::int64_t x_step_, y_step_, before_step_, after_step_;  ///< From frame to frame, in bytes.
};

/// The sums of a filter gradient: the weights of each depth tap as GradientSums numbers them, and then the biases.
template <class T>
class DefinedGradient {
 public:
  DefinedGradient(const Problem& problem, const Arguments& args)
      : frame_(problem, args),
        depth_(spatial_axis(problem, kDepth)),
        taps_(problem),
        x_step_(frame_bytes(problem.x)),
        dy_step_(frame_bytes(problem.y)) {
    if (problem.y.empty()) depth_.outputs = 0;  // An empty batch may have any number of frames, which add nothing.
  }

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const {
    return frame_.count + (depth_.taps - 1) * frame_.weights;
  }

  CONVOY_HOST_DEVICE void operator()(std::int64_t item, NoFunctor /*functor*/) const {
    const bool is_bias = item >= depth_.taps * frame_.weights;
    const std::int64_t t = is_bias ? depth_.taps - 1 : item / frame_.weights;
    const std::int64_t index = item - t * frame_.weights;
    GradientSums<T> one = frame_;
    double sum = 0;
    for (std::int64_t output = 0; output < depth_.outputs; ++output) {
      const std::int64_t frame = is_bias ? 0 : depth_.source(output, t);
      if (frame < 0) continue;
      one.x.data = at_byte(frame_.x.data, frame * x_step_);
      one.dy.data = at_byte(frame_.dy.data, output * dy_step_);
      sum += one.sum(index, {}, {});
    }
    one.output.dw = at_byte(one.output.dw, taps_[t]);
    one.store(index, sum);
  }

 private:
  GradientSums<T> frame_;
  SpatialAxis depth_;
  DepthTaps taps_;
  std::int64_t x_step_, dy_step_;
};

template <class T, Pass P>
using Definition = std::conditional_t<P == Pass::backward_filter, DefinedGradient<T>, DefinedOutputs<T, P>>;

}  // namespace convoy::detail
