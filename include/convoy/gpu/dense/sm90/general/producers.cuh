// The warps of the general Hopper kernel that move data: the producers, the converter and the storer (kernel.cuh).
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/dense/sm90/general/schedule.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// Waits for the other warpgroups to set up the barriers, and for the kernel ahead.
CONVOY_DEVICE void join_block() {
  meet_at(kBarriersAreShown, static_cast<int>(blockDim.x));
  dependent_launch_wait();
}

/// Issues each k-block's loads as soon as their stage is empty. A lone warp takes about 8 clocks for an instruction,
/// and a narrow k-block lasts 200. So the filter and each consumer's pixels have a warp of their own, in a loop that is
/// compiled for one kind of load and counts instead of dividing.
template <class T, Feed F>
class Producer {
 public:
  CONVOY_DEVICE Producer(const HopperWork& work, const HopperMaps& maps, HopperShared& shared)
      : work_(work), s_(work.s), maps_(maps), shared_(shared) {}

  CONVOY_DEVICE void load_filter() {
    const Slices& slices = s_.slices;
    const int bytes = s_.tile_channels * s_.piece_bytes;
    for_each_tile(s_.keeps_filter ? work_.first_tile + 1 : s_.tiles, [&](const Slice& slice, bool is_first) {
      const Walk walk{slice.filter_channel, slice.rows.first_tap, slices.rows.tap_step, slice.columns.first_tap,
                      slices.columns.tap_step};
      const auto stage = [&](int k_block) { return s_.filter_start + s_.filter_offset(k_block, state_.stage); };
      for_each_piece(slice, is_first, walk, stage, bytes, 0, [&](std::uint32_t to, int c, int r, int s) {
        if (Traits<T>::kIs16Bit && s_.transposes_filter) {
          load_box(to, maps_.w, full(), slice.filter_row, s, r, c);
          if (s_.tile_channels > kSubtileChannels) {
            load_box(to + bytes / 2, maps_.w, full(), slice.filter_row + kSubtileChannels, s, r, c);
          }
        } else {
          load_box(to, maps_.w, full(), c, s, r, slice.filter_row);
        }
      });
    });
  }

  /// The first consumer's warp announces the bytes of all.
  CONVOY_DEVICE void load_pixels(const PixelIndex& pixels, int consumer) {
    const auto each = [&](auto locate, auto copy) {
      for_each_tile(s_.tiles, [&](const Slice& slice, bool is_first) {
        const auto place = locate(slice.window.first_pixel + consumer * s_.consumer_pixels);
        const Walk walk{slice.input_channel, slice.rows.first_offset, s_.slices.rows.offset_step,
                        slice.columns.first_offset, s_.slices.columns.offset_step};
        const auto stage = [&](int /*k_block*/) {
          return state_.stage * s_.pixel_stage_bytes + consumer * s_.consumer_bytes;
        };
        const int rows = s_.tile_pixels + (is_first || !s_.keeps_filter ? s_.tile_channels : 0);
        for_each_piece(slice, is_first, walk, stage, s_.tile_pixels * s_.piece_bytes,
                       consumer == 0 ? rows * s_.piece_bytes : 0,
                       [&](std::uint32_t to, int c, int down, int right) { copy(to, place, c, down, right); });
      });
    };
    if (F != Feed::transposed && s_.form == InputForm::matrix) {
      each([](int pixel) { return pixel; },
           [&](std::uint32_t to, int pixel, int c, int, int) { load_box(to, maps_.x, full(), c, pixel); });
    } else if (F != Feed::transposed && s_.form == InputForm::windows) {
      each([&](int pixel) { return pixels.window(pixel); },
           [&](std::uint32_t to, const PixelPlace& at, int c, int down, int right) {
             load_windows(to, maps_.x, full(), c, at.column, at.row, at.n, right, down);
           });
    } else if (F == Feed::direct && s_.form == InputForm::patches) {
      load_patches(pixels, consumer);
    } else if constexpr (F != Feed::direct || Traits<T>::kIs16Bit) {
      each([&](int pixel) { return s_.counted_plane.divide(pixel); },
           [&](std::uint32_t to, const Quotient& at, int c, int, int) { load_planes(to, at, c); });
    }
  }

