#include <algorithm>
#include <exception>

#include "processor.hpp"

namespace networks {
namespace {

void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

__global__ void resample_kernel(const Resampling resampling) {
  const auto index = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (index < resampling.items) resampling(index);
}

class Gpu final : public Processor {
 public:
  Gpu() {
    if (const cudaError_t error = cudaGetDeviceProperties(&properties_, 0); error != cudaSuccess) {
      throw std::runtime_error(std::string("no GPU: ") + cudaGetErrorString(error));
    }
    check_cuda(cudaStreamCreate(&stream_));
    check_cuda(cudaEventCreate(&start_));
    check_cuda(cudaEventCreate(&stop_));
  }

  ~Gpu() override {
    cudaEventDestroy(start_);
    cudaEventDestroy(stop_);
    cudaStreamDestroy(stream_);
  }

  [[nodiscard]] std::string name() const override { return properties_.name; }
  [[nodiscard]] const convoy::Kernels& kernels(convoy::DataType /*input*/) const override {
    return convoy::gpu_kernels<float, convoy::Half, std::int8_t>();
  }
  [[nodiscard]] convoy::Stream stream() const override { return stream_; }

  Memory allocate(std::size_t bytes) override {
    char* data = nullptr;
    check_cuda(cudaMalloc(&data, std::max<std::size_t>(bytes, 1)));
    Memory memory(data, cudaFree);
    check_cuda(cudaMemsetAsync(data, 0, bytes, stream_));
    return memory;
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
    check_cuda(cudaStreamSynchronize(stream_));
  }

  convoy::PreparedFilter prepare(const convoy::Plan& plan, const void* filter, void* buffer) override {
    const auto prepared = plan.prepare_filter(filter, buffer, plan.prepared_filter_bytes(), stream_);
    check_cuda(cudaStreamSynchronize(stream_));  // The caller may now free the filter.
    return checked(prepared);
  }

  void run(const convoy::Plan& plan, const convoy::Arguments& args) override { check(plan.run(args, stream_)); }

  void run(const Resampling& resampling) override {
    resample_kernel<<<(resampling.items + 255) / 256, 256, 0, stream_>>>(resampling);
    check_cuda(cudaGetLastError());
  }

  Work record(const Work& work) override {
    check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
    std::exception_ptr failure;
    try {
      work();
    } catch (const std::runtime_error&) {
      failure = std::current_exception();
    }
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) {
      cudaGraphInstantiate(&executable, graph, 0);
      cudaGraphDestroy(graph);
    }
    const std::shared_ptr<CUgraphExec_st> owner(executable, [](auto* owned) {
      if (owned != nullptr) cudaGraphExecDestroy(owned);
    });
    const cudaError_t error = cudaGetLastError();
    if (failure) std::rethrow_exception(failure);
    check_cuda(error);
    return [owner, this] { check_cuda(cudaGraphLaunch(owner.get(), stream_)); };
  }

  double seconds(const Work& work) override {
    check_cuda(cudaEventRecord(start_, stream_));
    work();
    check_cuda(cudaEventRecord(stop_, stream_));
    check_cuda(cudaEventSynchronize(stop_));
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, start_, stop_));
    return milliseconds * 1e-3;
  }

 private:
  cudaDeviceProp properties_{};
  cudaStream_t stream_ = nullptr;
  cudaEvent_t start_ = nullptr, stop_ = nullptr;
};

}  // namespace

std::unique_ptr<Processor> make_gpu() { return std::make_unique<Gpu>(); }

}  // namespace networks
