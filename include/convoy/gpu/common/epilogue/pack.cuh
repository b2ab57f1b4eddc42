// Floats converted to each output type and packed into words, with the hardware's paired conversions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/arch/vector.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Adds half of TF32's last place, so that the tensor cores' truncation rounds. Unlike cvt.rna, arithmetic also moves a
/// NaN's payload into the bits that they read.
CONVOY_DEVICE std::uint32_t round_to_tf32(std::uint32_t bits) {
  constexpr std::uint32_t kSignAndExponent = 0xff800000;
  return __float_as_uint(fmaf(__uint_as_float(bits & kSignAndExponent), 0x1p-11F, __uint_as_float(bits)));
}

CONVOY_DEVICE std::uint32_t pack_saturated_int8(int a, int b, int c, int d) {
#if CONVOY_ARCH >= 720
  std::uint32_t word = 0;
  asm("cvt.pack.sat.s8.s32.b32 %0, %4, %3, 0;\n\tcvt.pack.sat.s8.s32.b32 %0, %2, %1, %0;"
      : "=&r"(word)
      : "r"(a), "r"(b), "r"(c), "r"(d));
  return word;
#else
  const auto byte = [](int value) { return static_cast<std::uint32_t>(min(max(value, -128), 127)) & 0xffU; };
  return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
#endif
}

// A packer turns the next 4 / kBytes floats into one word.

struct PackFp32 {
  static constexpr int kBytes = 4;
  CONVOY_DEVICE std::uint32_t operator()(const float* v) const { return __float_as_uint(v[0]); }
};

struct PackFp16 {
  static constexpr int kBytes = 2;
  CONVOY_DEVICE std::uint32_t operator()(const float* v) const {
    const __half2 pair = __floats2half2_rn(v[0], v[1]);
    return reinterpret_cast<const std::uint32_t&>(pair);
  }
};

struct PackBf16 {
  static constexpr int kBytes = 2;
  CONVOY_DEVICE std::uint32_t operator()(const float* v) const {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(v[0], v[1]);
    return reinterpret_cast<const std::uint32_t&>(pair);
  }
};

/// The packer of a floating-point type.
template <class T>
using PackerOf =
    std::conditional_t<Traits<T>::kIsFp32, PackFp32, std::conditional_t<std::is_same_v<T, Half>, PackFp16, PackBf16>>;

/// For FP16 or BF16, from Ampere on. The conversion applies ReLU at no cost, and keeps NaN.
template <class T>
struct PackRectified {
  static constexpr int kBytes = 2;
  CONVOY_DEVICE std::uint32_t operator()(const float* v) const {
    std::uint32_t pair = 0;
    if constexpr (std::is_same_v<T, BFloat16>) {  // NOLINT(bugprone-branch-clone): the check cannot read assembly
      asm("cvt.rn.relu.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(v[0]), "f"(v[1]));
    } else {
      asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(v[0]), "f"(v[1]));
    }
    return pair;
  }
};

/// INT8 without a zero point, which the hardware rounds, saturates and packs in one step. NaN converts to 0.
struct PackInt8 {
  static constexpr int kBytes = 1;
  CONVOY_DEVICE std::uint32_t operator()(const float* v) const {
    return pack_saturated_int8(__float2int_rn(v[0]), __float2int_rn(v[1]), __float2int_rn(v[2]), __float2int_rn(v[3]));
  }
};

/// INT8 or UINT8 with any zero point. UINT8 is INT8 with 128 less and the top bit flipped.
struct PackShiftedInt8 {
  static constexpr int kBytes = 1;
  int shift;
  std::uint32_t flip;

  CONVOY_DEVICE PackShiftedInt8(DataType type, int zero_point)
      : shift(type == DataType::uint8 ? zero_point - 128 : zero_point),
        flip(type == DataType::uint8 ? 0x80808080U : 0) {}

  CONVOY_DEVICE std::uint32_t operator()(const float* v) const {
    return pack_saturated_int8(shifted(v[0]), shifted(v[1]), shifted(v[2]), shifted(v[3])) ^ flip;
  }

