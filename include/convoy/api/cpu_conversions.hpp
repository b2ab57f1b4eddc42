// The conversions between layouts and types that run on the CPU.
#pragma once

#include <type_traits>

#include "convoy/api/cpu_context.hpp"
#include "convoy/core/views.hpp"
#include "convoy/cpu/convert.hpp"

namespace convoy {

/// Copies a tensor whose type and layout are values. Integers are dequantised and quantised by each side's scale and
/// zero point. If `to` has more channels, those are written as real zero.
inline Status convert(const TensorDesc& from, const void* source, const TensorDesc& to, void* destination,
                      CpuContext& cpu) {
  const detail::Conversion job{from, source, to, destination};
  CONVOY_TRY(detail::check_conversion(job));
  return detail::for_each_in_2d(job, [&](const detail::Conversion& part) {
    detail::cpu::convert(part, cpu.threads());
    return Status{};
  });
}

inline Status convert(const FilterDesc& from, const void* source, const FilterDesc& to, void* destination,
                      CpuContext& cpu) {
  const Result<detail::Conversion> job = detail::filter_conversion(from, source, to, destination);
  CONVOY_TRY(job.status());
  return convert(job->from, source, job->to, destination, cpu);
}

/// Copies a Tensor into a Tensor, or a Filter into a Filter.
template <class From, class To, class Desc, int Rank>
Status convert(const detail::View<From, Desc, Rank>& from, const detail::View<To, Desc, Rank>& to, CpuContext& cpu) {
  static_assert(!std::is_const_v<To>, "convoy: to is written, so its elements cannot be const");
  return convert(from.desc(), from.data(), to.desc(), to.data(), cpu);
}

}  // namespace convoy
