#include "kernels.hpp"

const convoy::Kernels& networks::cpu_kernels() { return convoy::cpu_kernels<float, convoy::Half, std::int8_t>(); }
