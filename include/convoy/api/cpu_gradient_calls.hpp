// The typed calls for gradients and transposed convolutions on the CPU.
#pragma once

#include "convoy/api/cpu_calls.hpp"

namespace convoy {

/// The CPU's kernels for one pass, as in cpu_kernels<Pass::backward_data, float>().
template <Pass P, class... Inputs>
const Kernels& cpu_kernels() {
  return detail::cpu_candidates<P, detail::NoFunctor, detail::Operand<Inputs>...>();
}

/// y = epilogue(transposed convolution of x). w is {x's channels, y's channels / groups, r, s}, as in PyTorch and ONNX.
template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder, class Functor>
Status conv_transpose2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                        const detail::ConvFor<XOrder>& conv, const BasicEpilogue<Functor>& epilogue, CpuContext& cpu,
                        const Options& options = {}) {
  return run_once(detail::transposed_problem(x, w, y, conv, epilogue), detail::forward_arguments(x, w, y, epilogue),
                  detail::cpu_candidates<Pass::backward_data, Functor, detail::Operand<X>>(), cpu, options);
}

template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder>
Status conv_transpose2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                        const detail::ConvFor<XOrder>& conv, CpuContext& cpu, const Options& options = {}) {
  return conv_transpose2d(x, w, y, conv, Epilogue{}, cpu, options);
}

template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder, class Functor>
Result<Plan> plan_conv_transpose2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                                   const detail::ConvFor<XOrder>& conv, const BasicEpilogue<Functor>& epilogue,
                                   CpuContext& cpu, Options options = {}) {
  options.context = &cpu;
  return make_plan(detail::transposed_problem(x, w, y, conv, epilogue),
                   detail::cpu_candidates<Pass::backward_data, Functor, detail::Operand<X>>(), options);
}

/// dx = epilogue(gradient of conv2d(x, w) with respect to x), with the forward call's w and conv.
template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder, class Functor>
Status conv2d_backward_data(const Tensor<X, XOrder>& dy, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& dx,
                            const detail::ConvFor<XOrder>& conv, const BasicEpilogue<Functor>& epilogue,
                            CpuContext& cpu, const Options& options = {}) {
  return conv_transpose2d(dy, w, dx, detail::gradient_conv<W>(conv), epilogue, cpu, options);
}

template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder>
Status conv2d_backward_data(const Tensor<X, XOrder>& dy, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& dx,
                            const detail::ConvFor<XOrder>& conv, CpuContext& cpu, const Options& options = {}) {
  return conv2d_backward_data(dy, w, dx, conv, Epilogue{}, cpu, options);
}

/// The plan runs with dy in Arguments::x and dx in Arguments::y.
template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder, class Functor>
Result<Plan> plan_conv2d_backward_data(const Tensor<X, XOrder>& dy, const Filter<W, WOrder>& w,
                                       const Tensor<Y, YOrder>& dx, const detail::ConvFor<XOrder>& conv,
                                       const BasicEpilogue<Functor>& epilogue, CpuContext& cpu,
                                       const Options& options = {}) {
  return plan_conv_transpose2d(dy, w, dx, detail::gradient_conv<W>(conv), epilogue, cpu, options);
}

/// dw = gradient of conv2d(x, w) with respect to w, summed in FP32 in a fixed order.
template <class X, Layout XOrder, class Y, Layout YOrder, class W, FilterLayout WOrder>
Status conv2d_backward_filter(const Tensor<X, XOrder>& x, const Tensor<Y, YOrder>& dy, const Filter<W, WOrder>& dw,
                              const detail::ConvFor<XOrder>& conv, const FilterGradient& gradient, CpuContext& cpu,
                              const Options& options = {}) {
  return run_once(detail::backward_filter_problem(x, dy, dw, conv, gradient),
                  detail::backward_filter_arguments(x, dy, dw, gradient),
                  detail::cpu_candidates<Pass::backward_filter, detail::NoFunctor, detail::Operand<X>>(), cpu, options);
}

template <class X, Layout XOrder, class Y, Layout YOrder, class W, FilterLayout WOrder>
Status conv2d_backward_filter(const Tensor<X, XOrder>& x, const Tensor<Y, YOrder>& dy, const Filter<W, WOrder>& dw,
                              const detail::ConvFor<XOrder>& conv, CpuContext& cpu, const Options& options = {}) {
  return conv2d_backward_filter(x, dy, dw, conv, FilterGradient{}, cpu, options);
}

template <class X, Layout XOrder, class Y, Layout YOrder, class W, FilterLayout WOrder>
Result<Plan> plan_conv2d_backward_filter(const Tensor<X, XOrder>& x, const Tensor<Y, YOrder>& dy,
                                         const Filter<W, WOrder>& dw, const detail::ConvFor<XOrder>& conv,
                                         const FilterGradient& gradient, CpuContext& cpu, Options options = {}) {
  options.context = &cpu;
  return make_plan(detail::backward_filter_problem(x, dy, dw, conv, gradient),
                   detail::cpu_candidates<Pass::backward_filter, detail::NoFunctor, detail::Operand<X>>(), options);
}

}  // namespace convoy
