// The Hopper kernel's loads: the copy engine is asked for each step's pieces as soon as their slot is free.
#pragma once

#include <cstdint>

#include "convoy/gpu/implicit_gemm/hopper_schedule.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

struct HopperMaps {
  CUtensorMap x, w, y;
};

class Producer {
 public:
  CONVOY_DEVICE Producer(const HopperWork& work, const HopperMaps& maps) : work_(work), s_(work.s), maps_(maps) {}

  /// Asking takes longer than a narrow step's products, so one thread of each of several warps takes its turn.
  CONVOY_DEVICE void run(const PixelIndex& pixels, HopperShared& shared, int turn) {
    RingPosition ring{0, 1};
    for (int tile = work_.first_tile; tile < s_.tiles; tile += s_.blocks) {
      window_ = work_.window(tile, 0);
#pragma unroll
      for (int i = 0; i < kMostConsumers; ++i)
        corners_[i] = pixels.window(window_.first_pixel + i * s_.consumer_pixels);
      for (int step = 0; step < work_.steps; ++step, ring.advance(s_.slots), --turn) {
        if (turn > 0) continue;
        turn = s_.producers;
        const int first_piece = (work_.first_step + step) * s_.step_pieces;
        const int pieces = min(s_.step_pieces, s_.pieces - first_piece);
        const std::uint32_t slot = shared_address(shared_memory()) + ring.slot * s_.slot_bytes;
        shared.consumed[ring.slot].wait(ring.parity);
        shared.landed[ring.slot].arrive_expecting(pieces * (s_.tile_channels + s_.tile_pixels) * s_.piece_bytes);
#pragma unroll 1
        for (int i = 0; i < pieces; ++i) {
          load_piece(first_piece + i, slot + i * s_.tile_channels * s_.piece_bytes,
                     slot + s_.tile_channels * kStepBytes + i * s_.tile_pixels * s_.piece_bytes,
                     shared.landed[ring.slot]);
        }
      }
    }
  }

 private:
  CONVOY_DEVICE void load_piece(int piece, std::uint32_t filter_to, std::uint32_t pixels_to,
                                const MemoryBarrier& landed) const {
    const Quotient in_tap = s_.tap_pieces.divide(piece);
    const auto [r, s] = s_.row_taps.divide(in_tap.quotient);
    const int c = in_tap.remainder * s_.piece_channels;
    load_box(filter_to, maps_.w, landed, c, s_.flips_filter ? s_.row_taps.value() - 1 - s : s,
             s_.flips_filter ? s_.filter_rows - 1 - r : r, window_.first_channel);
    if (s_.form == InputForm::planes) {
#pragma unroll 1
      for (int pixel = 0; pixel < s_.tile_pixels; pixel += kStagePixels) {
        const Quotient at = s_.counted_plane.divide(window_.first_pixel + pixel);
        load_box(pixels_to + pixel * kStepBytes, maps_.x, landed, at.remainder, c, 0, at.quotient);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kMostConsumers; ++i) {
      if (i > 0 && s_.arrangement != Arrangement::same_channels) break;
      const std::uint32_t to = pixels_to + i * s_.consumer_pixels * s_.piece_bytes;
      if (s_.form == InputForm::matrix) {
        load_box(to, maps_.x, landed, c, window_.first_pixel + i * s_.consumer_pixels);
      } else {
        load_windows(to, maps_.x, landed, c, corners_[i].column, corners_[i].row, corners_[i].n, s * s_.column_dilation,
                     r * s_.row_dilation);
      }
    }
  }

  const HopperWork& work_;
  const HopperSchedule& s_;
  const HopperMaps& maps_;
  StageWindow window_{};
  PixelPlace corners_[kMostConsumers]{};
};

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