 private:
  /// An operand's coordinates at a slice's first piece, and how they move from tap to tap.
  struct Walk {
    int channel, row, row_step, column, column_step;
  };

  [[nodiscard]] CONVOY_DEVICE Mbarrier& full() const { return shared_.pipeline.full_barriers[state_.stage]; }

  template <class Load>
  CONVOY_DEVICE void for_each_tile(int end, Load load) const {
    int tile = work_.first_tile;
    do {
      load(s_.slices[tile], tile == work_.first_tile);
      tile += s_.blocks;
    } while (tile < end);
  }

  /// One lane calls copy(to, channel, row, column). For each piece it announces `announced` bytes, unless that is 0.
  template <class Slot, class Copy>
  CONVOY_DEVICE void for_each_piece(const Slice& slice, bool is_first, Walk walk, Slot stage, int piece_bytes,
                                    int announced, Copy copy) {
    const int first_piece = work_.first_k_block * s_.k_block_pieces;
    const int end_channel = walk.channel + s_.tap_pieces.value() * s_.piece_channels;
    int left = min(work_.k_blocks_of(slice).pieces - first_piece, s_.split_k_blocks * s_.k_block_pieces);
    int channel = slice.rows.count > 0 ? walk.channel : s_.no_channel;
    int right = 0;
    if (first_piece > 0) {
      const Quotient in_tap = s_.tap_pieces.divide(first_piece);
      const Quotient tap = slice.row_taps.divide(in_tap.quotient);
      channel += in_tap.remainder * s_.piece_channels;
      walk.row += tap.quotient * walk.row_step;
      right = tap.remainder;
    }
    if (is_first) join_block();
    int k_block = 0;
#pragma unroll 1
    do {
      int pieces = min(left, s_.stage_pieces);
      left -= pieces;
      std::uint32_t to = shared_address(shared_memory()) + stage(k_block++);
      shared_.pipeline.wait_until_empty(state_);
      if (announced > 0 && elect_one()) full().arrive_expecting(pieces * announced);
#pragma unroll 1
      do {
        if (elect_one()) copy(to, channel, walk.row, walk.column + right * walk.column_step);
        to += piece_bytes;
        channel += s_.piece_channels;
        const bool ends_tap = channel == end_channel;
        const bool ends_row = ends_tap && right + 1 == slice.columns.count;
        channel = ends_tap ? walk.channel : channel;
        right = ends_row ? 0 : right + (ends_tap ? 1 : 0);
        walk.row += ends_row ? walk.row_step : 0;
      } while (--pieces > 0);
      state_.advance(s_.stages);
    } while (left > 0);
  }

  CONVOY_DEVICE void load_patches(const PixelIndex& pixels, int consumer) {
    const int patches = s_.arrangement == Arrangement::same_channels ? kMostConsumers : 1;
    for_each_tile(s_.tiles, [&](const Slice& slice, bool is_first) {
      const PixelPlace at =
          pixels.corner_for(pixels.in_phase(slice.window.first_pixel + consumer * s_.consumer_pixels));
      const int rows = patches * s_.patch_pixels() + (is_first ? s_.most_pieces * s_.tile_channels : 0);
      if (is_first) join_block();
      shared_.pipeline.wait_until_empty(state_);
      if (elect_one()) {
        if (consumer == 0) full().arrive_expecting(rows * s_.piece_bytes);
        load_box(shared_address(shared_memory()) + state_.stage * s_.pixel_stage_bytes + consumer * s_.consumer_bytes,
                 maps_.x, full(), 0, at.column, at.row, at.n);
      }
      state_.advance(s_.stages);
    });
  }

