#include <algorithm>
#include <cstdint>
#include <string_view>

#include "bench/common/kernels.hpp"
#include "convoy/api/gpu_images.hpp"
#include "convoy/gpu_calls.hpp"

namespace convoy::dev {
namespace {

template <class T>
const Kernels& in_every_pass() {
  static const Kernels all = [] {
    Kernels kernels = gpu_kernels<T>().with(gpu_kernels<Pass::backward_data, T>());
    if constexpr (!is_quantized(data_type_of<T>)) kernels = kernels.with(gpu_kernels<Pass::backward_filter, T>());
    return kernels;
  }();
  return all;
}

}  // namespace

const Kernels& all_gpu_kernels(DataType input) {
  switch (input) {
    case DataType::fp32: return in_every_pass<float>();
    case DataType::fp16: return in_every_pass<Half>();
    case DataType::bf16: return in_every_pass<BFloat16>();
    case DataType::e4m3: return in_every_pass<E4M3>();
    case DataType::e5m2: return in_every_pass<E5M2>();
    default: return in_every_pass<std::int8_t>();
  }
}

const ImageKernels& all_image_kernels() { return gpu_image_kernels<Half, BFloat16, std::int8_t>(); }

bool is_compiled_for_hopper() {
  const Kernels::Algorithms& all = gpu_kernels<Half>().algorithms();
  return std::any_of(all.begin(), all.end(), [](const detail::Algorithm* algorithm) {
    return std::string_view(algorithm->info().name).find("wgmma") != std::string_view::npos;
  });
}

}  // namespace convoy::dev
