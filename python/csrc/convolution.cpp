#include "convolution.hpp"

#include <ATen/Context.h>
#include <ATen/native/ConvUtils.h>
#include <ATen/ops/_convolution_native.h>
#include <ATen/ops/convolution_backward_native.h>
#include <ATen/ops/empty.h>
#include <memory>
#include <torch/library.h>

#include "describe.hpp"
#include "journal.hpp"

namespace convoy_torch {
namespace {

using convoy::Problem, convoy::Status;

/// The format in which PyTorch would return the results. Compiled graphs assert it, and models call view() on it.
at::MemoryFormat format_of_results(const Tensor& x, const Tensor& w, const Geometry& g) {
  const auto is_channels_first = [](const Tensor& t) {
    return t.suggest_memory_format() == at::MemoryFormat::Contiguous;
  };
  const bool is_1d = w.dim() == 3;  // PyTorch makes such an input contiguous, and gives both operands a height of 1.
  if (is_1d ? w.is_contiguous() : is_channels_first(x) && is_channels_first(w)) return at::MemoryFormat::Contiguous;
  const auto sym = [](at::IntArrayRef list) { return c10::fromIntArrayRefSlow(list); };
  const Tensor input = is_1d ? x.contiguous() : x;
  const at::native::ConvBackend backend =
      at::native::select_conv_backend(input, w, {}, sym(g.stride), sym(g.padding_before), sym(g.dilation), g.transposed,
                                      sym(g.output_padding), g.groups, std::nullopt);
  if (is_1d) return at::native::_determine_backend_memory_format(input.unsqueeze(2), w.unsqueeze(2), backend);
  return at::native::_determine_backend_memory_format(x, w, backend);
}

Tensor empty_result(at::DimVector sizes, const Tensor& like, at::MemoryFormat format) {
  if (sizes.size() > 3 || format == at::MemoryFormat::Contiguous) return at::empty(sizes, like.options(), format);
  sizes.insert(sizes.begin() + 2, 1);
  return at::empty(sizes, like.options(), format).squeeze_(2);
}

/// The three passes of one layer. A transposed layer has the same three, with its input and output exchanged.
struct Layer {
  convoy::AnyConv conv;
  bool channels_last;

  Status convolve(convoy::Pass pass, const Tensor& x, const Tensor& w, const Tensor& y,
                  const convoy::Epilogue& epilogue = {}) const {
    convoy::Arguments args(epilogue.pointers());
    args.x = x.const_data_ptr();
    args.w = w.const_data_ptr();
    args.y = y.mutable_data_ptr();
    Problem problem = Problem::forward(activations(x, channels_last), filter(w, channels_last),
                                       activations(y, channels_last), conv, epilogue.desc());
    problem.pass = pass;
    return run_once(x.device(), problem, args);
  }

