#include <algorithm>
#include <cstdio>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <map>

#include "bench/gpu/data.hpp"
#include "bench/gpu/floor.hpp"
#include "bench/gpu/replay.hpp"

namespace convoy::bench {
namespace {

__global__ void empty_kernel() {}

__global__ void copy_kernel(const uint4* from, uint4* to) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  to[i] = from[i];
}

double measure_launch() {
  const double seconds = Replay(1000, [](int) { empty_kernel<<<1, 1, 0, stream()>>>(); }).median_seconds(9);
  std::printf("ceiling: an empty launch takes %.2f us\n", seconds * 1e6);
  return seconds;
}

/// With a kernel, because cudaMemcpy in a graph is far slower.
double measure_copy() {
  constexpr std::size_t kBytes = std::size_t{512} << 20;
  constexpr unsigned kThreads = 256;
  const auto from = allocate(kBytes);
  const auto to = allocate(kBytes);
  fill_random(from.get(), DataType::fp32, kBytes / 4, 1);
  const Replay replay(1, [&](int) {
    copy_kernel<<<kBytes / sizeof(uint4) / kThreads, kThreads, 0, stream()>>>(reinterpret_cast<uint4*>(from.get()),
                                                                              reinterpret_cast<uint4*>(to.get()));
  });
  const double rate = 2 * kBytes / replay.median_seconds(5);
  std::printf("ceiling: a copy reads and writes %.2f TB/s\n", rate * 1e-12);
  return rate;
}

constexpr int kSize = 8192;
constexpr std::size_t kElements = std::size_t{kSize} * kSize;
constexpr float kOne = 1, kZero = 0;

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS: ") + cublasGetStatusString(status));
}

/// Only cuBLASLt has FP8. By default it keeps its sums accurate, as convoy does.
void multiply_in_fp8(cublasLtHandle_t handle, const char* a, const char* b, char* product, char* workspace) {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t operand{}, result{};
  const cublasOperation_t transposed = CUBLAS_OP_T;
  check_cublas(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  check_cublas(
      cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof(transposed)));
  check_cublas(cublasLtMatrixLayoutInit(&operand, CUDA_R_8F_E4M3, kSize, kSize, kSize));
  check_cublas(cublasLtMatrixLayoutInit(&result, CUDA_R_16BF, kSize, kSize, kSize));
  check_cublas(cublasLtMatmul(handle, &operation, &kOne, a, &operand, b, &operand, &kZero, product, &result, product,
                              &result, nullptr, workspace, kElements, stream()));
}

double measure_matrix_rate(const std::string& dtype) {
  const DataType wide = dtype == "fp16" ? DataType::fp16 : DataType::fp32,
                 type = dtype == "fp8" ? DataType::e4m3 : wide;
  const cudaDataType element = dtype == "fp16" ? CUDA_R_16F : CUDA_R_32F;
  const std::size_t bytes = kElements * static_cast<std::size_t>(size_of(type));
  const auto matrices = allocate(5 * bytes);
  char* const a = matrices.get();
  fill_random(a, type, 2 * kElements, 1);
  cublasHandle_t handle = nullptr;
  check_cublas(cublasCreate(&handle));
  const std::shared_ptr<cublasContext> owner(handle, cublasDestroy);
  check_cublas(cublasSetStream(handle, stream()));
  const auto multiply = [&] {
    if (is_fp8(type))
      return multiply_in_fp8(reinterpret_cast<cublasLtHandle_t>(handle), a, a + bytes, a + 2 * bytes, a + 4 * bytes);
    check_cublas(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, kSize, kSize, kSize, &kOne, a, element, kSize,
                              a + bytes, element, kSize, &kZero, a + 2 * bytes, element, kSize,
                              dtype == "tf32" ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                              CUBLAS_GEMM_DEFAULT));
  };
  double best = 1e9;
  for (int repeat = 0; repeat < 5; ++repeat) best = std::min(best, time_once(multiply));
  const double rate = 2.0 * kElements * kSize / best;
  std::printf("ceiling: a matrix product in %s does %.0f TFLOP/s\n", dtype.c_str(), rate * 1e-12);
  return rate;
}

double matrix_rate(const std::string& dtype) {
  static std::map<std::string, double> rates;
  const std::string measured = dtype == "int8" || dtype == "bf16" ? "fp16" : dtype;
  if (rates.count(measured) == 0) rates[measured] = measure_matrix_rate(measured);
  return rates[measured] * (dtype == "int8" ? 2 : 1);
}

}  // namespace

double floor_seconds(double bytes, double operations, const std::string& dtype) {
  static const double launch = measure_launch();
  static const double bandwidth = measure_copy();
  return std::max({launch, bytes / bandwidth, operations > 0 ? operations / matrix_rate(dtype) : 0});
}

}  // namespace convoy::bench
