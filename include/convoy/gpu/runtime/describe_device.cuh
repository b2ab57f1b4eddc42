// Builds the description of a GPU from what the hardware has and what this program was compiled for. This is the only
// host code that knows architectures by number.
#pragma once

#include <cstddef>
#include <string>

#include "convoy/core/device.hpp"
#include "convoy/gpu/runtime/cuda_call.cuh"

namespace convoy::detail::CONVOY_GPU {

// Nothing on the host tells an sm_90 image from an sm_90a one, but a kernel's launch bound can be read back.
inline constexpr int kWarpgroupMarker = 64;

template <int>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? kWarpgroupMarker : kWarpSize) probe_kernel() {}

/// Dense operations per clock of one multiprocessor, from NVIDIA's architecture papers.
struct MultiprocessorRates {
  double fp32, tensor_fp16;
};

constexpr MultiprocessorRates rates_of(int architecture) {
  if (architecture < 80) return {128, 1024};
  if (architecture == 80) return {128, 2048};
  if (architecture == 90) return {256, 4096};
  if (architecture >= 100 && architecture < 120) return {256, 8192};
  return {256, 1024};
}

/// The device must be the current one.
CONVOY_LOCAL inline Result<Device> describe_device(int ordinal) {
  cudaDeviceProp properties{};
  cudaFuncAttributes image{};
  int clock_khz = 0;
  int memory_khz = 0;
  CONVOY_TRY(cuda_call("describing the GPU", [&] {
    cudaError_t error = cudaGetDeviceProperties(&properties, ordinal);
    if (error == cudaSuccess) error = cudaDeviceGetAttribute(&clock_khz, cudaDevAttrClockRate, ordinal);
    if (error == cudaSuccess) error = cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, ordinal);
    if (error == cudaSuccess) error = cudaFuncGetAttributes(&image, reinterpret_cast<const void*>(probe_kernel<0>));
    return error;
  }));

  Device device;
  device.name = properties.name;
  device.ordinal = ordinal;
  device.multiprocessors = properties.multiProcessorCount;
  device.shared_memory_per_block = properties.sharedMemPerBlockOptin;
  device.shared_memory_per_multiprocessor = properties.sharedMemPerMultiprocessor;
  // GPUs that share the host's memory may report no clocks.
  device.clock_hz = clock_khz > 0 ? clock_khz * 1e3 : 1e9;
  const double bandwidth = 2 * (memory_khz * 1e3) * properties.memoryBusWidth / 8;
  device.bytes_per_second = bandwidth > 0 ? bandwidth : 1e11;

  const int hardware = 10 * properties.major + properties.minor;
  const int compiled = image.ptxVersion;
  const double clocks = device.multiprocessors * device.clock_hz;
  const double tensor_rate = rates_of(hardware).tensor_fp16 * clocks;
  device.fp32_rate = rates_of(hardware).fp32 * clocks;
  // A GeForce card's tensor cores run at half their rate when the sums are FP32.
  const double fp32_sums_rate = device.name.find("GeForce") == std::string::npos ? tensor_rate : tensor_rate / 2;
  if (compiled >= 75) {
    device.tensor_fp16_rate = fp32_sums_rate;
    device.tensor_fp16_sums_rate = tensor_rate;
    device.tensor_int8_rate = 2 * tensor_rate;
  }
  if (compiled >= 80) {
    device.tensor_bf16_rate = fp32_sums_rate;
    device.tensor_tf32_rate = fp32_sums_rate / 2;
  }
  device.has_async_copies = compiled >= 80;
  device.has_wgmma = image.maxThreadsPerBlock == kWarpgroupMarker;
  device.has_tma = device.has_wgmma;
  device.has_dependent_launch = compiled >= 90;
  if (device.has_wgmma) device.largest_cluster = 8;
  if (hardware == 90 ? !device.has_wgmma : (compiled < 80 && hardware >= 80)) {
    device.build_advice = text("this program was compiled for compute_", compiled,
                               "; to use all of this GPU, compile with ", flag_for_current_gpu());
  }
  return device;
}

}  // namespace convoy::detail::CONVOY_GPU
