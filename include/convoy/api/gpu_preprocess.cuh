// The part of crop_mirror_normalize() that needs nvcc.
#pragma once

#include "convoy/core/check_images.hpp"
#include "convoy/gpu/preprocess/plan.cuh"
#include "convoy/gpu/runtime/current_gpu.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// `job` is valid.
template <bool IsRagged>
Status queue_preprocessing(const Preprocessing& job, Stream stream) {
  const auto gpu = CurrentGpu::get();
  if (!gpu.ok() || job.y.empty() || job.batch.count == 0) return gpu.status();
  CONVOY_TRY(gpu->check_reachable("y", job.data));
  CONVOY_TRY(check_images_reachable(job.batch, *instance<CudaBackend>(), gpu->ordinal));
  const RelaxedCapture relaxed;  // The first launch loads its kernel.
  return preprocess::launch<IsRagged>(job, gpu->multiprocessors, stream);
}

CONVOY_END_PER_FILE
