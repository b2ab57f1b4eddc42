// The list of candidates for one pass and type. The families that other files compile are declared extern after this.
#pragma once

#include "convoy/all_families.cuh"
#include "convoy/dispatch/gpu_kernels.hpp"

template <convoy::Pass P, class T>
const convoy::Kernels& convoy::detail::prebuilt::candidates() {
  return gpu::candidates<P, Families<CONVOY_LISTED_FAMILIES>, NoFunctor, T>();
}
