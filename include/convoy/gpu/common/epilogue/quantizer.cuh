// Division by an output's scale, so that a packer only has to round.
#pragma once

#include "convoy/core/activation.hpp"
#include "convoy/core/descriptor.hpp"
#include "convoy/gpu/arch/vector.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// value / scale. The product with the reciprocal alone would put some ties on the wrong side, so its error is
/// corrected. Both the scale and its reciprocal must be normal numbers.
CONVOY_DEVICE float divide_by_scale(float value, float scale, float reciprocal) {
  const float estimate = value * reciprocal;
  const float corrected = fmaf(fmaf(-estimate, scale, value), reciprocal, estimate);
  return fabsf(estimate) < 1e9F ? corrected : estimate;
}

/// As divide_by_scale(), for a result that saturates to a byte anyway. Clamping first takes fewer registers.
CONVOY_DEVICE float divide_for_byte(float value, float scale, float reciprocal) {
  constexpr float kBeyondAnyByte = 65536;
  const float bounded = clamp_keeping_nan(value, -kBeyondAnyByte * scale, kBeyondAnyByte * scale);
  const float estimate = bounded * reciprocal;
  return fmaf(fmaf(estimate, scale, -bounded), -reciprocal, estimate);  // In this form a zero keeps its sign.
}

CONVOY_HOST_DEVICE inline bool has_normal_reciprocal(float scale) { return scale > 1e-30F && scale < 1e30F; }

/// A power of two, by which an extreme scale gets a normal reciprocal.
CONVOY_HOST_DEVICE inline float lift_for(float scale) {
  if (has_normal_reciprocal(scale)) return 1;
  return scale < 1 ? 0x1p64F : 0x1p-64F;
}

/// `scale` has been lifted.
template <int Count>
CONVOY_DEVICE void divide_for_bytes(float (&values)[Count], float lift, float scale, float reciprocal) {
  if (scale == 1) return;
  if (lift != 1) change_each(values, [&](float value, int) { return value * lift; });
  change_each(values, [&](float value, int) { return divide_for_byte(value, scale, reciprocal); });
}

/// This scale may lie in memory.
template <int Count>
CONVOY_DEVICE void divide_for_fp8(float (&values)[Count], float scale) {
  const float lift = lift_for(scale), lifted = scale * lift, rough = __fdividef(1, lifted);
  const float reciprocal = fmaf(fmaf(-rough, lifted, 1), rough, rough);
  divide_for_bytes(values, lift, lifted, reciprocal);
}

class Quantizer {
 public:
  Quantizer(const TensorDesc& y, bool stores_exact_sum)
      : lift_(lift_for(y.quantization.scale)),
        scale_(y.quantization.scale * lift_),
        reciprocal_(1 / scale_),
        is_int32_(y.type == DataType::int32 && !stores_exact_sum) {}

  template <int Count>
  CONVOY_DEVICE void for_bytes(float (&values)[Count]) const {
    divide_for_bytes(values, lift_, scale_, reciprocal_);
  }

  /// A floating-point output has a scale of 1. No packer rounds to INT32, so those values become their bits here.
  template <int Count>
  CONVOY_DEVICE void for_any_type(float (&values)[Count], const Quantization& given) const {
    if (!is_int32_) return for_bytes(values);
    rolled_for_each(values,
                    [&](float& value, int) { value = __int_as_float(quantize(value, given, DataType::int32)); });
  }

 private:
  float lift_, scale_, reciprocal_;
  bool is_int32_;
};

CONVOY_END_PER_FILE
