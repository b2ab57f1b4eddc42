// Makes the GPU's typed call from plain C++. Without a GPU, the linked kernels must say that there is none.
#include <cstdio>

#include <convoy/gpu_calls.hpp>
#include <cuda_runtime_api.h>

int main() {
  const convoy::Shape2d one{1, 1, 1, 1};
  using Tensor = convoy::Tensor<float, convoy::NCHW>;
  using Filter = convoy::Filter<float, convoy::KCRS>;
  float* values = nullptr;
  if (cudaMallocManaged(reinterpret_cast<void**>(&values), 3 * sizeof(float)) != cudaSuccess) {
    const auto plan = convoy::plan_conv2d(Tensor{nullptr, one}, Filter{nullptr, one}, Tensor{nullptr, one});
    std::puts(plan.status().message().c_str());
    return plan.status().code() == convoy::StatusCode::no_device ? 0 : 1;
  }
  values[0] = 3;
  values[1] = 4;
  const convoy::Status status = convoy::conv2d(Tensor{values, one}, Filter{values + 1, one}, Tensor{values + 2, one});
  std::puts(status.message().c_str());
  return status.ok() && cudaDeviceSynchronize() == cudaSuccess && values[2] == 12 ? 0 : 1;
}
