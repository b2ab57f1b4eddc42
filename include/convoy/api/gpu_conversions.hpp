// The conversions between layouts and types that run on the GPU. None allocates or waits, so a graph can capture them.
#pragma once

#include <type_traits>

#include "convoy/core/views.hpp"
#include "convoy/dispatch/prebuilt.hpp"

#if CONVOY_COMPILES_KERNELS
#include "convoy/api/gpu_conversions.cuh"
#endif

namespace convoy {
inline namespace {

/// Queues the copy of a tensor or a filter whose type and layout are values: `Desc` is TensorDesc or FilterDesc.
/// Integers are dequantised and quantised by each side's scale and zero point. If `to` has more channels, those are
/// written as real zero.
template <class Desc>
CONVOY_LOCAL Status convert(const Desc& from, const void* source, const Desc& to, void* destination,
                            Stream stream = nullptr) {
  if constexpr (std::is_same_v<Desc, FilterDesc>) {
    const Result<detail::Conversion> job = detail::filter_conversion(from, source, to, destination);
    CONVOY_TRY(job.status());
    return convert(job->from, source, job->to, destination, stream);
  } else {
    const detail::Conversion job{from, source, to, destination};
    CONVOY_TRY(detail::check_conversion(job));
#if CONVOY_COMPILES_KERNELS
    return detail::gpu::queue_conversion<Desc>(job, detail::DefaultStream::resolve(stream));
#else
    detail::prebuilt::require_conversions<Desc>();
    return detail::prebuilt::queue_conversion(job, detail::DefaultStream::resolve(stream));
#endif
  }
}

/// Queues the copy of a Tensor into a Tensor, or of a Filter into a Filter.
template <class From, class To, class Desc, int Rank>
CONVOY_LOCAL Status convert(const detail::View<From, Desc, Rank>& from, const detail::View<To, Desc, Rank>& to,
                            Stream stream = nullptr) {
  static_assert(!std::is_const_v<To>, "convoy: to is written, so its elements cannot be const");
  return convert(from.desc(), from.data(), to.desc(), to.data(), stream);
}

}  // namespace
}  // namespace convoy
