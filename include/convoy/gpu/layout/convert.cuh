// The public conversions on the GPU: the shared repacking kernel, with a mover that changes the type on the way.
#pragma once

#include <cstdint>

#include "convoy/gpu/primitives/pack.cuh"
#include "convoy/gpu/primitives/repack.cuh"

namespace convoy::detail::CONVOY_GPU::layout {

/// Both types are run-time values: the branches are uniform, and a kernel for each pair would make 36.
struct ChangeType {
  DataType from_type, to_type;
  Quantization from_quantization, to_quantization;
  float reciprocal;  ///< Of the destination's scale, or 0 if it has no normal one.

  explicit ChangeType(const Conversion& job)
      : from_type(job.from.type),
        to_type(job.to.type),
        from_quantization(job.from.quantization),
        to_quantization(job.to.quantization),
        reciprocal(has_normal_reciprocal(to_quantization.scale) ? 1 / to_quantization.scale : 0) {}

  CONVOY_DEVICE void operator()(const repack::Quad& from, const repack::Quad& to) const {
    float values[4];
    load(from, values);
    if (to_type == DataType::fp16) return to.store(pack(PackFp16{}, values));
    if (to_type == DataType::fp32) return to.store(pack(PackFp32{}, values));
    if (to_type == DataType::bf16) return to.store(pack(PackBf16{}, values));
    if (to_type != DataType::int32 && reciprocal != 0) {
      for (float& value : values) value = divide_by_scale(value, to_quantization.scale, reciprocal);
      return to.store(pack(PackShiftedInt8(to_type, to_quantization.zero_point), values));
    }
    rolled_for_each(values, [&](float value, int i) {
      if (i < to.count) store_real(to.address + i * to.step, 0, to_type, to_quantization, value);
    });
  }

 private:
  template <class T, class Decode>
  CONVOY_DEVICE void load_as(const repack::Quad& from, float (&values)[4], Decode decode) const {
    const auto words = from.load<sizeof(T)>(static_cast<std::uint32_t>(from_quantization.zero_point));
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = decode(element_of<T>(words, i));
  }

  CONVOY_DEVICE void load(const repack::Quad& from, float (&values)[4]) const {
    const auto widen = [](auto value) { return to_float(value); };
    const auto dequantize = [&](auto integer) {
      return from_quantization.scale * static_cast<float>(integer - from_quantization.zero_point);
    };
    if (from_type == DataType::fp32) return load_as<float>(from, values, widen);
    if (from_type == DataType::fp16) return load_as<Half>(from, values, widen);
    if (from_type == DataType::int8) return load_as<std::int8_t>(from, values, dequantize);
    if (from_type == DataType::uint8) return load_as<std::uint8_t>(from, values, dequantize);
    if (from_type == DataType::bf16) return load_as<BFloat16>(from, values, widen);
    load_as<std::int32_t>(from, values, [&](std::int64_t wide) { return dequantize(wide); });
  }
};

/// A template, so that only a file that converts compiles the kernels.
template <class Mover = ChangeType>
CONVOY_LOCAL Status convert(const Conversion& job, int multiprocessors, Stream stream) {
  if (!job.keeps_bits()) return BasicRepack<Mover>::launch(job, multiprocessors, stream);
  switch (size_of(job.to.type)) {
    case 1: return Repack<std::uint8_t>::launch(job, multiprocessors, stream);
    case 2: return Repack<std::uint16_t>::launch(job, multiprocessors, stream);
    default: return Repack<std::uint32_t>::launch(job, multiprocessors, stream);
  }
}

}  // namespace convoy::detail::CONVOY_GPU::layout
