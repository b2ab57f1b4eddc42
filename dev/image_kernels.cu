#include "convoy/api/gpu_image_plan.cuh"
#include "dev/preprocess.hpp"

const convoy::ImageKernels& convoy::dev::all_image_kernels() {
  return gpu_image_kernels<Half, BFloat16, std::int8_t>();
}
