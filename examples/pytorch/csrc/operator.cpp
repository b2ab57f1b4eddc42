// torch.ops.convoy.conv2d, with its gradients and its rule for autocast. Tensors are passed on with their strides, so
// none is copied.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#if defined(WITH_CUDA)
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#endif

#include <numeric>

#include <convoy/convoy.hpp>

namespace convoy_torch {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Gradients = std::tuple<Tensor, Tensor, Tensor>;

/// Stride and dilation as height and width; padding as left, right, top and bottom; groups.
using Geometry = at::IntArrayRef;

convoy::Conv2d conv_of(Geometry g) {
  TORCH_CHECK(g.size() == 9, "convoy: the geometry has ", g.size(), " numbers, not 9");
  return convoy::Conv2d{}
      .stride(g[0], g[1])
      .dilation(g[2], g[3])
      .padding_before(g[6], g[4])
      .padding_after(g[7], g[5])
      .groups(g[8]);
}

convoy::DataType type_of(const Tensor& tensor) {
  if (tensor.scalar_type() == at::kHalf) return convoy::DataType::fp16;
  if (tensor.scalar_type() == at::kBFloat16) return convoy::DataType::bf16;
  TORCH_CHECK(tensor.scalar_type() == at::kFloat, "convoy: a tensor is ", tensor.scalar_type(),
              "; use float32, float16 or bfloat16");
  return convoy::DataType::fp32;
}

convoy::Shape2d shape_of(at::IntArrayRef values) { return {values[0], values[1], values[2], values[3]}; }

/// As in PyTorch, results are channels-last if either operand is.
at::MemoryFormat format_of(const Tensor& x, const Tensor& w) {
  const at::MemoryFormat format = x.suggest_memory_format();
  return format == at::MemoryFormat::ChannelsLast ? format : w.suggest_memory_format();
}

/// With an extent of 1 a tensor may be in both formats and have any stride there, so the `usual` one is tried first.
template <class Desc, class Layout>
Desc describe(const Tensor& tensor, at::MemoryFormat usual, Layout channels_first, Layout channels_last) {
  const at::MemoryFormat format = tensor.is_contiguous(usual) ? usual : tensor.suggest_memory_format();
  Desc desc(type_of(tensor), format == at::MemoryFormat::ChannelsLast ? channels_last : channels_first,
            shape_of(tensor.sizes()));
  if (!tensor.is_contiguous(format)) desc.strides = shape_of(tensor.strides());
  desc.alignment = static_cast<int>(std::gcd(reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()), 16U));
  return desc;
}

convoy::TensorDesc activations(const Tensor& tensor, at::MemoryFormat usual) {
  return describe<convoy::TensorDesc>(tensor, usual, convoy::NCHW, convoy::NHWC);
}

convoy::FilterDesc filter(const Tensor& tensor, at::MemoryFormat usual) {
  return describe<convoy::FilterDesc>(tensor, usual, convoy::KCRS, convoy::KRSC);
}

void check(const convoy::Status& status) { TORCH_CHECK(status.ok(), "convoy: ", status.message()); }

#if defined(WITH_CUDA)
struct CachingAllocator final : convoy::Allocator {
  void* allocate(std::size_t bytes, convoy::Stream /*stream*/) override {
    try {
      return c10::cuda::CUDACachingAllocator::raw_alloc(bytes);  // For the current stream, which is the call's.
    } catch (const c10::OutOfMemoryError&) {
      return nullptr;  // convoy then plans without workspace.
    }
  }

  void deallocate(void* memory, std::size_t /*bytes*/, convoy::Stream /*stream*/) override {
    c10::cuda::CUDACachingAllocator::raw_delete(memory);
  }
};

const convoy::Kernels& gpu_kernels() {
  using convoy::BFloat16, convoy::Half, convoy::Pass;
  static const convoy::Kernels all = convoy::gpu_kernels<float, Half, BFloat16>()
                                         .with(convoy::gpu_kernels<Pass::backward_data, float, Half, BFloat16>())
                                         .with(convoy::gpu_kernels<Pass::backward_filter, float, Half, BFloat16>());
  return all;
}

