// The way from a warpgroup's registers to VECT_C. TMA would need each image's pixels counted up to whole boxes, and
// planes that are multiples of 16 bytes. Threads need neither: each takes 16 channels of every 32nd pixel.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/wgmma_tile.cuh"
#include "convoy/gpu/common/operands/rows.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// A warpgroup's buffer: for each warp, 16 bytes for each of N pixels. They are its channels 0, 8, 1, 9 and so on.
template <int N>
class VectCBuffer {
 public:
  CONVOY_DEVICE VectCBuffer(char* data, int warp) : data_(data), warp_(warp) {}

  /// The pixels of `values` may be shuffled as in TilePlace.
  template <class T, class Packer>
  CONVOY_DEVICE void fill(const WgmmaTile<T, N>& values, const Packer& packer, bool is_shuffled) const {
    const std::uint32_t first =
        shared_address(place_of(warp_, is_shuffled ? lane_index() ^ lane_index() / 8 : lane_index()));
    const auto word = [&](int i) { return values.word_by_pixel(packer, i); };
#pragma unroll
    for (int i = 0; i < N / 2; i += 16) {
      store_matrices_transposed(first + 2 * i * kChunkBytes, {{word(i), word(i + 4), word(i + 8), word(i + 12)}});
    }
  }

  /// Stores the tile, once every warp has filled its part.
  CONVOY_DEVICE void drain(const BoundEpilogue& e, const TilePlace& tile) const {
    const Addressing& at = e.y.addressing;
    const bool has_quads = at.lane_bits == 2;
    // With 32 lanes, two threads share a pixel and so fill a sector.
    const int part = has_quads ? warp_ : (warp_ & 2) + lane_index() % 2;
    const int first = has_quads ? lane_index() : warp_ % 2 * (kWarpSize / 2) + lane_index() / 2;
    const int channel = tile.first_channel + part * kChunkBytes;
    const int channels = static_cast<int>(e.channels) - channel;
    char* const start = static_cast<char*>(e.y.data) + at.channel_offset(channel);
    const auto each = [&](auto store) {
#pragma unroll
      for (int i = 0; i < N; i += kWarpSize) {
        const auto [n, in_plane] = tile.counted.counted_plane.divide(tile.first_pixel + first + i);
        store(n < tile.counted.images && in_plane < tile.counted.plane,
              advance(start, in_plane, 1 << at.lane_bits) + n * at.outer,
              in_order(load_words<4>(place_of(part, first) + i * kChunkBytes)));
      }
    };
    if (!has_quads) {
      return each([&](bool exists, char* to, const Words<4>& words) { store_if(exists && channels > 0, to, words); });
    }
    each([&](bool exists, char* to, const Words<4>& words) {
#pragma unroll
      for (int i = 0; i < 4; ++i, to += at.channel) store_if(exists && channels > 4 * i, to, Words<1>{{words[i]}});
    });
  }

 private:
  /// Odd warps trade pixels in fours, so that two warps' bytes of one pixel lie in different banks.
  [[nodiscard]] CONVOY_DEVICE char* place_of(int warp, int pixel) const {
    return data_ + (warp * N + (pixel ^ (warp % 2 * 4))) * kChunkBytes;
  }

  static CONVOY_DEVICE Words<4> in_order(const Words<4>& w) {
    return {{__byte_perm(w[0], w[1], 0x6420), __byte_perm(w[2], w[3], 0x6420), __byte_perm(w[0], w[1], 0x7531),
             __byte_perm(w[2], w[3], 0x7531)}};
  }

  char* data_;
  int warp_;
};

CONVOY_END_PER_FILE
