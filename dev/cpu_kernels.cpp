#include "convoy/convoy.hpp"
#include "dev/kernels.hpp"

const convoy::Kernels& convoy::dev::all_cpu_kernels() { return cpu_kernels<float, Half, BFloat16, std::int8_t>(); }
