// Gives the examples the kernels that the tests and the benchmarks have compiled already.
#include "dev/kernels.hpp"
#include "examples/networks/kernels.hpp"

const convoy::Kernels& networks::cpu_kernels() { return convoy::dev::all_cpu_kernels(); }

#if defined(CONVOY_DEV_HAS_CUDA)
const convoy::Kernels& networks::gpu_kernels(convoy::DataType input) {
  return convoy::dev::all_gpu_kernels(input, convoy::dev::Fallback::off);
}
#endif
