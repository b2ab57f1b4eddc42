// One operand as NHWC in aligned 16-byte runs: where it lies if it is so already, and otherwise how to copy it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/gpu/common/operands/repack.cuh"
#include "convoy/gpu/dense/pixel_index.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// An array whose elements are at data + n * outer + h * row + w * column + c, with strides in bytes.
struct PixelRows {
  const char* data;
  std::int64_t outer, row, column;
};

inline bool has_aligned_pixels(const ArrayDesc& a) {
  const int run = kFullAlignment / size_of(a.type);
  bool aligned = a.lanes == 1 && a.strides.c() == 1 && a.shape.c() % run == 0 && a.alignment >= kFullAlignment;
  for (const int axis : {0, 2, 3}) {
    const std::int64_t stride = a.strides[axis];
    aligned = aligned && (a.shape[axis] == 1 || (stride > 0 && stride % run == 0 && stride < kLongestMappedStride));
  }
  return aligned;
}

inline constexpr double kGatherLaunchSeconds = 0.85 * kLaunchSeconds;

/// What a copy adds to the time of the kernel that reads it.
inline double copy_seconds(const TensorDesc& from, const TensorDesc& to, const Device& device) {
  constexpr double kShareOfBandwidth = 0.9;
  constexpr double kLaunches = 1.3;      // The copy ramps up and drains before the next kernel starts.
  constexpr double kGatherShare = 0.85;  // The next kernel finds much of the copy in L2.
  const double copy = 2.0 * size_of(to.type) * static_cast<double>(to.shape.elements()) / device.bytes_per_second;
  return repack::Gather::takes(from, to) ? kGatherLaunchSeconds + kGatherShare * copy
                                         : kLaunches * kLaunchSeconds + copy / kShareOfBandwidth;
}

class PackedOperand {
 public:
  /// Read in place.
  explicit PackedOperand(const TensorDesc& array) : desc_(array) {}

  /// Each of its `groups` gets `channels` channels.
  PackedOperand(const TensorDesc& array, std::int64_t groups, std::int64_t channels, bool always_copies = false)
      : desc_(array) {
    const bool pads = array.shape.c() != groups * channels;
    if (!pads && !always_copies && has_aligned_pixels(array)) return;
    desc_ = {array.type, NHWC, {array.shape.n(), groups * channels, array.shape.h(), array.shape.w()}};
    packed_bytes_ = desc_.span_bytes();
    from_ = array;
    to_ = desc_;
    if (pads && groups > 1) give_groups_an_axis(groups, channels);
    // The copy is fast if its last axis is a contiguous one, which in a transposed filter may be the first.
    if (array.strides.n() == 1 && array.shape.n() > 1) {
      keeps_axes_ = false;
      for (TensorDesc* side : {&from_, &to_}) {
        side->shape = {side->shape.h(), side->shape.c(), side->shape.w(), side->shape.n()};
        side->strides = {side->strides.h(), side->strides.c(), side->strides.w(), side->strides.n()};
      }
    }
  }

  /// Leaves all but every so many rows and columns of the copy unwritten, as far as that saves time.
  void skip_pixels(std::int64_t row_step, std::int64_t column_step) {
    constexpr int kShortestRowBytes = 48;  // The tiled copy then moves rows one by one.
    if (packed_bytes_ == 0 || !keeps_axes_) return;
    const bool gathers = repack::Gather::can_copy(from_, to_);
    if (gathers || from_.shape.w() * from_.lanes * size_of(from_.type) >= kShortestRowBytes) skip(2, row_step);
    if (gathers) skip(3, column_step);
  }

  [[nodiscard]] bool is_possible() const { return is_possible_; }
  [[nodiscard]] const TensorDesc& desc() const { return desc_; }

  /// 0 if it is read where it lies.
  [[nodiscard]] std::size_t packed_bytes() const { return packed_bytes_; }

  [[nodiscard]] double repack_seconds(const Device& device) const {
    return packed_bytes_ == 0 ? 0 : copy_seconds(from_, to_, device);
  }

  [[nodiscard]] Conversion conversion(const void* source, void* packed, Quantization quantization) const {
    Conversion job{from_, source, to_, packed};
    job.from.quantization = job.to.quantization = quantization;
    return job;
  }

  /// A tensor map wants a valid stride even for an axis of one element.
  [[nodiscard]] PixelRows rows(const void* data) const {
    const auto bytes = [&](int axis) {
      return desc_.shape[axis] > 1 ? desc_.strides[axis] * size_of(desc_.type) : kFullAlignment;
    };
    return {static_cast<const char*>(data), bytes(0), bytes(2), bytes(3)};
  }

 private:
  void skip(int axis, std::int64_t step) {
    for (TensorDesc* side : {&from_, &to_}) {
      side->shape[axis] = ceil_div(side->shape[axis], step);
      side->strides[axis] = saturating_mul(side->strides[axis], step);
    }
  }

  /// A copy pads only the end of its channel axis. Rows and columns join to make room for one more.
  void give_groups_an_axis(std::int64_t groups, std::int64_t channels) {
    keeps_axes_ = false;
    const Shape2d shape = from_.shape;
    const Strides2d strides = from_.strides;
    is_possible_ = from_.lanes == 1 && (shape.h() == 1 || shape.w() == 1 || strides.h() == shape.w() * strides.w());
    from_.shape = {shape.n(), shape.c() / groups, groups, shape.h() * shape.w()};
    from_.strides = {strides.n(), strides.c(), from_.shape.c() * strides.c(),
                     shape.w() > 1 ? strides.w() : strides.h()};
    to_.shape = {shape.n(), channels, groups, shape.h() * shape.w()};
    to_.strides = {to_.strides.n(), 1, channels, groups * channels};
  }

  TensorDesc desc_, from_, to_;
  std::size_t packed_bytes_ = 0;
  bool is_possible_ = true, keeps_axes_ = true;
};

}  // namespace convoy::detail::CONVOY_GPU::dense
