// What happens to each input before it is convolved:
//
//     u = pad(upsample(act(scale[n, c] * x + shift[n, c])))
//
// The result is rounded to x's type, or quantised to E4M3, as if a call of its own had stored it. Upsampling and
// padding belong to Conv.
#pragma once

#include <optional>

#include "convoy/core/activation.hpp"
#include "convoy/core/epilogue.hpp"

namespace convoy {

/// A prologue without the addresses of its arrays: what a plan is made from.
struct PrologueDesc {
  std::optional<ChannelValuesDesc> scale;
  std::optional<ChannelValuesDesc> shift;
  detail::BoundActivation activation;
  std::optional<Quantization> quantization;  ///< With it the result is E4M3.

  [[nodiscard]] bool is_none() const {
    return !scale && !shift && !quantization && activation.kind == Activation::identity;
  }
};

/// A prologue is built by chaining, as in Prologue{}.scale({s, n * c}).shift({t, n * c}).silu(). Each array has one
/// value for each of x's channels, or one for each image and channel, with the channels innermost.
class Prologue : public detail::ActivationSetters<Prologue> {
 public:
  Prologue() = default;

  [[nodiscard]] Prologue scale(ChannelValues values) const {
    Prologue result = *this;
    result.desc_.scale = values.desc;
    result.scale_ = values.data;
    return result;
  }

  [[nodiscard]] Prologue shift(ChannelValues values) const {
    Prologue result = *this;
    result.desc_.shift = values.desc;
    result.shift_ = values.data;
    return result;
  }

  /// Quantises the result to E4M3, for a filter of that type. Its scale is `scale`, times what `scale_data` points to
  /// when the convolution runs, if that is not null.
  [[nodiscard]] Prologue quantized(float scale, const float* scale_data = nullptr) const {
    Prologue result = *this;
    result.desc_.quantization = {scale, 0, scale_data};
    return result;
  }

  [[nodiscard]] const PrologueDesc& desc() const { return desc_; }
  [[nodiscard]] const void* scale_data() const { return scale_; }
  [[nodiscard]] const void* shift_data() const { return shift_; }

 private:
  friend class detail::ActivationSetters<Prologue>;

  [[nodiscard]] Prologue activated(const detail::BoundActivation& activation) const {
    Prologue result = *this;
    result.desc_.activation = activation;
    return result;
  }

  PrologueDesc desc_;
  const void* scale_ = nullptr;
  const void* shift_ = nullptr;
};

}  // namespace convoy
