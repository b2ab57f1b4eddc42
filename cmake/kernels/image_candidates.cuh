// The first layers that read images, for one type.
#pragma once

#include "convoy/api/gpu_image_plan.cuh"
#include "convoy/dispatch/prebuilt.hpp"

template <class T>
const convoy::Kernels& convoy::detail::prebuilt::image_candidates() {
  return gpu::image_candidates<NoFunctor, T>().kernels;
}