/// Follows the switches that PyTorch has for cuDNN.
void run_on_gpu(at::Device device, const convoy::Problem& problem, const convoy::Arguments& args) {
  static auto* const context = new convoy::Context(std::make_shared<CachingAllocator>());
  const c10::cuda::CUDAGuard guard(device);
  const at::Context& settings = at::globalContext();
  convoy::Options options;
  options.context = context;
  options.tune = settings.benchmarkCuDNN();
  if (settings.allowTF32CuDNN(at::Float32Op::CONV)) options.math = convoy::Math::tf32;
  check(run_once(problem, args, gpu_kernels(), c10::cuda::getCurrentCUDAStream(), options));
}
#endif

const convoy::Kernels& cpu_kernels() {
  using convoy::BFloat16, convoy::Half, convoy::Pass;
  static const convoy::Kernels all = convoy::cpu_kernels<float, Half, BFloat16>()
                                         .with(convoy::cpu_kernels<Pass::backward_data, float, Half, BFloat16>())
                                         .with(convoy::cpu_kernels<Pass::backward_filter, float, Half, BFloat16>());
  return all;
}

void run(at::Device device, const convoy::Problem& problem, const convoy::Arguments& args) {
#if defined(WITH_CUDA)
  if (device.is_cuda()) return run_on_gpu(device, problem, args);
#endif
  TORCH_CHECK(device.is_cpu(), "convoy: this extension was not built for ", device);
  thread_local convoy::CpuContext cpu;
  check(cpu.set_parallel_for(at::get_num_threads(), [](std::int64_t tasks, convoy::CpuTask task) {
    at::parallel_for(0, tasks, 1, [&](std::int64_t first, std::int64_t end) {
      for (std::int64_t index = first; index < end; ++index) task(index);
    });
  }));
  check(run_once(problem, args, cpu_kernels(), cpu));
}

void check_operand(const char* name, const Tensor& tensor, std::int64_t rank, const Tensor& x) {
  TORCH_CHECK(tensor.dim() == rank, "convoy: ", name, " has ", tensor.dim(), " axes, not ", rank);
  TORCH_CHECK(tensor.device() == x.device() && tensor.dtype() == x.dtype(), "convoy: ", name, " is ", tensor.dtype(),
              " on ", tensor.device(), ", but the input is ", x.dtype(), " on ", x.device());
}

Tensor forward(const Tensor& x, const Tensor& w, const OptionalTensor& given_bias, Geometry geometry) {
  check_operand("the input", x, 4, x);
  check_operand("the weight", w, 4, x);
  Tensor bias;
  convoy::Epilogue epilogue;
  if (given_bias && given_bias->defined()) {
    check_operand("the bias", *given_bias, 1, x);
    bias = given_bias->contiguous();
    epilogue = epilogue.bias({bias.const_data_ptr(), type_of(bias), bias.numel()});
  }
  const convoy::Conv2d conv = conv_of(geometry);
  const convoy::Shape2d shape = conv.output_shape(shape_of(x.sizes()), shape_of(w.sizes()));
  const at::MemoryFormat format = format_of(x, w);
  Tensor y = at::empty({shape.n(), shape.c(), shape.h(), shape.w()}, x.options(), format);
  convoy::Arguments args(epilogue.pointers());
  args.x = x.const_data_ptr();
  args.w = w.const_data_ptr();
  args.y = y.data_ptr();
  run(x.device(),
      convoy::Problem::forward(activations(x, format), filter(w, format), activations(y, format), conv,
                               epilogue.desc()),
      args);
  return y;
}

