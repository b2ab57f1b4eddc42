#include <stdexcept>

#include "bench/common/kernels.hpp"
#include "convoy/gpu/runtime/launch.cuh"
#include "tests/conformance/place.hpp"
#include "tests/support/tested_kernels.hpp"

namespace convoy::conformance {
namespace {

namespace gpu = detail::gpu;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

template <class Work>
__global__ void each_kernel(const Work work, std::int64_t count) {
  for (std::int64_t i = gpu::first_item(); i < count; i += gpu::item_step()) work(i);
}

class GpuPlace final : public Place {
 public:
  explicit GpuPlace(cudaStream_t stream) : stream_(stream, cudaStreamDestroy) {}

  [[nodiscard]] const Kernels& kernels(DataType input) const override { return test::tested_gpu_kernels(input); }

  std::shared_ptr<unsigned char> allocate(std::size_t bytes) override {
    void* memory = nullptr;
    const cudaError_t error = cudaMalloc(&memory, bytes);
    if (error != cudaErrorMemoryAllocation) check(error);
    return {static_cast<unsigned char*>(memory), cudaFree};
  }

  void set(void* data, int byte, std::size_t bytes) override {
    check(cudaMemsetAsync(data, byte, bytes, stream_.get()));
  }

  void read(void* to, const void* from, std::size_t bytes) override {
    check(cudaStreamSynchronize(stream_.get()));  // A copy that has to wait would hold up the other threads.
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_.get()));
    check(cudaStreamSynchronize(stream_.get()));
  }

  Status run(const Plan& plan, const Arguments& args) override { return plan.run(args, stream_.get()); }
  void run(const Fill& work) override { each(work); }
  void run(const Reference& work) override { each(work); }
  void run(const Compare& work) override { each(work); }

 private:
  template <class Work>
  void each(const Work& work) {
    const Status status =
        gpu::launch_kernel(&each_kernel<Work>, gpu::grid_stride_shape(work.count()), stream_.get(), work, work.count());
    if (!status.ok()) throw std::runtime_error(status.message());
  }

  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace

Result<std::unique_ptr<Place>> make_gpu_place() {
  cudaStream_t stream = nullptr;
  CONVOY_TRY(
      gpu::cuda_call("making a stream", [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); }));
  return std::unique_ptr<Place>(std::make_unique<GpuPlace>(stream));
}

}  // namespace convoy::conformance
