// Statistics and normalisation on the GPU. Neither waits, so a graph can capture them.
#pragma once

#include <cstdint>

#include "convoy/api/context.hpp"
#include "convoy/core/norm.hpp"
#include "convoy/core/views.hpp"
#include "convoy/dispatch/prebuilt.hpp"

#if CONVOY_COMPILES_KERNELS
#include "convoy/api/gpu_norms.cuh"
#endif

namespace convoy {
inline namespace {

/// Queues what Epilogue::statistics() gives, for a tensor that no convolution wrote. Its type and layout are values. Of
/// the options it takes the context, for a little scratch memory.
template <class Dependent = void>
CONVOY_LOCAL Status channel_statistics(const TensorDesc& x, const void* data, Moments* moments, std::int64_t count,
                                       Stream stream = nullptr, const Options& options = {}) {
  CONVOY_TRY(detail::check_statistics(x, data, moments, count));
  if (count == 0) return {};
  const detail::StatisticsPass pass{x, data, moments, nullptr};
  detail::ContextState& context = detail::context_of(options).state();
#if CONVOY_COMPILES_KERNELS
  return detail::gpu::queue_statistics<Dependent>(pass, detail::DefaultStream::resolve(stream), context);
#else
  detail::prebuilt::require_library<Dependent>();
  return detail::prebuilt::queue_statistics(pass, detail::DefaultStream::resolve(stream), context);
#endif
}

template <class T, Layout Order>
CONVOY_LOCAL Status channel_statistics(const Tensor<T, Order>& x, Moments* moments, std::int64_t count,
                                       Stream stream = nullptr, const Options& options = {}) {
  return channel_statistics<Tensor<T, Order>>(x.desc(), x.data(), moments, count, stream, options);
}

/// Queues the scale and the shift with which a Prologue applies the norm. Each of the three arrays has an entry for
/// each image and channel.
template <class Dependent = void>
CONVOY_LOCAL Status norm_scale_shift(const Norm& norm, const Moments* moments, std::int64_t images,
                                     std::int64_t channels, float* scale, float* shift, Stream stream = nullptr) {
  CONVOY_TRY(detail::NormItems::check(norm, moments, images, channels, scale, shift));
  if (images == 0 || channels == 0) return {};
  const detail::NormItems items(norm, moments, images, channels, scale, shift);
#if CONVOY_COMPILES_KERNELS
  return detail::gpu::queue_norm<Dependent>(items, detail::DefaultStream::resolve(stream));
#else
  detail::prebuilt::require_library<Dependent>();
  return detail::prebuilt::queue_norm(items, detail::DefaultStream::resolve(stream));
#endif
}

}  // namespace
}  // namespace convoy
