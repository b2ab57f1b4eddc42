#include <array>
#include <cmath>

#include "bench/gpu/data.hpp"
#include "bench/gpu/indexing.cuh"
#include "bench/gpu/replay.hpp"

namespace convoy::bench {
namespace {

__global__ void fill_kernel(void* data, DataType type, std::int64_t count, std::uint32_t seed) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    std::uint64_t bits = (static_cast<std::uint64_t>(i) + (std::uint64_t{seed} << 40)) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 31) * 0xd6e8feb86659fd93ULL;
    bits = (bits ^ bits >> 29) * 0xd6e8feb86659fd93ULL;
    const float value = static_cast<float>(bits >> 40) * 0x1p-23F - 1;
    detail::store_real(data, i, type, {is_integer(type) ? 1 / 128.0F : 1, type == DataType::uint8 ? 128 : 0}, value);
  }
}

struct Totals {
  double squares;
  int worst_bits;  ///< Of a float that is not negative, which orders like an int.
};

__global__ void squares_kernel(const float* expected, std::int64_t count, Totals* totals) {
  float sum = 0;
  for (std::int64_t i = first_item(); i < count; i += item_step()) sum += expected[i] * expected[i];
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
  if (threadIdx.x % 32 == 0) atomicAdd(&totals->squares, sum);
}

__global__ void compare_kernel(const float* expected, Array actual, std::size_t pitch, Totals* totals) {
  const auto typical = static_cast<float>(sqrt(totals->squares / static_cast<double>(actual.count())));
  actual.data = static_cast<const char*>(actual.data) + blockIdx.y * pitch;
  float worst = 0;
  for (std::int64_t i = first_item(); i < actual.count(); i += item_step()) {
    const float found = actual[actual.coordinates(i)];
    float error = fabsf(found - expected[i]);
    // What rounding to FP8 costs would hide any other error, so it is not counted.
    if (actual.type == DataType::e4m3) error -= fabsf(to_float(to_e4m3(expected[i])) - expected[i]);
    if (error <= 0 || (is_integer(actual.type) && error <= 1)) continue;
    worst = isnan(error) ? INFINITY : fmaxf(worst, error / (fabsf(expected[i]) + typical));
  }
  if (__float_as_int(worst) > totals->worst_bits) atomicMax(&totals->worst_bits, __float_as_int(worst));
}

struct Squares {
  double of_errors, of_expected;
};

__global__ void norms_kernel(const float* expected, const Array actual, Squares* totals) {
  Squares own{};
  for (std::int64_t i = first_item(); i < actual.count(); i += item_step()) {
    const double wanted = expected[i];
    const double error = actual[actual.coordinates(i)] - wanted;
    own = {own.of_errors + error * error, own.of_expected + wanted * wanted};
  }
  atomicAdd(&totals->of_errors, own.of_errors);
  atomicAdd(&totals->of_expected, own.of_expected);
}

}  // namespace

void fill_random(void* data, DataType type, std::size_t count, std::uint32_t seed) {
  const auto items = static_cast<std::int64_t>(count);
  fill_kernel<<<blocks_for(items), kThreads, 0, stream()>>>(data, type, items, seed);
  check(cudaGetLastError());
}

Expected::Expected(const AnyShape& shape)
    : values_(allocate(static_cast<std::size_t>(shape.elements()) * sizeof(float))) {}

double Expected::worst_error(const ArrayDesc& desc, const void* first, int copies, std::size_t pitch) const {
  static const std::shared_ptr<char> memory = allocate(sizeof(Totals));
  auto* const totals = reinterpret_cast<Totals*>(memory.get());
  const Array actual(desc, first);
  const unsigned blocks = blocks_for(actual.count());
  check(cudaMemsetAsync(totals, 0, sizeof(Totals), stream()));
  squares_kernel<<<blocks, kThreads, 0, stream()>>>(data(), actual.count(), totals);
  compare_kernel<<<dim3(blocks, static_cast<unsigned>(copies)), kThreads, 0, stream()>>>(data(), actual, pitch, totals);
  check(cudaGetLastError());
  Totals result{};
  check(cudaMemcpyAsync(&result, totals, sizeof(Totals), cudaMemcpyDeviceToHost, stream()));
  check(cudaStreamSynchronize(stream()));
  return detail::bit_cast<float>(result.worst_bits);
}

double Expected::normwise_error(const ArrayDesc& desc, const void* data) const {
  constexpr unsigned kBlocks = 256;  // Few, because every thread adds to the totals.
  const std::shared_ptr<char> memory = allocate(sizeof(Squares));
  auto* const totals = reinterpret_cast<Squares*>(memory.get());
  check(cudaMemsetAsync(totals, 0, sizeof(Squares), stream()));
  norms_kernel<<<kBlocks, kThreads, 0, stream()>>>(this->data(), Array(desc, data), totals);
  check(cudaGetLastError());
  Squares result{};
  check(cudaMemcpyAsync(&result, totals, sizeof(Squares), cudaMemcpyDeviceToHost, stream()));
  check(cudaStreamSynchronize(stream()));
  return std::sqrt(result.of_errors / result.of_expected);
}

}  // namespace convoy::bench
