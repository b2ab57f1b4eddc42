// Runs both versions on the same data, and compares their outputs.
#include <cmath>
#include <cstdio>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

#include "layer.hpp"

namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

std::shared_ptr<__half> noise_on_gpu(std::size_t count) {
  static std::minstd_rand random;
  std::vector<__half> values(count);
  for (__half& value : values) value = __float2half(std::uniform_real_distribution<float>(-1, 1)(random));
  void* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(__half)));
  std::shared_ptr<__half> owner(static_cast<__half*>(memory), cudaFree);
  check(cudaMemcpy(memory, values.data(), count * sizeof(__half), cudaMemcpyDefault));
  return owner;
}

}  // namespace

int main() try {
  const Layer l;
  const auto outputs = [&](int extent, int taps) { return (extent + 2 * l.padding - taps) / l.stride + 1; };
  const auto count = static_cast<std::size_t>(l.n) * l.k * outputs(l.h, l.r) * outputs(l.w, l.s);
  const auto x = noise_on_gpu(static_cast<std::size_t>(l.n) * l.c * l.h * l.w);
  const auto w = noise_on_gpu(static_cast<std::size_t>(l.k) * l.c * l.r * l.s);
  const auto result_of = [&](auto forward) {
    const auto y = noise_on_gpu(count);
    forward(l, x.get(), w.get(), y.get(), nullptr);
    std::vector<__half> values(count);
    check(cudaMemcpy(values.data(), y.get(), count * sizeof(__half), cudaMemcpyDefault));
    return values;
  };
  const std::vector<__half> before = result_of(forward_with_cudnn);
  const std::vector<__half> after = result_of(forward_with_convoy);

  double difference = 0;
  double norm = 0;
  for (std::size_t i = 0; i < count; ++i) {
    difference += std::pow(__half2float(after[i]) - __half2float(before[i]), 2);
    norm += std::pow(__half2float(before[i]), 2);
  }
  const double error = std::sqrt(difference / norm);
  std::printf("The outputs differ by %.1e of their norm. FP16 rounds to 5e-4.\n", error);
  return error <= 5e-4 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "convoy_porting: %s\n", error.what());
  return 1;
}
