#include "convoy/api/gpu_conversions.cuh"
#include "dev/conversions.hpp"

namespace convoy::dev {

Status convert_on_gpu(const TensorDesc& from, const void* source, const TensorDesc& to, void* destination,
                      Stream stream) {
  return convert(from, source, to, destination, stream);
}

Status convert_on_gpu(const FilterDesc& from, const void* source, const FilterDesc& to, void* destination,
                      Stream stream) {
  return convert(from, source, to, destination, stream);
}

}  // namespace convoy::dev
