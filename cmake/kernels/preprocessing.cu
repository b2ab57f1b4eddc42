#include "convoy/api/gpu_preprocess.cuh"
#include "convoy/dispatch/prebuilt.hpp"

namespace convoy::detail::prebuilt {

template <bool IsRagged>
Status queue_preprocessing(const Preprocessing& job, Stream stream) {
  return gpu::queue_preprocessing<IsRagged>(job, stream);
}

template Status queue_preprocessing<false>(const Preprocessing&, Stream);
template Status queue_preprocessing<true>(const Preprocessing&, Stream);

}  // namespace convoy::detail::prebuilt
