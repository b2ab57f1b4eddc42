// Functions of the CUDA driver, fetched through the runtime so that a program needs no -lcuda.
#pragma once

#include <cuda.h>

#include "convoy/gpu/runtime/cuda_call.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Calls a driver function in the form that it had in CUDA 12.0.
template <class Function>
class DriverFunction {
 public:
  explicit DriverFunction(const char* name) : name_(name) {
    void* address = nullptr;
    cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
    const Status status = cuda_call(name, [&] {
#if CUDART_VERSION >= 12050
      return cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, &found);
#else
      return cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, &found);
#endif
    });
    if (status.ok() && found == cudaDriverEntryPointSuccess) function_ = reinterpret_cast<Function*>(address);
  }

  template <class... Args>
  Status operator()(Args... args) const {
    if (function_ == nullptr) return {StatusCode::cuda_error, text("the driver has no ", name_, "; update it")};
    const CUresult result = function_(args...);
    if (result == CUDA_SUCCESS) return {};
    return {StatusCode::cuda_error, text(name_, " failed with driver error ", static_cast<int>(result))};
  }

 private:
  const char* name_;
  Function* function_ = nullptr;
};

CONVOY_END_PER_FILE
