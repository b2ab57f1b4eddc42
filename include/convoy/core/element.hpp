// What kernels may ask about an operand type. A question about meaning goes through here and never through sizeof,
// which cannot tell two types of one width apart.
#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>

#include "convoy/core/data_type.hpp"

namespace convoy::detail {

/// The depth of one tensor-core MMA, which is the same number of bytes for every type.
inline constexpr int kMmaBytes = 32;

template <class T>
struct Traits {
  static constexpr DataType kType = data_type_of<T>;
  static constexpr int kBytes = size_of(kType);

  static constexpr bool kIsFp32 = kType == DataType::fp32;
  static constexpr bool kIs16Bit = kType == DataType::fp16 || kType == DataType::bf16;
  static constexpr bool kIsInteger = is_integer(kType);
  static constexpr bool kIsFp8 = is_fp8(kType);

  /// The products that one MMA adds to an accumulator.
  static constexpr int kMmaDepth = kMmaBytes / kBytes;

  using Accumulator = std::conditional_t<kIsInteger, std::int32_t, float>;

  /// Holds a sum of any accepted length with no loss that an output could show.
  using WideAccumulator = std::conditional_t<kIsInteger, std::int64_t, double>;
};

template <class T>
using Accumulator = typename Traits<T>::Accumulator;

template <int Index>
using OperandAt = std::tuple_element_t<Index, std::tuple<float, Half, BFloat16, std::int8_t, E4M3, E5M2>>;

/// The type that kernels are instantiated on for input elements of type T. INT32, which is no input, gets INT8's.
template <class T>
using Operand = OperandAt<operand_index(is_integer(data_type_of<T>) ? DataType::int8 : data_type_of<T>)>;

/// The same for a call whose prologue may quantise x, as an FP8 filter beside a wider x shows.
template <class X, class W>
using OperandOfCall = Operand<std::conditional_t<is_fp8(data_type_of<W>) && !is_quantized(data_type_of<X>), W, X>>;

/// The elements of the filter in a kernel for operands T.
template <class T>
using FilterElement = std::conditional_t<std::is_same_v<T, E5M2>, E4M3, T>;

}  // namespace convoy::detail
