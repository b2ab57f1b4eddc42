#include "gpu_kernels.cuh"

template const convoy::Kernels& convoy_torch::gpu_kernels<float>();
