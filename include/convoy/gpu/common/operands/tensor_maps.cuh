// The tensor maps that describe operands to TMA. They hold the data's address, so the host makes them in each run.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "convoy/gpu/arch/tma.cuh"
#include "convoy/gpu/common/indexing/frames.cuh"
#include "convoy/gpu/common/operands/packed_operand.cuh"
#include "convoy/gpu/runtime/driver.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// An array for a tensor map. Axes run from the innermost, which is contiguous, outwards.
template <std::size_t Rank>
struct MappedArray {
  const void* data;
  int element_bytes;
  bool rounds_to_tf32;
  std::array<cuuint64_t, Rank> extents;
  std::array<cuuint64_t, Rank - 1> stride_bytes;
  bool is_swizzled = true;
  CUtensorMapL2promotion fetch = CU_TENSOR_MAP_L2_PROMOTION_L2_256B;  ///< What a miss in L2 brings in.
  int shared_row_bytes = 0;  ///< If it is given, a box's shorter rows lie so far apart, and the rest is not written.

  [[nodiscard]] MappedArray in_rows_of(int bytes) const {
    MappedArray array = *this;
    array.shared_row_bytes = bytes;
    return array;
  }

  [[nodiscard]] CUtensorMapDataType type() const {
    if (element_bytes == 4) return rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    return element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }

