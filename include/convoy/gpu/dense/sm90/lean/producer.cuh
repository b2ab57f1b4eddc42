// The lean kernel's producer.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/common/operands/tensor_maps.cuh"
#include "convoy/gpu/dense/sm90/lean/ragged_planes.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// It fills each stage as soon as that is empty.
template <class T, int N, Lean Kind>
class LeanProducer {
 public:
  CONVOY_DEVICE LeanProducer(const LeanSchedule& s, const LeanMaps& maps) : s_(s), work_(s), maps_(maps) {}

  /// For the one thread that issues every TMA load.
  CONVOY_DEVICE void run() {
    bool loads_filter = true;
    int tile = work_.first_tile;
    do {
      const TileCorner corner = s_.corner_of(tile);
      if (may_have_depth(Kind, N) && s_.form == InputForm::windows && s_.frames.has_depth()) {
        load_operands<3>(corner, loads_filter);
      } else {
        load_operands<2>(corner, loads_filter);
      }
      if constexpr (writes_nhwc(Kind)) load_addend(corner);
      loads_filter = !s_.keeps_filter;
      tile += s_.blocks;
    } while (Kind != Lean::split && tile < s_.tiles);
    if (is_paired()) await_the_other_block();
  }

  /// For each thread of a warpgroup that copies planes under a plain 1 x 1 filter. TMA still brings the filter.
  CONVOY_DEVICE void copy_planes(const RaggedPlanes& x, int warp) {
#pragma unroll 1
    for (int tile = work_.first_tile; tile < s_.tiles; tile += s_.blocks) {
      const TileCorner corner = s_.corner_of(tile);
      const bool loads_filter = !s_.keeps_filter || tile == work_.first_tile;
#pragma unroll 1
      for (int k_block = 0; k_block < work_.k_blocks; ++k_block, state_.advance(s_.stages)) {
        const int c = k_block * kKBlockChannels;
        lean_barriers().pipeline.wait_until_empty(state_);
        x.load<sizeof(T)>(shared_memory() + sizeof(LeanBarriers) + state_.stage * s_.pixel_stage_bytes, s_.counted,
                          {c, corner.pixel}, s_.tile_pixels, warp);
        full().arrive_after_copies();
        if (warp == 0 && elect_one()) {
          full().arrive_expecting(loads_filter ? s_.filter_stage_bytes : 0);
          if (loads_filter) load_filter(s_.keeps_filter ? k_block : state_.stage, corner.channel, c, {});
        }
        __syncwarp();
      }
    }
    commit_copies();
    wait_for_copies<0>();
  }

 private:
  static constexpr int kKBlockChannels = kKBlockBytes / sizeof(T);
  static constexpr int kConsumerBoxes = Kind == Lean::planes ? N / kSubtilePixels : 1;

  [[nodiscard]] CONVOY_DEVICE int box_pixels() const {
    return has_run_time_width(Kind, N) ? s_.width : N / kConsumerBoxes;
  }
  [[nodiscard]] CONVOY_DEVICE bool is_paired() const { return may_pair(Kind, N) && s_.is_paired; }

  /// Its consumers arrive at this block's barriers, which must not vanish before then.
  CONVOY_DEVICE void await_the_other_block() {
#pragma unroll 1
    for (int i = 0; i < s_.stages; ++i, state_.advance(s_.stages)) lean_barriers().pipeline.wait_until_empty(state_);
  }

  [[nodiscard]] CONVOY_DEVICE bool reads_planes() const {
    return may_read_planes(Kind) && Kind != Lean::ragged && s_.form == InputForm::planes;
  }

  [[nodiscard]] CONVOY_DEVICE Mbarrier& full() const { return lean_barriers().pipeline.full_barriers[state_.stage]; }

  /// Waits for the next stage, and returns the address of its pixels.
  CONVOY_DEVICE std::uint32_t acquire(int bytes) const {
    lean_barriers().pipeline.acquire(state_, bytes);
    return shared_address(shared_memory()) + sizeof(LeanBarriers) + state_.stage * s_.pixel_stage_bytes;
  }

  template <class Each>
  CONVOY_DEVICE void for_each_box(Each each) const {
#pragma unroll
    for (int box = 0; box < kConsumerBoxes; ++box) each(box);
    if (s_.has_same_pixels) return;
#pragma unroll
    for (int box = kConsumerBoxes; box < kMostConsumers * kConsumerBoxes; ++box) each(box);
  }

  /// Returns the corner of a box's first window. Planes count as one long row.
  [[nodiscard]] CONVOY_DEVICE PixelPlace place_of(int pixel) const {
    if (Kind == Lean::planes || reads_planes()) {
      const auto [n, in_plane] = s_.counted.counted_plane.divide(pixel);
      if (reads_planes()) return {n, 0, in_plane};
      pixel = n * s_.counted.plane + in_plane;
    }
    return s_.pixels.window(pixel);
  }

