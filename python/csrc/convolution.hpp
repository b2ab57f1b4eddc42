// aten::convolution and aten::convolution_backward on convoy. What convoy declines goes to PyTorch's own kernels, so
// these take all that PyTorch takes, and refuse the rest in PyTorch's words.
#pragma once

#include <ATen/core/Tensor.h>
#include <array>
#include <cstdint>
#include <optional>
#include <tuple>

namespace convoy_torch {

/// Those of the input, the weight and the bias. One that was not wanted is undefined.
using Gradients = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

at::Tensor convolution(const at::Tensor& x, const at::Tensor& w, const std::optional<at::Tensor>& bias,
                       at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                       at::IntArrayRef output_padding, std::int64_t groups);

Gradients convolution_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& w,
                               at::OptionalIntArrayRef bias_sizes, at::IntArrayRef stride, at::IntArrayRef padding,
                               at::IntArrayRef dilation, bool transposed, at::IntArrayRef output_padding,
                               std::int64_t groups, std::array<bool, 3> wanted);

/// Makes PyTorch's own operators call these two, or undoes that. Returns whether they did before.
bool set_serving(bool serve);

}  // namespace convoy_torch
