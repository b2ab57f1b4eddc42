// convoy: convolutions for CUDA and the CPU. This header has all of it.
// The GPU's calls need nvcc, unless the program links their kernels from the CMake target convoy::kernels.
#pragma once

#include "convoy/core/hide_macros.hpp"
// The macros of <windows.h> are hidden from here on.
#include "convoy/api/cpu_calls.hpp"
#include "convoy/api/cpu_conversions.hpp"
#include "convoy/api/cpu_gradient_calls.hpp"
#include "convoy/api/cpu_norms.hpp"
#include "convoy/api/cpu_preprocess.hpp"
#include "convoy/api/gpu_conversions.hpp"
#include "convoy/api/gpu_images.hpp"
#include "convoy/api/gpu_norms.hpp"
#include "convoy/core/config.hpp"
#include "convoy/core/conv.hpp"
#include "convoy/core/convert.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/epilogue.hpp"
#include "convoy/core/options.hpp"
#include "convoy/core/status.hpp"
#include "convoy/core/views.hpp"
#include "convoy/dispatch/tuning/cache.hpp"
#include "convoy/gpu_calls.hpp"

#if CONVOY_COMPILES_KERNELS
#include "convoy/all_families.cuh"
#endif
// They are given back here.
#include "convoy/core/restore_macros.hpp"
