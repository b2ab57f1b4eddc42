// The CPU's typed calls.
#pragma once

#include "convoy/api/one_call.hpp"
#include "convoy/api/plan.hpp"
#include "convoy/api/typed_call.hpp"
#include "convoy/core/kernels.hpp"
#include "convoy/dispatch/cpu_candidates.hpp"

namespace convoy {

/// The CPU's kernels for inputs of these element types, for make_plan() and run_once().
template <class... Inputs>
const Kernels& cpu_kernels() {
  return detail::cpu_candidates<Pass::forward, detail::NoFunctor, detail::Operand<Inputs>...>();
}

/// y = epilogue(conv(prologue(x), w)), on the CPU.
template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder, class Functor>
Status conv2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
              const detail::ConvFor<XOrder>& conv, const Prologue& prologue, const BasicEpilogue<Functor>& epilogue,
              CpuContext& cpu, const Options& options = {}) {
  return run_once(detail::forward_problem(x, w, y, conv, epilogue, prologue),
                  detail::forward_arguments(x, w, y, epilogue, prologue),
                  detail::cpu_candidates<Pass::forward, Functor, detail::OperandOfCall<X, W>>(), cpu, options);
}

template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder, class Functor>
Status conv2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
              const detail::ConvFor<XOrder>& conv, const BasicEpilogue<Functor>& epilogue, CpuContext& cpu,
              const Options& options = {}) {
  return conv2d(x, w, y, conv, Prologue{}, epilogue, cpu, options);
}

template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder>
Status conv2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
              const detail::ConvFor<XOrder>& conv, CpuContext& cpu, const Options& options = {}) {
  return conv2d(x, w, y, conv, Epilogue{}, cpu, options);
}

/// Plans for the CPU. Of the views' addresses only the alignment counts, and null stands for 16 bytes.
template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder, class Functor>
Result<Plan> plan_conv2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                         const detail::ConvFor<XOrder>& conv, const Prologue& prologue,
                         const BasicEpilogue<Functor>& epilogue, CpuContext& cpu, Options options = {}) {
  options.context = &cpu;
  return make_plan(detail::forward_problem(x, w, y, conv, epilogue, prologue),
                   detail::cpu_candidates<Pass::forward, Functor, detail::OperandOfCall<X, W>>(), options);
}

template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder,
          class Functor = detail::NoFunctor>
Result<Plan> plan_conv2d(const Tensor<X, XOrder>& x, const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                         const detail::ConvFor<XOrder>& conv, const BasicEpilogue<Functor>& epilogue, CpuContext& cpu,
                         const Options& options = {}) {
  return plan_conv2d(x, w, y, conv, Prologue{}, epilogue, cpu, options);
}

}  // namespace convoy
