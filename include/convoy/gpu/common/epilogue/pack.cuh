// Floats converted to each output type and packed into words, with the hardware's paired conversions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/arch/fp8.cuh"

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

template <class T>
struct PackFp8 {
  static constexpr int kBytes = 1;
  CONVOY_DEVICE std::uint32_t operator()(const float* v) const {
    return narrow_pair<T>(v[0], v[1]) | narrow_pair<T>(v[2], v[3]) << 16;
  }
};

/// The packer of a floating-point type.
template <class T>
using PackerOf = std::conditional_t<
    Traits<T>::kIsFp8, PackFp8<T>,
    std::conditional_t<Traits<T>::kIsFp32, PackFp32, std::conditional_t<std::is_same_v<T, Half>, PackFp16, PackBf16>>>;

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

// These stand for the output's type in a kernel that learns it only at run time. FP8 operands give floating-point
// outputs, and other operands give any but FP8.
struct AnyOutput {};
struct AnyFloat {};

template <class T>
using AnyOutputOf = std::conditional_t<Traits<T>::kIsFp8, AnyFloat, AnyOutput>;

/// What a kernel's quickest stores take: its operands' type, or any of an FP8 kernel's outputs, which are often wider.
template <class T>
using QuickOutputOf = std::conditional_t<Traits<T>::kIsFp8, AnyFloat, T>;

constexpr bool is_quick_output(DataType output, DataType operand) {
  return is_fp8(operand) || operand_type(output) == operand_type(operand);
}

/// Calls use(T{}) with the C++ type of an element, so that a run of loads branches on it once. `Out` is one of those
/// two, or the type itself.
template <class Out = AnyOutput, class Use>
CONVOY_DEVICE void with_element_type([[maybe_unused]] DataType type, Use use) {
  if constexpr (std::is_same_v<Out, AnyOutput>) {
    switch (type) {
      case DataType::fp32: return use(float{});
      case DataType::fp16: return use(Half{});
      case DataType::bf16: return use(BFloat16{});
      case DataType::int8: return use(std::int8_t{});
      case DataType::uint8: return use(std::uint8_t{});
      default: return use(std::int32_t{});
    }
  } else if constexpr (std::is_same_v<Out, AnyFloat>) {
    if (type == DataType::e4m3) return use(E4M3{});
    if (type == DataType::bf16) return use(BFloat16{});
    if (type == DataType::fp16) return use(Half{});
    type == DataType::fp32 ? use(float{}) : use(E5M2{});
  } else {
    use(Out{});
  }
}

/// Calls use(packer) with the packer for `type`. An `Out` of int8_t stands for UINT8 too. INT32 values must be their
/// bits already.
template <class Out = AnyOutput, class Use>
CONVOY_DEVICE void with_packer(DataType type, [[maybe_unused]] int zero_point, Use use) {
  if constexpr (std::is_same_v<Out, AnyOutput>) {
    if (type == DataType::fp16) return use(PackFp16{});
    if (type == DataType::bf16) return use(PackBf16{});
    size_of(type) == 4 ? use(PackFp32{}) : with_packer<std::int8_t>(type, zero_point, use);
  } else if constexpr (std::is_same_v<Out, std::int32_t>) {
    use(PackFp32{});
  } else if constexpr (std::is_integral_v<Out>) {
    type == DataType::int8&& zero_point == 0 ? use(PackInt8{}) : use(PackShiftedInt8(type, zero_point));
  } else {
    with_element_type<Out>(type, [&](auto element) { use(PackerOf<decltype(element)>{}); });
  }
}

template <class T>
CONVOY_DEVICE float real_of(T element, [[maybe_unused]] const Quantization& quantization) {
  if constexpr (std::is_integral_v<T>) {
    using Wide = std::conditional_t<sizeof(T) == 4, std::int64_t, std::int32_t>;
    return quantization.scale * static_cast<float>(Wide{element} - quantization.zero_point);
  } else if constexpr (Traits<T>::kIsFp8) {
    return quantization.whole_scale() * float_of<T>(Words<1>{{element.bits}}, 0);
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
    return real_of(element, z.quantization);
  }
}

/// Packs one value for y's type, and stores it at `to`.
template <class Out = AnyOutput>
CONVOY_DEVICE void pack_one(void* to, const OutputAccessor& y, float value) {
  with_packer<Out>(y.type, y.quantization.zero_point, [&](auto packer) {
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

CONVOY_END_PER_FILE
