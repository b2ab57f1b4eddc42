// A CUDA GPU as dispatch sees it.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

#include "convoy/core/backend.hpp"
#include "convoy/gpu/runtime/cuda_call.cuh"
#include "convoy/gpu/runtime/graph_stopwatch.cuh"
#include "convoy/gpu/runtime/pool_allocator.cuh"
#include "convoy/gpu/runtime/query_device.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

class CudaBackend final : public Backend {
 public:
  [[nodiscard]] bool is_gpu() const override { return true; }

  Result<Site> current_site() const override { return gpu::current_site(); }

  Result<int> current_device() const override {
    const Result<Site> site = current_site();
    return site.ok() ? Result<int>(site->ordinal) : site.status();
  }

  CONVOY_COLD Result<Device> describe(int ordinal) const override {
    const std::scoped_lock lock(mutex_);
    if (const auto known = devices_.find(ordinal); known != devices_.end()) return known->second;
    const RelaxedCapture relaxed;
    Result<Device> device = query_device(ordinal);
    if (device.ok()) devices_.emplace(ordinal, *device);
    return device;
  }

  Status check_reachable(const char* name, const void* data, int ordinal) const override {
    cudaPointerAttributes pointer{};
    CONVOY_TRY(cuda_call("asking where a pointer lies", [&] { return cudaPointerGetAttributes(&pointer, data); }));
    if (pointer.devicePointer == data) return {};
    if (pointer.type == cudaMemoryTypeDevice) {
      return invalid(name, " at ", data, " is on device ", pointer.device, ", which device ", ordinal,
                     " cannot reach; copy it there, or enable peer access");
    }
    int reads_host_memory = 0;
    CONVOY_TRY(cuda_call("describing the GPU", [&] {
      return cudaDeviceGetAttribute(&reads_host_memory, cudaDevAttrPageableMemoryAccess, ordinal);
    }));
    if (reads_host_memory != 0) return {};
    return invalid(name, " at ", data, " is host memory, which device ", ordinal,
                   " cannot reach; use device, managed or mapped memory, or pass a CpuContext in place of the stream");
  }

  Status copy(void* to, const void* from, std::size_t bytes, Stream stream) const override {
    return cuda_call("copying", [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream); });
  }

  Status clear(void* data, std::size_t bytes, Stream stream) const override {
    return cuda_call("clearing", [&] { return cudaMemsetAsync(data, 0, bytes, stream); });
  }

  Result<std::shared_ptr<Allocator>> make_allocator(int ordinal) const override {
    return make_scratch_allocator(ordinal);
  }

  Result<std::shared_ptr<const Kernel>> load(const Algorithm& algorithm, const Request& request,
                                             const Estimate& estimate, Resources& resources) const override {
    const RelaxedCapture relaxed;
    return algorithm.load(request, estimate, resources);
  }

  Result<std::shared_ptr<Stopwatch>> make_stopwatch(int /*ordinal*/) const override {
    const Result<Site> site = current_site();
    CONVOY_TRY(site.status());
    std::unique_lock lock(mutex_);
    TimingStream& timing = timing_streams_[site->driver_context];
    lock.unlock();  // The stopwatch may have to wait for its turn.
    return GraphStopwatch::make(timing);
  }

 private:
  mutable std::mutex mutex_;
  mutable std::map<int, Device> devices_;  ///< Asking the driver takes milliseconds.
  mutable std::map<std::uint64_t, TimingStream> timing_streams_;
};

CONVOY_END_PER_FILE