  Status filter_gradient(const Tensor& x, const Tensor& dy, const Tensor& dw, const Tensor& dbias = {}) const {
    convoy::FilterGradientDesc gradient;
    convoy::Arguments args;
    args.x = x.const_data_ptr();
    args.dy = dy.const_data_ptr();
    args.dw = dw.mutable_data_ptr();
    if (dbias.defined()) {
      gradient.bias = {type_of(dbias.scalar_type()), dbias.numel()};
      args.dbias = dbias.mutable_data_ptr();
    }
    return run_once(x.device(),
                    Problem::backward_filter(activations(x, channels_last), activations(dy, channels_last),
                                             filter(dw, channels_last), conv, gradient),
                    args);
  }
};

Status check_layer(const Tensor& x, const Tensor& w, const Geometry& g) {
  CONVOY_TRY(check_operands(x, {&w}));
  if (w.numel() == 0) return unsupported("the weight is empty");
  return g.check(x.dim() - 2);
}

convoy::AnyShape output_shape(const Tensor& x, const Tensor& w, const Geometry& g) {
  const convoy::AnyShape input = shape_of(x.sizes()), taps = shape_of(w.sizes());
  const convoy::AnyConv conv = conv_in_rank(g.conv(), input.rank());
  return g.transposed ? conv.transposed_output_shape(input, taps) : conv.output_shape(input, taps);
}

Status forward(const Tensor& x, const Tensor& w, const Tensor& given_bias, const Geometry& g, Tensor& y) {
  CONVOY_TRY(check_layer(x, w, g));
  Tensor bias;
  convoy::Epilogue epilogue;
  if (given_bias.defined()) {
    if (given_bias.dim() != 1 || given_bias.device() != x.device() || given_bias.dtype() != x.dtype()) {
      return unsupported("the bias is not a vector of the input's type on its device");
    }
    bias = given_bias.contiguous();
    epilogue = epilogue.bias({bias.const_data_ptr(), type_of(bias.scalar_type()), bias.numel()});
  }
  const convoy::AnyShape shape = output_shape(x, w, g);
  if (shape.elements() <= 0) return unsupported("the output is empty");
  const at::MemoryFormat format = format_of_results(x, w, g);
  y = empty_result(sizes_of(shape), x, format);
  const Layer layer{conv_in_rank(g.conv(), x.dim() - 2), format != at::MemoryFormat::Contiguous};
  return layer.convolve(g.transposed ? convoy::Pass::backward_data : convoy::Pass::forward, x, w, y, epilogue);
}

/// Output padding of a whole stride or more, which a dilation permits, would give the forward convolution of dy one
/// window too many. No input reaches those pixels, so they come off the padding, and then off dy.
Tensor without_output_padding(Tensor dy, const Geometry& g, at::DimVector& padding_after) {
  const auto stride = Geometry::axes(g.stride), padding = Geometry::axes(g.padding_after);
  const auto added = Geometry::axes(g.output_padding);
  for (std::int64_t axis = 2; axis < dy.dim(); ++axis) {
    const std::int64_t i = axis + 3 - dy.dim();
    const std::int64_t left = padding[i] - (added[i] >= stride[i] ? added[i] : 0);
    padding_after.push_back(std::max<std::int64_t>(left, 0));
    if (left < 0) dy = dy.slice(axis, 0, left);
  }
  return dy;
}

Status backward(const Tensor& dy, const Tensor& x, const Tensor& w, Geometry g, std::array<bool, 3> wanted,
                Gradients& gradients) {
  CONVOY_TRY(check_layer(x, w, g));
  CONVOY_TRY(check_operands(x, {&dy}));
  if (shape_of(dy.sizes()) != output_shape(x, w, g))
    return unsupported("the gradient does not have the output's shape");
  const at::MemoryFormat format = format_of_results(x, w, g);
  const auto [wants_dx, wants_dw, wants_dbias] = wanted;
  auto& [dx, dw, dbias] = gradients;
  if (wants_dx) dx = empty_result(at::DimVector(x.sizes()), x, format);
  if (wants_dw) dw = empty_result(at::DimVector(w.sizes()), x, format);
  if (wants_dbias && wants_dw && !g.transposed) {
    dbias = at::empty({w.size(0)}, x.options());
  } else if (wants_dbias) {
    dbias = dy.sum(at::IntArrayRef{0, 2, 3, 4}.slice(0, dy.dim() - 1));
  }

  at::DimVector padding_after;
  const Tensor reached = g.transposed ? without_output_padding(dy, g, padding_after) : dy;
  if (g.transposed) g.padding_after = padding_after;
  const Layer layer{conv_in_rank(g.conv().output_padding(0), x.dim() - 2), format != at::MemoryFormat::Contiguous};
  if (wants_dx)
    CONVOY_TRY(layer.convolve(g.transposed ? convoy::Pass::forward : convoy::Pass::backward_data, reached, w, dx));
  if (!wants_dw) return {};
  return g.transposed ? layer.filter_gradient(reached, x, dw) : layer.filter_gradient(x, dy, dw, dbias);
}

/// Notes the outcome, and returns whether PyTorch is to take the call. It takes an invalid one too, so that its users
/// get the errors that they know. A failure of the device is raised, since falling back would hide it.
bool is_left_to_pytorch(const Status& status, const char* part, bool transposed, const Tensor& x, const Tensor& w) {
  using convoy::StatusCode;
  const bool declined = status.code() == StatusCode::unsupported || status.code() == StatusCode::invalid_argument;
  TORCH_CHECK_WITH(OutOfMemoryError, status.code() != StatusCode::out_of_memory, "convoy: ", status.message());
  TORCH_CHECK(status.ok() || declined, "convoy: ", status.message());
  journal.write(part, transposed, x, w, status.ok(), status.message());
  return declined;
}

/// aten::convolution calls this operator with the switches added, and a model from torch.jit.trace calls it directly.
Tensor convolution_with_switches(const Tensor& x, const Tensor& w, const std::optional<Tensor>& bias,
                                 at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                                 bool transposed, at::IntArrayRef output_padding, std::int64_t groups, bool benchmark,
                                 bool deterministic, bool cudnn_enabled, bool allow_tf32) {
  Tensor y;
  const Status status = forward(x, w, bias.value_or(Tensor()),
                                {stride, padding, padding, dilation, transposed, output_padding, groups}, y);
  if (!is_left_to_pytorch(status, "", transposed, x, w)) return y;
  y.reset();
  return at::native::_convolution(x, w, bias, stride, padding, dilation, transposed, output_padding, groups, benchmark,
                                  deterministic, cudnn_enabled, allow_tf32);
}

struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

Tensor convolution(const Tensor& x, const Tensor& w, const std::optional<Tensor>& bias, at::IntArrayRef stride,
                   at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed, at::IntArrayRef output_padding,
                   std::int64_t groups) {
  const at::Context& settings = at::globalContext();
  return convolution_with_switches(x, w, bias, stride, padding, dilation, transposed, output_padding, groups,
                                   settings.benchmarkCuDNN(),
                                   settings.deterministicCuDNN() || settings.deterministicAlgorithms(),
                                   settings.userEnabledCuDNN(), settings.allowTF32CuDNN(at::Float32Op::CONV));
}

Gradients convolution_backward(const Tensor& dy, const Tensor& x, const Tensor& w, at::OptionalIntArrayRef bias_sizes,
                               at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                               bool transposed, at::IntArrayRef output_padding, std::int64_t groups,
                               std::array<bool, 3> wanted) {
  Gradients gradients;
  const Status status =
      backward(dy, x, w, {stride, padding, padding, dilation, transposed, output_padding, groups}, wanted, gradients);
  if (!is_left_to_pytorch(status, " backward", transposed, x, w)) return gradients;
  gradients = {};
  return at::native::convolution_backward(dy, x, w, bias_sizes, stride, padding, dilation, transposed, output_padding,
                                          groups, wanted);
}

bool set_serving(bool serve) {
  // Destroying the library takes its kernels out again. At exit it is left alone, as the dispatcher may be gone.
  static auto& library = *new std::unique_ptr<torch::Library>;
  const bool was_serving = library != nullptr;
  if (!serve) library.reset();
  if (!serve || was_serving) return was_serving;

  IgnoreWarnings ignore;  // PyTorch warns that its own kernel is overridden, which is what the user asked for.
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
  library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  for (const c10::DispatchKey device : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library->impl("_convolution", torch::dispatch(device, TORCH_FN(convolution_with_switches)));
    library->impl("convolution_backward", torch::dispatch(device, TORCH_FN(convolution_backward)));
  }
  return false;
}

}  // namespace convoy_torch
