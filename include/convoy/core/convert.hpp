// Conversions of single values, with the same results on the host and on the GPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "convoy/core/config.hpp"
#include "convoy/core/element.hpp"

#if defined(__CUDACC__)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace convoy {
namespace detail {

template <class To, class From>
CONVOY_HOST_DEVICE To bit_cast(From from) {  // By value: nvcc would copy from a reference byte by byte.
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// Drops the low `shift` bits, rounding to nearest with ties to even.
CONVOY_HOST_DEVICE constexpr std::uint32_t shift_to_nearest(std::uint32_t bits, std::uint32_t shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

}  // namespace detail

CONVOY_HOST_DEVICE inline float to_float(float value) { return value; }

CONVOY_HOST_DEVICE inline float to_float(BFloat16 value) {
  return detail::bit_cast<float>(std::uint32_t{value.bits} << 16);
}

CONVOY_HOST_DEVICE inline float to_float(Half value) {
#if defined(__CUDA_ARCH__)
  return __half2float(__ushort_as_half(value.bits));
#else
  const std::uint32_t magnitude = value.bits & 0x7fffU;
  std::uint32_t bits = (magnitude << 13) + ((127U - 15U) << 23);
  if (magnitude >= 0x7c00U) bits |= 0x7f800000U;
  if (magnitude < 0x0400U) bits = detail::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return detail::bit_cast<float>(bits | ((value.bits & 0x8000U) << 16));
#endif
}

/// Rounds to nearest, ties to even. Overflow gives infinity.
CONVOY_HOST_DEVICE inline Half to_half(float value) {
#if defined(__CUDA_ARCH__)
  return {__half_as_ushort(__float2half_rn(value))};
#else
  const auto bits = detail::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  const std::uint32_t exponent = magnitude >> 23;
  std::uint32_t result = 0;
  if (magnitude > 0x7f800000U) {
    result = 0x7fffU;
  } else if (exponent > 127 + 15) {
    result = 0x7c00U;
  } else if (exponent > 127 - 15) {
    result = detail::shift_to_nearest(magnitude - ((127U - 15U) << 23), 13);
  } else if (exponent >= 127 - 25) {  // Subnormal: the hidden bit becomes explicit.
    result = detail::shift_to_nearest((magnitude & 0x7fffffU) | 0x800000U, 126 - exponent);
  }
  return {static_cast<std::uint16_t>(result | ((bits >> 16) & 0x8000U))};
#endif
}

/// Rounds to nearest, ties to even.
CONVOY_HOST_DEVICE inline BFloat16 to_bfloat16(float value) {
#if defined(__CUDA_ARCH__)
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
  const auto bits = detail::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return {static_cast<std::uint16_t>(is_nan ? 0x7fffU : detail::shift_to_nearest(bits, 16))};
#endif
}

CONVOY_HOST_DEVICE inline float to_float(E5M2 value) {
  return to_float(Half{static_cast<std::uint16_t>(value.bits << 8)});
}

CONVOY_HOST_DEVICE inline float to_float(E4M3 value) {
  const unsigned magnitude = value.bits & 0x7fU;
  const unsigned half = magnitude == 0x7fU ? 0x7fffU : (value.bits & 0x80U) << 8 | magnitude << 7;
  return 256 * to_float(Half{static_cast<std::uint16_t>(half)});
}

namespace detail {

/// `type` is e4m3 or e5m2.
CONVOY_HOST_DEVICE inline std::uint8_t fp8_bits(float value, DataType type) {
  const bool is_e4m3 = type == DataType::e4m3;
  const std::uint32_t fraction = is_e4m3 ? 3 : 2, rebias = is_e4m3 ? 127 - 7 : 127 - 15;
  const std::uint32_t bits = bit_cast<std::uint32_t>(value),
                      largest = bit_cast<std::uint32_t>(is_e4m3 ? 448.0F : 57344.0F);
  std::uint32_t magnitude = bits & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return 0x7f;
  magnitude = magnitude > largest ? largest : magnitude;
  const std::uint32_t exponent = magnitude >> 23;
  std::uint32_t result = 0;
  if (exponent > rebias) {
    result = shift_to_nearest(magnitude - (rebias << 23), 23 - fraction);
  } else if (exponent >= rebias - fraction) {  // Subnormal: the hidden bit becomes explicit.
    result = shift_to_nearest((magnitude & 0x7fffffU) | 0x800000U, 24 + rebias - fraction - exponent);
  }
  return static_cast<std::uint8_t>(result | (bits >> 24 & 0x80U));
}

}  // namespace detail

// These two round to nearest, ties to even. Overflow and infinity give the largest finite value, and NaN stays NaN.
CONVOY_HOST_DEVICE inline E4M3 to_e4m3(float value) { return {detail::fp8_bits(value, DataType::e4m3)}; }
CONVOY_HOST_DEVICE inline E5M2 to_e5m2(float value) { return {detail::fp8_bits(value, DataType::e5m2)}; }

/// How an integer or an FP8 element stands for a real number: real = scale * (element - zero_point).
struct Quantization {
  float scale = 1;
  std::int32_t zero_point = 0;        ///< For integers only.
  const float* scale_data = nullptr;  ///< For FP8 only: a second factor, which each run reads where the tensor lies.

  [[nodiscard]] CONVOY_HOST_DEVICE float whole_scale() const {
    return scale_data != nullptr ? scale * *scale_data : scale;
  }
  [[nodiscard]] bool is_none() const { return scale == 1 && zero_point == 0 && scale_data == nullptr; }
};

namespace detail {

CONVOY_HOST_DEVICE constexpr std::int32_t saturate_to_int32(std::int64_t value) {
  if (value < INT32_MIN) return INT32_MIN;
  return value > INT32_MAX ? INT32_MAX : static_cast<std::int32_t>(value);
}

/// Divides by the scale, rounds ties to even, adds the zero point and saturates. NaN becomes the zero point.
CONVOY_HOST_DEVICE inline std::int32_t quantize(float value, Quantization quantization, DataType type) {
  const float steps = rintf(value / quantization.scale);
  if (steps != steps) return quantization.zero_point;
  const auto bounded = static_cast<std::int64_t>(fminf(fmaxf(steps, -0x1p33F), 0x1p33F)) + quantization.zero_point;
  if (bounded < lowest_of(type)) return lowest_of(type);
  return bounded > highest_of(type) ? highest_of(type) : static_cast<std::int32_t>(bounded);
}

// On the host the caller's __half is read as Half. Copying the bytes keeps that clear of the aliasing rules.
template <class T>
CONVOY_HOST_DEVICE T load_element(const void* data, std::int64_t index) {
#if defined(__CUDA_ARCH__)
  return static_cast<const T*>(data)[index];
#else
  T value;
  memcpy(&value, static_cast<const T*>(data) + index, sizeof(T));
  return value;
#endif
}

template <class T>
CONVOY_HOST_DEVICE void store_element(void* data, std::int64_t index, T value) {
#if defined(__CUDA_ARCH__)
  static_cast<T*>(data)[index] = value;
#else
  memcpy(static_cast<T*>(data) + index, &value, sizeof(T));
#endif
}

/// Element `index` of an INT8 or UINT8 array.
CONVOY_HOST_DEVICE inline std::int32_t load_byte(const void* data, std::int64_t index, DataType type) {
  const std::int32_t byte = load_element<std::uint8_t>(data, index);
  return type == DataType::int8 ? (byte ^ 0x80) - 0x80 : byte;
}

/// Element `index` of an FP32, FP16 or BF16 array whose type is known only at run time.
CONVOY_HOST_DEVICE inline float load_float(const void* data, std::int64_t index, DataType type) {
  if (type == DataType::fp32) return load_element<float>(data, index);
  const auto bits = load_element<std::uint16_t>(data, index);
  return type == DataType::fp16 ? to_float(Half{bits}) : to_float(BFloat16{bits});
}

CONVOY_HOST_DEVICE inline void store_float(void* data, std::int64_t index, DataType type, float value) {
  if (type == DataType::fp32) return store_element(data, index, value);
  store_element(data, index, type == DataType::fp16 ? to_half(value).bits : to_bfloat16(value).bits);
}

CONVOY_HOST_DEVICE inline float load_fp8(const void* data, std::int64_t index, DataType type) {
  const auto bits = load_element<std::uint8_t>(data, index);
  return type == DataType::e4m3 ? to_float(E4M3{bits}) : to_float(E5M2{bits});
}

/// The real value of an element of any type. A kernel whose operands are not FP8 meets none, and can leave that out.
template <bool MayBeFp8 = true>
CONVOY_HOST_DEVICE float load_real(const void* data, std::int64_t index, DataType type,
                                   Quantization quantization = {}) {
  if (MayBeFp8 && is_fp8(type)) return quantization.whole_scale() * load_fp8(data, index, type);
  if (!is_integer(type)) return load_float(data, index, type);
  if (type != DataType::int32)
    return quantization.scale * static_cast<float>(load_byte(data, index, type) - quantization.zero_point);
  return quantization.scale *
         static_cast<float>(std::int64_t{load_element<std::int32_t>(data, index)} - quantization.zero_point);
}

template <bool MayBeFp8 = true>
CONVOY_HOST_DEVICE void store_real(void* data, std::int64_t index, DataType type, Quantization quantization,
                                   float value) {
  if (MayBeFp8 && is_fp8(type)) return store_element(data, index, fp8_bits(value / quantization.whole_scale(), type));
  if (!is_integer(type)) return store_float(data, index, type, value);
  const std::int32_t integer = quantize(value, quantization, type);
  if (type == DataType::int32) return store_element(data, index, integer);
  store_element(data, index, static_cast<std::uint8_t>(integer));
}

}  // namespace detail
}  // namespace convoy
