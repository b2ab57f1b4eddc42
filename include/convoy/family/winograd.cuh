// The GPU's convolution calls with family::Winograd alone, as in conv2d<family::Winograd>(...).
#pragma once

#include "convoy/core/hide_macros.hpp"
// The macros of <windows.h> are hidden from here on.
#include "convoy/dispatch/gpu_families.cuh"
#include "convoy/gpu/winograd/family.cuh"
#include "convoy/gpu_calls.hpp"
// They are given back here.
#include "convoy/core/restore_macros.hpp"
