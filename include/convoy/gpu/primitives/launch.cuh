// Loading and launching kernels.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "convoy/core/device.hpp"
#include "convoy/core/integer_math.hpp"
#include "convoy/gpu/primitives/cuda_call.cuh"
#include "convoy/gpu/primitives/driver.cuh"

namespace convoy::detail::CONVOY_GPU {

/// What a launch costs when it has next to nothing to do.
inline constexpr double kLaunchSeconds = 2e-6;

struct LaunchShape {
  dim3 grid;
  int threads = 0;
  std::size_t shared_bytes = 0;
  int cluster = 1;  ///< Blocks along x that can read each other's shared memory.
};

/// For a kernel that steps through `count` items with first_item() and item_step().
inline LaunchShape grid_stride_shape(std::int64_t count) {
  constexpr int kThreads = 256;
  return {dim3(static_cast<unsigned>(std::clamp<std::int64_t>(ceil_div(count, kThreads), 1, 1 << 22))), kThreads};
}

CONVOY_DEVICE std::int64_t first_item() { return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
CONVOY_DEVICE std::int64_t item_step() { return std::int64_t{gridDim.x} * blockDim.x; }

/// Loads the kernel now, since CUDA's lazy loading would otherwise allocate and synchronise in the first launch. Plans
/// share kernels, so each is allowed all the shared memory there is. A kernel that was compiled empty has a launch
/// bound under its `threads`.
template <class... Params>
Status load_kernel(void (*kernel)(Params...), const Device& device, int threads = 0) {
  const auto* function = reinterpret_cast<const void*>(kernel);
  cudaFuncAttributes attributes{};
  CONVOY_TRY(cuda_call("loading a kernel", [&] { return cudaFuncGetAttributes(&attributes, function); }));
  if (attributes.maxThreadsPerBlock < threads) return unsupported("the copy of it that was linked is not for this GPU");
  const auto most = static_cast<int>(device.shared_memory_per_block - attributes.sharedSizeBytes);
  if (attributes.maxDynamicSharedSizeBytes >= most) return {};
  // Through the driver, because cudaFuncSetAttribute clears an error that the caller has not seen yet.
  static const DriverFunction<decltype(cuFuncSetAttribute)> set_attribute("cuFuncSetAttribute");
  cudaFunction_t handle = nullptr;
  CONVOY_TRY(cuda_call("loading a kernel", [&] { return cudaGetFuncBySymbol(&handle, function); }));
  return set_attribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most);
}

template <class... Params>
Status launch_kernel(void (*kernel)(Params...), const LaunchShape& shape, Stream stream,
                     const std::remove_cv_t<Params>&... params) {
  std::array<void*, sizeof...(Params)> addresses{const_cast<void*>(static_cast<const void*>(&params))...};
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  const cudaLaunchConfig_t config{shape.grid,         dim3(static_cast<unsigned>(shape.threads)),
                                  shape.shared_bytes, stream,
                                  &cluster,           shape.cluster > 1 ? 1U : 0U};
  return cuda_call("launching a kernel", [&] {
    return cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), addresses.data());
  });
}

/// The launch's dynamic shared memory, aligned for the copy engine's swizzles.
CONVOY_DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) uint4 convoy_shared_memory[];
  return reinterpret_cast<char*>(convoy_shared_memory);
}

}  // namespace convoy::detail::CONVOY_GPU
