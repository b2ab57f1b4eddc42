// Asks CUDA what a GPU has, and which of this file's kernel images it loads.
#pragma once

#include <algorithm>

#include "convoy/gpu/runtime/describe_device.hpp"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

// Nothing on the host tells an sm_90 image from an sm_90a one, but a kernel's launch bound can be read back.
inline constexpr int kWarpgroupMarker = 64;

template <int>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? kWarpgroupMarker : kWarpSize) probe_kernel() {}

/// A slice of a GPU, or one with few multiprocessors in each processing cluster, holds less than the portable 8 blocks.
inline int largest_cluster(const void* probe, const Device& device) {
  const cudaLaunchConfig_t launch{dim3(8), dim3(kWarpSize), device.shared_memory_per_block, nullptr, nullptr, 0};
  int blocks = 1;
  const auto ask = [&] { return cudaOccupancyMaxPotentialClusterSize(&blocks, probe, &launch); };
  return load_function(probe, device, kWarpSize).ok() && cuda_call("describing the GPU", ask).ok() ? std::max(blocks, 1)
                                                                                                   : 1;
}

/// The device must be the current one.
CONVOY_COLD inline Result<Device> query_device(int ordinal) {
  const auto* const probe = reinterpret_cast<const void*>(probe_kernel<0>);
  cudaDeviceProp properties{};
  cudaFuncAttributes image{};
  GpuAttributes gpu;
  CONVOY_TRY(cuda_call("describing the GPU", [&] {
    cudaError_t error = cudaGetDeviceProperties(&properties, ordinal);
    if (error == cudaSuccess) error = cudaDeviceGetAttribute(&gpu.clock_khz, cudaDevAttrClockRate, ordinal);
    if (error == cudaSuccess)
      error = cudaDeviceGetAttribute(&gpu.memory_clock_khz, cudaDevAttrMemoryClockRate, ordinal);
    return error == cudaSuccess ? cudaFuncGetAttributes(&image, probe) : error;
  }));
  gpu.name = properties.name;
  gpu.architecture = 10 * properties.major + properties.minor;
  gpu.multiprocessors = properties.multiProcessorCount;
  gpu.memory_bus_bits = properties.memoryBusWidth;
  gpu.shared_memory_per_block = properties.sharedMemPerBlockOptin;
  gpu.shared_memory_per_multiprocessor = properties.sharedMemPerMultiprocessor;
  gpu.is_integrated = properties.integrated != 0;
  gpu.compiled_architecture = image.ptxVersion;
  gpu.is_compiled_with_wgmma = image.maxThreadsPerBlock == kWarpgroupMarker;
  if (properties.clusterLaunch != 0 && gpu.compiled_architecture >= 90) {
    gpu.largest_cluster = largest_cluster(probe, describe_device(gpu, ordinal));
  }
  return describe_device(gpu, ordinal);
}

CONVOY_END_PER_FILE
