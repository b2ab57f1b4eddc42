// The dense kernels read whole 16-byte groups of channels: NHWC activations and KRSC filters, with any aligned strides.
// Anything else is repacked first, the filter once and the input in each run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/implicit_gemm/border_sums.cuh"
#include "convoy/gpu/implicit_gemm/pixel_index.cuh"
#include "convoy/gpu/primitives/repack.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

inline Status check_fits_family(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  if (g.groups != 1) return unsupported("it has ", g.groups, " groups");
  if (problem.x.empty()) return unsupported("x is empty");
  if (problem.w.type == DataType::uint8 || problem.w.has_zero_point()) {
    return unsupported("the filter is uint8 or has a zero point");
  }
  // Offsets are 64-bit, but coordinates and counts of pixels are not.
  if (std::max({g.k, g.rows.padded(g.h), g.columns.padded(g.w), g.rows.stride, g.columns.stride, g.rows.dilation,
                g.columns.dilation, g.n * g.p * g.q / 4, g.c * g.r * g.s}) > (1 << 28)) {
    return unsupported("it has over 2^30 output pixels, or an extent or the filter's size is over 2^28");
  }
  const bool needs_correction = problem.x.quantization.zero_point != 0 || problem.x.type == DataType::uint8;
  if (needs_correction && saturating_mul(BorderClasses(g).count(), g.k) > (1 << 24)) {
    return unsupported("x is uint8 or has a zero point, and too many outputs see its padding");
  }
  return {};
}

/// An array whose elements are at data + n * outer + h * row + w * column + c, with strides in bytes.
struct PixelRows {
  const char* data;
  std::int64_t outer, row, column;
};

enum class InputReading : std::uint8_t {
  pixels,
  signed_bytes,  ///< Pixels, with UINT8 multiplied as INT8 with 128 less.
  planes,        ///< The kernel reads NCHW as it lies.
};

struct OperandAddresses {
  PixelRows x, w;
  ZeroPointCorrection correction;
};

template <class T>
class CONVOY_LOCAL Operands {
 public:
  static constexpr int kGroupChannels = kFullAlignment / sizeof(T);

  Operands(const Problem& problem, const Device& device, InputReading reading)
      : reading_(reading),
        multiprocessors_(device.multiprocessors),
        lowered_by_(reading == InputReading::signed_bytes && problem.x.type == DataType::uint8 ? 128 : 0),
        repacks_x_(reading != InputReading::planes && !is_readable(problem.x)),
        has_border_sums_(lowered_by_ != 0 || problem.x.quantization.zero_point != 0),
        repacks_w_(has_border_sums_ || !is_readable(problem.w)),
        x_(repacks_x_ ? padded_nhwc(problem.x, kGroupChannels) : problem.x),
        w_(repacks_w_ ? padded_nhwc(as_tensor(problem.w), kGroupChannels) : as_tensor(problem.w)),
        classes_(has_border_sums_ ? static_cast<int>(BorderClasses(geometry_of(problem)).count()) : 0),
        border_sums_(has_border_sums_ ? (classes_ + 1) * w_.shape.k() : 0) {}

  [[nodiscard]] InputReading reading() const { return reading_; }

  /// A whole number of groups.
  [[nodiscard]] int channels() const { return static_cast<int>(w_.shape.c()); }

  [[nodiscard]] MemoryNeeds memory() const {
    return {repacks_w_ ? w_.span_bytes() + static_cast<std::size_t>(border_sums_) * sizeof(std::int32_t) : 0,
            repacks_x_ ? x_.span_bytes() : 0};
  }

  [[nodiscard]] double repack_seconds(const Device& device) const {
    constexpr double kShareOfBandwidth = 0.7;
    return repacks_x_ ? kLaunchSeconds +
                            2 * static_cast<double>(x_.span_bytes()) / (kShareOfBandwidth * device.bytes_per_second)
                      : 0;
  }

  /// 0 unless the pixels of all images are evenly spaced.
  [[nodiscard]] std::int64_t x_pitch_bytes() const { return pixel_pitch(x_) * sizeof(T); }

  Status load(const Device& device) const {
    if (has_border_sums_) CONVOY_TRY(load_kernel(border_sums_kernel<0>, device));
    return repacks_x_ || repacks_w_ ? Repack<T>::load(device) : Status{};
  }

  Status pack_filter(const Call& call, void* packed) const {
    CONVOY_TRY(Repack<T>::launch({as_tensor(call.problem.w), call.args.w, w_, packed}, multiprocessors_, call.stream));
    if (!has_border_sums_) return {};
    const Geometry g = geometry_of(call.problem);
    return launch_kernel(border_sums_kernel<0>, grid_stride_shape(border_sums_ * kWarpSize), call.stream, g,
                         BorderClasses(g), {call.problem, call.args},
                         reinterpret_cast<std::int32_t*>(static_cast<char*>(packed) + w_.span_bytes()));
  }

  /// Queues the input's repacking, if it needs one.
  Result<OperandAddresses> prepare(const Call& call) const {
    if (repacks_x_) {
      TensorDesc packed = x_;
      packed.quantization = call.problem.x.quantization;
      CONVOY_TRY(
          Repack<T>::launch({call.problem.x, call.args.x, packed, call.args.workspace}, multiprocessors_, call.stream));
    }
    const PixelRows w = rows_of(w_, call.args.w);
    return OperandAddresses{
        rows_of(x_, repacks_x_ ? call.args.workspace : call.args.x),
        w,
        {has_border_sums_ ? reinterpret_cast<const std::int32_t*>(w.data + w_.span_bytes()) : nullptr,
         static_cast<int>(w_.shape.k()), classes_, call.problem.x.quantization.zero_point, lowered_by_}};
  }

 private:
  static TensorDesc as_tensor(const FilterDesc& w) {
    Layout layout = w.layout == KCRS ? NCHW : NHWC;
    if (w.lanes > 1) layout = w.lanes == 4 ? NCHW_VECT_C4 : NCHW_VECT_C32;
    TensorDesc tensor(w.type, layout, w.shape, w.strides);
    tensor.alignment = w.alignment;
    return tensor;
  }

  static bool is_readable(const ArrayDesc& a) {
    bool readable =
        a.lanes == 1 && a.strides.c() == 1 && a.shape.c() % kGroupChannels == 0 && a.alignment >= kFullAlignment;
    for (const int axis : {0, 2, 3}) {
      const std::int64_t stride = a.strides[axis];
      readable = readable &&
                 (a.shape[axis] == 1 || (stride > 0 && stride % kGroupChannels == 0 && stride < kLongestMappedStride));
    }
    return readable;
  }

  /// A tensor map wants a valid stride even for an axis of one element.
  static PixelRows rows_of(const TensorDesc& a, const void* data) {
    const auto bytes = [&](int axis) {
      return a.shape[axis] > 1 ? a.strides[axis] * std::int64_t{sizeof(T)} : kFullAlignment;
    };
    return {static_cast<const char*>(data), bytes(0), bytes(2), bytes(3)};
  }

  InputReading reading_;
  int multiprocessors_, lowered_by_;
  bool repacks_x_, has_border_sums_, repacks_w_;
  TensorDesc x_, w_;  ///< As the kernel reads them.
  int classes_;
  std::int64_t border_sums_;
};

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm
