// A diffusion decoder's residual block and upsampling layer in one CUDA graph, in BF16 NHWC:
//
//     x -> norm, SiLU, 3x3 -> norm, SiLU, 3x3 -> + x -> upsample, 3x3 -> y
//
// The program checks the result against plain convolutions with the norms and the upsampling done on the host.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>

#include <convoy/convoy.hpp>
#include <cuda_runtime_api.h>

namespace {

using convoy::BFloat16;
using Activations = convoy::Tensor<BFloat16, convoy::NHWC>;
using Weights = convoy::Filter<BFloat16, convoy::KRSC>;

constexpr std::int64_t kChannels = 128, kGroups = 32, kSide = 64, kPixels = kSide * kSide;
constexpr convoy::Conv2d kSame = convoy::Conv2d{}.padding(1);

void check(bool ok, const char* message) {
  if (ok) return;
  std::fprintf(stderr, "%s\n", message);
  std::exit(1);
}

void check(const convoy::Status& status) { check(status.ok(), status.message().c_str()); }
void check(cudaError_t error) { check(error == cudaSuccess, cudaGetErrorString(error)); }

/// Managed memory, which the host can read too. It lasts as long as the program.
template <class T>
T* allocate(std::int64_t count) {
  void* data = nullptr;
  check(cudaMallocManaged(&data, static_cast<std::size_t>(count) * sizeof(T)));
  return static_cast<T*>(data);
}

BFloat16* random_values(std::int64_t count, float least, float most) {
  static std::mt19937 random(1);
  auto* const values = allocate<BFloat16>(count);
  for (std::int64_t i = 0; i < count; ++i)
    values[i] = convoy::to_bfloat16(std::uniform_real_distribution<float>(least, most)(random));
  return values;
}

Activations activations(std::int64_t side) {
  return {random_values(kChannels * side * side, -1, 2), {1, kChannels, side, side}};
}

struct Layer {
  Weights w{random_values(9 * kChannels * kChannels, -0.05F, 0.05F), {kChannels, kChannels, 3, 3}};
  const BFloat16* gamma = random_values(kChannels, 0.5F, 1.5F);
  const BFloat16* beta = random_values(kChannels, -0.5F, 0.5F);
};

struct Decoder {
  Layer first, second, up;
  Activations x = activations(kSide), middle = activations(kSide), sum = activations(kSide);
  convoy::Moments* moments = allocate<convoy::Moments>(kChannels);
  float* scale = allocate<float>(kChannels);
  float* shift = allocate<float>(kChannels);

  /// Turns the statistics that the last call left into a layer's norm and SiLU.
  convoy::Prologue normed(const Layer& layer, cudaStream_t stream) const {
    const auto norm = convoy::Norm::group(kGroups).gamma({layer.gamma, kChannels}).beta({layer.beta, kChannels});
    check(convoy::norm_scale_shift(norm, moments, 1, kChannels, scale, shift, stream));
    return convoy::Prologue{}.scale({scale, kChannels}).shift({shift, kChannels}).silu();
  }

  void queue_fused(const Activations& y, cudaStream_t stream) const {
    const convoy::Epilogue plain;
    check(convoy::channel_statistics(x, moments, kChannels, stream));
    check(
        convoy::conv2d(x, first.w, middle, kSame, normed(first, stream), plain.statistics(moments, kChannels), stream));
    check(convoy::conv2d(middle, second.w, sum, kSame, normed(second, stream), plain.residual_after(x), stream));
    check(convoy::conv2d(sum, up.w, y, kSame.upsample(2), stream));
  }

  void run_separately(const Activations& y) const {
    check(convoy::conv2d(norm_and_silu(x, first), first.w, middle, kSame));
    check(convoy::conv2d(norm_and_silu(middle, second), second.w, sum, kSame, convoy::Epilogue{}.residual_after(x)));
    check(convoy::conv2d(upsampled(sum), up.w, y, kSame));
  }

  static Activations norm_and_silu(const Activations& from, const Layer& layer) {
    constexpr std::int64_t kWidth = kChannels / kGroups;
    check(cudaDeviceSynchronize());
    const Activations to = activations(kSide);
    double sums[kGroups] = {}, squares[kGroups] = {};
    for (std::int64_t i = 0; i < kPixels * kChannels; ++i) {
      const double value = convoy::to_float(from.data()[i]);
      sums[i % kChannels / kWidth] += value / (kPixels * kWidth);
      squares[i % kChannels / kWidth] += value * value / (kPixels * kWidth);
    }
    for (std::int64_t i = 0; i < kPixels * kChannels; ++i) {
      const std::int64_t c = i % kChannels;
      const double mean = sums[c / kWidth], deviation = std::sqrt(squares[c / kWidth] - mean * mean + 1e-5);
      const double value = (convoy::to_float(from.data()[i]) - mean) / deviation * convoy::to_float(layer.gamma[c]) +
                           convoy::to_float(layer.beta[c]);
      to.data()[i] = convoy::to_bfloat16(static_cast<float>(value / (1 + std::exp(-value))));
    }
    return to;
  }

  static Activations upsampled(const Activations& from) {
    check(cudaDeviceSynchronize());
    const Activations to = activations(2 * kSide);
    for (std::int64_t i = 0; i < 4 * kPixels * kChannels; ++i) {
      const std::int64_t row = i / kChannels / (2 * kSide), column = i / kChannels % (2 * kSide);
      to.data()[i] = from.data()[(row / 2 * kSide + column / 2) * kChannels + i % kChannels];
    }
    return to;
  }
};

}  // namespace

int main() {
  const Decoder decoder;
  const Activations fused = activations(2 * kSide), separate = activations(2 * kSide);

  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  decoder.queue_fused(fused, stream);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&executable, graph, 0));
  check(cudaGraphLaunch(executable, stream));

  decoder.run_separately(separate);
  check(cudaDeviceSynchronize());
  double errors = 0, squares = 0;
  for (std::int64_t i = 0; i < 4 * kPixels * kChannels; ++i) {
    const double wanted = convoy::to_float(separate.data()[i]);
    errors += std::pow(convoy::to_float(fused.data()[i]) - wanted, 2);
    squares += wanted * wanted;
  }
  const double difference = std::sqrt(errors / squares);
  std::printf("The graph and the separate operations differ by %.2g of the result's norm.\n", difference);
  check(difference < 0x1p-7, "That is more than BF16's rounding explains.");
}
