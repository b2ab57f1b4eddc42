// convoy: convolutions for CUDA and the CPU. This is the only header that a program includes.
// nvcc gets both back ends, and a plain C++ compiler gets the CPU's.
#pragma once

// A functor from an anonymous namespace makes CONVOY_LOCAL redundant, and nvcc would warn of that.
#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1407
#endif

#include "convoy/api/cpu_calls.hpp"
#include "convoy/api/cpu_conversions.hpp"
#include "convoy/api/cpu_gradient_calls.hpp"
#include "convoy/api/cpu_preprocess.hpp"
#include "convoy/api/image_plan.hpp"
#include "convoy/core/config.hpp"
#include "convoy/core/conv.hpp"
#include "convoy/core/convert.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/epilogue.hpp"
#include "convoy/core/options.hpp"
#include "convoy/core/status.hpp"
#include "convoy/core/views.hpp"
#include "convoy/dispatch/tuning/cache.hpp"

#if defined(__CUDACC__)
#include "convoy/api/gpu_calls.cuh"
#include "convoy/api/gpu_conversions.cuh"
#include "convoy/api/gpu_gradient_calls.cuh"
#include "convoy/api/gpu_image_plan.cuh"
#include "convoy/api/gpu_preprocess.cuh"
#endif

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif
