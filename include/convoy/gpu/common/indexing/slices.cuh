// Numbers the tiles of a problem with groups or phases (phases.cuh), so that one launch of a forward kernel covers
// them.
//
// A kernel takes its geometry from forward_form() and asks for tile i's Slice. Its reduction runs over the slice's
// rows.count x columns.count taps, of which there may be none, and in each over Operands::channels() channels:
//
//     x at the pixel's window + (rows.first_offset + j * Slices::rows.offset_step, likewise for the columns),
//          from channel input_channel on, times
//     w's row filter_row + i for the window's channel i, at tap (rows.first_tap + j * Slices::rows.tap_step, likewise),
//          from channel filter_channel on.
//
// The slice's window tells the epilogue where the group ends and which phase it writes.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/indexing/pixel_index.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

struct Slice {
  OutputTile window;
  int input_channel, filter_row, filter_channel;
  AxisTaps rows, columns;
  Divisor row_taps;  ///< By columns.count, unless that is 0.
};

class Slices {
 public:
  AxisPhases rows, columns;

  /// `g` is geometry_of(problem), and `channels_read` is Operands::channels().
  Slices(const Problem& problem, const Geometry& g, int channels_read)
      : rows(problem, g.rows, g.r, g.h),
        columns(problem, g.columns, g.s, g.w),
        has_phases_(rows.is_strided() || columns.is_strided()),
        is_whole_(g.groups == 1 && !has_phases_),
        is_transposed_(problem.pass == Pass::backward_data),
        stored_channels_(static_cast<int>(round_up(problem.y.shape.c(), problem.y.lanes))),
        groups_(static_cast<int>(g.groups)),
        group_inputs_(channels_read),
        group_outputs_(static_cast<int>(problem.y.shape.c() / g.groups)) {}

  /// Sets the tile's size. `pixels` are one phase's, in all images. Returns the number of tiles.
  std::int64_t set_tile(int tile_channels, int tile_pixels, std::int64_t pixels) {
    tile_channels_ = tile_channels;
    tile_pixels_ = tile_pixels;
    // The last group also writes the spare lanes of VECT_C.
    group_tiles_ = Divisor(ceil_div(stored_channels_ - (groups_ - 1) * group_outputs_, tile_channels));
    channel_tiles_ = Divisor(std::int64_t{groups_} * group_tiles_.value());
    pixel_tiles_ = Divisor(ceil_div(pixels, tile_pixels));
    return saturating_mul(std::int64_t{channel_tiles_.value()} * pixel_tiles_.value(), phases());
  }

  [[nodiscard]] CONVOY_HOST_DEVICE bool has_phases() const { return has_phases_; }
  [[nodiscard]] int channel_tiles() const { return channel_tiles_.value(); }
  [[nodiscard]] int phases() const { return rows.count().value() * columns.count().value(); }

  /// Channels vary fastest, so that blocks which run together read the same pixels.
  CONVOY_DEVICE Slice operator[](int tile) const {
    const Quotient at = channel_tiles_.divide(tile);
    const int channel = at.remainder * tile_channels_;
    Slice slice{{channel, at.quotient * tile_pixels_, tile_pixels_, stored_channels_},
                0,
                channel,
                0,
                rows.unstrided,
                columns.unstrided,
                columns.most_taps()};
    if (is_whole_) return slice;

    const auto [group, tile_in_group] = group_tiles_.divide(at.remainder);
    slice.window.first_channel = group * group_outputs_ + tile_in_group * tile_channels_;
    if (group + 1 < groups_) slice.window.end_channel = (group + 1) * group_outputs_;
    slice.input_channel = group * group_inputs_;
    slice.filter_row = is_transposed_ ? tile_in_group * tile_channels_ : slice.window.first_channel;
    slice.filter_channel = is_transposed_ ? slice.input_channel : 0;

    const Quotient in_phase = pixel_tiles_.divide(at.quotient);
    const Quotient phase = columns.count().divide(in_phase.quotient);
    slice.window.first_pixel = in_phase.remainder * tile_pixels_;
    slice.window.phase = {rows.phase(phase.quotient), columns.phase(phase.remainder)};
    if (rows.is_strided()) slice.rows = rows.taps_of(slice.window.phase.row);
    if (columns.is_strided()) slice.columns = columns.taps_of(slice.window.phase.column);
    if (slice.columns.count == 0) slice.rows.count = 0;
    slice.row_taps = columns.divisor_for(slice.columns);
    return slice;
  }

 private:
  bool has_phases_, is_whole_, is_transposed_;
  int stored_channels_, tile_channels_ = 0, tile_pixels_ = 0;
  int groups_, group_inputs_, group_outputs_;
  Divisor channel_tiles_, group_tiles_, pixel_tiles_;
};

CONVOY_END_PER_FILE