  /// `at` is the image and the place in it.
  CONVOY_DEVICE void load_planes(std::uint32_t to, Quotient at, int c) const {
    constexpr int kBoxPixels = F == Feed::direct ? kSubtilePixels : kBlockPixels;
    const bool has_lanes = F == Feed::transposed && s_.pixel_words > 0;
    const int words = has_lanes ? s_.pixel_words : 1;
    const int plane = has_lanes ? c >> (words == 1 ? 2 : 5) : c;
#pragma unroll 1
    for (int pixel = 0; pixel < s_.consumer_pixels; pixel += kBoxPixels) {
      load_box(to + pixel * kKBlockBytes, maps_.x, full(), at.remainder * words, plane, at.quotient);
      at.remainder += kBoxPixels;
      if (at.remainder == s_.counted_plane.value()) at = {at.quotient + 1, 0};
    }
  }

  const HopperWork& work_;
  const HopperSchedule& s_;
  const HopperMaps& maps_;
  HopperShared& shared_;
  PipelineState state_;
};

/// The warpgroup between TMA and the tensor cores, for pixels that they cannot multiply as they land. A warp takes 32
/// pixels of a k-block, one for each lane. It transposes planes in place, and writes the low parts of FP32 to one of
/// two buffers behind the stages.
template <Feed F>
class Converter {
 public:
  CONVOY_DEVICE explicit Converter(const HopperWork& work) : work_(work), s_(work.s) {}

  CONVOY_DEVICE void run(HopperShared& shared, int warp) const {
    PipelineState state;
    PipelineState two_behind{s_.stages - 2, 0};  // The k-block that last used this buffer of low parts.
    int low_buffer = 0;
    for (int index = work_.first_tile; index < s_.tiles; index += s_.blocks) {
#pragma unroll 1
      for (int k_blocks = work_.k_blocks_of(index).k_blocks; k_blocks > 0; --k_blocks) {
        shared.pipeline.wait_until_full(state);
        if constexpr (F == Feed::compensated) shared.pipeline.wait_until_empty(two_behind);
        char* const pixels = shared_memory() + state.stage * s_.pixel_stage_bytes;
        char* const lows = shared_memory() + s_.lows_start + low_buffer * s_.pixel_stage_bytes;
#pragma unroll 1
        for (int pixel = warp * kBlockPixels; pixel < s_.tile_pixels; pixel += kWarpgroupThreads) {
          convert(pixels + pixel * kKBlockBytes, lows + pixel * kKBlockBytes);
        }
        async_proxy_fence();
        __syncwarp();
        if (lane_index() == 0) shared.converted[state.stage].arrive();
        state.advance(s_.stages);
        two_behind.advance(s_.stages);
        low_buffer ^= 1;
      }
    }
  }

 private:
  static constexpr int kChunks = kKBlockBytes / kFullAlignment;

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
    // Addresses that were kept across k-blocks would cost too many registers.
    const auto pixel = static_cast<int>(pinned(lane_index()));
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
      each([&](const Words<4>& chunk, int i) { store_words(lows + swizzled_chunk(pixel, i), split_b(chunk).low); });
    }
  }

  const HopperWork& work_;
  const HopperSchedule& s_;
};

/// One thread stores each buffer that a consumer has filled, and hands it back empty, or with the addend of the tile
/// that it serves next. So the consumers never work out an address.
class Storer {
 public:
  CONVOY_DEVICE Storer(const HopperWork& work, const HopperMaps& maps, const PixelIndex& pixels, HopperShared& shared)
      : work_(work), s_(work.s), maps_(maps), pixels_(pixels), shared_(shared) {}

