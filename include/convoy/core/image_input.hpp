// The input of a convolution that reads images: x is never in memory.
#pragma once

#include "convoy/core/integer_math.hpp"
#include "convoy/core/normalize.hpp"

namespace convoy::detail {

/// The most descriptors that a launch takes from the host: 12 KB of parameters.
inline constexpr int kImagesPerLaunch = 256;

/// Host memory, to which Arguments::x points for a kernel that reads images.
struct alignas(kFullAlignment) ImageInput {
  ImageBatch batch;
  const NormalizeDesc& how;
  const NormalizeDesc& resizing;  ///< For a plan of two launches, what the first does. `how` is left to the second.
};

}  // namespace convoy::detail
