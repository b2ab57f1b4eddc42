// torch.ops.convoy.convolution and its backward: the functions that serve PyTorch's operators, under names of their
// own, for calls that ask for convoy whether or not it is enabled.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/convolution_backward.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "convolution.hpp"

namespace convoy_torch {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;

/// Calls go through the dispatcher, so that profilers and torch.compile see them.
template <auto& Function>
const auto& dispatched(const char* name) {
  static const auto handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<std::remove_reference_t<decltype(Function)>>();
  return handle;
}

struct Differentiable : torch::autograd::Function<Differentiable> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& w, const std::optional<Tensor>& bias,
                        at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                        at::IntArrayRef output_padding, std::int64_t groups) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    context->save_for_backward({x, w});
    auto& saved = context->saved_data;
    saved["bias"] = bias && bias->defined() ? bias->sym_numel().guard_int(__FILE__, __LINE__) : -1;
    saved["stride"] = stride;
    saved["padding"] = padding;
    saved["dilation"] = dilation;
    saved["transposed"] = transposed;
    saved["output_padding"] = output_padding;
    saved["groups"] = groups;
    return dispatched<convolution>("convoy::convolution")
        .call(x, w, bias, stride, padding, dilation, transposed, output_padding, groups);
  }

  static std::vector<Tensor> backward(AutogradContext* context, const std::vector<Tensor>& dy) {
    const std::vector<Tensor> operands = context->get_saved_variables();
    auto& saved = context->saved_data;
    const std::int64_t biases = saved["bias"].toInt();
    const std::array wanted{context->needs_input_grad(0), context->needs_input_grad(1),
                            biases >= 0 && context->needs_input_grad(2)};
    const auto through = [&](auto call) {
      return call(dy[0], operands[0], operands[1], biases >= 0 ? at::OptionalIntArrayRef(biases) : std::nullopt,
                  saved["stride"].toDimVector(), saved["padding"].toDimVector(), saved["dilation"].toDimVector(),
                  saved["transposed"].toBool(), saved["output_padding"].toDimVector(), saved["groups"].toInt(), wanted);
    };
    const auto on_convoy = [](const auto&... arguments) {
      return dispatched<convolution_backward>("convoy::convolution_backward").call(arguments...);
    };
    const auto on_aten = [](const auto&... arguments) { return at::convolution_backward(arguments...); };
    // A gradient that will be differentiated again takes PyTorch's operator, which has the formulas for that.
    const auto [dx, dw, dbias] = at::GradMode::is_enabled() ? through(on_aten) : through(on_convoy);
    return {dx, dw, dbias, {}, {}, {}, {}, {}, {}};
  }
};

Tensor with_autograd(const Tensor& x, const Tensor& w, const std::optional<Tensor>& bias, at::IntArrayRef stride,
                     at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed, at::IntArrayRef output_padding,
                     std::int64_t groups) {
  return Differentiable::apply(x, w, bias, stride, padding, dilation, transposed, output_padding, groups);
}

}  // namespace

TORCH_LIBRARY(convoy, library) {
  library.def(
      "convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, "
      "bool transposed, int[] output_padding, int groups) -> Tensor");
  library.def(
      "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, int[] stride, "
      "int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups, bool[3] output_mask) "
      "-> (Tensor, Tensor, Tensor)");
  library.impl("convolution", c10::DispatchKey::CompositeExplicitAutograd, convolution);
  library.impl("convolution_backward", c10::DispatchKey::CompositeExplicitAutograd, convolution_backward);
  library.impl("convolution", c10::DispatchKey::Autograd, with_autograd);
}

}  // namespace convoy_torch
