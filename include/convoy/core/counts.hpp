// How much work a convolution is, whatever algorithm runs it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/device.hpp"
#include "convoy/core/options.hpp"
#include "convoy/core/problem.hpp"

namespace convoy {

/// 2 for each multiply-add, those with padding included. A double is exact up to 9e15 and cannot overflow.
inline double nominal_operations(const Problem& problem) {
  const Shape2d& w = problem.w.shape;
  const TensorDesc& forward_output = problem.pass == Pass::backward_data ? problem.x : problem.y;
  return 2 * static_cast<double>(forward_output.shape.elements()) *
         static_cast<double>(Shape2d{1, w.c(), w.r(), w.s()}.elements());
}

/// The bytes of every operand, each touched once. Input pixels that a stride larger than the filter skips do not count.
inline double nominal_bytes(const Problem& problem) {
  const detail::Geometry g = detail::geometry_of(problem);
  const auto bytes = [](const Shape2d& shape, DataType type) {
    return static_cast<double>(shape.elements()) * size_of(type);
  };
  const Shape2d read{g.n, g.c, std::min(g.h, detail::saturating_mul(g.p, g.r)),
                     std::min(g.w, detail::saturating_mul(g.q, g.s))};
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
  const bool may_use_tensor_cores = problem.x.type != DataType::fp32 || allows(math, Math::tf32);
  const double rate = std::max(device.fp32_rate, may_use_tensor_cores ? device.tensor_rate(problem.x.type) : 0);
  return std::max(nominal_bytes(problem) / device.bytes_per_second, nominal_operations(problem) / rate);
}

}  // namespace convoy
