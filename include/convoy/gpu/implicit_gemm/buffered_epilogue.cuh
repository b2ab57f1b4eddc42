// One warpgroup's epilogue through a buffer (output_route.cuh). The copy engine's stores run on behind the next tile's
// products. Every choice is made once for the whole tile, because with so few warps a branch costs as much as dozens of
// conversions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/implicit_gemm/hopper_schedule.cuh"
#include "convoy/gpu/implicit_gemm/thread_stores.cuh"
#include "convoy/gpu/primitives/async_copy.cuh"
#include "convoy/gpu/primitives/matrix_io.cuh"
#include "convoy/gpu/primitives/named_barriers.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

/// For 64 channels of N pixels. A thread's values 4 j to 4 j + 3 are channels g and g + 8 of pixels 8 j + 2 t and the
/// next.
template <class T, int N>
class BufferedEpilogue {
 public:
  /// `warp` counts within the consumer's warpgroup.
  CONVOY_DEVICE BufferedEpilogue(const BoundEpilogue& epilogue, const HopperWork& work, const PixelIndex& pixels,
                                 HopperShared& shared, int consumer, int warp)
      : e_(epilogue),
        work_(work),
        route_(work.s.output),
        pixels_(pixels),
        shared_(shared),
        consumer_(consumer),
        warp_(warp) {}

  /// For each tile, while its products still run.
  CONVOY_DEVICE void use_channels_from(int first) {
    // Or the addresses of every route would be worked out before the first tile, and kept in registers.
    lane_ = static_cast<int>(pinned(threadIdx.x % kWarpSize));
    if (channel_ == first) return;
    channel_ = first;
    load_channel_values(e_, first + warp_ * 16 + lane_ / 4, multiplier_, bias_, 8);
  }

  template <class Sum>
  CONVOY_DEVICE void store(const Sum (&sums)[N / 2], const StageWindow& window) {
    char* const buffer = shared_memory() + work_.s.room_of(consumer_) + buffer_.slot * work_.s.buffer_bytes;
    const bool by_threads = route_.route == Route::threads;
    if (by_threads) {
      sync_threads(kConsumerBarrier + consumer_, kStageThreads);
    } else {
      shared_.ready[consumer_][buffer_.slot].wait(buffer_.parity);
    }
    float values[N / 2];
    finish(sums, values, buffer);
    __syncwarp();  // A warp overwrites only the addends that it has read itself.
    with_usual_packer([&](const auto& packer) { write(packer, values, buffer); });
    if (by_threads) {
      sync_threads(kConsumerBarrier + consumer_, kStageThreads);
#pragma unroll 1
      for (int first = 0; first < N; first += kStagePixels) {
        store_by_threads<N>(e_.y, route_, pixels_, work_.part_of(window, first, min(kStagePixels, N - first)), buffer,
                            first, warp_ * kWarpSize + lane_);
      }
      return;
    }
    release_to_copy_engine();
    __syncwarp();
    if (lane_ == 0) shared_.filled[consumer_][buffer_.slot].arrive();
    buffer_.advance(work_.s.buffers);
  }

 private:
  /// As with_packer(), for the types of is_usual_output().
  template <class Use>
  CONVOY_DEVICE void with_usual_packer(Use use) const {
    const DataType type = e_.y.type;
    if constexpr (sizeof(T) == 1) {
      if (type == DataType::int8 && e_.y.quantization.zero_point == 0) return use(PackInt8{});
      if (size_of(type) == 1) return use(PackShiftedInt8(type, e_.y.quantization.zero_point));
    }
    if constexpr (sizeof(T) == 2) {
      if (route_.rectifies) return use(PackRectified<T>{});
    }
    if constexpr (sizeof(T) <= 2) {
      if (size_of(type) == 2) return use(std::conditional_t<std::is_same_v<T, BFloat16>, PackBf16, PackFp16>{});
    }
    use(PackFp32{});
  }

  // Where a thread's values lie in a buffer whose rows are pixels: as rows of 16-bit matrices, and one by one.
  [[nodiscard]] CONVOY_DEVICE unsigned matrix_offset(int value) const {
    return buffer_offset(2, N, lane_ / 16 * 8 + lane_ % 8, 2 * (16 * warp_ + lane_ / 8 % 2 * 8)) + 2 * value * 128;
  }

