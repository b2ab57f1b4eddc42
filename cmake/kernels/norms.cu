#include "convoy/api/gpu_norms.cuh"
#include "convoy/dispatch/prebuilt.hpp"

namespace convoy::detail::prebuilt {

Status queue_statistics(const StatisticsPass& pass, Stream stream, ContextState& context) {
  return gpu::queue_statistics<void>(pass, stream, context);
}

Status queue_norm(const NormItems& items, Stream stream) { return gpu::queue_norm<void>(items, stream); }

}  // namespace convoy::detail::prebuilt