  CONVOY_DEVICE void run() const {
    // The first lap has nothing to store yet.
    PipelineState buffer{0, 1};
    const int lap = s_.buffers * s_.blocks;
    for (int index = work_.first_tile - lap; index < s_.tiles; index += s_.blocks, buffer.advance(s_.buffers)) {
      if (index >= work_.first_tile) {
        const OutputTile tile = s_.slices[index].window;
#pragma unroll 1
        for (int consumer = 0; consumer < s_.consumers; ++consumer) store(tile, consumer, buffer);
        commit_stores();
        wait_until_stores_have_read<0>();
      }
      if (index + lap >= s_.tiles) continue;
#pragma unroll 1
      for (int consumer = 0; consumer < s_.consumers; ++consumer) hand_back(index + lap, consumer, buffer.stage);
    }
  }

 private:
  [[nodiscard]] CONVOY_DEVICE std::uint32_t address(int consumer, int buffer) const {
    return shared_address(shared_memory()) + s_.epilogue_offset(consumer) + buffer * s_.buffer_bytes;
  }

  /// Calls copy(address, coordinates...) for each box of a buffer whose rows are pixels.
  template <class Copy>
  CONVOY_DEVICE void for_each_box(const OutputTile& window, const PixelPlace& at, std::uint32_t box, Copy copy) const {
#pragma unroll 1
    for (int c = 0; c < kSubtileChannels; c += s_.output.box_row, box += s_.consumer_pixels * 128) {
      if (s_.output.boxes == Boxes::matrix) {
        copy(box, window.first_channel + c, window.first_pixel);
      } else {
        copy(box, window.first_channel + c, at.column, at.row, at.n);
      }
    }
  }

  CONVOY_DEVICE void store(const OutputTile& tile, int consumer, PipelineState buffer) const {
    const OutputTile window = work_.consumer_tile(tile, consumer);
    const PixelPlace at = pixels_.in_phase(window.first_pixel);
    const OutputRoute& route = s_.output;
    std::uint32_t box = address(consumer, buffer.stage);
    shared_.filled[consumer][buffer.stage].wait(buffer.parity);
    if (window.first_channel >= window.end_channel) return;
    if (route.boxes == Boxes::planes) {
#pragma unroll 1
      for (int first = 0; first < s_.consumer_pixels; first += route.box_row, box += route.box_bytes) {
        const Quotient in_plane = s_.counted_plane.divide(window.first_pixel + first);
        store_box(maps_.y[0], box, in_plane.remainder * route.pixel_elements, window.first_channel >> route.lane_bits,
                  in_plane.quotient);
      }
    } else if (route.boxes == Boxes::phases) {
      const CUtensorMap& map = maps_.y[window.phase.row * pixels_.column_spread + window.phase.column];
#pragma unroll 1
      for (int c = 0; c < kSubtileChannels && window.first_pixel < pixels_.count; c += route.box_row) {
        store_pixels(map, box + (c > 0 ? s_.consumer_pixels * 128 : 0), window.first_channel + c, at.column, at.row,
                     at.n);
      }
    } else {
      for_each_box(window, at, box, [&](auto... place) { store_box(maps_.y[0], place...); });
    }
  }

  CONVOY_DEVICE void hand_back(int index, int consumer, int buffer) const {
    Mbarrier& ready = shared_.ready[consumer][buffer];
    if (s_.output.loaded_addend == kNoAddend) return ready.arrive();
    const OutputTile window = work_.consumer_tile(s_.slices[index].window, consumer);
    ready.arrive_expecting(kSubtileChannels * s_.consumer_pixels * s_.output.element_bytes);
    for_each_box(window, pixels_.in_phase(window.first_pixel), address(consumer, buffer),
                 [&](std::uint32_t box, auto... at) { load_box(box, maps_.y[kAddendMap], ready, at...); });
  }

  const HopperWork& work_;
  const HopperSchedule& s_;
  const HopperMaps& maps_;
  const PixelIndex& pixels_;
  HopperShared& shared_;
};

CONVOY_END_PER_FILE