/// A gradient that is not wanted is an empty tensor.
Gradients backward(const Tensor& dy, const Tensor& x, const Tensor& w, Geometry geometry, std::array<bool, 3> wanted) {
  for (const Tensor* operand : {&dy, &x, &w}) check_operand("an operand", *operand, 4, x);
  const auto [wants_dx, wants_dw, wants_dbias] = wanted;
  const convoy::Conv2d conv = conv_of(geometry);
  const at::MemoryFormat format = format_of(x, w);
  const Tensor dx = wants_dx ? at::empty(x.sizes(), x.options(), format) : at::empty({0}, x.options());
  const Tensor dw = wants_dw ? at::empty_like(w) : at::empty({0}, x.options());
  const Tensor dbias =
      wants_dbias && !wants_dw ? dy.sum({0, 2, 3}) : at::empty({wants_dbias ? w.size(0) : 0}, x.options());
  if (wants_dx) {
    convoy::Arguments args;
    args.x = dy.const_data_ptr();
    args.w = w.const_data_ptr();
    args.y = dx.data_ptr();
    run(x.device(),
        convoy::Problem::backward_data(activations(dy, format), filter(w, format), activations(dx, format), conv),
        args);
  }
  if (wants_dw) {
    convoy::FilterGradientDesc gradient;
    convoy::Arguments args;
    args.x = x.const_data_ptr();
    args.dy = dy.const_data_ptr();
    args.dw = dw.data_ptr();
    if (wants_dbias) {
      gradient.bias = {type_of(dbias), dbias.numel()};
      args.dbias = dbias.data_ptr();
    }
    run(x.device(),
        convoy::Problem::backward_filter(activations(x, format), activations(dy, format), filter(dw, format), conv,
                                         gradient),
        args);
  }
  return {dx, dw, dbias};
}

/// Calls go through the dispatcher, so that profilers and torch.compile see them.
template <auto& Function, class... Args>
auto dispatch(const char* name, const Args&... args) {
  static const auto handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<std::remove_reference_t<decltype(Function)>>();
  return handle.call(args...);
}

struct Differentiable : torch::autograd::Function<Differentiable> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x, const Tensor& w,
                        const OptionalTensor& bias, Geometry geometry) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    context->save_for_backward({x, w});
    context->saved_data["geometry"] = geometry;
    context->saved_data["has_bias"] = bias && bias->defined();
    return dispatch<convoy_torch::forward>("convoy::conv2d", x, w, bias, geometry);
  }

  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context, const std::vector<Tensor>& dy) {
    const std::vector<Tensor> saved = context->get_saved_variables();
    const std::array wanted{context->needs_input_grad(0), context->needs_input_grad(1),
                            context->saved_data["has_bias"].toBool() && context->needs_input_grad(2)};
    const auto [dx, dw, dbias] = dispatch<convoy_torch::backward>(
        "convoy::conv2d_backward", dy[0], saved[0], saved[1], context->saved_data["geometry"].toIntVector(), wanted);
    return {wanted[0] ? dx : Tensor(), wanted[1] ? dw : Tensor(), wanted[2] ? dbias : Tensor(), Tensor()};
  }
};

Tensor with_autograd(const Tensor& x, const Tensor& w, const OptionalTensor& bias, Geometry geometry) {
  return Differentiable::apply(x, w, bias, geometry);
}

template <c10::DeviceType Device>
Tensor with_autocast(const Tensor& x, const Tensor& w, const OptionalTensor& bias, Geometry geometry) {
  const c10::impl::ExcludeDispatchKeyGuard cast_once(at::autocast::get_autocast_dispatch_key_from_device_type(Device));
  const auto cast = [](const auto& tensor) {
    return at::autocast::cached_cast(at::autocast::get_autocast_dtype(Device), tensor, Device);
  };
  return dispatch<forward>("convoy::conv2d", cast(x), cast(w), cast(bias), geometry);
}

}  // namespace

TORCH_LIBRARY(convoy, library) {
  library.def("conv2d(Tensor input, Tensor weight, Tensor? bias, int[] geometry) -> Tensor");
  library.def(
      "conv2d_backward(Tensor dy, Tensor x, Tensor w, int[] geometry, bool[3] wanted) -> (Tensor, Tensor, Tensor)");
  for (const c10::DispatchKey device : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl("conv2d", device, forward);
    library.impl("conv2d_backward", device, backward);
  }
  library.impl("conv2d", c10::DispatchKey::Autograd, with_autograd);
  library.impl("conv2d_backward", c10::DispatchKey::Autograd, torch::autograd::autogradNotImplementedFallback());
  library.impl("conv2d", c10::DispatchKey::AutocastCPU, with_autocast<c10::DeviceType::CPU>);
  library.impl("conv2d", c10::DispatchKey::AutocastCUDA, with_autocast<c10::DeviceType::CUDA>);
}

}  // namespace convoy_torch
