// The way from a warpgroup's accumulators to the output. Usually they are finished in registers (wgmma_tile.cuh) and
// written, in the output's type, to a buffer in shared memory whose rows are pixels or channels. TMA or the threads
// then move that buffer. The host plans the route once, so that the kernel only follows it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/check_problem.hpp"
#include "convoy/gpu/common/epilogue/subtile_stores.cuh"
#include "convoy/gpu/common/operands/tensor_maps.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

enum class Route : std::uint8_t {
  subtiles,  ///< Not through a buffer: see subtile_stores.cuh.
  tma,       ///< Aligned NHWC, and aligned planes from planes.
  threads,   ///< Other NHWC, NCHW and VECT_C.
};

inline constexpr int kMostMappedPhases = 4;

/// What TMA takes the output for.
enum class Boxes : std::uint8_t { matrix, strips, phases, planes };

inline constexpr int kNoAddend = -1;

/// Where the pixels of a tile lie, if not simply one after the other.
struct PixelOrder {
  bool counts_planes;  ///< Each 64 lie in one image, and may overhang it.
  bool has_strips;
  std::int64_t row_phases, column_phases;  ///< A data gradient's strides, or else 1.
};

/// Each type on the buffered routes adds much code to every kernel, so the others leave in subtiles.
inline bool is_usual_output(DataType input, DataType output) {
  return output == DataType::fp32 || output == input || (is_integer(input) && output != DataType::bf16);
}

inline bool has_gapless_rows(const TensorDesc& y) { return y.shape.h() == 1 || y.strides.h() == y.shape.w() * y.lanes; }

struct OutputRoute {
  Route route = Route::subtiles;
  int loaded_addend = kNoAddend;  ///< The one of the kAddends that TMA brings. Any other is constant over an image.
  bool rows_are_channels = false;
  bool locates_each_row = false;  ///< Rows are pixels that are not evenly spaced.

  // On TMA's route.
  Boxes boxes = Boxes::matrix;
  int element_bytes = 0;
  int box_row = 0;                                       ///< The channels in a box's row, or with planes its pixels.
  int box_bytes = 0, lane_bits = 0, pixel_elements = 1;  ///< With planes. VECT_C is copied as words.

  // On the threads' route, each moves `moves` units for 64 pixels. They start side by side in a row of the buffer, and
  // go down its rows, or with lanes along it.
  int unit_bytes = 0;
  int across_bits = 0;  ///< Of the threads side by side in a row.
  int moves = 0, row_step = 0, byte_step = 0;
  std::int64_t output_step = 0;  ///< For one row, or one byte_step.

  OutputRoute() = default;

  OutputRoute(const Problem& problem, const PixelOrder& order) {
    const DataType output = problem.y.type;
    // The smooth activations are compiled to the precision of the operands' type.
    const bool suits_activation = problem.epilogue.bound_activation().is_piecewise_linear() ||
                                  problem.epilogue.functor || operand_type(output) == operand_type(problem.x.type);
    if (!suits_activation || !is_usual_output(problem.x.type, output)) return;
    if (output == DataType::int32 && !has_no_epilogue(problem)) return;
    plan_stores(problem.y, problem.conv.group_count(), order);
    if (!plan_addends(problem)) *this = {};
  }

