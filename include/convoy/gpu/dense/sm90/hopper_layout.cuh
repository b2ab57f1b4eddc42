// How the Hopper kernel reads a problem's operands and writes its output, whatever the size of its tiles.
#pragma once

#include <cstdint>

#include "convoy/gpu/dense/slices.cuh"
#include "convoy/gpu/dense/sm90/output_route.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

inline constexpr int kStepBytes = 128;  ///< Of the reduction, for each slot of the ring.
inline constexpr int kStepProducts = kStepBytes / 32;
inline constexpr int kMostPatchProducts = 52;

/// How the pixels get from TMA to the tensor cores. Any but `direct` takes one more warpgroup.
enum class Feed : std::uint8_t {
  direct,
  transposed,   ///< From planes of words or bytes.
  compensated,  ///< FP32, whose low parts are split off, and which is transposed too if it comes in planes.
};

/// Planes are read only under a plain 1 x 1 filter, and each image's pixels are then counted up to a multiple of 64.
enum class InputForm : std::uint8_t {
  windows,      ///< NHWC, gathered tap by tap.
  matrix,       ///< NHWC under a plain 1 x 1 filter.
  patches,      ///< NHWC with stride 1: a consumer's pixels are 8 wide, and all taps read one patch with their halo.
  planes,       ///< 16-bit NCHW, which the tensor cores read in place.
  word_planes,  ///< FP32 NCHW, and bytes in NCHW or VECT_C.
};

CONVOY_HOST_DEVICE constexpr bool is_planar(InputForm form) { return form >= InputForm::planes; }

/// What all the cuts of one problem have in common.
struct HopperLayout {
  InputForm form;
  bool x_is_unsigned, transposes_filter;
  int pixel_words;  ///< In a plane of words; 0 in one of bytes.
  int plane;        ///< The output pixels of one image and phase.
  Divisor counted_plane;

  // The reduction is cut into pieces, each one tap of up to 128 bytes of channels. Narrow pieces share a step.
  int piece_bytes, piece_channels, step_pieces, step_bits = 0;
  Divisor tap_pieces;
  int most_pieces, most_steps;
  int slot_pieces;  ///< A step's, but with patches a slot serves all of them.
  int patch_columns, halo_rows;
  int no_channel;  ///< Beyond both operands, so that it reads as zeros.

  OutputRoute output;
  Slices slices;
  std::uint32_t patch_offsets[kMostPatchProducts] = {};  ///< Where each product's pixels start, in sixteenths.

  /// `channels` are those that a group reads at one tap.
  HopperLayout(const Problem& problem, const Geometry& window, InputForm input, Feed feed, int channels,
               bool reads_filter_transposed)
      : form(input),
        x_is_unsigned(problem.x.type == DataType::uint8),
        transposes_filter(reads_filter_transposed),
        pixel_words(problem.x.lanes * size_of(problem.x.type) / 4),
        plane(static_cast<int>(window.p * window.q)),
        counted_plane(is_planar(form) ? round_up(plane, kStagePixels) : plane),
        patch_columns(kStripColumns - 1 + static_cast<int>(window.columns.window(window.s))),
        halo_rows(static_cast<int>(window.rows.window(window.r)) - 1),
        no_channel(round_up(channels * static_cast<int>(window.groups), kStepBytes)),
        slices(problem, geometry_of(problem), channels) {
    const Geometry g = geometry_of(problem);
    // A piece may overhang the last channel, but not into the next group.
    const int bytes = channels * size_of(problem.x.type);
    const auto is_too_wide = [&] { return window.groups > 1 ? bytes % piece_bytes != 0 : bytes <= piece_bytes / 2; };
    const bool may_narrow = feed == Feed::direct && !is_planar(form);
    for (piece_bytes = kStepBytes; may_narrow && piece_bytes > 32 && is_too_wide(); piece_bytes /= 2) ++step_bits;
    piece_channels = piece_bytes / size_of(problem.x.type);
    step_pieces = 1 << step_bits;
    tap_pieces = Divisor(ceil_div(channels, piece_channels));
    most_pieces = slices.rows.most_taps().value() * slices.columns.most_taps().value() * tap_pieces.value();
    most_steps = ceil_div(most_pieces, step_pieces);
    slot_pieces = form == InputForm::patches ? most_pieces : step_pieces;
    for (int i = 0; form == InputForm::patches && i < most_pieces * piece_bytes / 32; ++i) {
      const int tap = i * 32 / piece_bytes;
      const int row = slices.rows.unstrided.first_offset + tap / static_cast<int>(g.s) * slices.rows.offset_step;
      const int column =
          slices.columns.unstrided.first_offset + tap % static_cast<int>(g.s) * slices.columns.offset_step;
      patch_offsets[i] = ((row * patch_columns + column) * piece_bytes + i * 32 % piece_bytes) / 16;
    }
    const bool is_transposed = problem.pass == Pass::backward_data;
    output = OutputRoute(problem, {is_planar(form), form == InputForm::patches, is_transposed ? g.rows.stride : 1,
                                   is_transposed ? g.columns.stride : 1});
  }
};

}  // namespace convoy::detail::CONVOY_GPU::dense
