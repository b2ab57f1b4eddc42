#include "cpu_kernels.hpp"

namespace convoy_torch {

const convoy::Kernels& cpu_kernels() {
  using convoy::BFloat16, convoy::Half, convoy::Pass;
  static const convoy::Kernels all = convoy::cpu_kernels<float, Half, BFloat16>()
                                         .with(convoy::cpu_kernels<Pass::backward_data, float, Half, BFloat16>())
                                         .with(convoy::cpu_kernels<Pass::backward_filter, float, Half, BFloat16>());
  return all;
}

}  // namespace convoy_torch