 private:
  void plan_stores(const TensorDesc& y, std::int64_t groups, const PixelOrder& order) {
    const auto [counts_planes, has_strips, row_phases, column_phases] = order;
    const bool has_phases = row_phases * column_phases > 1;
    const Addressing at = addressing_of(y);
    const int size = size_of(y.type);
    const auto unit_for = [&](auto... elements) {
      return alignment_of(static_cast<std::uint64_t>(y.alignment | ((elements | ...) * size)));
    };
    const std::int64_t channels = y.shape.c() / groups;
    const bool has_whole_boxes = groups == 1 || channels % kSubtileChannels == 0;
    const bool has_dense_planes = !has_strips && has_gapless_rows(y);
    const bool has_mappable_planes =
        counts_planes && !has_phases && has_dense_planes && at.column == y.lanes &&
        unit_for(y.shape.h() * y.shape.w() * y.lanes, at.outer, at.channel) == kFullAlignment &&
        (at.outer | at.channel) < kLongestMappedStride;
    element_bytes = size;
    box_row = size == 4 ? 32 : 64;
    if (y.lanes > 1) {
      const int group_bytes = y.lanes * size;
      const int unit = unit_for(y.lanes, at.outer, at.channel, at.row, at.column);
      if (channels % y.lanes != 0 || group_bytes > 2 * unit) return;
      plan_threads(unit, group_bytes / unit);
      byte_step = 2 * unit;
      output_step = at.channel * size * (byte_step / group_bytes);
      if (size == 1 && has_mappable_planes) plan_planes(kWarpSize, at.lane_bits, y.lanes / 4);
    } else if (y.strides.c() == 1) {
      const std::int64_t pitch = has_phases || has_strips ? 0 : pixel_pitch(y);
      const int unit = unit_for(channels, at.outer, at.row, at.column);
      plan_threads(unit, static_cast<int>(std::min<std::int64_t>(channels, kSubtileChannels)) * size / unit);
      moves = ceil_div(kSubtilePixels, row_step);
      output_step = pitch * size;
      locates_each_row = pitch == 0;
      const bool has_equal_phases = row_phases * column_phases <= kMostMappedPhases && y.shape.h() % row_phases == 0 &&
                                    y.shape.w() % column_phases == 0;
      if (!has_whole_boxes || counts_planes || !has_equal_phases || !is_mappable_matrix(y)) return;
      route = Route::tma;
      if (has_strips || has_phases) boxes = has_strips ? Boxes::strips : Boxes::phases;
    } else {
      const std::int64_t run =
          has_dense_planes ? y.shape.h() * y.shape.w() : y.shape.w() | at.row | (has_strips ? kStripColumns : 0);
      const int unit = at.column == 1 && !has_phases ? unit_for(run, at.outer, at.channel) : size;
      plan_threads(unit, kSubtilePixels * size / unit);
      output_step = at.channel * size;
      rows_are_channels = true;
      if (has_mappable_planes) plan_planes(box_row, 0, 1);
    }
  }

  void plan_planes(int box_pixels, int bits_of_lanes, int elements_of_pixel) {
    route = Route::tma;
    boxes = Boxes::planes;
    box_row = box_pixels;
    box_bytes = box_pixels * kSubtileChannels * element_bytes;
    lane_bits = bits_of_lanes;
    pixel_elements = elements_of_pixel;
  }

  /// False if the route cannot add what the epilogue asks for.
  bool plan_addends(const Problem& problem) {
    constexpr int kFewestImagePixels = 16;  // A tile goes through its images one by one.
    const DataType operand = operand_type(problem.x.type);
    for (int index = 0; index < kAddends; ++index) {
      const TensorDesc* const z = addend_of(problem, index);
      if (z == nullptr) continue;
      const Addressing at = addressing_of(*z);
      if (at.row == 0 && at.column == 0 && z->shape.h() * z->shape.w() >= kFewestImagePixels) continue;
      const bool can_load = route == Route::tma && boxes <= Boxes::strips && is_mappable_matrix(*z) &&
                            operand_type(z->type) == operand && operand_type(problem.y.type) == operand;
      if (!can_load || loaded_addend != kNoAddend) return false;
      loaded_addend = index;
    }
    return true;
  }

  static bool is_mappable_matrix(const TensorDesc& t) {
    const std::int64_t pitch = pixel_pitch(t);
    return t.lanes == 1 && t.strides.c() == 1 && pitch > 0 && pitch < kLongestMappedStride &&
           (t.alignment | ((pitch | t.shape.c()) * size_of(t.type))) % kFullAlignment == 0;
  }

  void plan_threads(int unit, int across) {
    route = Route::threads;
    unit_bytes = unit;
    while ((1 << across_bits) < across) ++across_bits;
    moves = kSubtileChannels * kSubtilePixels * element_bytes / unit / kSubtileThreads;
    row_step = kSubtileThreads >> across_bits;
  }
};

CONVOY_END_PER_FILE