 private:
  /// Saturates to 16 bits first, so that the addition cannot overflow.
  [[nodiscard]] CONVOY_DEVICE int shifted(float value) const {
    std::int16_t rounded = 0;
    asm("cvt.rni.sat.s16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
    return rounded + shift;
  }
};

template <class Packer, int Count>
CONVOY_DEVICE Words<Count * Packer::kBytes / 4> pack(const Packer& packer, const float (&values)[Count]) {
  Words<Count * Packer::kBytes / 4> words;
#pragma unroll
  for (int i = 0; i < Count * Packer::kBytes / 4; ++i) words[i] = packer(values + i * 4 / Packer::kBytes);
  return words;
}

/// Calls use(packer) with the packer for `type`. INT32 values must be their bits already.
template <class Use>
CONVOY_DEVICE void with_packer(DataType type, int zero_point, Use use) {
  if (type == DataType::fp16) {
    use(PackFp16{});
  } else if (type == DataType::bf16) {
    use(PackBf16{});
  } else if (size_of(type) == 4) {
    use(PackFp32{});
  } else if (type == DataType::int8 && zero_point == 0) {
    use(PackInt8{});
  } else {
    use(PackShiftedInt8(type, zero_point));
  }
}

/// As with_packer(), for a `type` that is known to be T, or UINT8 in the place of INT8.
template <class T, class Use>
CONVOY_DEVICE void with_packer_for([[maybe_unused]] DataType type, [[maybe_unused]] int zero_point, Use use) {
  if constexpr (sizeof(T) == 4) {
    use(PackFp32{});
  } else if constexpr (sizeof(T) == 2) {
    use(std::conditional_t<std::is_same_v<T, BFloat16>, PackBf16, PackFp16>{});
  } else if (type == DataType::int8 && zero_point == 0) {
    use(PackInt8{});
  } else {
    use(PackShiftedInt8(type, zero_point));
  }
}

/// Calls use(T{}) with the C++ type of an element, so that a run of loads branches on it once.
template <class Use>
CONVOY_DEVICE void with_element_type(DataType type, Use use) {
  switch (type) {
    case DataType::fp32: return use(float{});
    case DataType::fp16: return use(Half{});
    case DataType::bf16: return use(BFloat16{});
    case DataType::int8: return use(std::int8_t{});
    case DataType::uint8: return use(std::uint8_t{});
    default: return use(std::int32_t{});
  }
}

template <class T>
CONVOY_DEVICE float real_of(T element, [[maybe_unused]] Quantization quantization) {
  if constexpr (std::is_integral_v<T>) {
    using Wide = std::conditional_t<sizeof(T) == 4, std::int64_t, std::int32_t>;
    return quantization.scale * static_cast<float>(Wide{element} - quantization.zero_point);
  } else {
    return to_float(element);
  }
}

/// For the bits of an FP32, FP16 or BF16 element.
CONVOY_DEVICE float real_of_bits(std::uint32_t bits, DataType type) {
  const float widened = __uint_as_float(type == DataType::bf16 ? bits << 16 : bits);
  return type == DataType::fp16 ? to_float(element_of<Half>(Words<1>{{bits}}, 0)) : widened;
}

/// For an element of `z` that was loaded as T, which stands for UINT8 too if it is int8_t.
template <class T>
CONVOY_DEVICE float real_of(T element, [[maybe_unused]] const InputAccessor& z) {
  if constexpr (Traits<T>::kIsInteger) {
    // A byte in the last place of 2^23 converts without an instruction for it. INT8 is UINT8 with 128 more.
    static_assert(sizeof(T) == 1);
    const int flip = z.type == DataType::int8 ? 128 : 0;
    const float framed = __uint_as_float((0x4b000000 | flip) ^ static_cast<std::uint8_t>(element));
    return z.quantization.scale * (framed - static_cast<float>((1 << 23) + z.quantization.zero_point + flip));
  } else {
    return to_float(element);
  }
}

/// Packs one value for y's type, and stores it at `to`.
CONVOY_DEVICE void pack_one(void* to, const OutputAccessor& y, float value) {
  with_packer(y.type, y.quantization.zero_point, [&](auto packer) {
    using Bits = BitsOf<decltype(packer)::kBytes>;
    const float padded[4] = {value};
    *static_cast<Bits*>(to) = static_cast<Bits>(packer(padded));
  });
}

/// The multipliers and biases of the channels from k on. Each array's type is branched on once, so its loads overlap.
template <int Count>
CONVOY_DEVICE void load_channel_values(const BoundEpilogue& e, int k, float (&multiplier)[Count],
                                       float (&bias)[Count]) {
  const auto load = [&](const void* data, DataType type, float absent, float (&values)[Count]) {
#pragma unroll
    for (float& value : values) value = absent;
    if (data == nullptr) return;
    with_element_type(type, [&](auto element) {
#pragma unroll
      for (int c = 0; c < Count; ++c) {
        values[c] = real_of(load_element<decltype(element)>(data, min(k + c, static_cast<int>(e.channels) - 1)),
                            Quantization{});
      }
    });
  };
  load(e.scale, e.scale_type, 1, multiplier);
  load(e.bias, e.bias_type, 0, bias);
#pragma unroll
  for (float& value : multiplier) value *= e.alpha;
}

/// value / scale. The product with the reciprocal alone would put some ties on the wrong side, so its error is
/// corrected. Both the scale and its reciprocal must be normal numbers.
CONVOY_DEVICE float divide_by_scale(float value, float scale, float reciprocal) {
  const float estimate = value * reciprocal;
  const float corrected = fmaf(fmaf(-estimate, scale, value), reciprocal, estimate);
  return fabsf(estimate) < 1e9F ? corrected : estimate;
}

/// As divide_by_scale(), for a result that saturates to a byte anyway. Clamping first takes fewer registers.
CONVOY_DEVICE float divide_for_byte(float value, float scale, float reciprocal) {
  const float bounded = clamp_keeping_nan(value, -1024 * scale, 1024 * scale);
  const float estimate = bounded * reciprocal;
  return fmaf(fmaf(-estimate, scale, bounded), reciprocal, estimate);
}

CONVOY_HOST_DEVICE inline bool has_normal_reciprocal(float scale) { return scale > 1e-30F && scale < 1e30F; }

/// Divides values by the output's scale, so that a packer only has to round them.
class Quantizer {
 public:
  Quantizer(const TensorDesc& y, bool stores_exact_sum)
      : given_(y.quantization), is_int32_(y.type == DataType::int32 && !stores_exact_sum) {
    if (!has_normal_reciprocal(given_.scale)) lift_ = given_.scale < 1 ? 0x1p64F : 0x1p-64F;
    scale_ = given_.scale * lift_;
    reciprocal_ = 1 / scale_;
  }

