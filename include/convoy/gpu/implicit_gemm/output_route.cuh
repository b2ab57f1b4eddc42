// How the Hopper kernel's results leave. With a piecewise-linear epilogue they are finished in registers and written,
// in the output's type, to a buffer whose rows are pixels or channels. This file plans the way from there to the
// output.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/gpu/implicit_gemm/staged_epilogue.cuh"
#include "convoy/gpu/primitives/tma.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

enum class Route : std::uint8_t {
  staged,       ///< Not through a buffer: see staged_epilogue.cuh.
  copy_engine,  ///< Aligned NHWC, and aligned 16-bit NCHW from NCHW.
  threads,      ///< Other NHWC and NCHW, and VECT_C.
};

struct OutputRoute {
  Route route = Route::staged;
  bool rows_are_channels = false;
  bool is_only_affine = false;

  // On the threads' route, each moves `moves` units for 64 pixels. They start side by side, and step through the buffer
  // and the output.
  int unit_bytes = 0;
  int across_bits = 0;  ///< Of the threads side by side in a row.
  int moves = 0, row_step = 0, byte_step = 0;
  std::int64_t output_step = 0;

  OutputRoute() = default;

  /// With `counts_planes`, each 64 pixels of a tile lie in one image and may overhang it.
  OutputRoute(const Problem& problem, bool counts_planes)
      : is_only_affine(problem.epilogue.activation == Activation::identity) {
    const TensorDesc& y = problem.y;
    if (!is_piecewise_linear(problem) || problem.x.quantization.zero_point != 0 ||
        (y.type == DataType::int32 && !has_no_epilogue(problem))) {
      return;
    }
    const Addressing at = addressing_of(y);
    const int size = size_of(y.type);
    const auto unit_for = [&](auto... elements) {
      return alignment_of(static_cast<std::uint64_t>(y.alignment | ((elements | ...) * size)));
    };
    const std::int64_t pitch = pixel_pitch(y);
    if (y.lanes > 1) {
      const int group_bytes = y.lanes * size;
      const int unit = unit_for(y.lanes, at.outer, at.channel, at.row, at.column);
      if (y.shape.c() % y.lanes != 0 || group_bytes > 2 * unit) return;
      plan_threads(unit, group_bytes / unit, size);
      row_step = 0;
      byte_step = 2 * unit;
      output_step = at.channel * size * (byte_step / group_bytes);
    } else if (y.strides.c() == 1 && pitch > 0) {
      const int unit = unit_for(pitch, y.shape.c());
      plan_threads(unit, kStageChannels * size / unit, size);
      output_step = row_step * pitch * size;
      if (unit == kFullAlignment && !counts_planes && pitch < kLongestMappedStride) route = Route::copy_engine;
    } else if (y.strides.c() != 1 && size > 1) {
      const bool has_dense_planes = y.shape.h() == 1 || y.strides.h() == y.shape.w();
      const std::int64_t run = has_dense_planes ? y.shape.h() * y.shape.w() : y.shape.w() | at.row;
      const int unit = at.column == 1 ? unit_for(run, at.outer, at.channel) : size;
      plan_threads(unit, kStagePixels * size / unit, size);
      output_step = row_step * at.channel * size;
      rows_are_channels = true;
      if (unit == kFullAlignment && counts_planes && has_dense_planes && size == 2 &&
          (at.outer | at.channel) < kLongestMappedStride)
        route = Route::copy_engine;
    }
  }

 private:
  static bool is_piecewise_linear(const Problem& problem) {
    const EpilogueDesc& e = problem.epilogue;
    return !e.residual_before && !e.residual_after && e.beta == 0 &&
           (e.activation == Activation::identity || e.activation == Activation::clamp ||
            e.activation == Activation::leaky_relu);
  }

  void plan_threads(int unit, int across, int element_bytes) {
    route = Route::threads;
    unit_bytes = unit;
    while ((1 << across_bits) < across) ++across_bits;
    moves = kStageChannels * kStagePixels * element_bytes / unit / kStageThreads;
    row_step = kStageThreads / across;
  }
};

inline Status map_output(CUtensorMap& map, const OutputRoute& route, const TensorDesc& y, void* data, int tile_pixels) {
  const auto u = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const int size = size_of(y.type);
  const auto stride = [&](std::int64_t elements) { return u(std::max<std::int64_t>(elements * size, kFullAlignment)); };
  const std::int64_t plane = y.shape.h() * y.shape.w();
  if (route.rows_are_channels) {
    const Addressing at = addressing_of(y);
    return map_boxes<3>(
        map, {data, size, false, {u(plane), u(y.shape.c()), u(y.shape.n())}, {stride(at.channel), stride(at.outer)}},
        {kStagePixels, kStageChannels, 1});
  }
  return map_boxes<3>(
      map, {data, size, false, {u(y.shape.c()), u(y.shape.n() * plane), 1}, {stride(pixel_pitch(y)), stride(0)}},
      {size == 4 ? 32U : 64U, static_cast<cuuint32_t>(tile_pixels), 1});
}

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
