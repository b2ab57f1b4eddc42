// A warpgroup's results for 64 channels of N pixels, from the sums to a buffer in shared memory. Every choice is made
// once for the whole tile, because with so few warps a branch costs as much as dozens of conversions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/dense/sm90/output_route.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// Rows are swizzled as TMA does it. They are cut into blocks of 128 bytes, or of 64 if those are the
/// elements, one after the other.
CONVOY_DEVICE unsigned buffer_offset(int element_bytes, unsigned rows, unsigned row, unsigned byte) {
  const unsigned width = element_bytes == 1 ? 64 : 128;
  const unsigned in_block = byte & (width - 1);
  const unsigned plain = (byte - in_block) * rows + row * width + in_block;
  return plain ^ (plain >> 3 & (element_bytes == 1 ? 0x30 : 0x70));
}

/// What is left to do after scale and bias. It depends on the epilogue's scalars, so it is made for each launch.
struct Finishing {
  Addend addend;
  bool rectifies;         ///< ReLU comes last, and is left to the conversion to 16 bits.
  bool is_only_affine;    ///< Up to that conversion.
  bool leaks_by_maximum;  ///< The usual slopes need no predicates, of which there are too few to hide their latency.
  float lift = 1;         ///< A power of two, by which an extreme output scale gets a normal reciprocal.
  float scale, reciprocal;

  Finishing(const Problem& problem, Addend added) : addend(added) {
    const EpilogueDesc& e = problem.epilogue;
    const bool is_relu = e.activation == Activation::clamp && e.lower == 0 && !is_finite(e.upper);
    rectifies =
        is_relu && size_of(problem.x.type) == 2 && problem.y.type == problem.x.type && addend < Addend::residual_after;
    is_only_affine = (e.activation == Activation::identity || rectifies) && addend == Addend::none;
    leaks_by_maximum = e.activation == Activation::leaky_relu && e.negative_slope > 0 && e.negative_slope <= 1;
    const float given = problem.y.quantization.scale;
    if (!has_normal_reciprocal(given)) lift = given < 1 ? 0x1p64F : 0x1p-64F;
    scale = given * lift;
    reciprocal = 1 / scale;
  }
};

struct ChannelFactors {
  float multiplier[2], bias[2];
};

/// The scales and biases of a thread's two channels. They stay as they were stored until a tile's products are issued,
/// because a conversion would hold those up until its load has landed.
class ThreadChannels {
 public:
  CONVOY_DEVICE void load(const BoundEpilogue& e, int first_channel, int warp, int lane) {
    if (channel_ == first_channel) return;
    channel_ = first_channel;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int k = min(first_channel + warp * 16 + lane / 4 + 8 * i, static_cast<int>(e.channels) - 1);
      load_bits(e.scale, e.scale_type, k, scale_[i]);
      load_bits(e.bias, e.bias_type, k, bias_[i]);
    }
  }

  /// Best called before a wait, which hides its latency.
  [[nodiscard]] CONVOY_DEVICE ChannelFactors factors(const BoundEpilogue& e) const {
    ChannelFactors result;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      result.multiplier[i] = e.scale != nullptr ? e.alpha * real_of_bits(scale_[i], e.scale_type) : e.alpha;
      result.bias[i] = real_of_bits(bias_[i], e.bias_type);
    }
    return result;
  }

 private:
  static CONVOY_DEVICE void load_bits(const void* data, DataType type, int k, std::uint32_t& bits) {
    if (data == nullptr) return;
    if (type == DataType::fp32) {
      bits = static_cast<const std::uint32_t*>(data)[k];
    } else {
      bits = static_cast<const std::uint16_t*>(data)[k];
    }
  }

  static CONVOY_DEVICE float real_of_bits(std::uint32_t bits, DataType type) {
    const float widened = __uint_as_float(type == DataType::bf16 ? bits << 16 : bits);
    return type == DataType::fp16 ? to_float(element_of<Half>(Words<1>{{bits}}, 0)) : widened;
  }

  std::uint32_t scale_[2] = {}, bias_[2] = {};
  int channel_ = -1;
};

/// A thread's values 4 j to 4 j + 3 are channels g and g + 8 of pixels 8 j + 2 t and the next, in lane 4 g + t.
template <class T, int N>
class TileValues {
 public:
  /// `warp` counts within the warpgroup.
  CONVOY_DEVICE TileValues(int warp, int lane) : warp_(warp), lane_(lane) {}

  template <class Sum>
  CONVOY_DEVICE void scale(const Sum* sums, const ChannelFactors& by) {
    each(
        [&](float&, int i) { return fmaf(static_cast<float>(sums[i]), by.multiplier[i / 2 % 2], by.bias[i / 2 % 2]); });
  }

  template <class Sum>
  CONVOY_DEVICE void keep_bits(const Sum (&sums)[N / 2]) {
    each([&](float&, int i) { return bit_cast<float>(sums[i]); });
  }

