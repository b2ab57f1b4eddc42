// From typed views to the plain values that plans take.
#pragma once

#include <type_traits>

#include "convoy/core/problem.hpp"
#include "convoy/core/views.hpp"

namespace convoy::detail {

template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder, class Functor>
Problem forward_problem(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                        const Conv2d& conv, const BasicEpilogue<Functor>& epilogue) {
  static_assert(!std::is_const_v<Y>, "convoy: y is written, so its elements cannot be const");
  static_assert(std::is_same_v<Operand<X>, Operand<W>> && size_of(data_type_of<X>) == size_of(data_type_of<W>),
                "convoy: x and w must both be FP32, both FP16, both BF16 or both 8-bit integers");
  return Problem::forward(x.desc(), w.desc(), y.desc(), conv, epilogue.desc());
}

template <class X, class W, class Y, class AnyEpilogue>
Arguments forward_arguments(const X& x, const W& w, const Y& y, const AnyEpilogue& epilogue) {
  Arguments args(epilogue.pointers());
  args.x = x.data();
  args.w = w.data();
  args.filter_zero_points = w.zero_points();
  args.y = y.data();
  return args;
}

}  // namespace convoy::detail
