// The part of convert() that needs nvcc.
#pragma once

#include "convoy/gpu/layout/plan.cuh"
#include "convoy/gpu/runtime/current_gpu.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// `job` is valid. This is a template so that only a file that converts compiles the kernels.
template <class Dependent, class Mover = layout::ChangeType>
Status queue_conversion(const Conversion& job, Stream stream) {
  const auto gpu = CurrentGpu::get();
  if (!gpu.ok() || job.to.empty()) return gpu.status();
  if (!job.from.empty()) CONVOY_TRY(gpu->check_reachable("from", job.source));
  CONVOY_TRY(gpu->check_reachable("to", job.destination));
  CONVOY_TRY(job.for_each_scale(
      [&](const char* name, const ArrayDesc&, const void* data) { return gpu->check_reachable(name, data); }));
  const RelaxedCapture relaxed;  // The first launch loads its kernel.
  return for_each_in_2d(
      job, [&](const Conversion& part) { return layout::convert<Mover>(part, gpu->multiprocessors, stream); });
}

CONVOY_END_PER_FILE
