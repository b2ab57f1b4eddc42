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

/// How an integer stands for a real number: real = scale * (integer - zero_point).
struct Quantization {
  float scale = 1;
  std::int32_t zero_point = 0;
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

/// The real value of element `index` of an array whose type is known only at run time.
CONVOY_HOST_DEVICE inline float load_real(const void* data, std::int64_t index, DataType type,
                                          Quantization quantization = {}) {
  switch (type) {
    case DataType::fp32: return load_element<float>(data, index);
    case DataType::fp16: return to_float(load_element<Half>(data, index));
    case DataType::bf16: return to_float(load_element<BFloat16>(data, index));
    case DataType::int32:
      return quantization.scale *
             static_cast<float>(std::int64_t{load_element<std::int32_t>(data, index)} - quantization.zero_point);
    default: return quantization.scale * static_cast<float>(load_byte(data, index, type) - quantization.zero_point);
  }
}

CONVOY_HOST_DEVICE inline void store_real(void* data, std::int64_t index, DataType type, Quantization quantization,
                                          float value) {
  switch (type) {
    case DataType::fp32: return store_element(data, index, value);
    case DataType::fp16: return store_element(data, index, to_half(value));
    case DataType::bf16: return store_element(data, index, to_bfloat16(value));
    case DataType::int32: return store_element(data, index, quantize(value, quantization, type));
    default: return store_element(data, index, static_cast<std::uint8_t>(quantize(value, quantization, type)));
  }
}

}  // namespace detail
}  // namespace convoy
