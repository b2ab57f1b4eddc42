// The typed calls for gradients and transposed convolutions on the GPU. They queue their work as conv2d does.
#pragma once

#include "convoy/api/gpu_calls.hpp"

namespace convoy {
inline namespace {

/// The GPU's kernels for one pass, as in gpu_kernels<Pass::backward_data, __half>().
template <Pass P, class... Inputs>
CONVOY_LOCAL const Kernels& gpu_kernels() {
  return detail::gpu_kernels<P, family::All, detail::NoFunctor, NCDHW, NCDHW, Inputs...>();
}

template <Pass P, class... Inputs, class Chosen>
CONVOY_LOCAL const Kernels& gpu_kernels(Chosen /*families*/) {
  return detail::gpu_kernels<P, Chosen, detail::NoFunctor, NCDHW, NCDHW, Inputs...>();
}

/// y = epilogue(transposed convolution of x). w is {x's channels, y's channels / groups, r, s}, as in PyTorch and ONNX.
template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder,
          class Functor>
CONVOY_LOCAL Status conv_transpose2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                                     const detail::ConvFor<XOrder>& conv, const BasicEpilogue<Functor>& epilogue,
                                     Stream stream = nullptr, const Options& options = {}) {
  return run_once(detail::transposed_problem(x, w, y, conv, epilogue), detail::forward_arguments(x, w, y, epilogue),
                  detail::gpu_kernels<Pass::backward_data, Chosen, Functor, XOrder, YOrder, X>(), stream, options);
}

template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder>
CONVOY_LOCAL Status conv_transpose2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                                     const detail::ConvFor<XOrder>& conv = {}, Stream stream = nullptr,
                                     const Options& options = {}) {
  return conv_transpose2d<Chosen>(x, w, y, conv, Epilogue{}, stream, options);
}

template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder,
          class Functor = detail::NoFunctor>
CONVOY_LOCAL Result<Plan> plan_conv_transpose2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w,
                                                const Tensor<Y, YOrder>& y, const detail::ConvFor<XOrder>& conv = {},
                                                const BasicEpilogue<Functor>& epilogue = {},
                                                const Options& options = {}) {
  return make_plan(detail::transposed_problem(x, w, y, conv, epilogue),
                   detail::gpu_kernels<Pass::backward_data, Chosen, Functor, XOrder, YOrder, X>(), options);
}

/// dx = epilogue(gradient of conv2d(x, w) with respect to x), with the forward call's w and conv.
template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder,
          class Functor>
CONVOY_LOCAL Status conv2d_backward_data(const Tensor<X, XOrder>& dy, const Filter<W, WOrder>& w,
                                         const Tensor<Y, YOrder>& dx, const detail::ConvFor<XOrder>& conv,
                                         const BasicEpilogue<Functor>& epilogue, Stream stream = nullptr,
                                         const Options& options = {}) {
  return conv_transpose2d<Chosen>(dy, w, dx, detail::gradient_conv<W>(conv), epilogue, stream, options);
}

template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder>
CONVOY_LOCAL Status conv2d_backward_data(const Tensor<X, XOrder>& dy, const Filter<W, WOrder>& w,
                                         const Tensor<Y, YOrder>& dx, const detail::ConvFor<XOrder>& conv = {},
                                         Stream stream = nullptr, const Options& options = {}) {
  return conv2d_backward_data<Chosen>(dy, w, dx, conv, Epilogue{}, stream, options);
}

/// The plan runs with dy in Arguments::x and dx in Arguments::y.
template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder,
          class Functor = detail::NoFunctor>
CONVOY_LOCAL Result<Plan> plan_conv2d_backward_data(const Tensor<X, XOrder>& dy, const Filter<W, WOrder>& w,
                                                    const Tensor<Y, YOrder>& dx,
                                                    const detail::ConvFor<XOrder>& conv = {},
                                                    const BasicEpilogue<Functor>& epilogue = {},
                                                    const Options& options = {}) {
  return plan_conv_transpose2d<Chosen>(dy, w, dx, detail::gradient_conv<W>(conv), epilogue, options);
}

/// dw = gradient of conv2d(x, w) with respect to w, summed in FP32 in a fixed order.
template <class Chosen = family::All, class X, Layout XOrder, class Y, Layout YOrder, class W, FilterLayout WOrder>
CONVOY_LOCAL Status conv2d_backward_filter(const Tensor<X, XOrder>& x, const Tensor<Y, YOrder>& dy,
                                           const Filter<W, WOrder>& dw, const detail::ConvFor<XOrder>& conv,
                                           const FilterGradient& gradient, Stream stream = nullptr,
                                           const Options& options = {}) {
  return run_once(detail::backward_filter_problem(x, dy, dw, conv, gradient),
                  detail::backward_filter_arguments(x, dy, dw, gradient),
                  detail::gpu_kernels<Pass::backward_filter, Chosen, detail::NoFunctor, XOrder, YOrder, X>(), stream,
                  options);
}

template <class Chosen = family::All, class X, Layout XOrder, class Y, Layout YOrder, class W, FilterLayout WOrder>
CONVOY_LOCAL Status conv2d_backward_filter(const Tensor<X, XOrder>& x, const Tensor<Y, YOrder>& dy,
                                           const Filter<W, WOrder>& dw, const detail::ConvFor<XOrder>& conv = {},
                                           Stream stream = nullptr, const Options& options = {}) {
  return conv2d_backward_filter<Chosen>(x, dy, dw, conv, FilterGradient{}, stream, options);
}

template <class Chosen = family::All, class X, Layout XOrder, class Y, Layout YOrder, class W, FilterLayout WOrder>
CONVOY_LOCAL Result<Plan> plan_conv2d_backward_filter(const Tensor<X, XOrder>& x, const Tensor<Y, YOrder>& dy,
                                                      const Filter<W, WOrder>& dw,
                                                      const detail::ConvFor<XOrder>& conv = {},
                                                      const FilterGradient& gradient = {},
                                                      const Options& options = {}) {
  return make_plan(detail::backward_filter_problem(x, dy, dw, conv, gradient),
                   detail::gpu_kernels<Pass::backward_filter, Chosen, detail::NoFunctor, XOrder, YOrder, X>(), options);
}

}  // namespace
}  // namespace convoy
