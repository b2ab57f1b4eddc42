// What depends on how the including file is compiled.
#pragma once

#include <cstdint>

#include "convoy/core/config.hpp"

// All GPU code has internal linkage: the kernels, their launch code and the public calls. Otherwise the linker would
// keep one file's copy for all, though files differ in their architectures and in flags such as --use_fast_math, which
// no macro shows. nvcc allows no kernel in an inline unnamed namespace, so each header has to open the namespace like
// this. nvcc names such a namespace after the source file, which two shared libraries may have in common, so it is
// hidden too.
#if defined(__GNUC__) && !defined(_WIN32)
#define CONVOY_VISIBILITY(action) _Pragma(#action)
#else
#define CONVOY_VISIBILITY(action)
#endif
#define CONVOY_BEGIN_PER_FILE(name)              \
  CONVOY_VISIBILITY(GCC visibility push(hidden)) \
  namespace convoy::detail {                     \
  namespace {                                    \
  namespace name {
#define CONVOY_END_PER_FILE \
  }                         \
  }                         \
  }                         \
  CONVOY_VISIBILITY(GCC visibility pop)

// The target convoy::kernels defines CONVOY_PREBUILT_CALLS and CONVOY_PREBUILT_TYPES: see dispatch/prebuilt.hpp.
#if defined(__CUDACC__) && !defined(CONVOY_PREBUILT_CALLS)
#define CONVOY_COMPILES_KERNELS 1
#else
#define CONVOY_COMPILES_KERNELS 0
#endif

namespace convoy::detail {

/// What a null stream means depends on the caller's file, while the code that launches may come from another. So every
/// public call replaces null with an explicit handle, and either has internal linkage or has this type in its symbol.
template <std::uintptr_t Handle>
struct NullStreamAs {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA defines its two default streams as these integers
  static Stream resolve(Stream stream) { return stream != nullptr ? stream : reinterpret_cast<Stream>(Handle); }
};

#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM)
using DefaultStream = NullStreamAs<2>;  // cudaStreamPerThread
#else
using DefaultStream = NullStreamAs<1>;  // cudaStreamLegacy
#endif

}  // namespace convoy::detail
