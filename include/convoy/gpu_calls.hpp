// The GPU's convolution calls, without the CPU's and without any family of kernels. The headers in family/ add one
// each.
#pragma once

#include "convoy/core/hide_macros.hpp"
// The macros of <windows.h> are hidden from here on.
#include "convoy/api/gpu_calls.hpp"
#include "convoy/api/gpu_gradient_calls.hpp"
#include "convoy/api/other_ranks.hpp"
// They are given back here.
#include "convoy/core/restore_macros.hpp"
