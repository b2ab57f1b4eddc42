// The version, and the few macros that let one header serve both nvcc and a plain C++ compiler.
#pragma once

#define CONVOY_VERSION_MAJOR 0
#define CONVOY_VERSION_MINOR 1
#define CONVOY_VERSION_PATCH 0

#if defined(__CUDACC__)
#define CONVOY_HOST_DEVICE __host__ __device__
#define CONVOY_INLINE __host__ __device__ __forceinline__  // A call would send an array of registers to memory.
#else
#define CONVOY_HOST_DEVICE
#define CONVOY_INLINE inline
#endif

// Keeps a loop of unknown length rolled in device code, where nvcc would otherwise make four copies of it.
#if defined(__CUDA_ARCH__)
#define CONVOY_ROLLED _Pragma("unroll 1")
#else
#define CONVOY_ROLLED
#endif

// Keeps a symbol inside its shared library, so that libraries built for different GPUs never share kernels or state.
#if defined(__GNUC__) && !defined(_WIN32)
#define CONVOY_LOCAL __attribute__((visibility("hidden")))
#else
#define CONVOY_LOCAL
#endif

// A functor from an anonymous namespace makes CONVOY_LOCAL redundant, and nvcc would warn of that.
#if defined(__NVCC__)
#pragma nv_diag_suppress 1407
#endif

// Inlined and optimised everywhere, the host's code would take a large part of the time to compile. So a function that
// has dozens of callers is kept out of line, and one whose speed does not count, such as the wording of a refusal, is
// also compiled for size.
#if defined(__GNUC__)
#define CONVOY_OUT_OF_LINE __attribute__((noinline))
#define CONVOY_COLD __attribute__((cold, noinline))
#else
#define CONVOY_OUT_OF_LINE
#define CONVOY_COLD
#endif

struct CUstream_st;

namespace convoy {

/// The same type as cudaStream_t, spelled so that plain C++ needs no CUDA header.
using Stream = CUstream_st*;

}  // namespace convoy
