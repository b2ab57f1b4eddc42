// A context's own scratch memory: a stream-ordered pool, which needs no synchronisation and can be captured in a graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "convoy/core/backend.hpp"
#include "convoy/gpu/runtime/block_allocator.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

class PoolAllocator final : public Allocator {
 public:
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

CONVOY_COLD inline Result<std::shared_ptr<Allocator>> make_scratch_allocator(int ordinal) {
  // Whatever is idle beyond this goes back to the system: from a pool, at the next synchronisation.
  std::uint64_t kept_bytes = std::uint64_t{256} << 20;
  const RelaxedCapture relaxed;
  cudaMemPool_t pool = nullptr;
  const Status pooled = cuda_call("creating a memory pool", [&] {
    int has_pools = 0;
    const cudaError_t error = cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, ordinal);
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, ordinal};
    return has_pools != 0 ? cudaMemPoolCreate(&pool, &properties) : error;
  });
  if (!pooled.ok() || pool == nullptr) return std::shared_ptr<Allocator>(std::make_shared<BlockAllocator>(kept_bytes));
  std::shared_ptr<Allocator> allocator = std::make_shared<PoolAllocator>(pool);
  CONVOY_TRY(cuda_call("bounding a memory pool",
                       [&] { return cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes); }));
  return allocator;
}

CONVOY_END_PER_FILE
