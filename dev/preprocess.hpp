// The GPU's crop-mirror-normalize and its fused form, compiled once, for tests and benchmarks that are plain C++.
#pragma once

#include "convoy/api/image_plan.hpp"

namespace convoy::dev {

/// `Desc` is TensorDesc or RaggedDesc.
template <class Desc>
Status preprocess_on_gpu(const ImageBatch& images, const Desc& y, void* y_data, const Normalize& normalize,
                         Stream stream);

/// For FP16, BF16 and 8-bit integers.
const ImageKernels& all_image_kernels();

}  // namespace convoy::dev
