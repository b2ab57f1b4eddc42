// The Hopper kernel's loads: TMA is asked for each step's pieces as soon as their slot is free.
//
// A lone warp takes about 8 clocks for an instruction, and a narrow step lasts 200. So the filter and each consumer's
// pixels have a warp of their own, in a loop that is compiled for one kind of copy and counts instead of dividing.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/sm90/hopper_maps.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// Waits for the other warpgroups to set up the barriers, and for the kernel ahead.
CONVOY_DEVICE void join_block() {
  meet_at(kBarriersAreShown, static_cast<int>(blockDim.x));
  dependent_launch_wait();
}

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
      const auto slot = [&](int step) { return s_.filter_start + s_.filter_offset(step, ring_.stage); };
      for_each_piece(slice, is_first, walk, slot, bytes, 0, [&](std::uint32_t to, int c, int r, int s) {
        if (sizeof(T) == 2 && s_.transposes_filter) {
          load_box(to, maps_.w, landed(), slice.filter_row, s, r, c);
          if (s_.tile_channels > kStageChannels) {
            load_box(to + bytes / 2, maps_.w, landed(), slice.filter_row + kStageChannels, s, r, c);
          }
        } else {
          load_box(to, maps_.w, landed(), c, s, r, slice.filter_row);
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
        const auto slot = [&](int /*step*/) { return ring_.stage * s_.slot_bytes + consumer * s_.consumer_bytes; };
        const int rows = s_.tile_pixels + (is_first || !s_.keeps_filter ? s_.tile_channels : 0);
        for_each_piece(slice, is_first, walk, slot, s_.tile_pixels * s_.piece_bytes,
                       consumer == 0 ? rows * s_.piece_bytes : 0,
                       [&](std::uint32_t to, int c, int down, int right) { copy(to, place, c, down, right); });
      });
    };
    if (F != Feed::transposed && s_.form == InputForm::matrix) {
      each([](int pixel) { return pixel; },
           [&](std::uint32_t to, int pixel, int c, int, int) { load_box(to, maps_.x, landed(), c, pixel); });
    } else if (F != Feed::transposed && s_.form == InputForm::windows) {
      each([&](int pixel) { return pixels.window(pixel); },
           [&](std::uint32_t to, const PixelPlace& at, int c, int down, int right) {
             load_windows(to, maps_.x, landed(), c, at.column, at.row, at.n, right, down);
           });
    } else if (F == Feed::direct && s_.form == InputForm::patches) {
      load_patches(pixels, consumer);
    } else if constexpr (F != Feed::direct || sizeof(T) == 2) {
      each([&](int pixel) { return s_.counted_plane.divide(pixel); },
           [&](std::uint32_t to, const Quotient& at, int c, int, int) { load_planes(to, at, c); });
    }
  }

 private:
  /// An operand's coordinates at a slice's first piece, and how they move from tap to tap.
  struct Walk {
    int channel, row, row_step, column, column_step;
  };

  [[nodiscard]] CONVOY_DEVICE Mbarrier& landed() const { return shared_.landed[ring_.stage]; }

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
  CONVOY_DEVICE void for_each_piece(const Slice& slice, bool is_first, Walk walk, Slot slot, int piece_bytes,
                                    int announced, Copy copy) {
    const int first_piece = work_.first_step * s_.step_pieces;
    const int end_channel = walk.channel + s_.tap_pieces.value() * s_.piece_channels;
    int left = min(work_.steps_of(slice).pieces - first_piece, s_.block_steps * s_.step_pieces);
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
    int step = 0;
#pragma unroll 1
    do {
      int pieces = min(left, s_.slot_pieces);
      left -= pieces;
      std::uint32_t to = shared_address(shared_memory()) + slot(step++);
      shared_.consumed[ring_.stage].wait(ring_.parity);
      if (announced > 0 && elect_one()) landed().arrive_expecting(pieces * announced);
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
      ring_.advance(s_.slots);
    } while (left > 0);
  }

  CONVOY_DEVICE void load_patches(const PixelIndex& pixels, int consumer) {
    const int patches = s_.arrangement == Arrangement::same_channels ? kMostConsumers : 1;
    for_each_tile(s_.tiles, [&](const Slice& slice, bool is_first) {
      const PixelPlace at =
          pixels.corner_for(pixels.in_phase(slice.window.first_pixel + consumer * s_.consumer_pixels));
      const int rows = patches * s_.patch_pixels() + (is_first ? s_.most_pieces * s_.tile_channels : 0);
      if (is_first) join_block();
      shared_.consumed[ring_.stage].wait(ring_.parity);
      if (elect_one()) {
        if (consumer == 0) landed().arrive_expecting(rows * s_.piece_bytes);
        load_box(shared_address(shared_memory()) + ring_.stage * s_.slot_bytes + consumer * s_.consumer_bytes, maps_.x,
                 landed(), 0, at.column, at.row, at.n);
      }
      ring_.advance(s_.slots);
    });
  }

  /// `at` is the image and the place in it.
  CONVOY_DEVICE void load_planes(std::uint32_t to, Quotient at, int c) const {
    constexpr int kBoxPixels = F == Feed::direct ? kStagePixels : kBlockPixels;
    const bool has_lanes = F == Feed::transposed && s_.pixel_words > 0;
    const int words = has_lanes ? s_.pixel_words : 1;
    const int plane = has_lanes ? c >> (words == 1 ? 2 : 5) : c;
#pragma unroll 1
    for (int pixel = 0; pixel < s_.consumer_pixels; pixel += kBoxPixels) {
      load_box(to + pixel * kStepBytes, maps_.x, landed(), at.remainder * words, plane, at.quotient);
      at.remainder += kBoxPixels;
      if (at.remainder == s_.counted_plane.value()) at = {at.quotient + 1, 0};
    }
  }

  const HopperWork& work_;
  const HopperSchedule& s_;
  const HopperMaps& maps_;
  HopperShared& shared_;
  PipelineState ring_{0, 1};
};

}  // namespace convoy::detail::CONVOY_GPU::dense
