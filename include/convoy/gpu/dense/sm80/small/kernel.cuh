// The small kernel: dense convolution for problems whose time is latency: a launch, one trip to memory and one store.
// Operands go from global memory straight into the MMAs' fragments, with no pipeline or tensor map on the way.
//
// Warps     Each has a whole tile, with pixels as rows and channels as columns. Up to 16 split one tile's reduction, so
//           that most of it is in flight at once, and afterwards share out its epilogue.
// Barriers  One __syncthreads(), once the partials are in shared memory.
// Shared    Each warp's partials, which are added in a fixed order.
//
// The reduction runs in chunks of 64 bytes of channels, tap after tap. Lane 4 g + t loads the t-th 16 of them, which
// permutes the depth alike in both operands. It ends up with 4 consecutive channels of consecutive pixels.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/mma.cuh"
#include "convoy/gpu/common/epilogue/subtile_stores.cuh"
#include "convoy/gpu/dense/operands.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

inline constexpr int kSmallChunkBytes = 64;
inline constexpr int kSmallChannelMultiple = 32;  ///< With bytes, a tap may end in half a chunk.
inline constexpr int kMostSmallWarps = 16;

enum class SmallInput : std::uint8_t {
  matrix,   ///< NHWC under a plain 1 x 1 filter. With 16 warps to issue for, even the windows' arithmetic would show.
  windows,  ///< Any NHWC.
  planes,   ///< NCHW in place, a pixel for each lane.
};

template <int Channels, int Pixels, SmallInput Input>
struct SmallTile {
  static constexpr int kChannels = Channels;
  static constexpr int kPixels = Pixels;
  static constexpr SmallInput kInput = Input;
  static constexpr int kLanePixels = Pixels / 8;
  static constexpr int kItems = kLanePixels * Channels / 16;  ///< Of a lane, each 4 channels of a pixel.
  static constexpr int kChunksAtOnce = Input == SmallInput::planes ? 1 : 2;
  /// A warp looks up its first item's address and bias while its first loads are in flight, if it has the registers.
  static constexpr bool kLooksAhead = Input != SmallInput::planes;
  static_assert(Input != SmallInput::planes || Pixels == kWarpSize);
};

/// Strides are in bytes. The tensors are small enough for 32-bit offsets.
struct SmallSchedule {
  const char* x;
  const char* w;
  Divisor channel_tiles;
  int tiles, chunks, split_bits, last_channel, last_pixel;
  int channels, x_column, w_outer;
  std::uint32_t flip;  ///< Turns UINT8 into INT8 with 128 less.

  // A matrix needs none of these.
  int x_outer, x_row, x_channel;
  int w_first, w_row, w_column;  ///< A flipped filter starts at its last tap and k-blocks backwards.
  Divisor tap_chunks, row_taps;
  unsigned height, width;
  int row_dilation, column_dilation;
};

template <class T, class Tile>
class SmallMainLoop {
 public:
  using Accumulators = Accumulator<T>[Tile::kItems][4];

