// What kernels may ask about an operand type. A question about meaning goes through here and never through sizeof,
// which cannot tell two types of one width apart.
#pragma once

#include <cstdint>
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

  /// The products that one MMA adds to an accumulator.
  static constexpr int kMmaDepth = kMmaBytes / kBytes;

  using Accumulator = std::conditional_t<kIsInteger, std::int32_t, float>;

  /// Holds a sum of any accepted length with no loss that an output could show.
  using WideAccumulator = std::conditional_t<kIsInteger, std::int64_t, double>;
};

template <class T>
using Accumulator = typename Traits<T>::Accumulator;

template <DataType Type>
using OperandFor = std::conditional_t<
    is_integer(Type), std::int8_t,
    std::conditional_t<Type == DataType::fp16, Half, std::conditional_t<Type == DataType::bf16, BFloat16, float>>>;

/// The type that kernels are instantiated on for input elements of type T: float, Half, BFloat16 or int8_t.
template <class T>
using Operand = OperandFor<data_type_of<T>>;

}  // namespace convoy::detail