  /// Each rank has its own loop, because a test for depth in every k-block holds up the narrow tiles.
  template <int Rank>
  CONVOY_DEVICE void load_operands(TileCorner corner, bool loads_filter) {
    const bool is_matrix = Rank == 2 && Kind != Lean::planes && s_.form == InputForm::matrix;
    const bool multicasts = Rank == 2 && is_paired();
    const int own_half = multicasts ? static_cast<int>(blockIdx.x % 2) * (s_.width / 2) : 0;
    corner.pixel += own_half;
    PixelPlace places[kMostConsumers * kConsumerBoxes] = {};
    if (!is_matrix) for_each_box([&](int box) { places[box] = place_of(corner.pixel + box * box_pixels()); });
    Quotient in_tap{};
    Quotient tap{};  // Its row and column.
    if constexpr (Kind == Lean::split) {
      in_tap = s_.tap_k_blocks.divide(work_.rank * s_.split_k_blocks);
      tap = s_.row_taps.divide(in_tap.quotient);
    }
    const int bytes = s_.pixel_stage_bytes + (loads_filter ? s_.filter_stage_bytes : 0);
    const int short_bytes = bytes - s_.tile_pixels * (kKBlockMmas - s_.last_mmas) * kMmaBytes;
    int k_block = 0;
#pragma unroll 1
    do {
      const bool is_short =
          has_short_k_blocks(Kind, N) && s_.last_mmas < kKBlockMmas && in_tap.remainder + 1 == s_.tap_k_blocks.value();
      const CUtensorMap& x = is_short ? maps_.short_x : maps_.x;
      const std::uint32_t to = acquire(is_short ? short_bytes : bytes);
      const int c = in_tap.remainder * kKBlockChannels;
      const auto start = [&](int box) { return to + box * box_pixels() * kKBlockBytes; };
      if (multicasts) {
        const std::uint32_t half = to + own_half * kKBlockBytes;
        is_matrix ? multicast_box(half, x, full(), c, corner.pixel)
                  : multicast_windows(half, x, full(), c, places[0].column, places[0].row, places[0].n,
                                      tap.remainder * s_.columns.dilation, tap.quotient * s_.rows.dilation);
      } else if (is_matrix) {
        for_each_box([&](int box) { load_box(start(box), x, full(), c, corner.pixel + box * box_pixels()); });
      } else if (Rank == 2 && reads_planes()) {
        for_each_box([&](int box) { load_plane(start(box), x, c, places[box]); });
      } else {
        for_each_box([&](int box) { load_window<Rank>(start(box), x, c, places[box], tap); });
      }
      if (loads_filter) load_filter(s_.keeps_filter ? k_block : state_.stage, corner.channel, c, tap);
      state_.advance(s_.stages);
      if (++in_tap.remainder < s_.tap_k_blocks.value()) continue;
      in_tap.remainder = 0;
      if (++tap.remainder < s_.row_taps.value()) continue;
      tap = {tap.quotient + 1, 0};
    } while (++k_block < work_.k_blocks);
  }

  CONVOY_DEVICE void load_plane(std::uint32_t to, const CUtensorMap& x, int c, const PixelPlace& at) const {
    if constexpr (Kind == Lean::lanes) {
      load_box(to, x, full(), 0, at.column / kRowPixels, c / kMmaBytes, at.n);
    } else {
      load_box(to, x, full(), at.column, c, at.n);
    }
  }

  template <int Rank>
  CONVOY_DEVICE void load_window(std::uint32_t to, const CUtensorMap& x, int c, const PixelPlace& at,
                                 Quotient tap) const {
    const int right = tap.remainder * s_.columns.dilation;
    if (Rank == 2)
      return load_windows(to, x, full(), c, at.column, at.row, at.n, right, tap.quotient * s_.rows.dilation);
    const auto [t, r] = s_.frame_taps.divide(tap.quotient);
    load_tap(to, x, full(), c, at, {right, r * s_.rows.dilation, t * s_.depth_dilation}, s_.frames);
  }

  CONVOY_DEVICE void load_filter(int stage, int k, int c, Quotient tap) const {
    const std::uint32_t to = shared_address(shared_memory()) + s_.filter_start + stage * s_.filter_stage_bytes;
    const int r = s_.rows.first + tap.quotient * s_.rows.step;
    const int s = s_.columns.first + tap.remainder * s_.columns.step;
    if (!Traits<T>::kIs16Bit || !s_.transposes_filter) return load_box(to, maps_.w, full(), c, s, r, k);
    load_box(to, maps_.w, full(), k, s, r, c);
    if (s_.tile_channels > kSubtileChannels) {
      load_box(to + kSubtileChannels * kKBlockBytes, maps_.w, full(), k + kSubtileChannels, s, r, c);
    }
  }

  CONVOY_DEVICE void load_addend(TileCorner corner) {
#pragma unroll 1
    for (int i = 0; i < s_.addend_stages; ++i, corner.channel += box_channels(sizeof(T))) {
      const std::uint32_t to = acquire(s_.tile_pixels * box_channels(sizeof(T)) * sizeof(T));
      for_each_box([&](int box) {
        const int first = box * box_pixels();
        load_box(to + first * kKBlockBytes, maps_.addend, full(), corner.channel, corner.pixel + first);
      });
      state_.advance(s_.stages);
    }
  }

  const LeanSchedule& s_;
  LeanWork<splits_of(Kind, N)> work_;
  const LeanMaps& maps_;
  PipelineState state_;
};

CONVOY_END_PER_FILE
