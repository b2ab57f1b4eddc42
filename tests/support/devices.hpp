// GPUs as selection would be told of them, for tests that run without one.
#pragma once

#include <vector>

#include "convoy/core/device.hpp"

namespace convoy::test {

inline Device volta() {
  Device device;
  device.name = "V100";
  device.ordinal = 0;
  device.multiprocessors = 80;
  device.clock_hz = 1.53e9;
  device.bytes_per_second = 0.9e12;
  device.shared_memory_per_block = device.shared_memory_per_multiprocessor = 96 << 10;
  device.fp32_rate = 15.7e12;
  return device;
}

inline Device turing() {
  Device device = volta();
  device.name = "T4";
  device.multiprocessors = 40;
  device.bytes_per_second = 0.32e12;
  device.shared_memory_per_block = device.shared_memory_per_multiprocessor = 64 << 10;
  device.fp32_rate = 8.1e12;
  device.tensor_fp16_rate = device.tensor_fp16_sums_rate = 65e12;
  device.tensor_int8_rate = 130e12;
  return device;
}

inline Device ampere_geforce() {
  Device device = volta();
  device.name = "RTX 3060";
  device.multiprocessors = 28;
  device.bytes_per_second = 0.36e12;
  device.shared_memory_per_block = 99 << 10;
  device.shared_memory_per_multiprocessor = 100 << 10;
  device.fp32_rate = device.tensor_tf32_rate = 12.7e12;
  device.tensor_fp16_rate = device.tensor_bf16_rate = 25.4e12;
  device.tensor_fp16_sums_rate = 51e12;
  device.tensor_int8_rate = 102e12;
  device.has_async_copies = true;
  return device;
}

inline Device hopper() {
  Device device = volta();
  device.name = "H100";
  device.multiprocessors = 132;
  device.clock_hz = 1.98e9;
  device.bytes_per_second = 3.35e12;
  device.shared_memory_per_block = 227 << 10;
  device.shared_memory_per_multiprocessor = 228 << 10;
  device.fp32_rate = 67e12;
  device.tensor_fp16_rate = device.tensor_bf16_rate = device.tensor_fp16_sums_rate = 1070e12;
  device.tensor_tf32_rate = 535e12;
  device.tensor_int8_rate = 2140e12;
  device.has_async_copies = device.has_wgmma = device.has_tma = device.has_dependent_launch = true;
  device.largest_cluster = 8;
  return device;
}

inline constexpr const char* kNotForHopper = "this build lacks Hopper's kernels";

inline const std::vector<Device>& described_gpus() {
  static const std::vector<Device> devices{hopper(), ampere_geforce(), turing(), volta()};
  return devices;
}

}  // namespace convoy::test
