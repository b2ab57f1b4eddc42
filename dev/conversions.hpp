// The GPU's conversions, compiled once, for tests and benchmarks that are plain C++.
#pragma once

#include "convoy/core/descriptor.hpp"
#include "convoy/core/status.hpp"

namespace convoy::dev {

Status convert_on_gpu(const TensorDesc& from, const void* source, const TensorDesc& to, void* destination,
                      Stream stream);
Status convert_on_gpu(const FilterDesc& from, const void* source, const FilterDesc& to, void* destination,
                      Stream stream);

}  // namespace convoy::dev
