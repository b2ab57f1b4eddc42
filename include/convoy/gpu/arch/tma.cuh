// TMA for tensors (TMA): the maps that describe them, made on the host, and the copies themselves.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "convoy/core/problem.hpp"
#include "convoy/gpu/arch/mbarrier.cuh"
#include "convoy/gpu/runtime/driver.cuh"

namespace convoy::detail::CONVOY_GPU {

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

  [[nodiscard]] CUtensorMapDataType type() const {
    if (element_bytes == 4) return rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    return element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }

  /// In shared memory, a row of 32, 64 or 128 bytes is swizzled across its own width.
  [[nodiscard]] CUtensorMapSwizzle swizzle(cuuint32_t row_elements) const {
    const auto row_bytes = static_cast<int>(row_elements) * element_bytes;
    if (!is_swizzled) return CU_TENSOR_MAP_SWIZZLE_NONE;
    if (row_bytes == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
    return row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
  }
};

struct TensorMapEncoders {
  DriverFunction<decltype(cuTensorMapEncodeTiled)> tiled{"cuTensorMapEncodeTiled"};
  DriverFunction<decltype(cuTensorMapEncodeIm2col)> im2col{"cuTensorMapEncodeIm2col"};
};

CONVOY_LOCAL inline const TensorMapEncoders& tensor_map_encoders() {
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

/// The same for a box whose rows, of any whole number of 16 bytes, lie in shared memory one after another.
template <std::size_t Rank>
Status map_plain_boxes(CUtensorMap& map, const MappedArray<Rank>& array, const std::array<cuuint32_t, Rank>& box) {
  std::array<cuuint32_t, Rank> steps{};
  steps.fill(1);
  return tensor_map_encoders().tiled(&map, array.type(), Rank, const_cast<void*>(array.data), array.extents.data(),
                                     array.stride_bytes.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                     CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

/// The limits of map_windows().
inline bool has_mappable_windows(const Geometry& g) {
  const auto fits = [](const ConvAxis& axis, std::int64_t taps) {
    const std::int64_t reach = axis.window(taps) - 1;
    const std::int64_t upper_corner = axis.pad_after - reach;
    return axis.stride <= 8 && reach < 255 && axis.pad_before >= -127 && axis.pad_before <= 128 &&
           upper_corner >= -128 && upper_corner <= 127;
  };
  return fits(g.rows, g.r) && fits(g.columns, g.s);
}

/// For copies of what one tap sees of `pixels` consecutive outputs, across rows and images. The axes are c, w, h, n.
inline Status map_windows(CUtensorMap& map, const MappedArray<4>& x, const Geometry& g, cuuint32_t channels,
                          cuuint32_t pixels) {
  const auto i = [](std::int64_t value) { return static_cast<int>(value); };
  const std::array<int, 2> lower{i(-g.columns.pad_before), i(-g.rows.pad_before)};
  const std::array<int, 2> upper{i(g.columns.pad_after + 1 - g.columns.window(g.s)),
                                 i(g.rows.pad_after + 1 - g.rows.window(g.r))};
  const std::array<cuuint32_t, 4> steps{1, static_cast<cuuint32_t>(g.columns.stride),
                                        static_cast<cuuint32_t>(g.rows.stride), 1};
  return tensor_map_encoders().im2col(&map, x.type(), 4, const_cast<void*>(x.data), x.extents.data(),
                                      x.stride_bytes.data(), lower.data(), upper.data(), channels, pixels, steps.data(),
                                      CU_TENSOR_MAP_INTERLEAVE_NONE, x.swizzle(channels), x.fetch,
                                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

CONVOY_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

CONVOY_DEVICE void load_box(std::uint32_t to, const CUtensorMap& map, const Mbarrier& landed, int inner, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(
          to),
      "l"(&map), "r"(landed.address()), "r"(inner), "r"(outer)
      : "memory");
}

CONVOY_DEVICE void load_box(std::uint32_t to, const CUtensorMap& map, const Mbarrier& landed, int inner, int middle,
                            int outer) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::
          "r"(to),
      "l"(&map), "r"(landed.address()), "r"(inner), "r"(middle), "r"(outer)
      : "memory");
}

CONVOY_DEVICE void load_box(std::uint32_t to, const CUtensorMap& map, const Mbarrier& landed, int c, int w, int h,
                            int n) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
      "[%2];" ::"r"(to),
      "l"(&map), "r"(landed.address()), "r"(c), "r"(w), "r"(h), "r"(n)
      : "memory");
}

CONVOY_DEVICE void load_box(std::uint32_t to, const CUtensorMap& map, const Mbarrier& landed, int inner, int c, int w,
                            int h, int n) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6, %7}], "
      "[%2];" ::"r"(to),
      "l"(&map), "r"(landed.address()), "r"(inner), "r"(c), "r"(w), "r"(h), "r"(n)
      : "memory");
}

/// (w, h, n) is the corner of the first output's window, and (right, down) the tap's place in it.
CONVOY_DEVICE void load_windows(std::uint32_t to, const CUtensorMap& map, const Mbarrier& landed, int c, int w, int h,
                                int n, int right, int down) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(landed.address()), "r"(c), "r"(w), "r"(h), "r"(n), "h"(static_cast<std::uint16_t>(right)),
      "h"(static_cast<std::uint16_t>(down))
      : "memory");
}

/// Lets TMA and wgmma see this thread's writes to shared memory.
CONVOY_DEVICE void async_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

CONVOY_DEVICE void store_box(const CUtensorMap& map, std::uint32_t from, int inner, int outer) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(&map), "r"(from),
               "r"(inner), "r"(outer)
               : "memory");
}

CONVOY_DEVICE void store_box(const CUtensorMap& map, std::uint32_t from, int inner, int middle, int outer) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map), "r"(from),
               "r"(inner), "r"(middle), "r"(outer)
               : "memory");
}

CONVOY_DEVICE void store_box(const CUtensorMap& map, std::uint32_t from, int c, int w, int h, int n) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(&map),
               "r"(from), "r"(c), "r"(w), "r"(h), "r"(n)
               : "memory");
}

/// To consecutive pixels from (w, h, n) on, across rows and images, with a map_windows() of a 1 x 1 filter.
CONVOY_DEVICE void store_pixels(const CUtensorMap& map, std::uint32_t from, int c, int w, int h, int n) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(&map),
      "r"(from), "r"(c), "r"(w), "r"(h), "r"(n)
      : "memory");
}

CONVOY_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but the last `Pending` of this thread's committed stores have read their shared memory.
template <int Pending>
CONVOY_DEVICE void wait_until_stores_have_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

}  // namespace convoy::detail::CONVOY_GPU