  CONVOY_DEVICE SmallMainLoop(const SmallSchedule& s, const PixelIndex& pixels, int first_channel, int first_pixel)
      : s_(s) {
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const int channel = first_channel + j / 2 * 16 + lane_index() / 8 * 4 + j % 2 * 2 + lane_index() / 4 % 2;
      filter_[j] = s.w + (min(channel, s.last_channel) * s.w_outer + lane_index() % 4 * kFullAlignment);
    }
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
      const int pixel =
          min(first_pixel + (kReadsPlanes ? lane_index() : lane_index() / 4 * Tile::kLanePixels + i), s.last_pixel);
      const int run = kReadsPlanes ? 0 : lane_index() % 4 * kFullAlignment;
      if constexpr (Tile::kInput == SmallInput::matrix) {
        pixels_[i] = s.x + (pixel * s.x_column + run);
      } else {
        const PixelPlace at = pixels.window(pixel);
        pixels_[i] = s.x + (at.n * s.x_outer + at.row * s.x_row + at.column * s.x_column + run);
        top_[i] = at.row;
        left_[i] = at.column;
      }
    }
  }

  /// Adds up to Tile::kChunksAtOnce chunks. All their loads are under way during `meanwhile`.
  template <class Meanwhile>
  CONVOY_DEVICE void add(Accumulators& accumulators, int first_chunk, Meanwhile meanwhile) const {
    Chunk chunks[Tile::kChunksAtOnce];
#pragma unroll
    for (int i = 0; i < Tile::kChunksAtOnce; ++i) {
      if (first_chunk + i < s_.chunks) load(chunks[i], first_chunk + i);
    }
    __syncwarp();
    meanwhile();
#pragma unroll
    for (int i = 0; i < Tile::kChunksAtOnce; ++i) {
      if (first_chunk + i < s_.chunks) multiply(accumulators, chunks[i]);
    }
  }

 private:
  static constexpr bool kReadsPlanes = Tile::kInput == SmallInput::planes;
  static constexpr int kChunkChannels = kSmallChunkBytes / sizeof(T);
  static constexpr int kWordChannels = 4 / sizeof(T);
  static constexpr int kColumns = Tile::kChannels / 8;
  static constexpr int kWindows = kReadsPlanes ? 1 : Tile::kLanePixels;

  struct Chunk {
    Words<4> filter[kColumns], pixels[Tile::kLanePixels];
  };

  // `in_tap` counts a tap's chunks.
  [[nodiscard]] CONVOY_DEVICE bool is_whole(int in_tap) const {
    return kChunkChannels == kSmallChannelMultiple || (in_tap + 1) * kChunkChannels <= s_.channels;
  }
  [[nodiscard]] CONVOY_DEVICE bool has_run(int in_tap) const { return is_whole(in_tap) || lane_index() % 4 < 2; }

  /// Zeros past the last channel.
  [[nodiscard]] CONVOY_DEVICE Words<4> load_run(int in_tap, const char* from) const {
    return has_run(in_tap) ? load_words<4>(from) : Words<4>{};
  }

  CONVOY_DEVICE void load(Chunk& chunk, int index) const {
    if constexpr (Tile::kInput == SmallInput::matrix) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) chunk.filter[j] = load_run(index, filter_[j] + index * kSmallChunkBytes);
#pragma unroll
      for (int i = 0; i < kWindows; ++i) chunk.pixels[i] = load_run(index, pixels_[i] + index * kSmallChunkBytes);
    } else {
      const auto [tap, in_tap] = s_.tap_chunks.divide(index);
      const auto [r, s] = s_.row_taps.divide(tap);
      const int in_filter = s_.w_first + r * s_.w_row + s * s_.w_column + in_tap * kSmallChunkBytes;
#pragma unroll
      for (int j = 0; j < kColumns; ++j) chunk.filter[j] = load_run(in_tap, filter_[j] + in_filter);
      const int down = r * s_.row_dilation;
      const int right = s * s_.column_dilation;
      const int in_window = down * s_.x_row + right * s_.x_column +
                            in_tap * (kReadsPlanes ? kChunkChannels * s_.x_channel : kSmallChunkBytes);
#pragma unroll
      for (int i = 0; i < kWindows; ++i) {
        const bool inside =
            static_cast<unsigned>(top_[i] + down) < s_.height && static_cast<unsigned>(left_[i] + right) < s_.width;
        if constexpr (kReadsPlanes) {
          load_planes(chunk.pixels, inside, is_whole(in_tap), pixels_[i] + in_window);
        } else {
          chunk.pixels[i] = load_if<4>(inside && has_run(in_tap), pixels_[i] + in_window);
        }
      }
    }
  }

  static CONVOY_DEVICE std::uint32_t word_of(const std::uint32_t* channels) {
    if constexpr (sizeof(T) == 2) {
      return __byte_perm(channels[0], channels[1], 0x5410);
    } else {
      return __byte_perm(__byte_perm(channels[0], channels[1], 0x40), __byte_perm(channels[2], channels[3], 0x40),
                         0x5410);
    }
  }

  /// A lane loads the chunk's channels of its own pixel, and trades runs with the three lanes beside it.
  CONVOY_DEVICE void load_planes(Words<4> (&pixels)[Tile::kLanePixels], bool inside, bool is_whole,
                                 const char* first) const {
    std::uint32_t channels[kChunkChannels] = {};
    if (inside) {
#pragma unroll
      for (int c = 0; c < kChunkChannels; ++c) {
        if (c == kSmallChannelMultiple && !is_whole) break;
        channels[c] = *reinterpret_cast<const BitsOf<sizeof(T)>*>(advance(first, c, s_.x_channel));
      }
    }
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      std::uint32_t runs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) runs[i] = word_of(channels + (4 * i + word) * kWordChannels);
      transpose_across_lanes<1>(runs);
