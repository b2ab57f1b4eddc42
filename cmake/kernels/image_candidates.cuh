// The first layers that read images, for one type.
#pragma once

#include "convoy/api/gpu_image_plan.cuh"
#include "convoy/dispatch/prebuilt.hpp"

template <class T>
const convoy::Kernels& convoy::detail::prebuilt::image_candidates(bool after_resizing) {
  const ImageKernels& both = gpu::image_candidates<NoFunctor, T>();
  return after_resizing ? both.after_resizing : both.kernels;
}
