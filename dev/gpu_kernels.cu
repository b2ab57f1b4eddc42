// Compiled once for each CONVOY_DEV_TYPE.
#include "convoy/convoy.hpp"
#include "dev/kernels.hpp"

namespace convoy::dev {

template <DataType Operand>
const Kernels& gpu_kernels_of(Fallback fallback) {
  return fallback == Fallback::on ? gpu_kernels<CONVOY_DEV_TYPE>() : gpu_kernels<CONVOY_DEV_TYPE>(family::Own{});
}

template const Kernels& gpu_kernels_of<data_type_of<CONVOY_DEV_TYPE>>(Fallback);

}  // namespace convoy::dev
