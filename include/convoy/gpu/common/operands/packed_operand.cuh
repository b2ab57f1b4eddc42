// Most kernels read an operand as NHWC whose channels come in aligned vectors of 16 bytes. An operand that lies so is
// read in place, and any other is repacked into the workspace first.
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/gpu/common/operands/repack.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// In elements. A tensor map's strides end at 2^40 bytes.
inline constexpr std::int64_t kLongestMappedStride = std::int64_t{1} << 37;

/// An array whose elements are at data + n * outer + h * row + w * column + c, with strides in bytes.
struct PixelRows {
  const char* data;
  std::int64_t outer, row, column;
};

/// The elements from one pixel to the next, if that is the same across rows and images. Otherwise 0.
inline std::int64_t pixel_pitch(const ArrayDesc& a) {
  std::int64_t pitch = 0;
  std::int64_t pixels = 1;
  for (const int axis : {3, 2, 0}) {
    if (a.shape[axis] == 1) continue;
    if (pixels == 1) pitch = a.strides[axis];
    if (a.strides[axis] != saturating_mul(pitch, pixels)) return 0;
    pixels *= a.shape[axis];
  }
  return pixels == 1 ? round_up(a.shape.c(), kFullAlignment) : pitch;
}

/// Whether both vector loads and TMA can step along this axis.
inline bool has_aligned_stride(const ArrayDesc& a, int axis) {
  const std::int64_t stride = a.strides[axis];
  return a.shape[axis] == 1 ||
         (stride > 0 && stride < kLongestMappedStride && stride * size_of(a.type) % kFullAlignment == 0);
}

inline bool has_aligned_pixels(const ArrayDesc& a) {
  return a.lanes == 1 && a.strides.c() == 1 && a.shape.c() % (kFullAlignment / size_of(a.type)) == 0 &&
         a.alignment >= kFullAlignment && has_aligned_stride(a, 0) && has_aligned_stride(a, 2) &&
         has_aligned_stride(a, 3);
}

inline constexpr double kGatherLaunchSeconds = 0.85 * kLaunchSeconds;

class PackedOperand {
 public:
  /// An operand that is read in place, whatever its layout.
  explicit PackedOperand(const TensorDesc& array) : desc_(array) {}

  /// Each of the operand's `groups` is padded to `channels` channels.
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

  [[nodiscard]] Status check() const {
    constexpr std::int64_t kMostLaunches = 4096;
    if (launches_ > kMostLaunches) return unsupported("padding its groups would take ", launches_, " launches");
    return cuts_lanes_ ? unsupported("its groups are in VECT_C, and would have to be padded") : Status{};
  }

  /// The operand as the kernel reads it.
  [[nodiscard]] const TensorDesc& desc() const { return desc_; }

  /// The size of the copy, or 0 if the operand is read in place.
  [[nodiscard]] std::size_t packed_bytes() const { return packed_bytes_; }

  /// Whether the copy is one launch of repack::Gather.
  [[nodiscard]] bool is_gathered() const {
    return packed_bytes_ > 0 && launches_ == 1 && repack::Gather::takes(from_, to_);
  }

  /// What the copy adds to the time of the kernel that reads it.
  [[nodiscard]] double repack_seconds(const Device& device) const {
    constexpr double kShareOfBandwidth = 0.9;
    constexpr double kLaunches = 1.3;      // The copy ramps up and drains before the next kernel starts.
    constexpr double kGatherShare = 0.85;  // The next kernel finds much of the copy in L2.
    if (packed_bytes_ == 0) return 0;
    const double copy = 2.0 * size_of(to_.type) * static_cast<double>(to_.shape.elements()) / device.bytes_per_second;
    if (is_gathered()) return kGatherLaunchSeconds + kGatherShare * copy;
    return static_cast<double>(launches_) * (kLaunches * kLaunchSeconds + copy / kShareOfBandwidth);
  }

  /// The copy's first launch. Padding channels get the zero point of `quantization`.
  [[nodiscard]] Conversion conversion(const void* source, void* packed, Quantization quantization) const {
    Conversion job{from_, source, to_, packed};
    job.from.quantization = job.to.quantization = quantization;
    return job;
  }

  /// Queues the copy, if there is one.
  template <class T>
  Status copy(const Repack<T>& repack, const void* source, void* packed, Quantization quantization, int multiprocessors,
              Stream stream) const {
    for (std::int64_t row = 0; row < launches_ && packed_bytes_ > 0; ++row) {
      CONVOY_TRY(repack.launch(conversion(static_cast<const T*>(source) + row * source_row_,
                                          static_cast<T*>(packed) + row * desc_.strides.h(), quantization),
                               multiprocessors, stream));
    }
    return {};
  }

  /// What the kernel reads: the copy if there is one, and otherwise the source.
  [[nodiscard]] PixelRows rows(const void* source, const void* packed) const {
    // A tensor map wants a valid stride even for an axis of one element.
    const auto bytes = [&](int axis) {
      return desc_.shape[axis] > 1 ? desc_.strides[axis] * size_of(desc_.type) : kFullAlignment;
    };
    return {static_cast<const char*>(packed_bytes_ > 0 ? packed : source), bytes(0), bytes(2), bytes(3)};
  }

 private:
  void skip(int axis, std::int64_t step) {
    for (TensorDesc* side : {&from_, &to_}) {
      side->shape[axis] = ceil_div(side->shape[axis], step);
      side->strides[axis] = saturating_mul(side->strides[axis], step);
    }
  }

  /// A copy pads only the end of its channel axis, so the groups take the place of the rows. The rows join the columns
  /// if they can, and otherwise take a launch each.
  void give_groups_an_axis(std::int64_t groups, std::int64_t channels) {
    keeps_axes_ = false;
    cuts_lanes_ = from_.lanes > 1;
    const Shape2d shape = from_.shape;
    const Strides2d strides = from_.strides;
    if (shape.h() > 1 && shape.w() > 1 && strides.h() != saturating_mul(shape.w(), strides.w())) {
      launches_ = shape.h();
      source_row_ = strides.h();
      from_.alignment = size_of(from_.type);
    }
    const std::int64_t pixels = shape.h() / launches_ * shape.w();
    from_.shape = {shape.n(), shape.c() / groups, groups, pixels};
    from_.strides = {strides.n(), strides.c(), from_.shape.c() * strides.c(),
                     shape.w() > 1 ? strides.w() : strides.h()};
    to_.shape = {shape.n(), channels, groups, pixels};
    to_.strides = {to_.strides.n(), 1, channels, groups * channels};
  }

  TensorDesc desc_, from_, to_;
  std::size_t packed_bytes_ = 0;
  std::int64_t launches_ = 1, source_row_ = 0;
  bool cuts_lanes_ = false, keeps_axes_ = true;
};

CONVOY_END_PER_FILE
