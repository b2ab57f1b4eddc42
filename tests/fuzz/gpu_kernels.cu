// What convoy::kernels holds for one CONVOY_TESTED_TYPE, in one file that clang compiles for the host alone.
#define CONVOY_LISTED_FAMILIES family::Own
#include "cmake/kernels/candidates.cuh"
#include "cmake/kernels/image_candidates.cuh"

namespace convoy::detail::prebuilt {

using T = CONVOY_TESTED_TYPE;
template const Kernels& candidates<Pass::forward, T>();
template const Kernels& candidates<Pass::backward_data, T>();
#if !defined(CONVOY_TESTED_E4M3) && !defined(CONVOY_TESTED_E5M2)
template const Kernels& image_candidates<T>(bool);
#if !defined(CONVOY_TESTED_int8_t)
template const Kernels& candidates<Pass::backward_filter, T>();
#endif
#endif

}  // namespace convoy::detail::prebuilt
