// Compiled once for each CONVOY_DEV_TYPE.
#include "convoy/convoy.hpp"
#include "dev/kernels.hpp"

namespace convoy::dev {
namespace {

/// family::All, but with every portable tile on Hopper too.
using Tested =
    Families<family::FewChannel, family::HopperDense, family::SmallDense, family::PortableDense,
             family::DenseFilterGradient, family::Winograd, family::Grouped, family::Depthwise, family::Cudnn>;

template <class T, class Chosen>
Kernels in_every_pass(Chosen families) {
  Kernels kernels = gpu_kernels<T>(families).with(gpu_kernels<Pass::backward_data, T>(families));
  if constexpr (!is_integer(data_type_of<T>)) kernels = kernels.with(gpu_kernels<Pass::backward_filter, T>(families));
  return kernels;
}

}  // namespace

template <DataType Operand>
const Kernels& gpu_kernels_of(Fallback fallback) {
  static const Kernels all = in_every_pass<CONVOY_DEV_TYPE>(Tested{});
  static const Kernels own = in_every_pass<CONVOY_DEV_TYPE>(family::Own{});
  return fallback == Fallback::on ? all : own;
}

template const Kernels& gpu_kernels_of<data_type_of<CONVOY_DEV_TYPE>>(Fallback);

}  // namespace convoy::dev
