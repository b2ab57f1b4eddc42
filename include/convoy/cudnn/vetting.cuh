// Tries a cuDNN plan before it is trusted. Some engines (number 47 in cuDNN 9.19) turn -infinity into 0, and no note
// of theirs says so. The trial also makes cuDNN load its kernels now and not in the first run.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "convoy/core/backend.hpp"
#include "convoy/core/convert.hpp"
#include "convoy/cudnn/graph.hpp"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

template <int>
__global__ void fill_kernel(void* const data, const DataType type, const std::int64_t count, const float value) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) store_real<false>(data, i, type, {}, value);
}

template <int>
__global__ void find_infinity_kernel(const void* const data, const DataType type, const std::int64_t count,
                                     int* const found) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    if (load_float(data, i, type) == -INFINITY) *found = 1;
  }
}

/// Works on a stream and in memory of its own, so the caller's stream may be capturing meanwhile.
inline Status check_keeps_infinity(cudnn::Handle& handle, Allocator& allocator, const Problem& bare,
                                   const cudnn::ExecutionPlan& plan) {
  if (is_integer(bare.x.type) || is_integer(bare.y.type)) return {};
  const auto padded = [](std::size_t bytes) { return round_up(bytes, std::size_t{256}); };
  const std::size_t w_start = padded(bare.x.span_bytes());
  const std::size_t y_start = w_start + padded(bare.w.span_bytes());
  const std::size_t flag_start = y_start + padded(bare.y.span_bytes());
  const std::size_t workspace_start = flag_start + padded(sizeof(int));

  Stream stream = nullptr;
  CONVOY_TRY(cuda_call("creating a stream", [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); }));
  const std::shared_ptr<void> stream_owner(stream, cudaStreamDestroy);
  const std::size_t bytes = workspace_start + plan.workspace_bytes();
  auto* const memory = static_cast<char*>(allocator.allocate(bytes, stream));
  if (memory == nullptr)
    return {StatusCode::out_of_memory, text(bytes, " bytes to try a cuDNN engine could not be had")};
  const std::shared_ptr<void> memory_owner(memory, [&](void* owned) { allocator.deallocate(owned, bytes, stream); });

  const auto fill = [&](void* data, DataType type, std::int64_t count, float value) {
    return launch_kernel(&fill_kernel<0>, grid_stride_shape(count), stream, data, type, count, value);
  };
  auto* const flag = reinterpret_cast<int*>(memory + flag_start);
  const std::int64_t outputs = bare.y.shape.elements();
  CONVOY_TRY(fill(memory, bare.x.type, bare.x.shape.elements(), -INFINITY));
  CONVOY_TRY(fill(memory + w_start, bare.w.type, bare.w.shape.elements(), 1));
  CONVOY_TRY(fill(flag, DataType::int32, 1, 0));
  CONVOY_TRY(handle.with(stream, [&](cudnnHandle_t raw) {
    const Status status = plan.run(raw, memory, memory + w_start, memory + y_start, memory + workspace_start);
    cudnnSetStream(raw, nullptr);  // The handle outlives this stream.
    return status;
  }));
  CONVOY_TRY(launch_kernel(&find_infinity_kernel<0>, grid_stride_shape(outputs), stream, memory + y_start, bare.y.type,
                           outputs, flag));
  int found = 0;
  CONVOY_TRY(cuda_call("trying a cuDNN engine", [&] {
    const cudaError_t error = cudaMemcpyAsync(&found, flag, sizeof(int), cudaMemcpyDeviceToHost, stream);
    return error == cudaSuccess ? cudaStreamSynchronize(stream) : error;
  }));
  return found != 0 ? Status{} : unsupported("the engine loses -infinity");
}

CONVOY_END_PER_FILE
