// The kernels of every type and pass, for programs that choose those at run time.
#pragma once

#include "convoy/core/data_type.hpp"
#include "convoy/core/kernels.hpp"

namespace convoy {
struct ImageKernels;
}  // namespace convoy

namespace convoy::dev {

const Kernels& all_cpu_kernels();

#if defined(CONVOY_DEV_HAS_CUDA)
/// Those that a user gets for inputs of one type, without the cuDNN fallback.
const Kernels& all_gpu_kernels(DataType input);

/// For FP16, BF16 and 8-bit integers.
const ImageKernels& all_image_kernels();

/// If not, the lists lack Hopper's kernels.
bool is_compiled_for_hopper();
#endif

}  // namespace convoy::dev
