// What the library behind the CMake target convoy::kernels defines. Its sources are in cmake/kernels.
#pragma once

#include "convoy/core/build.hpp"
#include "convoy/core/conversion.hpp"
#include "convoy/core/kernels.hpp"

namespace convoy::detail {

class ContextState;
class NormItems;
struct Preprocessing;

namespace prebuilt {

// The bits of kCalls stand for the three passes, the conversions and preprocessing. Those of kTypes go by
// operand_index().
#if defined(CONVOY_PREBUILT_CALLS)
constexpr unsigned kCalls = CONVOY_PREBUILT_CALLS;
constexpr unsigned kTypes = CONVOY_PREBUILT_TYPES;
#else
constexpr unsigned kCalls = 0;
constexpr unsigned kTypes = 0;
#endif

constexpr bool kIsLinked = kCalls != 0;

// Each of these stops a call whose kernels this file can neither compile nor link, with one message. They have internal
// linkage because their conditions differ from file to file.

template <class Dependent>
static constexpr void require_library() {
  static_assert(kIsLinked || sizeof(Dependent*) == 0,
                "convoy: this call runs on the GPU. Compile its file with nvcc as a .cu file, or link convoy::kernels, "
                "or pass a CpuContext to run on the CPU");
}

template <Pass P>
static constexpr void require_pass() {
  static_assert(!kIsLinked || (kCalls >> static_cast<int>(P) & 1U) != 0,
                "convoy: add this call's pass to the PASSES of convoy_add_kernels()");
}

template <class T>
static constexpr void require_type() {
  static_assert(!kIsLinked || (kTypes >> operand_index(data_type_of<T>) & 1U) != 0,
                "convoy: add this call's element type to the TYPES of convoy_add_kernels()");
}

template <class Dependent>
static constexpr void require_conversions() {
  require_library<Dependent>();
  static_assert(!kIsLinked || (kCalls & 8U) != 0 || sizeof(Dependent*) == 0,
                "convoy: add CONVERSIONS to convoy_add_kernels()");
}

template <class Dependent>
static constexpr void require_preprocessing() {
  require_library<Dependent>();
  static_assert(!kIsLinked || (kCalls & 16U) != 0 || sizeof(Dependent*) == 0,
                "convoy: add PREPROCESSING to convoy_add_kernels()");
}

template <Pass P, class T>
const Kernels& candidates();

template <class T>
const Kernels& image_candidates(bool after_resizing);

Status queue_conversion(const Conversion& job, Stream stream);
Status queue_statistics(const StatisticsPass& pass, Stream stream, ContextState& context);
Status queue_norm(const NormItems& items, Stream stream);

template <bool IsRagged>
Status queue_preprocessing(const Preprocessing& job, Stream stream);

template <class... More>
Kernels joined(Kernels all, const More&... more) {
  ((all = all.with(more)), ...);
  return all;
}

}  // namespace prebuilt
}  // namespace convoy::detail
