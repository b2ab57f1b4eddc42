// From typed views to the plain values that plans take.
#pragma once

#include <type_traits>

#include "convoy/core/problem.hpp"
#include "convoy/core/views.hpp"

namespace convoy::detail {

/// The Conv that goes with a view. It is a member type so that clang does not try to deduce it, and converts a
/// Problem's conv.
template <Layout Order>
using ConvFor = std::enable_if_t<true, Conv<kRankOf<Order>>>;

template <Layout X, FilterLayout W, Layout Y>
constexpr void require_one_rank() {
  static_assert(kRankOf<X> == kRankOf<W> && kRankOf<X> == kRankOf<Y>,
                "convoy: the layouts of x, w and y must have the same number of axes");
}

template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder, class Functor>
Problem forward_problem(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                        const AnyConv& conv, const BasicEpilogue<Functor>& epilogue, const Prologue& prologue = {}) {
  require_one_rank<XOrder, WOrder, YOrder>();
  static_assert(!std::is_const_v<Y>, "convoy: y is written, so its elements cannot be const");
  static_assert(std::is_same_v<FilterElement<OperandOfCall<X, W>>, Operand<W>> && data_type_of<X> != DataType::int32 &&
                    data_type_of<W> != DataType::int32,
                "convoy: x and w must both be FP32, both FP16, both BF16 or both 8-bit integers, or else w E4M3");
  return Problem::forward(x.desc(), w.desc(), y.desc(), conv, epilogue.desc(), prologue.desc());
}

template <class X, class W, class Y, class AnyEpilogue>
Arguments forward_arguments(const X& x, const W& w, const Y& y, const AnyEpilogue& epilogue,
                            const Prologue& prologue = {}) {
  Arguments args(epilogue.pointers());
  args.input_scale = prologue.scale_data();
  args.input_shift = prologue.shift_data();
  args.x = x.data();
  args.w = w.data();
  args.filter_zero_points = w.zero_points();
  args.y = y.data();
  return args;
}

/// What makes a data gradient's Conv from that of the forward call.
template <class W, int Rank>
Conv<Rank> gradient_conv(const Conv<Rank>& forward) {
  static_assert(!is_fp8(data_type_of<W>), "convoy: there are no gradients in FP8; keep BF16 or FP16 copies for them");
  return forward.output_padding(0);
}

template <class X, class W, class Y, class AnyEpilogue>
Problem transposed_problem(const X& x, const W& w, const Y& y, const AnyConv& conv, const AnyEpilogue& epilogue) {
  Problem problem = forward_problem(x, w, y, conv, epilogue);
  problem.pass = Pass::backward_data;
  return problem;
}

template <class X, Layout XOrder, class Y, Layout YOrder, class W, FilterLayout WOrder>
Problem backward_filter_problem(const Tensor<X, XOrder>& x, const Tensor<Y, YOrder>& dy, const Filter<W, WOrder>& dw,
                                const AnyConv& conv, const FilterGradient& gradient) {
  require_one_rank<XOrder, WOrder, YOrder>();
  static_assert(!std::is_const_v<W>, "convoy: dw is written, so its elements cannot be const");
  static_assert(!is_quantized(data_type_of<X>) && data_type_of<X> == data_type_of<Y>,
                "convoy: x and dy must both be FP32, both FP16 or both BF16");
  static_assert(data_type_of<W> == data_type_of<X> || data_type_of<W> == DataType::fp32,
                "convoy: dw must have x's type, or be FP32");
  return Problem::backward_filter(x.desc(), dy.desc(), dw.desc(), conv, gradient.desc());
}

template <class X, class Y, class W>
Arguments backward_filter_arguments(const X& x, const Y& dy, const W& dw, const FilterGradient& gradient) {
  Arguments args;
  args.x = x.data();
  args.dy = dy.data();
  args.dw = dw.data();
  args.dbias = gradient.bias_data();
  return args;
}

}  // namespace convoy::detail
