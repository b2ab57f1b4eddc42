// convoy's kernels as values. Compiling them takes minutes, so it happens in two files that hold nothing else.
#pragma once

#include <convoy/convoy.hpp>

namespace networks {

const convoy::Kernels& cpu_kernels();
const convoy::Kernels& gpu_kernels(convoy::DataType input);

}  // namespace networks
