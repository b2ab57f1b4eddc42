// The lean Hopper kernel's loads. One thread asks TMA for each step as soon as its slot is free.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/sm90/lean_schedule.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

template <class T, int N, Lean Kind>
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
      if constexpr (writes_nhwc(Kind)) load_addend(corner);
      loads_filter = !s_.keeps_filter;
      tile += s_.blocks;
    } while (Kind != Lean::split && tile < s_.tiles);
  }

 private:
  static constexpr int kStepChannels = kStepBytes / sizeof(T);
  static constexpr int kBoxPixels = Kind == Lean::planes ? kStagePixels : N;
  static constexpr int kConsumerBoxes = N / kBoxPixels;

  [[nodiscard]] CONVOY_DEVICE bool reads_planes() const {
    return may_read_planes(Kind) && s_.form == InputForm::planes;
  }

  [[nodiscard]] CONVOY_DEVICE Mbarrier& landed() const { return lean_barriers().landed[ring_.stage]; }

  /// Waits for the next slot, and returns the address of its pixels.
  CONVOY_DEVICE std::uint32_t claim(int bytes) const {
    lean_barriers().consumed[ring_.stage].wait(ring_.parity);
    landed().arrive_expecting(bytes);
    return shared_address(shared_memory()) + sizeof(LeanBarriers) + ring_.stage * s_.slot_bytes;
  }

  template <class Each>
  CONVOY_DEVICE void for_each_box(Each each) const {
#pragma unroll
    for (int box = 0; box < kConsumerBoxes; ++box) each(box);
    if (s_.shares_pixels) return;
#pragma unroll
    for (int box = kConsumerBoxes; box < kMostConsumers * kConsumerBoxes; ++box) each(box);
  }

  /// The corner of a box's first window. Planes have one long row.
  [[nodiscard]] CONVOY_DEVICE PixelPlace place_of(int pixel) const {
    if (Kind == Lean::planes || reads_planes()) {
      const auto [n, in_plane] = s_.counted_plane.divide(pixel);
      if (reads_planes()) return {n, 0, in_plane};
      pixel = n * s_.plane + in_plane;
    }
    return pixels_.window(pixel);
  }

  CONVOY_DEVICE void load_operands(TileCorner corner, bool loads_filter) {
    const bool is_matrix = Kind != Lean::planes && s_.form == InputForm::matrix;
    PixelPlace places[kMostConsumers * kConsumerBoxes] = {};
    if (!is_matrix) for_each_box([&](int box) { places[box] = place_of(corner.pixel + box * kBoxPixels); });
    Quotient in_tap{};
    Quotient tap{};  // Its row and column.
    if constexpr (Kind == Lean::split) {
      in_tap = s_.tap_steps.divide(work_.rank * s_.block_steps);
      tap = s_.row_taps.divide(in_tap.quotient);
    }
    const int bytes = s_.slot_bytes + (loads_filter ? s_.filter_bytes : 0);
    int step = 0;
#pragma unroll 1
    do {
      const std::uint32_t to = claim(bytes);
      const int c = in_tap.remainder * kStepChannels;
      const auto start = [&](int box) { return to + box * kBoxPixels * kStepBytes; };
      if (is_matrix) {
        for_each_box([&](int box) { load_box(start(box), maps_.x, landed(), c, corner.pixel + box * kBoxPixels); });
      } else if (reads_planes()) {
        for_each_box([&](int box) { load_plane(start(box), c, places[box]); });
      } else {
        for_each_box([&](int box) { load_window(start(box), c, places[box], tap); });
      }
      if (loads_filter) load_filter(s_.keeps_filter ? step : ring_.stage, corner.channel, c, tap);
      ring_.advance(s_.slots);
      if (++in_tap.remainder < s_.tap_steps.value()) continue;
      in_tap.remainder = 0;
      if (++tap.remainder < s_.row_taps.value()) continue;
      tap = {tap.quotient + 1, 0};
    } while (++step < work_.steps);
  }

  CONVOY_DEVICE void load_plane(std::uint32_t to, int c, const PixelPlace& at) const {
    if constexpr (Kind == Lean::lanes) {
      load_box(to, maps_.x, landed(), 0, at.column / kRowPixels, c / kProductBytes, at.n);
    } else {
      load_box(to, maps_.x, landed(), at.column, c, at.n);
    }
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
    for (int i = 0; i < s_.addend_steps; ++i, corner.channel += box_channels(sizeof(T))) {
      const std::uint32_t to = claim(s_.tile_pixels * box_channels(sizeof(T)) * sizeof(T));
      for_each_box([&](int box) {
        load_box(to + box * N * kStepBytes, maps_.addend, landed(), corner.channel, corner.pixel + box * N);
      });
      ring_.advance(s_.slots);
    }
  }

  const LeanSchedule& s_;
  LeanWork<splits_of(Kind, N)> work_;
  const LeanMaps& maps_;
  const PixelIndex& pixels_;
  PipelineState ring_{0, 1};
};

}  // namespace convoy::detail::CONVOY_GPU::dense
