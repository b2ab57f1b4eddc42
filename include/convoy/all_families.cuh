// All of the GPU's kernel families. Each lists its own candidates.
#pragma once

#include "convoy/core/hide_macros.hpp"
// The macros of <windows.h> are hidden from here on.
#include "convoy/cudnn/family.cuh"
#include "convoy/dispatch/gpu_families.cuh"
#include "convoy/gpu/dense/family.cuh"
#include "convoy/gpu/depthwise/family.cuh"
#include "convoy/gpu/few_channel/family.cuh"
#include "convoy/gpu/grouped/family.cuh"
#include "convoy/gpu/winograd/family.cuh"
#include "convoy/gpu_calls.hpp"
// They are given back here.
#include "convoy/core/restore_macros.hpp"

namespace convoy {
inline namespace {
namespace family {

/// All of convoy's own kernels.
using Own = Families<FewChannel, Dense, Unfolded<Dense>, Winograd, Grouped, Depthwise>;

/// What a call compiles if it names no family.
struct All : Families<Own, Cudnn> {};

}  // namespace family
}  // namespace
}  // namespace convoy
