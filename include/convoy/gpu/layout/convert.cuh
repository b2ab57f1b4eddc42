// The public conversions on the GPU: the repacking kernels, with a mover that changes the type on the way.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/operands/repack.cuh"
#include "convoy/gpu/layout/interleave.cuh"

namespace convoy::detail::CONVOY_GPU::layout {

/// Both types are run-time values: the branches are uniform, and a kernel for each pair would make 36.
struct ChangeType {
  static constexpr bool kMayHaveRuns = true;

  DataType from_type, to_type;
  Quantization from_quantization, to_quantization;
  float reciprocal;         ///< Of the destination's scale.
  std::uint32_t sign_bits;  ///< Flipping them makes the source's bytes unsigned.
  float raised_zero;

  static bool takes(const Conversion& job) {
    return job.to.type != DataType::int32 && has_normal_reciprocal(job.to.quantization.scale);
  }

  explicit ChangeType(const Conversion& job)
      : from_type(job.from.type),
        to_type(job.to.type),
        from_quantization(job.from.quantization),
        to_quantization(job.to.quantization),
        reciprocal(1 / to_quantization.scale),
        sign_bits(from_type == DataType::int8 ? 0x80808080U : 0),
        raised_zero(0x1p23F + static_cast<float>(from_quantization.zero_point) + (sign_bits != 0 ? 128 : 0)) {}

  template <class From, class To>
  CONVOY_DEVICE void operator()(const From& from, const To& to) const {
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

  template <class To, class Packer>
  CONVOY_DEVICE static void store(const To& to, const Values& values, const Packer& packer) {
    Words<Packer::kBytes> quads[repack::kQuads];
#pragma unroll
    for (int i = 0; i < repack::kQuads; ++i) quads[i] = pack(packer, values[i]);
    to.store(quads);
  }

  template <class T, class From, class Decode>
  CONVOY_DEVICE void load_as(const From& from, Values& values, Decode decode) const {
    Words<sizeof(T)> quads[repack::kQuads];
    from.load(quads, static_cast<std::uint32_t>(from_quantization.zero_point));
#pragma unroll
    for (int i = 0; i < 4 * repack::kQuads; ++i) values[i / 4][i % 4] = decode(element_of<T>(quads[i / 4], i % 4));
  }

  /// An unsigned byte goes into the low bits of 2^23, from which one subtraction takes both that and the zero point.
  template <class From>
  CONVOY_DEVICE void load_bytes(const From& from, Values& values) const {
    Words<1> quads[repack::kQuads];
    from.load(quads, static_cast<std::uint32_t>(from_quantization.zero_point));
#pragma unroll
    for (int i = 0; i < 4 * repack::kQuads; ++i) {
      const float raised = __uint_as_float(__byte_perm(quads[i / 4][0] ^ sign_bits, 0x4b000000U, 0x7440 + i % 4));
      values[i / 4][i % 4] = from_quantization.scale * __fsub_rn(raised, raised_zero);
    }
  }

  template <class From>
  CONVOY_DEVICE void load(const From& from, Values& values) const {
    const auto widen = [](auto value) { return to_float(value); };
    if (from_type == DataType::fp32) return load_as<float>(from, values, widen);
    if (from_type == DataType::fp16) return load_as<Half>(from, values, widen);
    if (from_type == DataType::int8 || from_type == DataType::uint8) return load_bytes(from, values);
    if (from_type == DataType::bf16) return load_as<BFloat16>(from, values, widen);
    load_as<std::int32_t>(from, values, [&](std::int32_t integer) { return real_of(integer, from_quantization); });
  }
};

/// A template, so that only a file that converts compiles the kernels.
template <class Mover = ChangeType>
CONVOY_LOCAL Status convert(const Conversion& job, int multiprocessors, Stream stream) {
  if (!job.keeps_bits()) {
    const BasicRepack<Mover> change{};
    if (!Mover::takes(job)) return change.launch_by_element(job, stream);
    if (!Interleave::takes(job)) return change.launch(job, multiprocessors, stream);
    const Interleave tiles(job);
    void (*const kernel)(Interleave, Mover) = interleave_kernel<Mover>;
    return launch_kernel(kernel, tiles.shape, stream, tiles, Mover(job));
  }
  switch (size_of(job.to.type)) {
    case 1: return Repack<std::uint8_t>{}.launch(job, multiprocessors, stream);
    case 2: return Repack<std::uint16_t>{}.launch(job, multiprocessors, stream);
    default: return Repack<std::uint32_t>{}.launch(job, multiprocessors, stream);
  }
}

}  // namespace convoy::detail::CONVOY_GPU::layout
