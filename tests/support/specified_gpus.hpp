// GPUs that convoy has never run on, from NVIDIA's public specifications.
#pragma once

#include <vector>

#include "convoy/gpu/runtime/describe_device.hpp"

namespace convoy::test {

struct SpecifiedGpu {
  detail::GpuAttributes attributes;  ///< As CUDA reports them to a program that was compiled for this GPU.

  // The data sheet's figures. The tensor cores' is dense FP16 with FP32 accumulators, or 0 where convoy cannot use
  // them.
  double gigabytes_per_second, fp32_teraflops, tensor_teraflops;

  [[nodiscard]] Device device() const { return detail::describe_device(attributes, 0); }
};

inline const std::vector<SpecifiedGpu>& specified_gpus() {
  const auto gpu = [](const char* name, int architecture, int multiprocessors, int clock_mhz, int memory_mhz,
                      int bus_bits, std::size_t shared_kb) {
    const std::size_t shared = shared_kb << 10;
    return detail::GpuAttributes{name,
                                 architecture,
                                 multiprocessors,
                                 clock_mhz * 1000,
                                 memory_mhz * 1000,
                                 bus_bits,
                                 architecture >= 80 ? shared - 1024 : shared,
                                 shared,
                                 architecture == 72 || architecture == 87,
                                 architecture >= 90 ? 8 : 1,
                                 architecture,
                                 architecture == 90};
  };
  // clang-format off
  static const std::vector<SpecifiedGpu> all{
      {gpu("Tesla T4",                 75,  40, 1590,  5001,  256,  64),  320,   8.1,   65},
      {gpu("NVIDIA GeForce GTX 1660",  75,  22, 1785,  4001,  192,  64),  192,   5.0,    0},
      {gpu("NVIDIA A100-SXM4-40GB",    80, 108, 1410,  1215, 5120, 164), 1555,  19.5,  312},
      {gpu("NVIDIA GeForce RTX 3060",  86,  28, 1777,  7501,  192, 100),  360,  12.7, 25.5},
      {gpu("NVIDIA GeForce RTX 4090",  89, 128, 2520, 10501,  384, 100), 1008,  82.6,  165},
      {gpu("NVIDIA GeForce RTX 5090", 120, 170, 2407, 14001,  512, 100), 1792, 104.8,  210},
      {gpu("NVIDIA L4",                89,  58, 2040,  6251,  192, 100),  300,  30.3,  121},
      {gpu("Xavier",                   72,   8, 1377,  1377,  256,  96),  137,   1.4,    0},
      {gpu("Orin",                     87,  16, 1300,  1300,  128, 164),  205,   5.3,   43},
      {gpu("NVIDIA H20",               90,  78, 1980,  2619, 6144, 228), 4000,    44,  148},
      {gpu("NVIDIA B200",             100, 148, 1965,  3996, 7680, 228), 7700,    75, 2250}};
  // clang-format on
  return all;
}

}  // namespace convoy::test
