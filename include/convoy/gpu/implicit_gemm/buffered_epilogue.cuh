// One warpgroup's epilogue through a buffer (output_route.cuh). The copy engine's stores run on behind the next tile's
// products. Every choice is made once for the whole tile, because with so few warps a branch costs as much as dozens of
// conversions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/implicit_gemm/hopper_schedule.cuh"
#include "convoy/gpu/primitives/matrix_io.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

/// For 64 channels of N pixels. A thread's values 4 j to 4 j + 3 are channels g and g + 8 of pixels 8 j + 2 t and the
/// next.
template <int N>
class BufferedEpilogue {
 public:
  /// `warp` counts within the warpgroup, which has the named barrier `barrier` and the buffers at `memory`.
  CONVOY_DEVICE BufferedEpilogue(const BoundEpilogue& epilogue, const HopperWork& work, const PixelIndex& pixels,
                                 const CUtensorMap& map, char* memory, int barrier, int warp)
      : e_(epilogue),
        work_(work),
        route_(work.s.output),
        pixels_(pixels),
        map_(map),
        memory_(memory),
        barrier_(barrier),
        warp_(warp) {}

  /// Before the tile's products, which hide the wait for these values.
  CONVOY_DEVICE void begin_tile(int first_channel) {
    if (channel_ == first_channel) return;
    channel_ = first_channel;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int k = min(first_channel + warp_ * 16 + half * 8 + lane() / 4, static_cast<int>(e_.channels) - 1);
      multiplier_[half] = e_.multiplier_of(k);
      bias_[half] = e_.bias_of(k);
    }
  }

  template <class Sum>
  CONVOY_DEVICE void store(const Sum (&sums)[N / 2], const StageWindow& window) {
    float values[N / 2];
    finish(sums, values);
    char* const buffer = memory_ + buffer_start_;
    buffer_start_ ^= work_.s.second_buffer;
    if (warp_ == 0) work_.s.second_buffer != 0 ? wait_until_stores_have_read<1>() : wait_until_stores_have_read<0>();
    sync_threads(barrier_, kStageThreads);
    with_packer(e_.y.type, e_.y.quantization.zero_point, [&](const auto& packer) { write(packer, values, buffer); });
    if (route_.route == Route::threads) {
      sync_threads(barrier_, kStageThreads);
#pragma unroll 1
      for (int first = 0; first < N; first += kStagePixels) store_by_threads(buffer, window, first);
      return;
    }
    release_to_copy_engine();
    sync_threads(barrier_, kStageThreads);
    if (warp_ != 0) return;
    if (elect_one()) store_by_copy_engine(shared_address(buffer), window);
    __syncwarp();
  }

  /// Shared memory must outlive the stores.
  CONVOY_DEVICE void end() const {
    if (warp_ == 0) wait_until_stores_have_read<0>();
  }

 private:
  static CONVOY_DEVICE int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }

  /// Rows are swizzled as the copy engine does it. Those longer than 128 bytes are cut into blocks, one after the
  /// other.
  static CONVOY_DEVICE unsigned offset(int element_bytes, unsigned rows, unsigned row, unsigned byte) {
    const unsigned plain = byte / 128 * 128 * rows + row * (element_bytes == 1 ? 64 : 128) + byte % 128;
    return plain ^ (plain >> 3 & (element_bytes == 1 ? 0x30 : 0x70));
  }

  template <class Sum>
  CONVOY_DEVICE void finish(const Sum (&sums)[N / 2], float (&values)[N / 2]) const {
    const auto each = [&](auto change) {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) values[i] = change(values[i], i);
    };
    if (std::is_integral_v<Sum> && e_.stores_exact_sum)
      return each([&](float&, int i) { return bit_cast<float>(sums[i]); });
    each([&](float&, int i) { return fmaf(static_cast<float>(sums[i]), multiplier_[i / 2 % 2], bias_[i / 2 % 2]); });
    if (route_.is_only_affine && e_.y.quantization.scale == 1) return;
    if (e_.activation == Activation::clamp) {
      each([&](float value, int) { return clamp_in_registers(value, e_.lower, e_.upper); });
    } else if (e_.activation == Activation::leaky_relu) {
      each([&](float value, int) { return value < 0 ? value * e_.negative_slope : value; });
    }
    if (const float scale = e_.y.quantization.scale; scale != 1) {
      const float reciprocal = __frcp_rn(scale);
      each([&](float value, int) { return divide_by_scale(value, scale, reciprocal); });
    }
  }

  template <class Packer>
  CONVOY_DEVICE void write(const Packer& packer, const float (&values)[N / 2], char* buffer) const {
    const std::uint32_t address = shared_address(buffer);
    const auto word = [&](int first) { return packer(values + first); };
    if constexpr (Packer::kBytes == 2) {
      const int channel = 16 * warp_ + lane() / 8 % 2 * 8;
      const auto matrices = [&](int i) { return Words<4>{{word(i), word(i + 2), word(i + 4), word(i + 6)}}; };
      if (route_.rows_are_channels) {
        const unsigned first = address + offset(2, kStageChannels, channel + lane() % 8, lane() / 16 * 16);
#pragma unroll
        for (int i = 0; i < N / 2; i += 8)
          store_matrices((first ^ (4 * i % 128)) + offset(2, kStageChannels, 0, 4 * i / 128 * 128), matrices(i));
      } else {
        const unsigned first = address + offset(2, N, lane() / 16 * 8 + lane() % 8, 2 * channel);
#pragma unroll
        for (int i = 0; i < N / 2; i += 8) store_matrices_transposed(first + 2 * i * 128, matrices(i));
      }
    } else if constexpr (Packer::kBytes == 1) {
      // Only 16-bit elements can be transposed, so lanes first trade bytes until row g holds channels 2 g and 2 g + 1.
      const int source = lane() / 4 % 4 * 8 + lane() % 4;
      const auto pairs = [&](int i) {
        const std::uint32_t bytes = word(i);
        return __byte_perm(__shfl_sync(kAllLanes, bytes, source), __shfl_sync(kAllLanes, bytes, source + 4),
                           lane() < 16 ? 0x5140 : 0x7362);
      };
      const unsigned first = address + offset(1, N, lane(), 16 * warp_);
#pragma unroll
      for (int i = 0; i < N / 2; i += 16)
        store_matrices_transposed(first + 2 * i * 64, {{pairs(i), pairs(i + 4), pairs(i + 8), pairs(i + 12)}});
    } else if (route_.rows_are_channels) {
      const unsigned first = offset(4, kStageChannels, 16 * warp_ + lane() / 4, 8 * (lane() % 4));
#pragma unroll
      for (int i = 0; i < N / 2; i += 2) {
        store_words(buffer + (first ^ (i / 4 % 4 * 32)) + offset(4, kStageChannels, i / 2 % 2 * 8, i / 16 * 128),
                    Words<2>{{word(i), word(i + 1)}});
      }
    } else {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) {
        const unsigned first = offset(4, N, 2 * (lane() % 4) + i % 2, 4 * (16 * warp_ + i / 2 % 2 * 8 + lane() / 4));
        store_words(buffer + first + i / 4 * 8 * 128, Words<1>{{word(i)}});
      }
    }
  }

  CONVOY_DEVICE void store_by_copy_engine(std::uint32_t buffer, const StageWindow& window) const {
    if (route_.rows_are_channels) {
#pragma unroll
      for (int first = 0; first < N; first += kStagePixels) {
        const Quotient at = work_.s.counted_plane.divide(window.first_pixel + first);
        store_box(map_, buffer + offset(2, kStageChannels, 0, 2 * first), at.remainder, window.first_channel,
                  at.quotient);
      }
    } else {
      store_box(map_, buffer, window.first_channel, window.first_pixel, 0);
      if (size_of(e_.y.type) == 4)
        store_box(map_, buffer + offset(4, N, 0, 128), window.first_channel + 32, window.first_pixel, 0);
    }
    commit_stores();
  }

  /// Up to 64 pixels of the tile, from `first` on.
  CONVOY_DEVICE void store_by_threads(const char* buffer, const StageWindow& tile, int first) const {
    const StageWindow window = work_.part_of(tile, first, min(kStagePixels, N - first));
    const bool by_channel = route_.rows_are_channels;
    const int size = size_of(e_.y.type);
    const int member = warp_ * kWarpSize + lane();
    const int across = member >> route_.across_bits;
    int row = across % kStagePixels;
    int byte = ((member & ((1 << route_.across_bits) - 1)) + across / kStagePixels) * route_.unit_bytes;
    const int element = byte >> (size / 2);
    const int pixels = min(window.pixels, pixels_.count - window.first_pixel);
    const int channels = min(static_cast<int>(e_.channels) - window.first_channel, kStageChannels);
    const int rows = by_channel ? channels : pixels;
    const int bytes = (by_channel ? pixels : channels) * size;
    const PixelPlace at = pixels_.output(window.first_pixel + (by_channel ? element : row));
    char* to =
        static_cast<char*>(e_.y.data) +
        e_.y.addressing.offset({at.n, window.first_channel + (by_channel ? row : element), at.row, at.column}) * size;
    const unsigned buffer_rows = by_channel ? kStageChannels : N;
    buffer += by_channel ? offset(size, buffer_rows, 0, first * size) : offset(size, buffer_rows, first, 0);

    const auto move = [&](auto unit) {
      using Unit = decltype(unit);
      constexpr int kAtOnce = sizeof(Unit) == 16 ? 2 : 4;
#pragma unroll 1
      for (int done = 0; done < route_.moves; done += kAtOnce) {
        Unit values[kAtOnce];
        bool exists[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i, row += route_.row_step, byte += route_.byte_step) {
          exists[i] = row < rows && byte < bytes;
          values[i] = *reinterpret_cast<const Unit*>(buffer + (exists[i] ? offset(size, buffer_rows, row, byte) : 0));
        }
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i, to += route_.output_step) store_if(exists[i], to, values[i]);
      }
    };
    switch (route_.unit_bytes) {
      case 16: return move(Words<4>{});
      case 8: return move(Words<2>{});
      case 4: return move(Words<1>{});
      case 2: return move(std::uint16_t{});
      default: return move(std::uint8_t{});
    }
  }

  const BoundEpilogue& e_;
  const HopperWork& work_;
  const OutputRoute& route_;
  const PixelIndex& pixels_;
  const CUtensorMap& map_;
  char* memory_;
  int barrier_, warp_;
  int buffer_start_ = 0;
  int channel_ = -1;
  float multiplier_[2] = {};
  float bias_[2] = {};
};

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
