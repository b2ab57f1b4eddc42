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
  float reciprocal;  ///< Of the destination's scale.

  static bool takes(const Conversion& job) {
    return job.to.type != DataType::int32 && has_normal_reciprocal(job.to.quantization.scale);
  }

  explicit ChangeType(const Conversion& job)
      : from_type(job.from.type),
        to_type(job.to.type),
        from_quantization(job.from.quantization),
        to_quantization(job.to.quantization),
        reciprocal(1 / to_quantization.scale) {}

  CONVOY_DEVICE void operator()(const repack::Quads& from, const repack::Quads& to) const {
    Values values;
    load(from, values);
    if (to_type == DataType::fp16) return store(to, values, PackFp16{});
    if (to_type == DataType::bf16) return store(to, values, PackBf16{});
    if (to_type == DataType::fp32) return store(to, values, PackFp32{});
    for (auto& quad : values) {
      for (float& value : quad) value = divide_by_scale(value, to_quantization.scale, reciprocal);
    }
    if (to_type == DataType::int8 && to_quantization.zero_point == 0) return store(to, values, PackInt8{});
    store(to, values, PackShiftedInt8(to_type, to_quantization.zero_point));
  }

 private:
  using Values = float[repack::kQuads][4];

  template <class Packer>
  CONVOY_DEVICE static void store(const repack::Quads& to, const Values& values, const Packer& packer) {
    Words<Packer::kBytes> quads[repack::kQuads];
#pragma unroll
    for (int i = 0; i < repack::kQuads; ++i) quads[i] = pack(packer, values[i]);
    to.store(quads);
  }

  template <class T, class Decode>
  CONVOY_DEVICE void load_as(const repack::Quads& from, Values& values, Decode decode) const {
    Words<sizeof(T)> quads[repack::kQuads];
    from.load(quads, static_cast<std::uint32_t>(from_quantization.zero_point));
#pragma unroll
    for (int i = 0; i < 4 * repack::kQuads; ++i) values[i / 4][i % 4] = decode(element_of<T>(quads[i / 4], i % 4));
  }

  CONVOY_DEVICE void load(const repack::Quads& from, Values& values) const {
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
  if (!job.keeps_bits()) {
    using Change = BasicRepack<Mover>;
    return Mover::takes(job) ? Change::launch(job, multiprocessors, stream) : Change::launch_by_element(job, stream);
  }
  switch (size_of(job.to.type)) {
    case 1: return Repack<std::uint8_t>::launch(job, multiprocessors, stream);
    case 2: return Repack<std::uint16_t>::launch(job, multiprocessors, stream);
    default: return Repack<std::uint32_t>::launch(job, multiprocessors, stream);
  }
}

}  // namespace convoy::detail::CONVOY_GPU::layout
