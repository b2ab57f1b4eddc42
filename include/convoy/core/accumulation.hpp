// How long a kernel may keep adding to one accumulator.
//
// Rounding errors cancel on random data, but not on data of one sign or one value: there a sum's relative error grows
// in proportion to the number of additions in a row. So every tuned kernel states its longest chain of additions, and
// one whose chain could pass the promised error, or wrap an INT32, has to split its reduction or decline.
#pragma once

#include <cstdint>

#include "convoy/core/problem.hpp"
#include "convoy/core/status.hpp"

namespace convoy::detail {

/// The products in the longest sum of the problem's pass.
inline std::int64_t reduction_length(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  std::int64_t length = g.n;
  if (problem.pass != Pass::backward_filter) length = (problem.pass == Pass::forward ? g.c : g.k) / g.groups;
  for (const int along : {kDepth, kHeight, kWidth}) {
    const SpatialAxis axis = spatial_axis(problem, along);
    // Of a strided data gradient's undilated taps, only every stride-th reaches one output.
    const bool skips_taps = problem.pass == Pass::backward_data && axis.conv.dilation == 1;
    const std::int64_t taps = skips_taps ? ceil_div(axis.taps, axis.conv.stride) : axis.taps;
    length = saturating_mul(length, problem.pass == Pass::backward_filter ? axis.outputs : taps);
  }
  return length;
}

/// The longest chain of additions between a product and its output, as far as it runs in FP32 or INT32. Additions in
/// FP64 or INT64, and compensated ones, are free.
struct Accumulation {
  std::int64_t products;   ///< That end up in one 32-bit value.
  std::int64_t mmas;       ///< Tensor-core instructions in a row, which truncate.
  std::int64_t additions;  ///< Ordinary additions and multiply-adds in a row, which round to nearest.

  /// FP8 is counted as the FP16 to which most GPUs widen it.
  static Accumulation on_tensor_cores(std::int64_t products, DataType operand) {
    return {products, ceil_div(products, kMmaBytes / size_of(is_fp8(operand) ? DataType::fp16 : operand)), 0};
  }

  static Accumulation on_ordinary_cores(std::int64_t products) { return {products, 0, products}; }

  /// `count` such sums are then added up, one after another, in the accumulators' own type.
  [[nodiscard]] Accumulation then_added(std::int64_t count) const {
    return {saturating_mul(products, count), mmas, additions + count - 1};
  }
};

/// The limits on an Accumulation for one problem.
class AccumulationLimit {
 public:
  /// `rounds_to_tf32` says that the kernel cuts FP32 operands to 11 bits, which gives them the bound of 16-bit ones.
  AccumulationLimit(const Problem& problem, bool rounds_to_tf32)
      : error_(problem.x.type == DataType::fp32 && !rounds_to_tf32 ? kFp32Error : kNarrowError),
        integer_products_(is_integer(problem.x.type) ? INT32_MAX / largest_product(problem) : 0) {}

  [[nodiscard]] bool admits(const Accumulation& chain) const {
    if (integer_products_ > 0) return chain.products <= integer_products_;
    return kErrorPerMma * static_cast<double>(chain.mmas) + kErrorPerAddition * static_cast<double>(chain.additions) <=
           error_;
  }

  [[nodiscard]] Status check(const Accumulation& chain) const {
    if (admits(chain)) return {};
    return unsupported("it adds ", chain.products, " products in 32 bits, which could ",
                       integer_products_ > 0 ? "wrap" : "drift past the error bound");
  }

 private:
  static constexpr double kFp32Error = 1e-5;
  static constexpr double kNarrowError = 2e-4;

  /// Adding equal terms, each addition can err by half a unit in the last place, always the same way. Over the binades
  /// that the sum passes through, that comes to 3/8 of 2^-24 for each.
  static constexpr double kErrorPerAddition = 2.24e-8;

  /// An MMA cuts each of its products two bits below the accumulator's last. That loses 1e-7 on average on positive
  /// data, and about twice as much if every product is the same and is cut just short of a unit.
  static constexpr double kErrorPerMma = 1.9e-7;

  /// Zero points are arguments of a run, so only their presence counts.
  static std::int64_t largest_product(const Problem& problem) {
    const auto largest = [](DataType type, bool has_zero_point) {
      return type == DataType::int8 && !has_zero_point ? 128 : 255;
    };
    return largest(problem.x.type, problem.x.quantization.zero_point != 0) *
           largest(problem.w.type, problem.w.has_zero_point());
  }

  double error_;
  std::int64_t integer_products_;  ///< 0 for floating-point operands.
};

}  // namespace convoy::detail
