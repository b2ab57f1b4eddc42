// Statistics and normalisation on the CPU.
#pragma once

#include <cstdint>

#include "convoy/api/cpu_context.hpp"
#include "convoy/core/norm.hpp"
#include "convoy/core/views.hpp"
#include "convoy/cpu/passes.hpp"

namespace convoy {

/// What Epilogue::statistics() gives, for a tensor that no convolution wrote. Its type and layout are values.
template <class Dependent = void>  // A template, so that only a file that calls it compiles the passes.
Status channel_statistics(const TensorDesc& x, const void* data, Moments* moments, std::int64_t count,
                          CpuContext& cpu) {
  CONVOY_TRY(detail::check_statistics(x, data, moments, count));
  const Result<detail::cpu::InstructionSet> set = detail::cpu::instruction_set_in_force();
  if (!set.ok() || count == 0) return set.status();
  return detail::cpu::passes_for<Dependent>(*set).run(detail::StatisticsPass{x, data, moments, nullptr},
                                                      {nullptr, &cpu.threads(), 1});
}

template <class T, Layout Order>
Status channel_statistics(const Tensor<T, Order>& x, Moments* moments, std::int64_t count, CpuContext& cpu) {
  return channel_statistics(x.desc(), x.data(), moments, count, cpu);
}

/// Writes the scale and the shift with which a Prologue applies the norm. Each of the three arrays has an entry for
/// each image and channel.
inline Status norm_scale_shift(const Norm& norm, const Moments* moments, std::int64_t images, std::int64_t channels,
                               float* scale, float* shift, CpuContext& /*cpu*/) {
  CONVOY_TRY(detail::NormItems::check(norm, moments, images, channels, scale, shift));
  if (images == 0 || channels == 0) return {};
  const detail::NormItems items(norm, moments, images, channels, scale, shift);
  for (std::int64_t item = 0; item < items.count(); ++item) items(item);
  return {};
}

}  // namespace convoy
