// What cuDNN's side uses where it has no fusion, or a slower one: the whole epilogue of a layer in one kernel.
#pragma once

#include <cstdint>

#include "convoy/core/config.hpp"

namespace convoy::bench {

/// y = leaky_relu(sums + bias) + residual, in FP16 NHWC. Channels and pitches are multiples of 8.
struct Finish {
  const void* sums;  ///< May be y.
  const void* bias;
  const void* residual;  ///< Packed, or null.
  void* y;
  std::int64_t pixels;
  int channels, sums_pitch, y_pitch;
  float negative_slope;
};

/// Without a bias it only copies.
void launch(const Finish& finish, Stream stream);

}  // namespace convoy::bench
