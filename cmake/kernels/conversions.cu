#include "convoy/api/gpu_conversions.cuh"
#include "convoy/dispatch/prebuilt.hpp"

convoy::Status convoy::detail::prebuilt::queue_conversion(const Conversion& job, Stream stream) {
  return gpu::queue_conversion<void>(job, stream);
}
