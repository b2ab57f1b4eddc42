// The GPU's convolution calls without any kernel family, for a file that should compile quickly. Include the families
// that you want beside it, and name them in each call:
//
//   #include <convoy/gpu_calls.hpp>
//   #include <convoy/gpu/few_channel/family.cuh>
//
//   convoy::conv2d<convoy::family::FewChannel>(x, w, y, conv);
#pragma once

#include "convoy/api/gpu_calls.hpp"
#include "convoy/api/gpu_gradient_calls.hpp"
