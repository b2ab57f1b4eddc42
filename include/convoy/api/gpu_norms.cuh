// The part of channel_statistics() and norm_scale_shift() that needs nvcc.
#pragma once

#include "convoy/core/norm.hpp"
#include "convoy/dispatch/context_state.hpp"
#include "convoy/gpu/passes/statistics.cuh"
#include "convoy/gpu/runtime/current_gpu.cuh"
#include "convoy/gpu/runtime/items_kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// The pass is valid and not empty. Without scratch memory it still runs, on fewer blocks.
template <class Dependent, int Piece = kStatisticsPiece>
Status queue_statistics(StatisticsPass pass, Stream stream, ContextState& context) {
  const auto gpu = CurrentGpu::get();
  CONVOY_TRY(gpu.status());
  CONVOY_TRY(gpu->check_reachable("x", pass.data));
  CONVOY_TRY(gpu->check_reachable("statistics", pass.moments));
  const StatisticsKernels<void, Piece> kernels;
  const std::size_t bytes = kernels.scratch_for(pass.desc);
  const auto allocator = context.allocator(*instance<CudaBackend>(), gpu->ordinal);
  if (bytes > 0 && allocator.ok()) pass.scratch = (*allocator)->allocate(bytes, stream);
  const RelaxedCapture relaxed;  // The first launch loads its kernel.
  Status status = kernels.launch(pass, stream);
  if (pass.scratch != nullptr) (*allocator)->deallocate(pass.scratch, bytes, stream);
  return status;
}

template <class Dependent, class Items = NormItems>
Status queue_norm(const NormItems& items, Stream stream) {
  const auto gpu = CurrentGpu::get();
  CONVOY_TRY(gpu.status());
  CONVOY_TRY(
      items.for_each_array([&](const char* name, const void* data) { return gpu->check_reachable(name, data); }));
  const RelaxedCapture relaxed;
  return ItemsKernel<Items>().launch(stream, items);
}

CONVOY_END_PER_FILE
