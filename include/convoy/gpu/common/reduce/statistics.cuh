// The second step of finding statistics. The first leaves Deviations for several shares of each channel's pixels. They
// are added up here in a fixed order, so the result repeats bit for bit.
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/core/passes.hpp"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// An array [image][share][channel].
struct StatisticsPartials {
  Deviations* data;
  std::int64_t images, channels;
  int shares;

  [[nodiscard]] std::size_t bytes() const {
    return static_cast<std::size_t>(images * shares * channels) * sizeof(Deviations);
  }

  [[nodiscard]] CONVOY_DEVICE Deviations& of(std::int64_t n, int share, std::int64_t c) const {
    return data[(n * shares + share) * channels + c];
  }
};

/// Adds up the Deviations of the threads that lie `apart` apart in a block of `Threads`, and gives the total to the
/// first of them. `apart` is a power of two, and the whole block calls this.
template <int Threads>
CONVOY_DEVICE Deviations add_across_block(Deviations own, int apart) {
  __shared__ double2 shared[Threads];
  for (int half = Threads / 2; half >= apart; half /= 2) {
    __syncthreads();
    if (thread_index() >= half && thread_index() < 2 * half) shared[thread_index()] = {own.plain, own.squared};
    __syncthreads();
    if (thread_index() < half) own.add({shared[thread_index() + half].x, shared[thread_index() + half].y});
  }
  return own;
}

/// A block takes `planes` consecutive channels of the batch. A channel's deviations are from the first pixel that it
/// has in `origins`, or from 0 if that has no data.
template <int Threads>
__global__ void __launch_bounds__(Threads)
    moments_kernel(const StatisticsPartials partials, const int planes, const InputAccessor origins,
                   const double pixels, Moments* const moments) {
  const std::int64_t plane = std::int64_t{blockIdx.x} * planes + thread_index() % planes;
  const std::int64_t n = plane / partials.channels, c = plane % partials.channels;
  Deviations total;
#pragma unroll 8
  for (int share = thread_index() / planes; share < partials.shares && n < partials.images; share += Threads / planes) {
    total.add(partials.of(n, share, c));
  }
  total = add_across_block<Threads>(total, planes);
  if (thread_index() >= planes || n >= partials.images) return;
  moments[plane] = total.moments(origins.data != nullptr ? origins.load<false>({n, c, 0, 0}) : 0, pixels);
}

/// That step, as a plan holds it. It is a template so that only a file that uses it compiles the kernel.
template <int Threads = 256>
class MomentsReduction {
 public:
  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(const StatisticsPartials& partials, const InputAccessor& origins, std::int64_t pixels, Moments* moments,
                Stream stream) const {
    constexpr int kSharesOfThread = 8;
    int planes = Threads;
    while (planes > 2 && Threads / planes * kSharesOfThread < partials.shares) planes /= 2;
    const dim3 grid(static_cast<unsigned>(ceil_div(partials.images * partials.channels, planes)));
    return launch_kernel(kernel_, {grid, Threads}, stream, partials, planes, origins, static_cast<double>(pixels),
                         moments);
  }

 private:
  void (*kernel_)(StatisticsPartials, int, InputAccessor, double, Moments*) = moments_kernel<Threads>;
};

CONVOY_END_PER_FILE
