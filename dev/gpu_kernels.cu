// Compiled once for each CONVOY_DEV_TYPE.
#include "convoy/convoy.hpp"
#include "dev/kernels.hpp"

namespace convoy::dev {
namespace {

template <class T>
Kernels with_gradients(const Kernels& forward) {
  Kernels kernels = forward.with(gpu_kernels<Pass::backward_data, T>());
  if constexpr (!is_integer(data_type_of<T>)) kernels = kernels.with(gpu_kernels<Pass::backward_filter, T>());
  return kernels;
}

}  // namespace

template <DataType Operand>
const Kernels& gpu_kernels_of(Fallback fallback) {
  static const Kernels all = with_gradients<CONVOY_DEV_TYPE>(gpu_kernels<CONVOY_DEV_TYPE>(family::All{}));
  static const Kernels own = with_gradients<CONVOY_DEV_TYPE>(gpu_kernels<CONVOY_DEV_TYPE>(family::Own{}));
  return fallback == Fallback::on ? all : own;
}

template const Kernels& gpu_kernels_of<data_type_of<CONVOY_DEV_TYPE>>(Fallback);

}  // namespace convoy::dev
