// Builds the description of a GPU from what the hardware reports and what this program was compiled for. This is the
// only host code that knows architectures by number, and it calls nothing, so tests can describe GPUs that they do not
// have.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>

#include "convoy/core/device.hpp"
#include "convoy/core/status.hpp"

namespace convoy::detail {

struct GpuAttributes {
  std::string name;
  int architecture = 0;  ///< 86 for sm_86.
  int multiprocessors = 0;
  int clock_khz = 0;
  int memory_clock_khz = 0;
  int memory_bus_bits = 0;
  std::size_t shared_memory_per_block = 0;
  std::size_t shared_memory_per_multiprocessor = 0;
  bool is_integrated = false;
  int largest_cluster = 1;
  int compiled_architecture = 0;  ///< That of the kernels which this GPU loads.
  bool is_compiled_with_wgmma = false;
};

inline std::string flag_for(int architecture) {
  const std::string arch = text(architecture, architecture == 90 ? "a" : "");
  return text("-gencode arch=compute_", arch, ",code=sm_", arch, " (in CMake, CUDA_ARCHITECTURES ", arch, ")");
}

/// Dense FP16 operations in each clock of one multiprocessor's tensor cores, from NVIDIA's papers and data sheets. No
/// attribute tells apart the products of one architecture whose tensor cores are slowed or missing, so their names do.
inline double tensor_operations_per_clock(const GpuAttributes& gpu) {
  const auto is_named = [name = gpu.name + ' '](std::initializer_list<const char*> words) {
    bool found = false;
    for (const char* word : words) found = found || name.find(word) != std::string::npos;
    return found;
  };
  switch (gpu.architecture) {
    case 75:
      return is_named({"GTX", "MX", "30HX", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000"}) ? 0 : 1024;
    case 80:
    case 87: return 2048;
    case 90: return is_named({"H20 ", "H20-"}) ? 1024 : 4096;
    default: return gpu.architecture >= 100 && gpu.architecture < 120 ? 8192 : 1024;
  }
}

inline double bytes_per_second(const GpuAttributes& gpu) {
  // A Jetson gives the GPU's clock as its memory's, and some other GPUs give none. Jetsons have about this much for
  // each multiprocessor.
  constexpr double kUnreportedShare = 12.8e9;
  const double reported = 2 * (gpu.memory_clock_khz * 1e3) * gpu.memory_bus_bits / 8;
  const bool is_credible = reported > 0 && (!gpu.is_integrated || gpu.memory_clock_khz > gpu.clock_khz);
  return is_credible ? reported : kUnreportedShare * gpu.multiprocessors;
}

CONVOY_COLD inline Device describe_device(const GpuAttributes& gpu, int ordinal) {
  Device device;
  device.name = gpu.name;
  device.ordinal = ordinal;
  device.multiprocessors = gpu.multiprocessors;
  device.shared_memory_per_block = gpu.shared_memory_per_block;
  device.shared_memory_per_multiprocessor = gpu.shared_memory_per_multiprocessor;
  device.clock_hz = gpu.clock_khz > 0 ? gpu.clock_khz * 1e3 : 1e9;
  device.bytes_per_second = bytes_per_second(gpu);

  const int compiled = gpu.compiled_architecture;
  const double clocks = device.multiprocessors * device.clock_hz;
  const double tensor_rate = tensor_operations_per_clock(gpu) * clocks;
  device.fp32_rate = (gpu.architecture <= 80 ? 128 : 256) * clocks;
  // A GeForce card's tensor cores run at half their rate when the accumulators are FP32.
  const double fp32_accumulate_rate = gpu.name.find("GeForce") == std::string::npos ? tensor_rate : tensor_rate / 2;
  if (compiled >= 75) {
    device.tensor_fp16_rate = fp32_accumulate_rate;
    device.tensor_fp16_sums_rate = tensor_rate;
    device.tensor_int8_rate = 2 * tensor_rate;
  }
  if (compiled >= 80) {
    device.tensor_bf16_rate = fp32_accumulate_rate;
    device.tensor_tf32_rate = fp32_accumulate_rate / 2;
  }
  device.has_async_copies = compiled >= 80;
  device.has_wgmma = gpu.is_compiled_with_wgmma;
  device.has_tma = gpu.is_compiled_with_wgmma;  // Plain compute_90 code leaves TMA out, since sm_120 would emulate it.
  device.has_dependent_launch = compiled >= 90;
  device.largest_cluster = compiled >= 90 ? gpu.largest_cluster : 1;
  if (gpu.architecture == 90 ? !device.has_wgmma : (compiled < 80 && gpu.architecture >= 80)) {
    device.build_advice = text("this program was compiled for compute_", compiled,
                               "; to use all of this GPU, compile with ", flag_for(gpu.architecture));
  }
  return device;
}

}  // namespace convoy::detail