  /// `addend` is a buffer whose rows are pixels.
  template <bool MayAdd = true>
  CONVOY_DEVICE void finish(const BoundEpilogue& e, const Finishing& how, const char* addend) {
    if (!how.is_only_affine) {
      if (MayAdd && how.addend == Addend::residual_before)
        add(addend, 1, e.residual_before.type, e.residual_before.quantization);
      if (e.activation.kind == Activation::clamp && !how.rectifies) {
        each([&](float value, int) { return clamp_keeping_nan(value, e.activation.lower, e.activation.upper); });
      } else if (how.leaks_by_maximum) {
        each([&](float value, int) { return fmaxf(value, value * e.activation.negative_slope); });
      } else if (e.activation.kind == Activation::leaky_relu) {
        each([&](float value, int) { return value < 0 ? value * e.activation.negative_slope : value; });
      }
      if (MayAdd && how.addend >= Addend::residual_after) {
        const bool is_old_output = how.addend == Addend::old_output;
        add(addend, is_old_output ? e.beta : 1, is_old_output ? e.y.type : e.residual_after.type,
            is_old_output ? e.y.quantization : e.residual_after.quantization);
      }
    }
    if (sizeof(T) == 1 && how.scale != 1) {
      if (how.lift != 1) each([&](float value, int) { return value * how.lift; });
      each([&](float value, int) { return divide_for_byte(value, how.scale, how.reciprocal); });
    }
  }

  template <class Packer>
  [[nodiscard]] CONVOY_DEVICE std::uint32_t word(const Packer& packer, int first) const {
    return packer(values_ + first);
  }

  /// Four bytes: both channels of the first pixel, then of the second.
  template <class Packer>
  [[nodiscard]] CONVOY_DEVICE std::uint32_t word_by_pixel(const Packer& packer, int first) const {
    const float reordered[4] = {values_[first], values_[first + 2], values_[first + 1], values_[first + 3]};
    return packer(reordered);
  }