  /// In shared memory, a row of 32, 64 or 128 bytes is swizzled across its own width.
  [[nodiscard]] CUtensorMapSwizzle swizzle(cuuint32_t row_elements) const {
    const int row_bytes = std::max(static_cast<int>(row_elements) * element_bytes, shared_row_bytes);
    if (!is_swizzled) return CU_TENSOR_MAP_SWIZZLE_NONE;
    if (row_bytes == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
    return row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
  }
};

struct TensorMapEncoders {
  DriverFunction<decltype(cuTensorMapEncodeTiled)> tiled{"cuTensorMapEncodeTiled"};
  DriverFunction<decltype(cuTensorMapEncodeIm2col)> im2col{"cuTensorMapEncodeIm2col"};
};

inline const TensorMapEncoders& tensor_map_encoders() {
  static const TensorMapEncoders encoders{};
  return encoders;
}

/// For copies of one box. What lies outside the array is read as zero and is not written.
template <std::size_t Rank>
Status map_boxes(CUtensorMap& map, const MappedArray<Rank>& array, const std::array<cuuint32_t, Rank>& box) {
  std::array<cuuint32_t, Rank> steps{};
  steps.fill(1);
  return tensor_map_encoders().tiled(&map, array.type(), Rank, const_cast<void*>(array.data), array.extents.data(),
                                     array.stride_bytes.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                     array.swizzle(box[0]), array.fetch, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

/// The limits of map_windows(). A map has 16 bits for a corner, which three axes share out more thinly than two.
inline bool has_mappable_windows(const Geometry& g, const SpatialAxis& depth = {}) {
  const std::int64_t range = has_frames(depth) ? 16 : 128;
  const auto fits = [&](const ConvAxis& axis, std::int64_t taps) {
    const std::int64_t reach = axis.window(taps) - 1;
    const std::int64_t upper_corner = axis.pad_after - reach;
    return axis.stride <= 8 && reach < 2 * range - 1 && axis.pad_before > -range && axis.pad_before <= range &&
           upper_corner >= -range && upper_corner < range;
  };
  return fits(g.rows, g.r) && fits(g.columns, g.s) && fits(depth.conv, depth.taps);
}

/// For copies of what one tap sees of `pixels` consecutive outputs, across rows, frames and images. The axes of `x` are
/// c, w, h, n, and it has its frames as rows.
inline Status map_windows(CUtensorMap& map, const MappedArray<4>& x, const Geometry& g, cuuint32_t channels,
                          cuuint32_t pixels, const SpatialAxis& depth = {}) {
  const auto i = [](std::int64_t value) { return static_cast<int>(value); };
  const auto u = [](std::int64_t value) { return static_cast<cuuint32_t>(value); };
  const std::array<int, 3> lower{i(-g.columns.pad_before), i(-g.rows.pad_before), i(-depth.conv.pad_before)};
  const std::array<int, 3> upper{i(g.columns.pad_after + 1 - g.columns.window(g.s)),
                                 i(g.rows.pad_after + 1 - g.rows.window(g.r)),
                                 i(depth.conv.pad_after + 1 - depth.conv.window(depth.taps))};
  const std::array<cuuint32_t, 5> steps{1, u(g.columns.stride), u(g.rows.stride), u(depth.conv.stride), 1};
  const auto [c, w, rows, n] = x.extents;
  const auto [column_bytes, row_bytes, image_bytes] = x.stride_bytes;
  std::array<cuuint64_t, 5> extents{c, w, rows, n};
  std::array<cuuint64_t, 4> strides{column_bytes, row_bytes, image_bytes};
  if (has_frames(depth)) {
    const cuuint64_t h = rows / u(depth.inputs);
    extents = {c, w, h, u(depth.inputs), n};
    strides = {column_bytes, row_bytes, depth.inputs > 1 ? h * row_bytes : row_bytes, image_bytes};
  }
  return tensor_map_encoders().im2col(&map, x.type(), has_frames(depth) ? 5 : 4, const_cast<void*>(x.data),
                                      extents.data(), strides.data(), lower.data(), upper.data(), channels, pixels,
                                      steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, x.swizzle(channels), x.fetch,
                                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

inline Status check_mappable_windows(const Geometry& window, const SpatialAxis& depth = {}) {
  if (has_mappable_windows(window, depth)) return {};
  return unsupported("TMA takes strides up to 8, and padding and filters up to 128 pixels, or 16 in 3-D");
}

/// A tap's place in its window.
struct TapOffset {
  int right, down, deep;
};

/// Copies with a map from map_windows(). `corner` is the first output's, from PixelIndex.
CONVOY_DEVICE void load_tap(std::uint32_t to, const CUtensorMap& map, const Mbarrier& full, int c,
                            const PixelPlace& corner, const TapOffset& tap, const FrameIndex& frames) {
  if (!frames.has_depth())
    return load_windows(to, map, full, c, corner.column, corner.row, corner.n, tap.right, tap.down);
  const auto [n, frame] = frames.corner_of(corner.n);
  load_windows(to, map, full, c, corner.column, corner.row, frame, n, tap.right, tap.down, tap.deep);
}

/// NHWC, with the axes c, w, h, n.
inline MappedArray<4> mapped_pixels(const Shape2d& shape, const PixelRows& rows, int element_bytes,
                                    bool rounds_to_tf32 = false) {
  const auto u = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  return {rows.data,
          element_bytes,
          rounds_to_tf32,
          {u(shape.c()), u(shape.w()), u(shape.h()), u(shape.n())},
          {u(rows.column), u(rows.row), u(rows.outer)}};
}

/// NHWC whose pixels are evenly spaced.
inline MappedArray<2> mapped_matrix(const Shape2d& shape, const void* data, int element_bytes, std::int64_t pitch_bytes,
                                    bool rounds_to_tf32 = false) {
  const auto u = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  return {data, element_bytes, rounds_to_tf32, {u(shape.c()), u(shape.n() * shape.h() * shape.w())}, {u(pitch_bytes)}};
}

/// The limits of map_planes().
inline bool has_mappable_planes(const TensorDesc& x) {
  return x.alignment >= kFullAlignment && x.strides.w() == x.lanes &&
         (x.shape.h() == 1 || x.strides.h() == x.shape.w() * x.lanes) && x.shape.h() * x.shape.w() < (1 << 27) &&
         has_aligned_stride(x, 0) && has_aligned_stride(x, 1);
}

/// An axis of one element has stride 0, but a map wants a valid one.
inline cuuint64_t mapped_stride(std::int64_t elements, int size) {
  return static_cast<cuuint64_t>(std::max<std::int64_t>(elements * size, kFullAlignment));
}

/// NCHW or VECT_C, with the axes pixel, c, n. With lanes, each row is the words of one group of them.
inline Status map_planes(CUtensorMap& map, const TensorDesc& t, const void* data, int box_pixels, int box_channels,
                         bool is_swizzled, bool rounds_to_tf32 = false) {
  const auto u = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const int size = size_of(t.type);
  const int elements = t.lanes > 1 ? t.lanes * size / 4 : 1;
  const Addressing at = addressing_of(t);
  const MappedArray<3> planes{
      data,
      t.lanes > 1 ? 4 : size,
      rounds_to_tf32,
      {u(t.shape.h() * t.shape.w() * elements), u(ceil_div(t.shape.c(), t.lanes)), u(t.shape.n())},
      {mapped_stride(at.channel, size), mapped_stride(at.outer, size)},
      is_swizzled};
  return map_boxes<3>(
      map, planes,
      {static_cast<cuuint32_t>(box_pixels * elements), static_cast<cuuint32_t>(box_channels / t.lanes), 1});
}

CONVOY_END_PER_FILE
