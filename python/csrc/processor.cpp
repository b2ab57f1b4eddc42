#include "processor.hpp"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#if defined(WITH_CUDA)
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#endif

#include "cpu_kernels.hpp"

namespace convoy_torch {
namespace {

#if defined(WITH_CUDA)
/// PyTorch reuses a block as soon as it is freed, which is safe only in the order of the current stream. Tuning runs on
/// a stream of its own, so a block passes between the two only once the one that had it is idle.
struct CachingAllocator final : convoy::Allocator {
  void* allocate(std::size_t bytes, convoy::Stream stream) override {
    void* block = nullptr;
    try {
      block = c10::cuda::CUDACachingAllocator::raw_alloc(bytes);
    } catch (const c10::OutOfMemoryError&) {
      return nullptr;  // convoy then plans without workspace.
    }
    // The wait comes second, because another thread may queue work on a block and free it at any time before this.
    // During a capture, the block comes from the graph's pool, and nothing is running that could use it.
    if (!is_current(stream) && !is_capturing(c10::Device(c10::kCUDA, c10::cuda::current_device())))
      c10::cuda::getCurrentCUDAStream().synchronize();
    return block;
  }

  void deallocate(void* memory, std::size_t /*bytes*/, convoy::Stream stream) override {
    if (!is_current(stream)) C10_CUDA_CHECK_WARN(cudaStreamSynchronize(stream));
    c10::cuda::CUDACachingAllocator::raw_delete(memory);
  }

 private:
  static bool is_current(convoy::Stream stream) {
    const convoy::Stream current = c10::cuda::getCurrentCUDAStream();
    return stream == current || (current == nullptr && stream == cudaStreamLegacy);
  }
};

const convoy::Kernels& gpu_kernels() {
  using convoy::BFloat16, convoy::Half, convoy::Pass;
  static const convoy::Kernels all = convoy::gpu_kernels<float, Half, BFloat16>()
                                         .with(convoy::gpu_kernels<Pass::backward_data, float, Half, BFloat16>())
                                         .with(convoy::gpu_kernels<Pass::backward_filter, float, Half, BFloat16>());
  return all;
}
#endif

convoy::CpuContext& cpu_context() {
  thread_local convoy::CpuContext cpu;
  const convoy::Status status =
      cpu.set_parallel_for(at::get_num_threads(), [](std::int64_t tasks, convoy::CpuTask task) {
        at::parallel_for(0, tasks, 1, [&](std::int64_t first, std::int64_t end) {
          for (std::int64_t index = first; index < end; ++index) task(index);
        });
      });
  TORCH_CHECK(status.ok(), "convoy: ", status.message());
  return cpu;
}

/// Calls work(kernels, queue), where the queue is the device's current stream or the CPU's context.
template <class Work>
auto on([[maybe_unused]] c10::Device device, Work work) {
#if defined(WITH_CUDA)
  if (device.is_cuda()) {
    const c10::cuda::CUDAGuard guard(device);
    const convoy::Stream stream = c10::cuda::getCurrentCUDAStream();
    return work(gpu_kernels(), stream);
  }
#endif
  return work(cpu_kernels(), cpu_context());
}

}  // namespace

convoy::Status check_device(c10::Device device) {
#if defined(WITH_CUDA)
  if (device.is_cuda()) return {};
#endif
  if (device.is_cpu()) return {};
  return {convoy::StatusCode::unsupported, c10::str("convoy_torch was not built for ", device.type())};
}

convoy::Options options_for([[maybe_unused]] c10::Device device, [[maybe_unused]] const convoy::Problem& problem) {
  convoy::Options options;
#if defined(WITH_CUDA)
  if (device.is_cuda()) {
    static auto* const context = new convoy::Context(std::make_shared<CachingAllocator>());
    const at::Context& settings = at::globalContext();
    options.context = context;
    // Tuning times kernels on operands of its own, and those of a large layer would raise the model's peak memory.
    constexpr std::size_t kMostTunedBytes = 256 << 20;
    options.tune = settings.benchmarkCuDNN() && problem.x.span_bytes() + problem.y.span_bytes() <= kMostTunedBytes;
    if (settings.allowTF32CuDNN(at::Float32Op::CONV)) options.math = convoy::Math::tf32;
  }
#endif
  return options;
}

convoy::Status run_once(c10::Device device, const convoy::Problem& problem, const convoy::Arguments& args) {
  return on(device, [&](const convoy::Kernels& kernels, auto& queue) {
    return convoy::run_once(problem, args, kernels, queue, options_for(device, problem));
  });
}

convoy::Result<convoy::Plan> make_plan(c10::Device device, const convoy::Problem& problem,
                                       const convoy::Options& options) {
  return on(device,
            [&](const convoy::Kernels& kernels, auto&) { return convoy::make_plan(problem, kernels, options); });
}

convoy::Result<convoy::PreparedFilter> prepare_filter(c10::Device device, const convoy::Plan& plan, const void* w,
                                                      void* buffer) {
  return on(device, [&](const convoy::Kernels&, auto& queue) {
    auto prepared = plan.prepare_filter(w, buffer, plan.prepared_filter_bytes(), queue);
#if defined(WITH_CUDA)
    if (device.is_cuda()) c10::cuda::getCurrentCUDAStream().synchronize();
#endif
    return prepared;
  });
}

convoy::Status run(c10::Device device, const convoy::Plan& plan, const convoy::Arguments& args) {
  return on(device, [&](const convoy::Kernels&, auto& queue) { return plan.run(args, queue); });
}

bool is_capturing([[maybe_unused]] c10::Device device) {
#if defined(WITH_CUDA)
  if (device.is_cuda()) {
    const c10::cuda::CUDAGuard guard(device);
    return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
  }
#endif
  return false;
}

}  // namespace convoy_torch
