// The calls in 1-D and 3-D, for the GPU and the CPU. The 2-D calls are written for views of any rank, so these only fix
// the rank. After `conv`, each takes what its 2-D namesake takes.
#pragma once

#include <utility>

#include "convoy/api/gpu_gradient_calls.hpp"

namespace convoy {
inline namespace {

template <class... Chosen, class X, class W, class Y, class... Rest>
CONVOY_LOCAL Status conv1d(const X& x, const W& w, const Y& y, const Conv1d& conv = {}, Rest&&... rest) {
  return conv2d<Chosen...>(x, w, y, conv, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class W, class Y, class Fused = Epilogue, class... Rest>
CONVOY_LOCAL Result<Plan> plan_conv1d(const X& x, const W& w, const Y& y, const Conv1d& conv = {},
                                      const Fused& fused = {}, Rest&&... rest) {
  return plan_conv2d<Chosen...>(x, w, y, conv, fused, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class W, class Y, class... Rest>
CONVOY_LOCAL Status conv_transpose1d(const X& x, const W& w, const Y& y, const Conv1d& conv = {}, Rest&&... rest) {
  return conv_transpose2d<Chosen...>(x, w, y, conv, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class W, class Y, class Fused = Epilogue, class... Rest>
CONVOY_LOCAL Result<Plan> plan_conv_transpose1d(const X& x, const W& w, const Y& y, const Conv1d& conv = {},
                                                const Fused& fused = {}, Rest&&... rest) {
  return plan_conv_transpose2d<Chosen...>(x, w, y, conv, fused, std::forward<Rest>(rest)...);
}

template <class... Chosen, class Dy, class W, class Dx, class... Rest>
CONVOY_LOCAL Status conv1d_backward_data(const Dy& dy, const W& w, const Dx& dx, const Conv1d& conv = {},
                                         Rest&&... rest) {
  return conv2d_backward_data<Chosen...>(dy, w, dx, conv, std::forward<Rest>(rest)...);
}

template <class... Chosen, class Dy, class W, class Dx, class Fused = Epilogue, class... Rest>
CONVOY_LOCAL Result<Plan> plan_conv1d_backward_data(const Dy& dy, const W& w, const Dx& dx, const Conv1d& conv = {},
                                                    const Fused& fused = {}, Rest&&... rest) {
  return plan_conv2d_backward_data<Chosen...>(dy, w, dx, conv, fused, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class Dy, class Dw, class... Rest>
CONVOY_LOCAL Status conv1d_backward_filter(const X& x, const Dy& dy, const Dw& dw, const Conv1d& conv = {},
                                           Rest&&... rest) {
  return conv2d_backward_filter<Chosen...>(x, dy, dw, conv, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class Dy, class Dw, class Fused = FilterGradient, class... Rest>
CONVOY_LOCAL Result<Plan> plan_conv1d_backward_filter(const X& x, const Dy& dy, const Dw& dw, const Conv1d& conv = {},
                                                      const Fused& fused = {}, Rest&&... rest) {
  return plan_conv2d_backward_filter<Chosen...>(x, dy, dw, conv, fused, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class W, class Y, class... Rest>
CONVOY_LOCAL Status conv3d(const X& x, const W& w, const Y& y, const Conv3d& conv = {}, Rest&&... rest) {
  return conv2d<Chosen...>(x, w, y, conv, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class W, class Y, class Fused = Epilogue, class... Rest>
CONVOY_LOCAL Result<Plan> plan_conv3d(const X& x, const W& w, const Y& y, const Conv3d& conv = {},
                                      const Fused& fused = {}, Rest&&... rest) {
  return plan_conv2d<Chosen...>(x, w, y, conv, fused, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class W, class Y, class... Rest>
CONVOY_LOCAL Status conv_transpose3d(const X& x, const W& w, const Y& y, const Conv3d& conv = {}, Rest&&... rest) {
  return conv_transpose2d<Chosen...>(x, w, y, conv, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class W, class Y, class Fused = Epilogue, class... Rest>
CONVOY_LOCAL Result<Plan> plan_conv_transpose3d(const X& x, const W& w, const Y& y, const Conv3d& conv = {},
                                                const Fused& fused = {}, Rest&&... rest) {
  return plan_conv_transpose2d<Chosen...>(x, w, y, conv, fused, std::forward<Rest>(rest)...);
}

template <class... Chosen, class Dy, class W, class Dx, class... Rest>
CONVOY_LOCAL Status conv3d_backward_data(const Dy& dy, const W& w, const Dx& dx, const Conv3d& conv = {},
                                         Rest&&... rest) {
  return conv2d_backward_data<Chosen...>(dy, w, dx, conv, std::forward<Rest>(rest)...);
}

template <class... Chosen, class Dy, class W, class Dx, class Fused = Epilogue, class... Rest>
CONVOY_LOCAL Result<Plan> plan_conv3d_backward_data(const Dy& dy, const W& w, const Dx& dx, const Conv3d& conv = {},
                                                    const Fused& fused = {}, Rest&&... rest) {
  return plan_conv2d_backward_data<Chosen...>(dy, w, dx, conv, fused, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class Dy, class Dw, class... Rest>
CONVOY_LOCAL Status conv3d_backward_filter(const X& x, const Dy& dy, const Dw& dw, const Conv3d& conv = {},
                                           Rest&&... rest) {
  return conv2d_backward_filter<Chosen...>(x, dy, dw, conv, std::forward<Rest>(rest)...);
}

template <class... Chosen, class X, class Dy, class Dw, class Fused = FilterGradient, class... Rest>
CONVOY_LOCAL Result<Plan> plan_conv3d_backward_filter(const X& x, const Dy& dy, const Dw& dw, const Conv3d& conv = {},
                                                      const Fused& fused = {}, Rest&&... rest) {
  return plan_conv2d_backward_filter<Chosen...>(x, dy, dw, conv, fused, std::forward<Rest>(rest)...);
}

}  // namespace
}  // namespace convoy