  /// The product with the reciprocal alone would put some ties on the wrong side, so its error is corrected. The clamp
  /// keeps that correction finite, and changes nothing that a byte could show.
  template <int Count>
  CONVOY_DEVICE void for_bytes(float (&values)[Count]) const {
    if (scale_ == 1) return;
    if (lift_ != 1) change_each(values, [&](float value, int) { return value * lift_; });
    change_each(values, [&](float value, int) {
      const float bounded = clamp_keeping_nan(value, -1024 * scale_, 1024 * scale_);
      const float estimate = bounded * reciprocal_;
      return fmaf(fmaf(-estimate, scale_, bounded), reciprocal_, estimate);
    });
  }

  /// A floating-point output has a scale of 1. No packer rounds to INT32, so those values become their bits here.
  template <int Count>
  CONVOY_DEVICE void for_any_type(float (&values)[Count]) const {
    if (!is_int32_) return for_bytes(values);
    rolled_for_each(values,
                    [&](float& value, int) { value = __int_as_float(quantize(value, given_, DataType::int32)); });
  }

 private:
  float scale_, reciprocal_;
  float lift_ = 1;  ///< A power of two, by which an extreme scale gets a normal reciprocal.
  Quantization given_;
  bool is_int32_;
};

CONVOY_END_PER_FILE
