// One call site, written twice: a camera's first layer, in FP16 NHWC.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

struct Layer {
  int n = 1, c = 3, h = 1208, w = 1920;
  int k = 32, r = 5, s = 5;
  int stride = 2, padding = 2;
};

// Both queue y = conv(x, w), and throw std::runtime_error if that fails.
void forward_with_cudnn(const Layer& l, const __half* x, const __half* w, __half* y, cudaStream_t stream);
void forward_with_convoy(const Layer& l, const __half* x, const __half* w, __half* y, cudaStream_t stream);