#pragma unroll
      for (int i = 0; i < 4; ++i) pixels[i][word] = runs[i];
    }
  }

  CONVOY_DEVICE void multiply(Accumulators& accumulators, const Chunk& chunk) const {
    const std::uint32_t flip = Traits<T>::kIsInteger ? s_.flip : 0;
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
#pragma unroll
      for (int i = 0; i < Tile::kLanePixels; i += 2) {
        const Words<4>& top = chunk.pixels[i];
        const Words<4>& bottom = chunk.pixels[i + 1];
        const Words<4> a{{top[word] ^ flip, bottom[word] ^ flip, top[word + 1] ^ flip, bottom[word + 1] ^ flip}};
#pragma unroll
        for (int j = 0; j < kColumns; ++j) {
          auto* const upper = &accumulators[j / 2 * Tile::kLanePixels + i][j % 2 * 2];
          auto* const lower = &accumulators[j / 2 * Tile::kLanePixels + i + 1][j % 2 * 2];
          mma<T>(a, {{chunk.filter[j][word], chunk.filter[j][word + 1]}}, upper[0], upper[1], lower[0], lower[1]);
        }
      }
    }
  }

  const SmallSchedule& s_;
  const char* filter_[kColumns];
  const char* pixels_[kWindows];
  int top_[kWindows] = {}, left_[kWindows] = {};
};

template <class T, class Tile, class Functor>
__global__ void __launch_bounds__(kMostSmallWarps* kWarpSize, 1)
    small_kernel(const __grid_constant__ SmallSchedule s, const __grid_constant__ SubtileEpilogue<1> epilogue,
                 const Functor functor) {
  using Acc = Accumulator<T>;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int warp =
      __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0);  // The shuffle shows it to be uniform.
  const int splits = 1 << s.split_bits;
  const int split = warp & (splits - 1);
  const auto tile = static_cast<int>(blockIdx.x * blockDim.x / kWarpSize + warp) >> s.split_bits;
  const Quotient place = s.channel_tiles.divide(min(tile, s.tiles - 1));
  const int first_channel = place.remainder * Tile::kChannels;
  const int first_pixel = place.quotient * Tile::kPixels;

  const SmallMainLoop<T, Tile> main_loop(s, epilogue.pixels(), first_channel, first_pixel);
  typename SmallMainLoop<T, Tile>::Accumulators accumulators = {};
  const auto look_up = [&](int item) {
    return epilogue.lone_item(first_channel + item / Tile::kLanePixels * 16 + lane % 4 * 4,
                              first_pixel + lane / 4 * Tile::kLanePixels + item % Tile::kLanePixels);
  };
  SubtileEpilogue<1>::LoneItem own;
  dependent_launch_wait();
  if (!Tile::kLooksAhead && split == splits - 1) epilogue.prefetch_channel(first_channel + lane);
  const int first_chunk = split * Tile::kChunksAtOnce;
  int chunk = first_chunk;
#pragma unroll 1
  do {
    main_loop.add(accumulators, chunk, [&] {
      if (Tile::kLooksAhead && chunk == first_chunk && split < Tile::kItems) own = look_up(split);
    });
    chunk += splits * Tile::kChunksAtOnce;
  } while (chunk < s.chunks);

  auto* const partials = reinterpret_cast<Acc(*)[Tile::kItems][kWarpSize][4]>(shared_memory()) + (warp - split);
#pragma unroll
  for (int item = 0; item < Tile::kItems; ++item) {
    const auto bits = [&](int i) { return bit_cast<std::uint32_t>(accumulators[item][i]); };
    store_words(partials[split][item][lane], Words<4>{{bits(0), bits(1), bits(2), bits(3)}});
  }
  __syncthreads();
  if (tile >= s.tiles) return;
#pragma unroll 1
  for (int item = split; item < Tile::kItems; item += splits) {
    Words<4> total = load_words<4>(partials[0][item][lane]);
#pragma unroll 4
    for (int other = 1; other < splits; ++other) add_partial<Acc>(total, load_words<4>(partials[other][item][lane]));
    if (!Tile::kLooksAhead || item != split) own = look_up(item);
    epilogue.template finish_item<Acc>(total, own, functor);
  }
}

CONVOY_END_PER_FILE
