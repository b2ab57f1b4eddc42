// Element types, as C++ types and as values.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/config.hpp"

struct __half;         // NOLINT(bugprone-reserved-identifier): CUDA's own name
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier)
struct __nv_fp8_e4m3;  // NOLINT(bugprone-reserved-identifier)
struct __nv_fp8_e5m2;  // NOLINT(bugprone-reserved-identifier)

namespace convoy {

/// FP16 storage for programs without CUDA's headers. Interchangeable with __half.
struct Half {
  std::uint16_t bits;
};

/// BF16 storage for programs without CUDA's headers. Interchangeable with __nv_bfloat16.
struct BFloat16 {
  std::uint16_t bits;
};

/// FP8 that reaches 448, and has no infinity. Interchangeable with __nv_fp8_e4m3.
struct E4M3 {
  std::uint8_t bits;
};

/// FP8 that reaches 57,344, with one bit of precision less. Interchangeable with __nv_fp8_e5m2.
struct E5M2 {
  std::uint8_t bits;
};

enum class DataType : std::uint8_t { fp32, fp16, bf16, int8, uint8, int32, e4m3, e5m2 };

CONVOY_HOST_DEVICE constexpr int size_of(DataType type) {
  if (type == DataType::fp32 || type == DataType::int32) return 4;
  return type == DataType::fp16 || type == DataType::bf16 ? 2 : 1;
}

CONVOY_HOST_DEVICE constexpr bool is_integer(DataType type) {
  return type == DataType::int8 || type == DataType::uint8 || type == DataType::int32;
}

CONVOY_HOST_DEVICE constexpr bool is_fp8(DataType type) { return type == DataType::e4m3 || type == DataType::e5m2; }

/// Whether a tensor of this type has a scale.
CONVOY_HOST_DEVICE constexpr bool is_quantized(DataType type) { return is_integer(type) || is_fp8(type); }

constexpr const char* to_string(DataType type) {
  switch (type) {
    case DataType::fp32: return "fp32";
    case DataType::fp16: return "fp16";
    case DataType::bf16: return "bf16";
    case DataType::int8: return "int8";
    case DataType::uint8: return "uint8";
    case DataType::int32: return "int32";
    case DataType::e4m3: return "e4m3";
    case DataType::e5m2: return "e5m2";
  }
  return "an unknown type";
}

namespace detail {

template <class T, class... Others>
inline constexpr bool is_one_of = (std::is_same_v<T, Others> || ...);

template <class T>
constexpr DataType deduce_data_type() {
  static_assert(is_one_of<T, float, Half, __half, BFloat16, __nv_bfloat16, std::int8_t, std::uint8_t, std::int32_t,
                          E4M3, __nv_fp8_e4m3, E5M2, __nv_fp8_e5m2>,
                "convoy: the element type must be float, __half, __nv_bfloat16, int8_t, uint8_t, int32_t, "
                "__nv_fp8_e4m3 or __nv_fp8_e5m2");
  if (is_one_of<T, E4M3, __nv_fp8_e4m3>) return DataType::e4m3;
  if (is_one_of<T, E5M2, __nv_fp8_e5m2>) return DataType::e5m2;
  if (is_one_of<T, Half, __half>) return DataType::fp16;
  if (is_one_of<T, BFloat16, __nv_bfloat16>) return DataType::bf16;
  if (is_one_of<T, std::int8_t>) return DataType::int8;
  if (is_one_of<T, std::uint8_t>) return DataType::uint8;
  return is_one_of<T, std::int32_t> ? DataType::int32 : DataType::fp32;
}

}  // namespace detail

template <class T>
inline constexpr DataType data_type_of = detail::deduce_data_type<std::remove_cv_t<T>>();

namespace detail {

/// Kernels are instantiated per operand type, and INT8 and UINT8 share theirs.
constexpr DataType operand_type(DataType input) { return input == DataType::uint8 ? DataType::int8 : input; }

inline constexpr int kOperandTypes = 6;

/// Counts fp32, fp16, bf16, int8, e4m3 and e5m2.
constexpr int operand_index(DataType input) {
  return is_fp8(input) ? 4 + (input == DataType::e5m2 ? 1 : 0) : static_cast<int>(operand_type(input));
}

/// The operand type of the filter that goes with an input.
constexpr DataType filter_type(DataType input) { return is_fp8(input) ? DataType::e4m3 : operand_type(input); }

CONVOY_HOST_DEVICE constexpr std::int32_t lowest_of(DataType integer) {
  if (integer == DataType::int32) return INT32_MIN;
  return integer == DataType::int8 ? INT8_MIN : 0;
}

CONVOY_HOST_DEVICE constexpr std::int32_t highest_of(DataType integer) {
  if (integer == DataType::int32) return INT32_MAX;
  return integer == DataType::int8 ? INT8_MAX : UINT8_MAX;
}

}  // namespace detail
}  // namespace convoy
