// Before: a handle, four descriptors, an algorithm and a workspace.
#include <memory>
#include <stdexcept>

#include <cudnn.h>

#include "layer.hpp"

namespace {

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}

template <class T>
auto make(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* object = nullptr;
  check(create(&object));
  return std::unique_ptr<T, decltype(destroy)>(object, destroy);
}

}  // namespace

void forward_with_cudnn(const Layer& l, const __half* x, const __half* w, __half* y, cudaStream_t stream) {
  static cudnnHandle_t handle = make(cudnnCreate, cudnnDestroy).release();
  check(cudnnSetStream(handle, stream));

  const auto x_desc = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const auto y_desc = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const auto w_desc = make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  const auto conv = make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  check(cudnnSetTensor4dDescriptor(x_desc.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_HALF, l.n, l.c, l.h, l.w));
  check(cudnnSetFilter4dDescriptor(w_desc.get(), CUDNN_DATA_HALF, CUDNN_TENSOR_NHWC, l.k, l.c, l.r, l.s));
  check(cudnnSetConvolution2dDescriptor(conv.get(), l.padding, l.padding, l.stride, l.stride, 1, 1,
                                        CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  check(cudnnSetConvolutionMathType(conv.get(), CUDNN_TENSOR_OP_MATH));
  int n = 0, k = 0, p = 0, q = 0;
  check(cudnnGetConvolution2dForwardOutputDim(conv.get(), x_desc.get(), w_desc.get(), &n, &k, &p, &q));
  check(cudnnSetTensor4dDescriptor(y_desc.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_HALF, n, k, p, q));

  cudnnConvolutionFwdAlgoPerf_t best{};
  int found = 0;
  check(cudnnGetConvolutionForwardAlgorithm_v7(handle, x_desc.get(), w_desc.get(), conv.get(), y_desc.get(), 1, &found,
                                               &best));
  std::size_t bytes = 0;
  check(cudnnGetConvolutionForwardWorkspaceSize(handle, x_desc.get(), w_desc.get(), conv.get(), y_desc.get(), best.algo,
                                                &bytes));
  void* workspace = nullptr;
  if (bytes > 0 && cudaMallocAsync(&workspace, bytes, stream) != cudaSuccess) throw std::runtime_error("no workspace");

  const float alpha = 1;
  const float beta = 0;
  const cudnnStatus_t status = cudnnConvolutionForward(handle, &alpha, x_desc.get(), x, w_desc.get(), w, conv.get(),
                                                       best.algo, workspace, bytes, &beta, y_desc.get(), y);
  if (bytes > 0) cudaFreeAsync(workspace, stream);
  check(status);
}
