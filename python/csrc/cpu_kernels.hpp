#pragma once

#include <convoy/convoy.hpp>

namespace convoy_torch {

/// All three passes in all three types. They have a file of their own, so that they compile beside PyTorch's headers.
const convoy::Kernels& cpu_kernels();

}  // namespace convoy_torch
