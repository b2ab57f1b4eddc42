// The stand-in for the CUDA runtime. Its rules are those of cuda.h and of the programming guide's table of limits.
#include "tests/dry_run/runtime.hpp"

#include <cstdint>
#include <string_view>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "convoy/core/status.hpp"

namespace convoy::test {

RuntimeRecord& runtime_record() {
  static RuntimeRecord record;
  return record;
}

namespace {

void require_within(const char* what, std::int64_t value, std::int64_t least, std::int64_t most) {
  std::string& broken = runtime_record().broken_rule;
  if (broken.empty() && (value < least || value > most)) {
    broken = detail::text(what, " is ", value, ", outside ", least, " to ", most);
  }
}

void require_multiple(const char* what, std::uint64_t value, std::uint64_t of) {
  std::string& broken = runtime_record().broken_rule;
  if (broken.empty() && value % of != 0) broken = detail::text(what, " is ", value, ", no multiple of ", of);
}

void check_array(const CUtensorMap* map, cuuint32_t rank, const void* data, const cuuint64_t* extents,
                 const cuuint64_t* strides, const cuuint32_t* steps) {
  require_multiple("a map's own address", reinterpret_cast<std::uintptr_t>(map), 64);
  require_multiple("a mapped address", reinterpret_cast<std::uintptr_t>(data), 16);
  for (cuuint32_t axis = 0; axis < rank; ++axis) {
    require_within("a mapped extent", static_cast<std::int64_t>(extents[axis]), 1, std::int64_t{1} << 32);
    require_within("a map's step", steps[axis], 1, 8);
    if (axis + 1 == rank) break;
    require_within("a mapped stride", static_cast<std::int64_t>(strides[axis]), 0, (std::int64_t{1} << 40) - 1);
    require_multiple("a mapped stride", strides[axis], 16);
  }
}

void check_row(CUtensorMapDataType type, cuuint32_t elements, CUtensorMapSwizzle swizzle) {
  const int wide_size = type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2 : 4;
  const std::int64_t bytes = std::int64_t{elements} * (type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : wide_size);
  require_within("a box's row", elements, 1, 256);
  require_multiple("the size of a box's row", static_cast<std::uint64_t>(bytes), 16);
  if (swizzle != CU_TENSOR_MAP_SWIZZLE_NONE) require_within("the size of a swizzled row", bytes, 16, 16 << swizzle);
}

CUresult encode_tiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                      const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                      CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  check_array(map, rank, data, extents, strides, steps);
  check_row(type, box[0], swizzle);
  for (cuuint32_t axis = 1; axis < rank; ++axis) require_within("a box's extent", box[axis], 1, 256);
  return CUDA_SUCCESS;
}

CUresult encode_im2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                       const cuuint64_t* extents, const cuuint64_t* strides, const int* lower, const int* upper,
                       cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps, CUtensorMapInterleave,
                       CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  check_array(map, rank, data, extents, strides, steps);
  check_row(type, channels, swizzle);
  require_within("an im2col map's rank", rank, 4, 5);
  require_within("an im2col map's pixels", pixels, 1, 1024);
  const int range = rank == 4 ? 128 : 16;
  for (cuuint32_t axis = 0; axis + 2 < rank; ++axis) {
    require_within("a lower corner", lower[axis], -range, range - 1);
    require_within("an upper corner", upper[axis], -range, range - 1);
    require_within("the extent between the corners",
                   static_cast<std::int64_t>(extents[axis + 1]) + upper[axis] - lower[axis], 1, INT64_MAX);
  }
  return CUDA_SUCCESS;
}

CUresult set_attribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }

void* driver_function(std::string_view name) {
  if (name == "cuTensorMapEncodeTiled") return reinterpret_cast<void*>(encode_tiled);
  if (name == "cuTensorMapEncodeIm2col") return reinterpret_cast<void*>(encode_im2col);
  return name == "cuFuncSetAttribute" ? reinterpret_cast<void*>(set_attribute) : nullptr;
}

void check_launch(const cudaLaunchConfig_t& launch, const void* kernel) {
  RuntimeRecord& record = runtime_record();
  ++record.launches;
  require_within("the number of times that planning loaded the kernel",
                 static_cast<std::int64_t>(record.loaded.count(kernel)), 1, 1);
  require_within("gridDim.x", launch.gridDim.x, 1, INT32_MAX);
  require_within("gridDim.y", launch.gridDim.y, 1, 65535);
  require_within("gridDim.z", launch.gridDim.z, 1, 65535);
  require_within("blockDim.x", launch.blockDim.x, 1, 1024);
  require_within("the shared memory", static_cast<std::int64_t>(launch.dynamicSmemBytes), 0,
                 static_cast<std::int64_t>(record.device.shared_memory_per_block));
  for (unsigned i = 0; i < launch.numAttrs; ++i) {
    const cudaLaunchAttribute& attribute = launch.attrs[i];
    require_within("the number of launch attributes", launch.numAttrs, 0, record.device.has_wgmma ? 2 : 0);
    if (attribute.id != cudaLaunchAttributeClusterDimension) continue;
    require_within("the cluster", attribute.val.clusterDim.x, 1, 8);
    require_multiple("gridDim.x", launch.gridDim.x, attribute.val.clusterDim.x);
  }
}

}  // namespace
}  // namespace convoy::test

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage): --wrap's names
extern "C" {

cudaError_t __wrap_cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t __wrap_cudaGetLastError() { return cudaSuccess; }
cudaError_t __wrap_cudaGetFuncBySymbol(cudaFunction_t*, const void*) { return cudaSuccess; }

cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  convoy::test::runtime_record().loaded.insert(kernel);
  attributes->maxThreadsPerBlock = 1024;
  return cudaSuccess;
}

cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel, void**) {
  convoy::test::check_launch(*launch, kernel);
  return convoy::test::runtime_record().is_cut_short() ? cudaErrorTimeout : cudaSuccess;
}

cudaError_t __wrap_cudaGetDriverEntryPoint(const char* name, void** address, unsigned long long,
                                           cudaDriverEntryPointQueryResult* found) {
  *address = convoy::test::driver_function(name);
  *found = *address != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned,
                                                    unsigned long long flags, cudaDriverEntryPointQueryResult* found) {
  return __wrap_cudaGetDriverEntryPoint(name, address, flags, found);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)
