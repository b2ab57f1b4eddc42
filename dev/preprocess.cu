#include "convoy/api/gpu_preprocess.cuh"
#include "dev/preprocess.hpp"

namespace convoy::dev {

template <class Desc>
Status preprocess_on_gpu(const ImageBatch& images, const Desc& y, void* y_data, const Normalize& normalize,
                         Stream stream) {
  return crop_mirror_normalize(images, y, y_data, normalize, stream);
}

template Status preprocess_on_gpu(const ImageBatch&, const TensorDesc&, void*, const Normalize&, Stream);
template Status preprocess_on_gpu(const ImageBatch&, const RaggedDesc&, void*, const Normalize&, Stream);

}  // namespace convoy::dev
