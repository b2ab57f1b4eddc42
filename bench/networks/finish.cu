#include <cuda_fp16.h>

#include "bench/gpu/replay.hpp"
#include "bench/networks/finish.hpp"

namespace convoy::bench {
namespace {

constexpr unsigned kLanes = 8;
constexpr unsigned kThreads = 256;

struct alignas(16) Vector {
  __half2 pairs[kLanes / 2];
};

__global__ void finish_kernel(const Finish f, const unsigned count) {
  const unsigned index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= count) return;
  const std::size_t pixel = index / (f.channels / kLanes);
  const unsigned channel = index % (f.channels / kLanes);
  Vector value = static_cast<const Vector*>(f.sums)[pixel * (f.sums_pitch / kLanes) + channel];
  if (f.bias != nullptr) {
    const Vector bias = static_cast<const Vector*>(f.bias)[channel];
    const Vector residual = f.residual != nullptr ? static_cast<const Vector*>(f.residual)[index] : Vector{};
    for (unsigned i = 0; i < kLanes / 2; ++i) {
      const __half2 biased = __hadd2(value.pairs[i], bias.pairs[i]);
      value.pairs[i] = __hadd2(__hmax2(biased, __hmul2(biased, __float2half2_rn(f.negative_slope))), residual.pairs[i]);
    }
  }
  static_cast<Vector*>(f.y)[pixel * (f.y_pitch / kLanes) + channel] = value;
}

}  // namespace

void launch(const Finish& finish, Stream stream) {
  const std::int64_t count = finish.pixels * finish.channels / kLanes;
  if (count > INT32_MAX) throw std::runtime_error("the batch is too large");
  finish_kernel<<<static_cast<unsigned>((count + kThreads - 1) / kThreads), kThreads, 0, stream>>>(
      finish, static_cast<unsigned>(count));
  check(cudaGetLastError());
}

}  // namespace convoy::bench
