// Loading and launching kernels.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "convoy/core/device.hpp"
#include "convoy/core/integer_math.hpp"
#include "convoy/gpu/runtime/cuda_call.cuh"
#include "convoy/gpu/runtime/driver.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// What a launch costs when it has next to nothing to do.
inline constexpr double kLaunchSeconds = 2e-6;

struct LaunchShape {
  dim3 grid;
  int threads = 0;
  std::size_t shared_bytes = 0;
  int cluster = 1;            ///< Blocks along x that can read each other's shared memory.
  bool is_dependent = false;  ///< It may start before the kernel ahead of it ends, and calls dependent_launch_wait().
};

/// Gives the shape for a kernel that steps through `count` items with first_item() and item_step().
inline LaunchShape grid_stride_shape(std::int64_t count) {
  constexpr int kThreads = 256;
  return {dim3(static_cast<unsigned>(std::clamp<std::int64_t>(ceil_div(count, kThreads), 1, 1 << 22))), kThreads};
}

CONVOY_DEVICE std::int64_t first_item() { return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
CONVOY_DEVICE std::int64_t item_step() { return std::int64_t{gridDim.x} * blockDim.x; }

inline Status load_function(const void* function, const Device& device, int threads) {
  cudaFuncAttributes attributes{};
  CONVOY_TRY(cuda_call("loading a kernel", [&] { return cudaFuncGetAttributes(&attributes, function); }));
  if (attributes.maxThreadsPerBlock < threads) return unsupported("the copy of it that was linked is not for this GPU");
  const auto most = static_cast<int>(device.shared_memory_per_block - attributes.sharedSizeBytes);
  if (attributes.maxDynamicSharedSizeBytes >= most) return {};
  // This goes through the driver, because cudaFuncSetAttribute clears an error that the caller has not seen yet.
  static const DriverFunction<decltype(cuFuncSetAttribute)> set_attribute("cuFuncSetAttribute");
  cudaFunction_t handle = nullptr;
  CONVOY_TRY(cuda_call("loading a kernel", [&] { return cudaGetFuncBySymbol(&handle, function); }));
  return set_attribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most);
}

inline Status launch_function(const void* function, const LaunchShape& shape, Stream stream, void** arguments) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  if (shape.is_dependent) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{
      shape.grid, dim3(static_cast<unsigned>(shape.threads)), shape.shared_bytes, stream, attributes.data(), count};
  return cuda_call("launching a kernel", [&] { return cudaLaunchKernelExC(&config, function, arguments); });
}

/// Loads the kernel now, since CUDA's lazy loading would otherwise allocate and synchronise in the first launch. Plans
/// share kernels, so each is allowed all the shared memory there is. A kernel that was compiled empty has a launch
/// bound under its `threads`.
///
/// Keep the address in a member and launch that. From CUDA 13 on, each file has its own copy of a kernel template while
/// the linker merges the host code around it, so naming a kernel twice may load one copy and launch another.
template <class... Params>
Status load_kernel(void (*const& kernel)(Params...), const Device& device, int threads = 0) {
  return load_function(reinterpret_cast<const void*>(kernel), device, threads);
}

template <class... Params>
Status launch_kernel(void (*const& kernel)(Params...), const LaunchShape& shape, Stream stream,
                     const std::remove_cv_t<Params>&... params) {
  std::array<void*, sizeof...(Params)> addresses{const_cast<void*>(static_cast<const void*>(&params))...};
  return launch_function(reinterpret_cast<const void*>(kernel), shape, stream, addresses.data());
}

/// In a dependent launch, waits for the kernel ahead and lets the next one start. It comes before any use of global
/// memory, and does nothing in an ordinary launch.
CONVOY_DEVICE void dependent_launch_wait() {
#if CONVOY_ARCH >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// The launch's dynamic shared memory, aligned for TMA's swizzles.
CONVOY_DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) uint4 convoy_shared_memory[];
  return reinterpret_cast<char*>(convoy_shared_memory);
}

CONVOY_END_PER_FILE
