// What a call without a plan needs to know of the current GPU.
#pragma once

#include "convoy/gpu/runtime/backend.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

struct CurrentGpu {
  int ordinal = 0;
  int multiprocessors = 0;

  static Result<CurrentGpu> get() {
    const Result<int> ordinal = instance<CudaBackend>()->current_device();
    CONVOY_TRY(ordinal.status());
    CurrentGpu gpu{*ordinal};
    CONVOY_TRY(cuda_call("describing the GPU", [&] {
      return cudaDeviceGetAttribute(&gpu.multiprocessors, cudaDevAttrMultiProcessorCount, gpu.ordinal);
    }));
    return gpu;
  }

  Status check_reachable(const char* name, const void* data) const {
    return instance<CudaBackend>()->check_reachable(name, data, ordinal);
  }
};

CONVOY_END_PER_FILE
