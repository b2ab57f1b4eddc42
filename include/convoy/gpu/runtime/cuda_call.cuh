// Calls into the CUDA runtime that leave the caller's error state as they found it.
#pragma once

#include "convoy/core/status.hpp"
#include "convoy/gpu/arch/target.cuh"
#include "convoy/gpu/runtime/describe_device.hpp"

CONVOY_BEGIN_PER_FILE(gpu)

CONVOY_COLD inline std::string flag_for_current_gpu() {
  int ordinal = 0;
  int major = 0;
  int minor = 0;
  if (cudaGetDevice(&ordinal) != cudaSuccess ||
      cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal) != cudaSuccess ||
      cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal) != cudaSuccess) {
    return "-arch=native";
  }
  return flag_for(10 * major + minor);
}

CONVOY_COLD inline Status status_of(cudaError_t error, const char* what) {
  const std::string cause = text(" (", what, ": ", cudaGetErrorName(error), ")");
  switch (error) {
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
      return {StatusCode::no_device, text("there is no NVIDIA driver, or it is older than CUDA ", CUDART_VERSION / 1000,
                                          cause, "; install one, or pass a CpuContext in place of the stream")};
    case cudaErrorNoDevice:
      return {StatusCode::no_device, text("there is no GPU", cause,
                                          "; check CUDA_VISIBLE_DEVICES, or pass a CpuContext in place of the stream")};
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
      return {StatusCode::no_kernel_image,
              text("the program has no kernel image for this GPU", cause, "; compile with ", flag_for_current_gpu())};
    case cudaErrorMemoryAllocation: return {StatusCode::out_of_memory, text("the GPU is out of memory", cause)};
    default: return {StatusCode::cuda_error, text(cudaGetErrorString(error), cause)};
  }
}

/// `pending` is the error that was there before the call.
CONVOY_COLD inline Status failure_of(const char* what, cudaError_t error, cudaError_t pending) {
  Status status = status_of(error, what);
  if (pending == cudaSuccess) {
    static_cast<void>(cudaGetLastError());
  } else if (pending == error && status.code() == StatusCode::cuda_error) {
    return {StatusCode::cuda_error, text("an earlier CUDA call had already failed with ", cudaGetErrorName(error),
                                         ", so nothing can run; find that fault with compute-sanitizer")};
  }
  return status;
}

/// Runs `call`, which returns a cudaError_t. Its failure goes into the status and not into cudaGetLastError(), and an
/// error that was already pending stays pending.
template <class Call>
Status cuda_call(const char* what, Call call) {
  const cudaError_t pending = cudaPeekAtLastError();
  const cudaError_t error = call();
  return error == cudaSuccess ? Status{} : failure_of(what, error, pending);
}

/// Lets this thread load kernels and create pools while a stream is being captured, without ending the capture.
class RelaxedCapture {
 public:
  RelaxedCapture() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  ~RelaxedCapture() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

CONVOY_END_PER_FILE
