// The lean Hopper kernel's loads. One thread asks the copy engine for each step as soon as its slot is free.
#pragma once

#include <cstdint>

#include "convoy/gpu/implicit_gemm/lean_schedule.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

template <class T, int N, bool Splits>
class LeanProducer {
 public:
  CONVOY_DEVICE LeanProducer(const LeanSchedule& s, const LeanMaps& maps, const PixelIndex& pixels)
      : s_(s), work_(s), maps_(maps), pixels_(pixels) {}

  CONVOY_DEVICE void run() {
    bool loads_filter = true;
    int tile = work_.first_tile;
    do {
      const TileCorner corner = s_.corner_of(tile);
      load_operands(corner, loads_filter);
      load_addend(corner);
      loads_filter = !s_.keeps_filter;
      tile += s_.blocks;
    } while (!Splits && tile < s_.tiles);
  }

 private:
  static constexpr int kStepChannels = kStepBytes / sizeof(T);

  [[nodiscard]] CONVOY_DEVICE MemoryBarrier& landed() const { return lean_barriers().landed[ring_.slot]; }

  /// Waits for the next slot, and returns the address of its pixels.
  CONVOY_DEVICE std::uint32_t claim(int bytes) const {
    lean_barriers().consumed[ring_.slot].wait(ring_.parity);
    landed().arrive_expecting(bytes);
    return shared_address(shared_memory()) + sizeof(LeanBarriers) + ring_.slot * s_.slot_bytes;
  }

  CONVOY_DEVICE void load_operands(TileCorner corner, bool loads_filter) {
    PixelPlace windows[kMostConsumers] = {};
    if (!s_.is_matrix) {
      windows[0] = pixels_.window(corner.pixel);
      if (!s_.shares_pixels) windows[1] = pixels_.window(corner.pixel + N);
    }
    Quotient in_tap{};
    Quotient tap{};
    if constexpr (Splits) {
      in_tap = s_.tap_steps.divide(work_.rank * s_.block_steps);
      tap = s_.row_taps.divide(in_tap.quotient);
    }
    auto& [row, column] = tap;
    const int bytes = s_.slot_bytes + (loads_filter ? s_.filter_bytes : 0);
    int step = 0;
#pragma unroll 1
    do {
      const std::uint32_t to = claim(bytes);
      const int c = in_tap.remainder * kStepChannels;
      if (s_.is_matrix) {
        load_box(to, maps_.x, landed(), c, corner.pixel);
        if (!s_.shares_pixels) load_box(to + N * kStepBytes, maps_.x, landed(), c, corner.pixel + N);
      } else {
        load_window(to, c, windows[0], tap);
        if (!s_.shares_pixels) load_window(to + N * kStepBytes, c, windows[1], tap);
      }
      if (loads_filter) load_filter(s_.keeps_filter ? step : ring_.slot, corner.channel, c, tap);
      ring_.advance(s_.slots);
      if (++in_tap.remainder < s_.tap_steps.value()) continue;
      in_tap.remainder = 0;
      if (++column < s_.row_taps.value()) continue;
      column = 0;
      ++row;
    } while (++step < work_.steps);
  }

  CONVOY_DEVICE void load_window(std::uint32_t to, int c, const PixelPlace& at, Quotient tap) const {
    load_windows(to, maps_.x, landed(), c, at.column, at.row, at.n, tap.remainder * s_.columns.dilation,
                 tap.quotient * s_.rows.dilation);
  }

  CONVOY_DEVICE void load_filter(int slot, int k, int c, Quotient tap) const {
    const std::uint32_t to = shared_address(shared_memory()) + s_.filter_start + slot * s_.filter_bytes;
    const int r = s_.rows.first + tap.quotient * s_.rows.step;
    const int s = s_.columns.first + tap.remainder * s_.columns.step;
    if (sizeof(T) != 2 || !s_.transposes_filter) return load_box(to, maps_.w, landed(), c, s, r, k);
    load_box(to, maps_.w, landed(), k, s, r, c);
    if (s_.tile_channels > kStageChannels) {
      load_box(to + kStageChannels * kStepBytes, maps_.w, landed(), k + kStageChannels, s, r, c);
    }
  }

  CONVOY_DEVICE void load_addend(TileCorner corner) {
#pragma unroll 1
    for (int i = 0; i < s_.addend_steps; ++i, corner.channel += kStageChannels) {
      const std::uint32_t to = claim(s_.tile_pixels * kStageChannels * sizeof(T));
      load_box(to, maps_.addend, landed(), corner.channel, corner.pixel);
      if (!s_.shares_pixels) load_box(to + N * kStepBytes, maps_.addend, landed(), corner.channel, corner.pixel + N);
      ring_.advance(s_.slots);
    }
  }

  const LeanSchedule& s_;
  LeanWork<Splits> work_;
  const LeanMaps& maps_;
  const PixelIndex& pixels_;
  RingPosition ring_{0, 1};
};

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
