// The typed calls that run on the GPU.
#pragma once

#include "convoy/api/one_call.hpp"
#include "convoy/api/plan.hpp"
#include "convoy/api/typed_call.hpp"
#include "convoy/dispatch/gpu_kernels.hpp"

namespace convoy {
inline namespace {

/// The GPU's kernels for inputs of these element types, for make_plan() and run_once().
template <class... Inputs>
CONVOY_LOCAL const Kernels& gpu_kernels() {
  return detail::gpu_kernels<Pass::forward, family::All, detail::NoFunctor, NCDHW, NCDHW, Inputs...>();
}

template <class... Inputs, class Chosen>
CONVOY_LOCAL const Kernels& gpu_kernels(Chosen /*families*/) {
  return detail::gpu_kernels<Pass::forward, Chosen, detail::NoFunctor, NCDHW, NCDHW, Inputs...>();
}

/// Queues y = epilogue(conv(prologue(x), w)) on `stream`, on the current device.
template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder,
          class Functor>
CONVOY_LOCAL Status conv2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                           const detail::ConvFor<XOrder>& conv, const Prologue& prologue,
                           const BasicEpilogue<Functor>& epilogue, Stream stream = nullptr,
                           const Options& options = {}) {
  return run_once(detail::forward_problem(x, w, y, conv, epilogue, prologue),
                  detail::forward_arguments(x, w, y, epilogue, prologue),
                  detail::gpu_kernels<Pass::forward, Chosen, Functor, XOrder, YOrder, detail::OperandOfCall<X, W>>(),
                  stream, options);
}

template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder,
          class Functor>
CONVOY_LOCAL Status conv2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                           const detail::ConvFor<XOrder>& conv, const BasicEpilogue<Functor>& epilogue,
                           Stream stream = nullptr, const Options& options = {}) {
  return conv2d<Chosen>(x, w, y, conv, Prologue{}, epilogue, stream, options);
}

template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder>
CONVOY_LOCAL Status conv2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                           const detail::ConvFor<XOrder>& conv = {}, Stream stream = nullptr,
                           const Options& options = {}) {
  return conv2d<Chosen>(x, w, y, conv, Epilogue{}, stream, options);
}

/// Plans for the current device. Of the views' addresses only the alignment counts, and null stands for 16 bytes.
template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder,
          class Functor>
CONVOY_LOCAL Result<Plan> plan_conv2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w,
                                      const Tensor<Y, YOrder>& y, const detail::ConvFor<XOrder>& conv,
                                      const Prologue& prologue, const BasicEpilogue<Functor>& epilogue,
                                      const Options& options = {}) {
  return make_plan(detail::forward_problem(x, w, y, conv, epilogue, prologue),
                   detail::gpu_kernels<Pass::forward, Chosen, Functor, XOrder, YOrder, detail::OperandOfCall<X, W>>(),
                   options);
}

template <class Chosen = family::All, class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder,
          class Functor = detail::NoFunctor>
CONVOY_LOCAL Result<Plan> plan_conv2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w,
                                      const Tensor<Y, YOrder>& y, const detail::ConvFor<XOrder>& conv = {},
                                      const BasicEpilogue<Functor>& epilogue = {}, const Options& options = {}) {
  return plan_conv2d<Chosen>(x, w, y, conv, Prologue{}, epilogue, options);
}

}  // namespace
}  // namespace convoy
