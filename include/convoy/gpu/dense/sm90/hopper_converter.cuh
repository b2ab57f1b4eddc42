// The Hopper kernel's warpgroup between TMA and the tensor cores, for pixels that they cannot multiply as
// they land. A warp takes 32 pixels of a step, one for each lane. It transposes planes in place, and writes
// the low parts of FP32 to one of two slots behind the ring.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/arch/vector.cuh"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/sm90/hopper_maps.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// Where 16 bytes of a 128-byte row lie, as TMA swizzles them.
CONVOY_DEVICE int swizzled_chunk(int row, int chunk) { return row * kStepBytes + (chunk ^ row % 8) * kFullAlignment; }

template <Feed F>
class Converter {
 public:
  CONVOY_DEVICE explicit Converter(const HopperWork& work) : work_(work), s_(work.s) {}

  CONVOY_DEVICE void run(HopperShared& shared, int warp) const {
    PipelineState ring;
    PipelineState two_behind{s_.slots - 2, 1};  // The last reader of the low parts' slot.
    int low_slot = 0;
    for (int index = work_.first_tile; index < s_.tiles; index += s_.blocks) {
#pragma unroll 1
      for (int steps = work_.steps_of(index).steps; steps > 0; --steps) {
        shared.landed[ring.stage].wait(ring.parity);
        if constexpr (F == Feed::compensated) shared.consumed[two_behind.stage].wait(two_behind.parity);
        char* const pixels = shared_memory() + ring.stage * s_.slot_bytes;
        char* const lows = shared_memory() + s_.lows_start + low_slot * s_.slot_bytes;
#pragma unroll 1
        for (int pixel = warp * kBlockPixels; pixel < s_.tile_pixels; pixel += kWarpgroupThreads) {
          convert(pixels + pixel * kStepBytes, lows + pixel * kStepBytes);
        }
        async_proxy_fence();
        __syncwarp();
        if (lane_index() == 0) shared.converted[ring.stage].arrive();
        ring.advance(s_.slots);
        two_behind.advance(s_.slots);
        low_slot ^= 1;
      }
    }
  }

 private:
  static constexpr int kChunks = kStepBytes / kFullAlignment;

  /// A transposed matrix gives lane 4 g + t two channels of pixels 2 g and 2 g + 1, so eight give it a chunk of each.
  /// The lanes take their rows and pixels in different orders, which spreads them over all banks.
  static CONVOY_DEVICE void transpose_bytes(char* block) {
    const auto own = static_cast<int>(pinned(lane_index()));
    Words<4> matrices[kChunks];
    const int taker = own % 8 / 2;
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const int channel = 32 * taker + i / 4 * 16 + i % 2 * 8 + 2 * (own / 8 ^ taker % 2) + own % 2;
      matrices[i] = load_matrices_transposed(block + channel * kBlockPixels + 16 * (i / 2 % 2 ^ taker / 2));
    }
    __syncwarp();
    const int g = own / 4;
    const int t = own % 4;
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const int is_odd = i % 2 ^ g % 2;
      const std::uint32_t order = (t % 2 == 0 ? 0x6420 : 0x2064) + 0x1111 * is_odd;
      const Words<4>& low = matrices[i / 2 * 2];
      const Words<4>& high = matrices[i / 2 * 2 + 1];
      store_words(block + swizzled_chunk(16 * (i / 2 % 2 ^ t / 2) + 2 * g + is_odd, 2 * t + i / 4),
                  Words<4>{{__byte_perm(low[0], low[1], order), __byte_perm(low[2], low[3], order),
                            __byte_perm(high[0], high[1], order), __byte_perm(high[2], high[3], order)}});
    }
  }

  CONVOY_DEVICE void convert(char* block, [[maybe_unused]] char* lows) const {
    if (F == Feed::transposed && s_.pixel_words == 0) return transpose_bytes(block);
    const auto pixel =
        static_cast<int>(pinned(lane_index()));  // Addresses kept across steps would cost too many registers.
    Words<4> chunks[kChunks];
    const auto each = [&](auto use) {
#pragma unroll
      for (int i = 0; i < kChunks; ++i) use(chunks[i], i);
    };
    if (F == Feed::compensated && s_.form != InputForm::word_planes) {
      each([&](Words<4>& chunk, int i) { chunk = load_words<4>(block + swizzled_chunk(pixel, i)); });
    } else {
      if (F == Feed::transposed && s_.pixel_words > 1) {
        each([&](Words<4>& chunk, int i) { chunk = load_words<4>(block + (i / 2 * 32 + pixel) * 32 + i % 2 * 16); });
      } else {
        const auto* const planes = reinterpret_cast<const std::uint32_t (*)[kBlockPixels]>(block);
        each([&](Words<4>& chunk, int i) {
#pragma unroll
          for (int j = 0; j < 4; ++j) chunk[j] = planes[4 * i + j][pixel];
        });
      }
      __syncwarp();
      each([&](const Words<4>& chunk, int i) { store_words(block + swizzled_chunk(pixel, i), chunk); });
    }
    if constexpr (F == Feed::compensated) {
      each([&](const Words<4>& chunk, int i) {
        store_words(lows + swizzled_chunk(pixel, i), split_for_tf32(chunk).low);
      });
    }
  }

  const HopperWork& work_;
  const HopperSchedule& s_;
};

}  // namespace convoy::detail::CONVOY_GPU::dense
