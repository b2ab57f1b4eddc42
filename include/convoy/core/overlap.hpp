// Whether strided arrays share a byte. Comparing their address ranges would not do: channel slices of one NHWC buffer
// interleave without touching. So this searches for indices that give equal addresses, largest stride first, which
// takes a few steps for any layout whose axes nest.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "convoy/core/descriptor.hpp"

namespace convoy::detail {

/// The equation sum(stride * index) = target, with each index in its own range.
class AddressEquation {
 public:
  /// Adds an array's axes to one side: `sign` is 1 for the left and -1 for the right.
  void add(const ArrayDesc& array, int sign) {
    const AnyShape extents = strided_extents(array.shape, array.lanes);
    for (int axis = 0; axis < extents.axes(); ++axis) {
      if (extents[axis] > 1) add_between(array.strides[axis] * size_of(array.type), 0, sign * (extents[axis] - 1));
    }
    add_between(1, 0, std::int64_t{sign} * (array.lanes * size_of(array.type) - 1));
  }

  /// Adds an index that runs from `a` to `b`, in either order.
  void add_between(std::int64_t stride, std::int64_t a, std::int64_t b) {
    if (stride == 0) return;
    std::size_t at = 0;
    while (at < count_ && terms_[at].stride > stride) ++at;
    if (at == count_ || terms_[at].stride != stride) {
      for (std::size_t i = count_++; i > at; --i) terms_[i] = terms_[i - 1];
      terms_[at] = {stride, 0, 0};
    }
    terms_[at].least += std::min(a, b);
    terms_[at].most += std::max(a, b);
  }

  /// Also true if the search gives up: a refusal is better than a wrong result.
  [[nodiscard]] bool may_reach(std::int64_t target) const {
    int steps_left = 1 << 16;
    return search(0, target, steps_left);
  }

 private:
  struct Term {
    std::int64_t stride, least, most;
  };

  static std::int64_t floor_div(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

  bool search(std::size_t level, std::int64_t target, int& steps_left) const {
    if (level == count_) return target == 0;
    std::int64_t rest_least = 0;
    std::int64_t rest_most = 0;
    for (std::size_t i = level + 1; i < count_; ++i) {
      rest_least += terms_[i].stride * terms_[i].least;
      rest_most += terms_[i].stride * terms_[i].most;
    }
    const Term& term = terms_[level];
    const std::int64_t first = std::max(term.least, -floor_div(rest_most - target, term.stride));
    const std::int64_t last = std::min(term.most, floor_div(target - rest_least, term.stride));
    for (std::int64_t index = first; index <= last; ++index) {
      --steps_left;
      if (steps_left < 0 || search(level + 1, target - index * term.stride, steps_left)) return true;
    }
    return false;
  }

  std::array<Term, 2 * AnyShape::kMostAxes + 1> terms_{};
  std::size_t count_ = 0;
};

inline bool overlap(const ArrayDesc& a, const void* a_data, const ArrayDesc& b, const void* b_data) {
  const auto a_start = reinterpret_cast<std::uintptr_t>(a_data);
  const auto b_start = reinterpret_cast<std::uintptr_t>(b_data);
  if (a_start < b_start ? b_start - a_start >= a.span_bytes() : a_start - b_start >= b.span_bytes()) return false;
  if (a.empty() || b.empty()) return false;
  AddressEquation equation;
  equation.add(a, 1);
  equation.add(b, -1);
  return equation.may_reach(static_cast<std::int64_t>(b_start - a_start));
}

/// Two different indices must first differ on some axis, so each axis is tried as that one.
inline bool overlaps_itself(const ArrayDesc& array) {
  if (array.empty()) return false;
  const AnyShape extents = strided_extents(array.shape, array.lanes);
  for (int first = 0; first < extents.axes(); ++first) {
    if (extents[first] == 1) continue;
    AddressEquation difference;
    difference.add_between(array.strides[first], 1, extents[first] - 1);
    for (int axis = first + 1; axis < extents.axes(); ++axis) {
      if (extents[axis] > 1) difference.add_between(array.strides[axis], 1 - extents[axis], extents[axis] - 1);
    }
    difference.add_between(1, 1 - array.lanes, array.lanes - 1);
    if (difference.may_reach(0)) return true;
  }
  return false;
}

}  // namespace convoy::detail
