// A context's own scratch memory: a stream-ordered pool, which needs no synchronisation and can be captured in a graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "convoy/core/backend.hpp"
#include "convoy/gpu/runtime/cuda_call.cuh"

namespace convoy::detail::CONVOY_GPU {

class PoolAllocator final : public Allocator {
 public:
  /// Whatever the pool holds beyond this goes back to the system at the next synchronisation.
  static constexpr std::uint64_t kKeptBytes = std::uint64_t{256} << 20;

  static Result<std::shared_ptr<Allocator>> make(int ordinal) {
    const RelaxedCapture relaxed;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, ordinal};
    cudaMemPool_t pool = nullptr;
    CONVOY_TRY(cuda_call("creating a memory pool", [&] { return cudaMemPoolCreate(&pool, &properties); }));
    std::shared_ptr<Allocator> allocator = std::make_shared<PoolAllocator>(pool);
    std::uint64_t kept = kKeptBytes;
    CONVOY_TRY(cuda_call("bounding a memory pool",
                         [&] { return cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept); }));
    return allocator;
  }

  explicit PoolAllocator(cudaMemPool_t pool) : pool_(pool) {}
  PoolAllocator(const PoolAllocator&) = delete;
  PoolAllocator& operator=(const PoolAllocator&) = delete;

  /// CUDA releases the pool once its last queued work is done.
  ~PoolAllocator() override {
    const RelaxedCapture relaxed;
    static_cast<void>(cuda_call("destroying a memory pool", [&] { return cudaMemPoolDestroy(pool_); }));
  }

  void* allocate(std::size_t bytes, Stream stream) override {
    const RelaxedCapture relaxed;
    void* memory = nullptr;
    const Status status =
        cuda_call("allocating", [&] { return cudaMallocFromPoolAsync(&memory, bytes, pool_, stream); });
    return status.ok() ? memory : nullptr;
  }

  void deallocate(void* memory, std::size_t /*bytes*/, Stream stream) override {
    const RelaxedCapture relaxed;
    static_cast<void>(cuda_call("freeing", [&] { return cudaFreeAsync(memory, stream); }));
  }

 private:
  cudaMemPool_t pool_;
};

}  // namespace convoy::detail::CONVOY_GPU