  [[nodiscard]] CONVOY_DEVICE unsigned element_offset(int size, int value) const {
    const int channel = 16 * warp_ + value / 2 % 2 * 8 + lane_ / 4;
    return buffer_offset(size, N, 2 * (lane_ % 4) + value % 2, size * channel) + value / 4 * 8 * (size == 1 ? 64 : 128);
  }

  CONVOY_DEVICE void add(float (&values)[N / 2], const char* buffer, float weight, [[maybe_unused]] DataType type,
                         [[maybe_unused]] Quantization quantization) const {
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < N / 2; i += 8) {
        const Words<4> words = load_matrices_transposed(buffer + matrix_offset(i));
#pragma unroll
        for (int j = 0; j < 8; ++j) values[i + j] = fmaf(weight, to_float(element_of<T>(words, j)), values[i + j]);
      }
    } else if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) {
        values[i] = fmaf(weight, *reinterpret_cast<const float*>(buffer + element_offset(4, i)), values[i]);
      }
    } else {
      // A byte in the last place of 2^23 converts without an instruction for it. INT8 is UINT8 with 128 more.
      const bool is_signed = type == DataType::int8;
      const std::uint32_t frame = is_signed ? 0x4b000080 : 0x4b000000;
      const auto zero = static_cast<float>((1 << 23) + quantization.zero_point + (is_signed ? 128 : 0));
#pragma unroll
      for (int i = 0; i < N / 2; ++i) {
        const float steps = __uint_as_float(frame ^ static_cast<std::uint8_t>(buffer[element_offset(1, i)])) - zero;
        values[i] = fmaf(weight, quantization.scale * steps, values[i]);
      }
    }
  }

  template <class Sum>
  CONVOY_DEVICE void finish(const Sum (&sums)[N / 2], float (&values)[N / 2], const char* buffer) {
    const auto each = [&](auto change) {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) values[i] = change(values[i], i);
    };
    const auto affine = [&](float&, int i) {
      return fmaf(static_cast<float>(sums[i]), multiplier_[i / 2 % 2], bias_[i / 2 % 2]);
    };
    if constexpr (std::is_integral_v<Sum>) {
      // With an early return, the compiler would keep two copies of the values.
      e_.stores_exact_sum ? each([&](float&, int i) { return bit_cast<float>(sums[i]); }) : each(affine);
    } else {
      each(affine);
      if (route_.is_only_affine) return;
    }
    if (route_.addend == Addend::residual_before)
      add(values, buffer, 1, e_.residual_before.type, e_.residual_before.quantization);
    if (e_.activation == Activation::clamp && !route_.rectifies) {
      each([&](float value, int) { return clamp_in_registers(value, e_.lower, e_.upper); });
    } else if (e_.activation == Activation::leaky_relu) {
      each([&](float value, int) { return value < 0 ? value * e_.negative_slope : value; });
    }
    if (route_.addend >= Addend::residual_after) {
      const bool is_old_output = route_.addend == Addend::old_output;
      add(values, buffer, is_old_output ? e_.beta : 1, is_old_output ? e_.y.type : e_.residual_after.type,
          is_old_output ? e_.y.quantization : e_.residual_after.quantization);
    }
    if (const float scale = e_.y.quantization.scale; sizeof(T) == 1 && scale != 1) {
      const float reciprocal = __frcp_rn(scale);
      // As divide_by_scale(), but a byte saturates anyway, and clamping first takes fewer registers.
      each([&](float value, int) {
        const float bounded = clamp_in_registers(value, -1024 * scale, 1024 * scale);
        const float estimate = bounded * reciprocal;
        return fmaf(fmaf(-estimate, scale, bounded), reciprocal, estimate);
      });
    }
  }

  template <class Packer>
  CONVOY_DEVICE void write(const Packer& packer, const float (&values)[N / 2], char* buffer) const {
    const std::uint32_t address = shared_address(buffer);
    const auto word = [&](int first) { return packer(values + first); };
    if constexpr (Packer::kBytes == 2) {
      const int channel = 16 * warp_ + lane_ / 8 % 2 * 8;
      const auto matrices = [&](int i) { return Words<4>{{word(i), word(i + 2), word(i + 4), word(i + 6)}}; };
      if (route_.rows_are_channels) {
        const unsigned first = address + buffer_offset(2, kStageChannels, channel + lane_ % 8, lane_ / 16 * 16);
#pragma unroll
        for (int i = 0; i < N / 2; i += 8)
          store_matrices((first ^ (4 * i % 128)) + buffer_offset(2, kStageChannels, 0, 4 * i / 128 * 128), matrices(i));
      } else {
#pragma unroll
        for (int i = 0; i < N / 2; i += 8) store_matrices_transposed(address + matrix_offset(i), matrices(i));
      }
    } else if constexpr (Packer::kBytes == 1) {
      if constexpr (N % kStagePixels == 0) {
        if (route_.lane_bits == 2) return write_quads(word, buffer);
      }
      route_.rows_are_channels ? write_byte_pairs(word, buffer) : write_bytes(word, address);
    } else if (route_.rows_are_channels) {
      const unsigned first = buffer_offset(4, kStageChannels, 16 * warp_ + lane_ / 4, 8 * (lane_ % 4));
#pragma unroll
      for (int i = 0; i < N / 2; i += 2) {
        store_words(buffer + (first ^ (i / 4 % 4 * 32)) + buffer_offset(4, kStageChannels, i / 2 % 2 * 8, i / 16 * 128),
                    Words<2>{{word(i), word(i + 1)}});
      }
    } else {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) store_words(buffer + element_offset(4, i), Words<1>{{word(i)}});
    }
  }

  /// Only 16-bit elements can be transposed, so lanes first trade bytes until row g holds channels 2 g and 2 g + 1.
  template <class Word>
  CONVOY_DEVICE void write_bytes(Word word, std::uint32_t buffer) const {
    const int source = lane_ / 4 % 4 * 8 + lane_ % 4;
    const auto pairs = [&](int i) {
      const std::uint32_t bytes = word(i);
      return __byte_perm(__shfl_sync(kAllLanes, bytes, source), __shfl_sync(kAllLanes, bytes, source + 4),
                         lane_ < 16 ? 0x5140 : 0x7362);
    };
    // A box of VECT_C32 has two rows of 32 pixels.
    const unsigned first = buffer + (route_.boxes == Boxes::planes ? warp_ / 2 * 1024 + lane_ * 32 + warp_ % 2 * 16
                                                                   : buffer_offset(1, N, lane_, 16 * warp_));
#pragma unroll
    for (int i = 0; i < N / 2; i += 16) {
      store_matrices_transposed(first + 2 * i * 64, {{pairs(i), pairs(i + 4), pairs(i + 8), pairs(i + 12)}});
    }
  }

  template <class Word>
  CONVOY_DEVICE void write_byte_pairs(Word word, char* buffer) const {
    const unsigned first = buffer_offset(1, kStageChannels, 16 * warp_ + lane_ / 4, 2 * (lane_ % 4));
#pragma unroll
    for (int i = 0; i < N / 2; i += 4) {
      const std::uint32_t bytes = word(i);
      char* const to = buffer + (first ^ (2 * i % 64)) + buffer_offset(1, kStageChannels, 0, i / 32 * 64);
      *reinterpret_cast<std::uint16_t*>(to) = static_cast<std::uint16_t>(bytes);
      *reinterpret_cast<std::uint16_t*>(to + 8 * 64) = static_cast<std::uint16_t>(bytes >> 16);
    }
  }

  /// A box of VECT_C4 has 16 rows of 32 words. Four lanes with consecutive channels transpose their bytes.
  template <class Word>
  CONVOY_DEVICE void write_quads(Word word, char* buffer) const {
    const int g = lane_ / 4;
    const unsigned first = buffer_offset(4, 16, 4 * warp_ + g / 4 + (g & 2), 4 * (2 * (lane_ % 4) + g % 2));
#pragma unroll
    for (int i = 0; i < N / 2; i += 4) {
      std::uint32_t bytes = word(i);
      bytes = __byte_perm(bytes, __shfl_xor_sync(kAllLanes, bytes, 4), (g & 1) != 0 ? 0x3715 : 0x6240);
      bytes = __byte_perm(bytes, __shfl_xor_sync(kAllLanes, bytes, 8), (g & 2) != 0 ? 0x3276 : 0x5410);
      store_words(buffer + (first ^ (i / 4 % 4 * 32)) + i / 16 * 2048, Words<1>{{bytes}});
    }
  }

  const BoundEpilogue& e_;
  const HopperWork& work_;
  const OutputRoute& route_;
  const PixelIndex& pixels_;
  HopperShared& shared_;
  int consumer_, warp_;
  RingPosition buffer_;
  int lane_ = 0;
  int channel_ = -1;
  float multiplier_[2] = {};
  float bias_[2] = {};
};

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
