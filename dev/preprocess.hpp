// The GPU's crop-mirror-normalize, compiled once, for tests and benchmarks that are plain C++.
#pragma once

#include "convoy/core/normalize.hpp"

namespace convoy::dev {

/// `Desc` is TensorDesc or RaggedDesc.
template <class Desc>
Status preprocess_on_gpu(const ImageBatch& images, const Desc& y, void* y_data, const Normalize& normalize,
                         Stream stream);

}  // namespace convoy::dev
