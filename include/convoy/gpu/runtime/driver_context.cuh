// Which context of the CUDA driver is current, and whether an earlier one is still there.
#pragma once

#include <cstdint>

#include "convoy/core/backend.hpp"
#include "convoy/gpu/runtime/driver.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Null stands for the current context.
inline Result<std::uint64_t> id_of(CUcontext context) {
  static const DriverFunction<decltype(cuCtxGetId)> get_id("cuCtxGetId");
  unsigned long long id = 0;
  CONVOY_TRY(get_id(context, &id));
  return std::uint64_t{id};
}

inline Result<Site> current_site() {
  int ordinal = 0;
  CONVOY_TRY(cuda_call("cudaGetDevice", [&] { return cudaGetDevice(&ordinal); }));
  Result<std::uint64_t> id = id_of(nullptr);
  if (!id.ok()) {  // A thread has no context before its first real CUDA call, nor after cudaDeviceReset().
    CONVOY_TRY(cuda_call("cudaSetDevice", [&] { return cudaSetDevice(ordinal); }));
    id = id_of(nullptr);
    CONVOY_TRY(id.status());
  }
  return Site{ordinal, *id};
}

/// Memory, events and streams end with their context, and to release them afterwards can crash. Only the current
/// context and a device's primary one can be asked about safely, so any other counts as gone.
inline bool is_alive(const Site& site) {
  static const DriverFunction<decltype(cuDevicePrimaryCtxGetState)> get_state("cuDevicePrimaryCtxGetState");
  static const DriverFunction<decltype(cuDevicePrimaryCtxRetain)> retain("cuDevicePrimaryCtxRetain");
  static const DriverFunction<decltype(cuDevicePrimaryCtxRelease)> release("cuDevicePrimaryCtxRelease");
  if (*id_of(nullptr) == site.driver_context) return true;
  unsigned flags = 0;
  int is_active = 0;
  CUcontext primary = nullptr;
  if (!get_state(site.ordinal, &flags, &is_active).ok() || is_active == 0 || !retain(&primary, site.ordinal).ok())
    return false;
  const bool is_primary = *id_of(primary) == site.driver_context;
  return release(site.ordinal).ok() && is_primary;
}

CONVOY_END_PER_FILE
