#pragma once

#include "kernels.hpp"

template <class T>
const convoy::Kernels& convoy_torch::gpu_kernels() {
#if defined(GENERAL_KERNEL_ONLY)
  constexpr convoy::Families<> kFamilies;
#else
  constexpr convoy::family::Own kFamilies;
#endif
  static const convoy::Kernels all = convoy::gpu_kernels<T>(kFamilies)
                                         .with(convoy::gpu_kernels<convoy::Pass::backward_data, T>(kFamilies))
                                         .with(convoy::gpu_kernels<convoy::Pass::backward_filter, T>(kFamilies));
  return all;
}
