// How much work a convolution is: on paper, and as an algorithm does it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "convoy/core/device.hpp"
#include "convoy/core/options.hpp"
#include "convoy/core/problem.hpp"

namespace convoy {

/// Each multiply-add counts as 2, those with padding included. A double is exact up to 9e15 and cannot overflow.
inline double nominal_operations(const Problem& problem) {
  const AnyShape& w = problem.w.shape;
  const TensorDesc& forward_output = problem.pass == Pass::backward_data ? problem.x : problem.y;
  return 2 * static_cast<double>(forward_output.shape.elements()) *
         static_cast<double>(Shape3d{1, w.c(), w.t(), w.r(), w.s()}.elements());
}

/// The bytes of every operand, each touched once. Input pixels that a stride larger than the filter skips do not count.
inline double nominal_bytes(const Problem& problem) {
  const auto bytes = [](const AnyShape& shape, DataType type) {
    return static_cast<double>(shape.elements()) * size_of(type);
  };
  const auto touched = [&](int along) {
    const detail::SpatialAxis axis = detail::spatial_axis(problem, along);
    return std::min(axis.inputs, detail::saturating_mul(axis.outputs, axis.taps));
  };
  const AnyShape read{problem.x.shape.n(), problem.x.shape.c(), touched(kDepth), touched(kHeight), touched(kWidth)};
  const EpilogueDesc& e = problem.epilogue;
  double total = bytes(problem.pass == Pass::backward_data ? problem.x.shape : read, problem.x.type) +
                 bytes(problem.w.shape, problem.w.type) +
                 bytes(problem.y.shape, problem.y.type) * (e.beta != 0 ? 2 : 1);
  if (e.residual_before) total += bytes(problem.y.shape, e.residual_before->type);
  if (e.residual_after) total += bytes(problem.y.shape, e.residual_after->type);
  return total;
}

/// The larger of the times to move the nominal bytes and to do the nominal operations, at the device's peak rates.
inline double roofline_seconds(const Problem& problem, const Device& device, Math math = Math::standard) {
  const bool may_use_tensor_cores = detail::convolved_type(problem) != DataType::fp32 || allows(math, Math::tf32);
  const double rate =
      std::max(device.fp32_rate, may_use_tensor_cores ? device.tensor_rate(detail::convolved_type(problem)) : 0);
  return std::max(nominal_bytes(problem) / device.bytes_per_second, nominal_operations(problem) / rate);
}

/// What executes an algorithm's products.
enum class Unit : std::uint8_t {
  ordinary_cores,  ///< A GPU's or a CPU's scalar and vector units.
  tensor_cores,
  unknown,  ///< cuDNN does not say what it executes, so its operations are counted as the nominal ones.
};

constexpr const char* to_string(Unit unit) {
  if (unit == Unit::ordinary_cores) return "ordinary cores";
  return unit == Unit::tensor_cores ? "tensor cores" : "cuDNN's choice of unit";
}

/// The work of one plan, from Plan::counts(), or of a network: add its layers' counts up. Operations are the products
/// and their sums, at 2 for each multiply-add. Epilogues and transforms do not count.
class Counts {
 public:
  Counts() = default;

  Counts(const Problem& problem, double executed, Unit unit)
      : nominal_(convoy::nominal_operations(problem)), bytes_(nominal_bytes(problem)) {
    executed_[static_cast<std::size_t>(unit)] = executed;
  }

  /// These are the operations of the definition, whatever the algorithm and the precision.
  [[nodiscard]] double nominal_operations() const { return nominal_; }

  /// These include the padding of tiles, Winograd's savings and the three MMAs of a compensated product.
  [[nodiscard]] double executed_operations() const { return executed_[0] + executed_[1] + executed_[2]; }
  [[nodiscard]] double executed_operations(Unit unit) const { return executed_[static_cast<std::size_t>(unit)]; }

  /// These are the bytes of every operand, each touched once.
  [[nodiscard]] double bytes() const { return bytes_; }

  /// Nominal operations per byte, or 0 if there are no bytes.
  [[nodiscard]] double intensity() const { return bytes_ > 0 ? nominal_ / bytes_ : 0; }

  Counts& operator+=(const Counts& other) { return add(other, 1); }
  friend Counts operator+(Counts a, const Counts& b) { return a += b; }

  /// Multiplying counts a layer that occurs several times.
  friend Counts operator*(double times, const Counts& counts) { return Counts{}.add(counts, times); }

 private:
  Counts& add(const Counts& other, double times) {
    nominal_ += times * other.nominal_;
    bytes_ += times * other.bytes_;
    for (std::size_t unit = 0; unit < executed_.size(); ++unit) executed_[unit] += times * other.executed_[unit];
    return *this;
  }

  double nominal_ = 0;
  double bytes_ = 0;
  std::array<double, 3> executed_{};  ///< Unit is the index.
};

}  // namespace convoy
