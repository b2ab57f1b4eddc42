// Crop-mirror-normalize on the CPU.
#pragma once

#include "convoy/api/cpu_context.hpp"
#include "convoy/core/check_images.hpp"
#include "convoy/core/placement.hpp"
#include "convoy/core/views.hpp"
#include "convoy/cpu/preprocess.hpp"

namespace convoy {

/// For an output whose type and layout are values: `Desc` is TensorDesc or RaggedDesc.
template <class Desc>
Status crop_mirror_normalize(const ImageBatch& images, const Desc& y, void* y_data, const Normalize& normalize,
                             CpuContext& cpu) {
  if (images.descriptors_on_device) {
    return detail::invalid("the batch is on the device; use ImageBatch::on_host(), or pass a stream");
  }
  const detail::Preprocessing job(images, normalize.desc(), y, y_data);
  CONVOY_TRY(detail::check_preprocessing(job));
  detail::cpu::preprocess(job, cpu.threads());
  return {};
}

/// Writes each image's window, resized, mirrored and normalised, into a Tensor or a Ragged.
template <class Output>
Status crop_mirror_normalize(const ImageBatch& images, const Output& y, const Normalize& normalize, CpuContext& cpu) {
  return crop_mirror_normalize(images, y.desc(), y.data(), normalize, cpu);
}

}  // namespace convoy
