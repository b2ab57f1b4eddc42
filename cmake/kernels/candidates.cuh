// The list of candidates for one pass and type. The file that includes this specialises add_family()
// for each family that another file compiles.
#pragma once

#include "convoy/all_families.cuh"
#include "convoy/dispatch/gpu_kernels.hpp"

template <convoy::Pass P, class T>
const convoy::Kernels& convoy::detail::prebuilt::candidates() {
  return gpu::candidates<P, Families<CONVOY_LISTED_FAMILIES>, NoFunctor, T>();
}
