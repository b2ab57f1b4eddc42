// convoy's calls on one of PyTorch's devices, with PyTorch's threads, stream, allocator and switches. Nothing else in
// the extension tells the CPU from the GPU.
#pragma once

#include <c10/core/Device.h>
#include <cstddef>

#include <convoy/convoy.hpp>

namespace convoy_torch {

/// Is `unsupported` for a device that the extension has no kernels for. The calls below take no such device.
convoy::Status check_device(c10::Device device);

/// Follows the switches that PyTorch has for cuDNN.
convoy::Options options_for(c10::Device device, const convoy::Problem& problem);

convoy::Status run_once(c10::Device device, const convoy::Problem& problem, const convoy::Arguments& args);

convoy::Result<convoy::Plan> make_plan(c10::Device device, const convoy::Problem& problem,
                                       const convoy::Options& options);

/// Returns when the filter is ready, so that any stream may use it.
convoy::Result<convoy::PreparedFilter> prepare_filter(c10::Device device, const convoy::Plan& plan, const void* w,
                                                      void* buffer);

convoy::Status run(c10::Device device, const convoy::Plan& plan, const convoy::Arguments& args);

/// Whether work is being recorded into a CUDA graph, and so will not run yet.
bool is_capturing(c10::Device device);

}  // namespace convoy_torch
