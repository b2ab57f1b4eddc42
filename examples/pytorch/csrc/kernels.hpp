// The kernels of all three passes, as values. The files that compile them include nothing of PyTorch's.
#pragma once

#include <convoy/convoy.hpp>

namespace convoy_torch {

const convoy::Kernels& cpu_kernels();

/// Each type has a file of its own, so that they compile side by side.
template <class T>
const convoy::Kernels& gpu_kernels();

}  // namespace convoy_torch
