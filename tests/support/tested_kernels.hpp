// The GPU's kernels as the tests run them.
#pragma once

#include "convoy/core/kernels.hpp"

namespace convoy::test {

/// What a user gets for inputs of one type, with the cuDNN fallback and the portable tiles that Hopper does without.
const Kernels& tested_gpu_kernels(DataType input);

/// The kernels that only the tests add. tested_kernels.cu is compiled once for each type.
template <class T>
Kernels::Algorithms added_for_tests();

}  // namespace convoy::test
