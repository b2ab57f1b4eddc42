#include "convoy/convoy.hpp"
#include "dev/kernels.hpp"

const convoy::Kernels& convoy::dev::all_cpu_kernels() {
  static const Kernels all = cpu_kernels<float, Half, BFloat16, std::int8_t>()
                                 .with(cpu_kernels<Pass::backward_data, float, Half, BFloat16, std::int8_t>())
                                 .with(cpu_kernels<Pass::backward_filter, float, Half, BFloat16>());
  return all;
}
