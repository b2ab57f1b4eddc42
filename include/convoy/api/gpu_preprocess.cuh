// Crop-mirror-normalize on the GPU. It neither allocates nor waits, so a graph can capture it.
#pragma once

#include <cstdint>

#include "convoy/core/check_images.hpp"
#include "convoy/core/views.hpp"
#include "convoy/dispatch/gpu_candidates.cuh"
#include "convoy/gpu/preprocess/launch.cuh"
#include "convoy/gpu/runtime/current_gpu.cuh"

namespace convoy {
inline namespace CONVOY_BUILD {

/// For an output whose type and layout are values: `Desc` is TensorDesc or RaggedDesc.
template <class Desc>
CONVOY_LOCAL Status crop_mirror_normalize(const ImageBatch& images, const Desc& y, void* y_data,
                                          const Normalize& normalize, Stream stream = nullptr) {
  const detail::Preprocessing job(images, normalize.desc(), y, y_data);
  CONVOY_TRY(detail::check_preprocessing(job));
  const auto gpu = detail::gpu::CurrentGpu::get();
  if (!gpu.ok() || job.y.empty() || images.count == 0) return gpu.status();
  CONVOY_TRY(gpu->check_reachable("y", y_data));
  CONVOY_TRY(detail::check_images_reachable(images, *detail::instance<detail::gpu::CudaBackend>(), gpu->ordinal));
  const detail::gpu::RelaxedCapture relaxed;  // The first launch loads its kernel.
  return detail::gpu::preprocess::launch<std::is_same_v<Desc, RaggedDesc>>(job, gpu->multiprocessors, stream);
}

/// Queues the writing of each image's window, mirrored if it asks and normalised, into a Tensor or a Ragged.
template <class Output>
CONVOY_LOCAL Status crop_mirror_normalize(const ImageBatch& images, const Output& y, const Normalize& normalize,
                                          Stream stream = nullptr) {
  return crop_mirror_normalize(images, y.desc(), y.data(), normalize, stream);
}

}  // namespace CONVOY_BUILD
}  // namespace convoy