  /// To a buffer whose rows are pixels.
  template <class Packer>
  CONVOY_DEVICE void write(const Packer& packer, char* buffer) const {
    if constexpr (Packer::kBytes == 1) {
      write_bytes(packer, shared_address(buffer) + buffer_offset(1, N, lane_, 16 * warp_));
    } else if constexpr (Packer::kBytes == 2) {
#pragma unroll
      for (int i = 0; i < N / 2; i += 8) {
        store_matrices_transposed(shared_address(buffer) + matrix_offset(i), matrices(packer, i));
      }
    } else {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) store_words(buffer + element_offset(4, i), Words<1>{{word(packer, i)}});
    }
  }

  /// 16-bit elements to a buffer whose rows are channels.
  template <class Packer>
  CONVOY_DEVICE void write_planes(const Packer& packer, char* buffer) const {
    const int channel = 16 * warp_ + lane_ / 8 % 2 * 8 + lane_ % 8;
    const unsigned first = shared_address(buffer) + buffer_offset(2, kStageChannels, channel, lane_ / 16 * 16);
#pragma unroll
    for (int i = 0; i < N / 2; i += 8) {
      store_matrices((first ^ (4 * i % 128)) + buffer_offset(2, kStageChannels, 0, 4 * i / 128 * 128),
                     matrices(packer, i));
    }
  }

  /// Bytes to a buffer whose rows are channels, or groups of 2^lane_bits of them.
  template <class Packer>
  CONVOY_DEVICE void write_byte_planes(const Packer& packer, char* buffer, [[maybe_unused]] int lane_bits) const {
    if constexpr (N % kStagePixels == 0) {
      if (lane_bits == 2) return write_quads(packer, buffer);
      if (lane_bits > 2) {
        // A box has two rows of 32 pixels.
        return write_bytes(packer, shared_address(buffer) + warp_ / 2 * 1024 + lane_ * 32 + warp_ % 2 * 16);
      }
    }
    write_byte_pairs(packer, buffer);
  }

 private:
  /// `first` is where the warp's 16 channels of the lane's pixel go. Only 16-bit elements can be transposed, so lanes
  /// first trade bytes until row g holds channels 2 g and 2 g + 1.
  template <class Packer>
  CONVOY_DEVICE void write_bytes(const Packer& packer, std::uint32_t first) const {
    const int source = lane_ / 4 % 4 * 8 + lane_ % 4;
    const auto pairs = [&](int i) {
      const std::uint32_t bytes = word(packer, i);
      return __byte_perm(__shfl_sync(kAllLanes, bytes, source), __shfl_sync(kAllLanes, bytes, source + 4),
                         lane_ < 16 ? 0x5140 : 0x7362);
    };
#pragma unroll
    for (int i = 0; i < N / 2; i += 16) {
      store_matrices_transposed(first + 2 * i * 64, {{pairs(i), pairs(i + 4), pairs(i + 8), pairs(i + 12)}});
    }
  }

  template <class Packer>
  CONVOY_DEVICE void write_byte_pairs(const Packer& packer, char* buffer) const {
    const unsigned first = buffer_offset(1, kStageChannels, 16 * warp_ + lane_ / 4, 2 * (lane_ % 4));
#pragma unroll
    for (int i = 0; i < N / 2; i += 4) {
      const std::uint32_t bytes = word(packer, i);
      char* const to = buffer + (first ^ (2 * i % 64)) + buffer_offset(1, kStageChannels, 0, i / 32 * 64);
      *reinterpret_cast<std::uint16_t*>(to) = static_cast<std::uint16_t>(bytes);
      *reinterpret_cast<std::uint16_t*>(to + 8 * 64) = static_cast<std::uint16_t>(bytes >> 16);
    }
  }

  /// A box of VECT_C4 has 16 rows of 32 words. Four lanes with consecutive channels transpose their bytes.
  template <class Packer>
  CONVOY_DEVICE void write_quads(const Packer& packer, char* buffer) const {
    const int g = lane_ / 4;
    const unsigned first = buffer_offset(4, 16, 4 * warp_ + g / 4 + (g & 2), 4 * (2 * (lane_ % 4) + g % 2));
#pragma unroll
    for (int i = 0; i < N / 2; i += 4) {
      std::uint32_t bytes = word(packer, i);
      bytes = __byte_perm(bytes, __shfl_xor_sync(kAllLanes, bytes, 4), (g & 1) != 0 ? 0x3715 : 0x6240);
      bytes = __byte_perm(bytes, __shfl_xor_sync(kAllLanes, bytes, 8), (g & 2) != 0 ? 0x3276 : 0x5410);
      store_words(buffer + (first ^ (i / 4 % 4 * 32)) + i / 16 * 2048, Words<1>{{bytes}});
    }
  }

  template <class Change>
  CONVOY_DEVICE void each(Change change) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) values_[i] = change(values_[i], i);
  }

  template <class Packer>
  [[nodiscard]] CONVOY_DEVICE Words<4> matrices(const Packer& packer, int i) const {
    return {{word(packer, i), word(packer, i + 2), word(packer, i + 4), word(packer, i + 6)}};
  }

  // Where a thread's values lie in a buffer whose rows are pixels: as rows of 16-bit matrices, and one by one.
  [[nodiscard]] CONVOY_DEVICE unsigned matrix_offset(int value) const {
    return buffer_offset(2, N, lane_ / 16 * 8 + lane_ % 8, 2 * (16 * warp_ + lane_ / 8 % 2 * 8)) + 2 * value * 128;
  }

  [[nodiscard]] CONVOY_DEVICE unsigned element_offset(int size, int value) const {
    const int channel = 16 * warp_ + value / 2 % 2 * 8 + lane_ / 4;
    return buffer_offset(size, N, 2 * (lane_ % 4) + value % 2, size * channel) + value / 4 * 8 * (size == 1 ? 64 : 128);
  }

  CONVOY_DEVICE void add(const char* buffer, float weight, [[maybe_unused]] DataType type,
                         [[maybe_unused]] Quantization quantization) {
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < N / 2; i += 8) {
        const Words<4> words = load_matrices_transposed(buffer + matrix_offset(i));
#pragma unroll
        for (int j = 0; j < 8; ++j) values_[i + j] = fmaf(weight, to_float(element_of<T>(words, j)), values_[i + j]);
      }
    } else if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) {
        values_[i] = fmaf(weight, *reinterpret_cast<const float*>(buffer + element_offset(4, i)), values_[i]);
      }
    } else {
      // A byte in the last place of 2^23 converts without an instruction for it. INT8 is UINT8 with 128 more.
      const bool is_signed = type == DataType::int8;
      const std::uint32_t frame = is_signed ? 0x4b000080 : 0x4b000000;
      const auto zero = static_cast<float>((1 << 23) + quantization.zero_point + (is_signed ? 128 : 0));
#pragma unroll
      for (int i = 0; i < N / 2; ++i) {
        const float steps = __uint_as_float(frame ^ static_cast<std::uint8_t>(buffer[element_offset(1, i)])) - zero;
        values_[i] = fmaf(weight, quantization.scale * steps, values_[i]);
      }
    }
  }

  int warp_, lane_;
  float values_[N / 2];
};

/// Calls use(packer) for an output of the input's own type.
template <class T, class Use>
CONVOY_DEVICE void with_own_packer(const OutputAccessor& y, [[maybe_unused]] const Finishing& how, Use use) {
  if constexpr (sizeof(T) == 2) {
    if (how.rectifies) return use(PackRectified<T>{});
  }
  with_packer_for<T>(y.type, y.quantization.zero_point, use);
}

}  // namespace convoy::detail::CONVOY_GPU::dense
