// One warpgroup's epilogue through a buffer (output_route.cuh). TMA's stores run on behind the next tile's
// products.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/sm90/hopper_schedule.cuh"
#include "convoy/gpu/dense/sm90/thread_stores.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// For 64 channels of N pixels.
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
    channels_.load(e_, first, warp_, lane_);
  }

  template <class Sum>
  CONVOY_DEVICE void store(const Sum (&sums)[N / 2], const StageWindow& window) {
    char* const buffer = shared_memory() + work_.s.room_of(consumer_) + buffer_.stage * work_.s.buffer_bytes;
    const ChannelFactors factors = channels_.factors(e_);
    const bool by_threads = route_.route == Route::threads;
    if (by_threads) {
      sync_threads(kConsumerBarrier + consumer_, kStageThreads);
    } else {
      shared_.ready[consumer_][buffer_.stage].wait(buffer_.parity);
    }
    TileValues<T, N> values(warp_, lane_);
    std::is_integral_v<Sum>&& e_.stores_exact_sum ? values.keep_bits(sums) : values.scale(sums, factors);
    values.finish(e_, work_.s.finishing, buffer);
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
    async_proxy_fence();
    __syncwarp();
    if (lane_ == 0) shared_.filled[consumer_][buffer_.stage].arrive();
    buffer_.advance(work_.s.buffers);
  }

 private:
  /// As with_packer(), for the types of is_usual_output().
  template <class Use>
  CONVOY_DEVICE void with_usual_packer(Use use) const {
    if constexpr (sizeof(T) < 4) {
      if (size_of(e_.y.type) == sizeof(T)) return with_own_packer<T>(e_.y, work_.s.finishing, use);
    }
    if constexpr (sizeof(T) == 1) {
      if (e_.y.type == DataType::fp16) return use(PackFp16{});
    }
    use(PackFp32{});
  }

  template <class Packer>
  CONVOY_DEVICE void write(const Packer& packer, const TileValues<T, N>& values, char* buffer) const {
    if constexpr (Packer::kBytes == 1) {
      if (route_.rows_are_channels || route_.boxes == Boxes::planes) {
        values.write_byte_planes(packer, buffer, route_.lane_bits);
      } else {
        values.write(packer, buffer);
      }
    } else if (!route_.rows_are_channels) {
      values.write(packer, buffer);
    } else if constexpr (Packer::kBytes == 2) {
      values.write_planes(packer, buffer);
    } else {
      const unsigned first = buffer_offset(4, kStageChannels, 16 * warp_ + lane_ / 4, 8 * (lane_ % 4));
#pragma unroll
      for (int i = 0; i < N / 2; i += 2) {
        store_words(buffer + (first ^ (i / 4 % 4 * 32)) + buffer_offset(4, kStageChannels, i / 2 % 2 * 8, i / 16 * 128),
                    Words<2>{{values.word(packer, i), values.word(packer, i + 1)}});
      }
    }
  }

  const BoundEpilogue& e_;
  const HopperWork& work_;
  const OutputRoute& route_;
  const PixelIndex& pixels_;
  HopperShared& shared_;
  int consumer_, warp_;
  PipelineState buffer_;
  int lane_ = 0;
  ThreadChannels channels_;
};

}  // namespace convoy::detail::CONVOY_GPU::dense
