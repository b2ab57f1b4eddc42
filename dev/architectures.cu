#include "convoy/gpu/arch/target.cuh"
#include "dev/kernels.hpp"

bool convoy::dev::is_compiled_for_hopper() { return detail::gpu::is_compiled_for(900, 900); }
