// How this file is being compiled. Files that are compiled differently get different symbols for the GPU's code, so the
// linker never gives one of them another's kernels.
#pragma once

#include <cstdint>

#include "convoy/core/config.hpp"

// MSVC's traditional preprocessor passes __VA_ARGS__ on as one argument unless it is scanned again.
#define CONVOY_RESCAN(tokens) tokens
#define CONVOY_JOIN_16(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, ...) \
  a##b##c##d##e##f##g##h##i##j##k##l##m##n##o##p
#define CONVOY_JOIN(...) CONVOY_RESCAN(CONVOY_JOIN_16(__VA_ARGS__, , , , , , , , , , , , , , , , ))

// The namespace of the kernels and of their launch code.
#if defined(__CUDA_ARCH_LIST__)
#define CONVOY_GPU CONVOY_JOIN(gpu_, __CUDA_ARCH_LIST__)
#elif defined(__CUDACC__)
#define CONVOY_GPU gpu_any
#else
#define CONVOY_GPU gpu_none
#endif

#if defined(CONVOY_USE_CUDNN)
#define CONVOY_CUDNN_TAG cudnn_
#else
#define CONVOY_CUDNN_TAG own_
#endif

// The target convoy::kernels defines CONVOY_PREBUILT_CALLS and CONVOY_PREBUILT_TYPES: see dispatch/prebuilt.hpp.
#if defined(CONVOY_PREBUILT_CALLS)
#define CONVOY_PREBUILT_TAG prebuilt_
#else
#define CONVOY_PREBUILT_TAG headers_
#endif

#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM)
#define CONVOY_STREAM_TAG per_thread_
#define CONVOY_DEFAULT_STREAM 2  // cudaStreamPerThread
#else
#define CONVOY_STREAM_TAG legacy_
#define CONVOY_DEFAULT_STREAM 1  // cudaStreamLegacy
#endif

// The inline namespace of the GPU's public calls and of the kernel families.
#define CONVOY_BUILD CONVOY_JOIN(with_, CONVOY_PREBUILT_TAG, CONVOY_CUDNN_TAG, CONVOY_STREAM_TAG, CONVOY_GPU)

#if defined(__CUDACC__) && !defined(CONVOY_PREBUILT_CALLS)
#define CONVOY_COMPILES_KERNELS 1
#else
#define CONVOY_COMPILES_KERNELS 0
#endif

namespace convoy::detail {

namespace CONVOY_GPU {}
namespace gpu = CONVOY_GPU;

/// What a null stream means depends on the caller's file, while the code that launches may come from another. So every
/// public call replaces null with an explicit handle, and has this type or CONVOY_BUILD in its symbol.
template <std::uintptr_t Handle>
struct NullStreamAs {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA defines its two default streams as these integers
  static Stream resolve(Stream stream) { return stream != nullptr ? stream : reinterpret_cast<Stream>(Handle); }
};

using DefaultStream = NullStreamAs<CONVOY_DEFAULT_STREAM>;

}  // namespace convoy::detail
