// The tensor maps of one run of the Hopper kernel.
#pragma once

#include <cstdint>

#include "convoy/gpu/dense/operands.cuh"
#include "convoy/gpu/dense/sm90/hopper_schedule.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

inline constexpr int kBlockPixels = kWarpSize;  ///< Planes of words come in blocks that one warp can transpose.

inline constexpr int kAddendMap = 1;

struct HopperMaps {
  CUtensorMap x, w;
  CUtensorMap y[kMostMappedPhases];  ///< One for each phase, or else the output's and the addend's.
};

class HopperMapper {
 public:
  HopperMapper(const Problem& problem, const HopperSchedule& schedule)
      : problem_(problem), s_(schedule), size_(size_of(problem.x.type)), piece_(u32(schedule.piece_channels)) {}

  Status map_filter(CUtensorMap& map, const Shape2d& shape, const PixelRows& rows) const {
    if (s_.transposes_filter) return map_boxes<4>(map, pixels(shape, rows), {kStageChannels, 1, 1, piece_});
    return map_boxes<4>(map, pixels(shape, rows), {piece_, 1, 1, u32(s_.tile_channels)});
  }

  Status map_input(CUtensorMap& map, const Shape2d& shape, const PixelRows& rows, std::int64_t pitch_bytes) const {
    if (s_.form == InputForm::windows) {
      return map_windows(map, pixels(shape, rows), forward_form(problem_), piece_, u32(s_.consumer_pixels));
    }
    if (s_.form == InputForm::patches) {
      return map_boxes<4>(map, pixels(shape, rows),
                          {piece_, u32(s_.patch_columns), u32(s_.patch_pixels() / s_.patch_columns), 1});
    }
    if (s_.form == InputForm::matrix) {
      return map_boxes<2>(map, mapped_matrix(shape, rows.data, size_, pitch_bytes, rounds()),
                          {piece_, u32(s_.consumer_pixels)});
    }
    const bool is_words = s_.form == InputForm::word_planes;
    return map_planes(map, problem_.x, rows.data, is_words ? kBlockPixels : kStagePixels, s_.piece_channels, !is_words);
  }

  Status map_outputs(HopperMaps& maps, const Arguments& args) const {
    const EpilogueDesc& e = problem_.epilogue;
    if (s_.output.boxes == Boxes::phases) return map_phases(maps, args.y);
    CONVOY_TRY(map_output(maps.y[0], problem_.y, args.y));
    if (e.residual_before) return map_output(maps.y[kAddendMap], *e.residual_before, args.residual_before);
    if (e.residual_after) return map_output(maps.y[kAddendMap], *e.residual_after, args.residual_after);
    maps.y[kAddendMap] = maps.y[0];
    return {};
  }

 private:
  static cuuint64_t u(std::int64_t value) { return static_cast<cuuint64_t>(value); }
  static cuuint32_t u32(int value) { return static_cast<cuuint32_t>(value); }

  /// Every `row_step`-th row and `column_step`-th column of NHWC.
  static MappedArray<4> images(const TensorDesc& y, const void* data, std::int64_t row_step, std::int64_t column_step) {
    const int size = size_of(y.type);
    const Addressing at = addressing_of(y);
    return {data,
            size,
            false,
            {u(y.shape.c()), u(y.shape.w() / column_step), u(y.shape.h() / row_step), u(y.shape.n())},
            {mapped_stride(at.column * column_step, size), mapped_stride(at.row * row_step, size),
             mapped_stride(at.outer, size)}};
  }

  Status map_output(CUtensorMap& map, const TensorDesc& y, const void* data) const {
    const int row = s_.output.box_row;
    if (s_.output.boxes == Boxes::planes) return map_planes(map, y, data, row, kStageChannels, y.lanes <= 4);
    if (s_.output.boxes == Boxes::strips) {
      return map_boxes<4>(map, images(y, data, 1, 1),
                          {u32(row), kStripColumns, u32(s_.consumer_pixels / kStripColumns), 1});
    }
    const int size = size_of(y.type);
    return map_boxes<2>(map, mapped_matrix(y.shape, data, size, pixel_pitch(y) * size),
                        {u32(row), u32(s_.consumer_pixels)});
  }

  Status map_phases(HopperMaps& maps, const void* data) const {
    const TensorDesc& y = problem_.y;
    const int rows = s_.slices.rows.count().value();
    const int columns = s_.slices.columns.count().value();
    Geometry pointwise{};
    pointwise.r = pointwise.s = 1;
    for (int phase = 0; phase < rows * columns; ++phase) {
      const std::int64_t first = addressing_of(y).offset({0, 0, phase / columns, phase % columns});
      CONVOY_TRY(map_windows(maps.y[phase],
                             images(y, static_cast<const char*>(data) + first * size_of(y.type), rows, columns),
                             pointwise, u32(s_.output.box_row), u32(s_.consumer_pixels)));
    }
    return {};
  }

  [[nodiscard]] bool rounds() const { return s_.feed != Feed::compensated; }

  [[nodiscard]] MappedArray<4> pixels(const Shape2d& shape, const PixelRows& rows) const {
    return mapped_pixels(shape, rows, size_, rounds());
  }

  const Problem& problem_;
  const HopperSchedule& s_;
  int size_;
  cuuint32_t piece_;
};

}  // namespace convoy::detail::CONVOY_GPU::dense
