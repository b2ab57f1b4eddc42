#include "kernels.hpp"

#if defined(GENERAL_KERNEL_ONLY)
using Families = convoy::Families<>;
#else
using Families = convoy::family::All;
#endif

const convoy::Kernels& networks::gpu_kernels(convoy::DataType /*input*/) {
  return convoy::gpu_kernels<float, convoy::Half, std::int8_t>(Families{});
}
