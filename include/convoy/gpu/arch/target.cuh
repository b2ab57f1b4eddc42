// What the architectures being compiled can do.
#pragma once

#include <initializer_list>
#include <type_traits>

#include <cuda_runtime.h>

#include "convoy/core/build.hpp"

#define CONVOY_DEVICE __device__ __forceinline__

// A kernel that a target cannot run is compiled empty there. Selection never picks it: see describe_device().
#if defined(__CUDA_ARCH__)
#define CONVOY_ARCH __CUDA_ARCH__
#else
#define CONVOY_ARCH 0
#endif

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define CONVOY_HAS_WARPGROUPS 1
#else
#define CONVOY_HAS_WARPGROUPS 0
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error \
    "convoy needs sm_70 or later, and CUDA 12 compiles for sm_52 unless told. Name your GPU: -arch=sm_80, or CUDA_ARCHITECTURES 80"
#endif

// A message is no warning, so -Werror survives it. -arch=sm_90a shows it too, since that adds plain compute_90 PTX.
#if CONVOY_ARCH == 900 && !CONVOY_HAS_WARPGROUPS && CONVOY_COMPILES_KERNELS && !defined(CONVOY_NO_ARCH_NOTICE)
#pragma message( \
    "convoy: plain compute_90 lacks Hopper's fastest kernels. Use -gencode arch=compute_90a,code=sm_90a (in CMake, CUDA_ARCHITECTURES 90a-real), or define CONVOY_NO_ARCH_NOTICE")
#endif

CONVOY_BEGIN_PER_FILE(gpu)

/// Whether any architecture from `first` to `last`, as in __CUDA_ARCH__, is being compiled. If not, nothing needs the
/// kernels that are only for those.
constexpr bool is_compiled_for([[maybe_unused]] int first, [[maybe_unused]] int last) {
#if defined(__CUDA_ARCH_LIST__)
  bool found = false;
  for (const int architecture : {__CUDA_ARCH_LIST__}) found = found || (architecture >= first && architecture <= last);
  return found;
#else
  return true;
#endif
}

/// From Ampere on, tensor cores take every type but strict FP32.
template <class T>
inline constexpr bool kNeedsScalarKernels = std::is_same_v<T, float> || is_compiled_for(0, 799);

inline constexpr int kWarpSize = 32;

CONVOY_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }

/// The compiler does not move this, or what is made from it, out of a loop, where those values could spill.
CONVOY_DEVICE int fresh_lane_index() {
  int lane = 0;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  __builtin_assume(lane >= 0 && lane < kWarpSize);
  return lane;
}

inline constexpr unsigned kAllLanes = 0xffffffffU;

CONVOY_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
CONVOY_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }

/// It goes through a shuffle, so that the compiler knows that the whole warp agrees on it.
CONVOY_DEVICE int warp_index() { return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0); }

CONVOY_END_PER_FILE
