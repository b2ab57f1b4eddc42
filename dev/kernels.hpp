// Every kernel of the library, compiled once, for tests and benchmarks that are plain C++.
#pragma once

#include <cstdint>

#include "convoy/core/data_type.hpp"
#include "convoy/core/kernels.hpp"

namespace convoy::dev {

/// `off` is what a user gets. `on` is for the tests: it adds cuDNN, and the tiles that Hopper does without.
enum class Fallback : std::uint8_t { off, on };

const Kernels& all_cpu_kernels();

template <DataType Operand>
const Kernels& gpu_kernels_of(Fallback fallback);

#if defined(CONVOY_DEV_HAS_CUDA)
/// If not, the lists lack Hopper's kernels.
bool is_compiled_for_hopper();

/// Those for inputs of one type. Without cuDNN, the fallback is off either way.
inline const Kernels& all_gpu_kernels(DataType input, Fallback fallback) {
  switch (input) {
    case DataType::fp32: return gpu_kernels_of<DataType::fp32>(fallback);
    case DataType::fp16: return gpu_kernels_of<DataType::fp16>(fallback);
    case DataType::bf16: return gpu_kernels_of<DataType::bf16>(fallback);
    default: return gpu_kernels_of<DataType::int8>(fallback);
  }
}
#endif

}  // namespace convoy::dev
