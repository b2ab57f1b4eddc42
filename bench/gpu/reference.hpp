// What a benchmarked convolution should give, summed in double precision on the GPU.
#pragma once

#include "bench/gpu/data.hpp"
#include "convoy/core/problem.hpp"

namespace convoy::bench {

/// Knows the epilogues of --epilogue and no others.
Expected reference_of(const Problem& problem, const Arguments& args);

/// Throws unless these are the statistics of the tensor.
void check_statistics(const TensorDesc& y, const void* data, const Moments* found);

}  // namespace convoy::bench
