// The dense kernels read whole 16-byte runs of channels: NHWC activations and KRSC filters, with any aligned strides.
// Anything else is repacked first, the filter once and the input in each run. For a data gradient the filter's two
// channel axes change places.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/common/epilogue/zero_point.cuh"
#include "convoy/gpu/common/indexing/frames.cuh"
#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/common/operands/packed_operand.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// The limits that all dense kernels share. A kernel's Operands may still decline.
inline Status check_fits_slices(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  const SpatialAxis depth = spatial_axis(problem, kDepth);
  if (problem.x.empty() || problem.w.empty()) return unsupported("x or the filter is empty");
  CONVOY_TRY(check_even_rows(problem));
  // Offsets are 64-bit, but coordinates and counts of pixels are not.
  if (std::max({g.k, g.c, g.rows.padded(g.h), g.columns.padded(g.w), g.rows.stride, g.columns.stride, g.rows.dilation,
                g.columns.dilation, problem.y.shape.elements() / problem.y.shape.c() / 4,
                problem.x.shape.c() / g.groups * depth.taps * g.r * g.s, depth.conv.padded(depth.inputs),
                depth.conv.dilation, problem.x.shape.d() * problem.x.shape.h()}) > (1 << 28)) {
    return unsupported("it has over 2^30 output pixels, or an extent or the filter's size is over 2^28");
  }
  if (g.groups > 1 && problem.y.lanes > 1 && problem.y.shape.c() / g.groups % 4 != 0) {
    return unsupported("y has lanes, and its groups are not multiples of 4 channels");
  }
  const bool needs_correction = problem.x.quantization.zero_point != 0 || problem.x.type == DataType::uint8;
  if (problem.pass == Pass::backward_data) {
    if (needs_correction || problem.w.lanes > 1) return unsupported("x is uint8 or has a zero point, or w has lanes");
    if (std::max({depth.conv.stride, g.rows.stride, g.columns.stride}) > kLongestTransposedStride) {
      return unsupported("a stride is over ", kLongestTransposedStride);
    }
  } else if (needs_correction && has_frames(depth)) {
    return unsupported("x is uint8 or has a zero point, and the filter moves through frames");
  } else if (needs_correction && saturating_mul(BorderClasses(g).count(), g.k) > (1 << 24)) {
    return unsupported("x is uint8 or has a zero point, and too many outputs see its padding");
  }
  return {};
}

enum class InputReading : std::uint8_t {
  pixels,
  planes,  ///< The kernel reads NCHW or VECT_C in place.
};

/// What else a kernel needs of its operands, or can do without.
struct OperandNeeds {
  int group_bytes = kFullAlignment;  ///< With several groups, each one's channels are padded to a multiple of this.
  bool transposes_filter = false;    ///< It can read a data gradient's KRSC filter in place.
  bool signs_bytes = false;          ///< It multiplies UINT8 as INT8 with 128 less.
  bool pads_filter = false;          ///< The filter is copied into whole, aligned boxes.

  [[nodiscard]] OperandNeeds with_padded_filter() const { return {group_bytes, transposes_filter, signs_bytes, true}; }
};

/// A padded filter has rows of whole cache lines, and a number of rows that any tile divides.
inline constexpr int kPaddedRowBytes = 128;
inline constexpr int kPaddedRows = 128;

/// TMA is slow on boxes that overhang the array or straddle cache lines, and a prepared filter is copied anyway.
inline bool gains_by_padded_filter(const Request& request, int shortest_box_row = kPaddedRowBytes) {
  const AnyShape& w = request.problem.w.shape;
  const std::int64_t row_bytes = w.c() * size_of(request.problem.w.type);
  const bool overhangs = row_bytes > kPaddedRowBytes / 2
                             ? row_bytes % kPaddedRowBytes != 0 || w.k() % kPaddedRows != 0
                             : shortest_box_row < kPaddedRowBytes && row_bytes % shortest_box_row != 0;
  return request.options.filter_is_prepared && request.problem.pass == Pass::forward &&
         request.problem.conv.group_count() == 1 && overhangs;
}

/// Those of the kernels that multiply with mma or dp4a.
inline constexpr OperandNeeds kSignedBytes{kFullAlignment, false, true};

struct OperandAddresses {
  PixelRows x, w;
  ZeroPointCorrection correction;
};

template <class T>
class Operands {
 public:
  static constexpr int kVectorChannels = kFullAlignment / sizeof(T);

  Operands(const Problem& problem, const Device& device, InputReading reading, const OperandNeeds& needs = {})
      : reading_(reading),
        multiprocessors_(device.multiprocessors),
        lowered_by_(needs.signs_bytes && problem.x.type == DataType::uint8 ? 128 : 0),
        groups_(problem.conv.group_count()),
        real_channels_(problem.x.shape.c() / groups_),
        channels_(round_up(real_channels_, groups_ > 1 ? needs.group_bytes / int{sizeof(T)} : kVectorChannels)),
        has_border_sums_(lowered_by_ != 0 || problem.x.quantization.zero_point != 0),
        transposes_filter_(needs.transposes_filter && problem.pass == Pass::backward_data &&
                           (groups_ == 1 || channels_ == real_channels_) &&
                           has_aligned_pixels(frames_as_rows(problem.w))),
        pads_filter_(needs.pads_filter),
        x_(reading == InputReading::planes ? PackedOperand(problem.x)
                                           : PackedOperand(frames_as_rows(problem.x), groups_, channels_)),
        w_(filter_of(problem)),
        classes_(has_border_sums_ ? static_cast<int>(BorderClasses(geometry_of(problem)).count()) : 0),
        border_sums_(has_border_sums_ ? (classes_ + 1) * problem.w.shape.k() : 0),
        border_kernel_(border_sums_kernel<0>) {
    const auto step = [&](int axis) {
      const ConvAxis along = problem.conv.axis(axis, problem.x.shape, problem.w.shape);
      return problem.w.shape[2 + axis] == 1 && along.pad_before == 0 ? along.stride : 1;
    };
    const bool is_plain = features_of(problem).without(kPlainFeatures).is_empty();
    if (problem.pass == Pass::forward && is_plain) x_.skip_pixels(step(0), step(1));
  }

  [[nodiscard]] Status check() const {
    if (groups_ > 1 && channels_ > 2 * real_channels_) return unsupported("its groups are too narrow");
    CONVOY_TRY(x_.check());
    return w_.check();
  }

  [[nodiscard]] InputReading reading() const { return reading_; }
  [[nodiscard]] bool has_padded_filter() const { return pads_filter_; }
  [[nodiscard]] bool transposes_filter() const { return transposes_filter_; }

  /// Those that a group reads at one tap: a whole number of 16-byte runs.
  [[nodiscard]] int channels() const { return static_cast<int>(channels_); }

  // As the kernel reads them, with their frames as rows. The filter's outer axis counts its rows, unless the kernel
  // transposes it.
  [[nodiscard]] Shape2d x_shape() const { return x_.desc().shape; }

  /// The rows that pad a filter are never written, since all that they yield lies outside the output.
  [[nodiscard]] Shape2d w_shape() const {
    Shape2d shape = w_.desc().shape;
    if (pads_filter_) shape[0] = round_up(shape[0], kPaddedRows);
    return shape;
  }

  [[nodiscard]] MemoryNeeds memory() const {
    const std::size_t with_sums = w_.packed_bytes() + static_cast<std::size_t>(border_sums_) * sizeof(std::int32_t);
    const std::size_t padded = pads_filter_ ? static_cast<std::size_t>(w_shape().elements()) * sizeof(T) : 0;
    return {std::max(with_sums, padded), x_.packed_bytes()};
  }

  /// A forward filter is usually prepared ahead, but in training it changes with every step.
  [[nodiscard]] double repack_seconds(const Device& device, Pass pass = Pass::forward) const {
    return x_.repack_seconds(device) + (pass == Pass::backward_data ? w_.repack_seconds(device) : 0);
  }

  /// 0 unless the pixels of all images are evenly spaced.
  [[nodiscard]] std::int64_t x_pitch_bytes() const { return pixel_pitch(x_.desc()) * sizeof(T); }

  Status load(const Device& device) const {
    if (has_border_sums_) CONVOY_TRY(load_kernel(border_kernel_, device));
    return x_.packed_bytes() + w_.packed_bytes() > 0 ? repack_.load(device) : Status{};
  }

  Status pack_filter(const Call& call, void* packed) const {
    CONVOY_TRY(w_.copy(repack_, call.args.w, packed, {}, multiprocessors_, call.stream));
    if (!has_border_sums_) return {};
    Geometry g = geometry_of(call.problem);
    g.c = real_channels_;
    return launch_kernel(border_kernel_, grid_stride_shape(border_sums_ * kWarpSize), call.stream, g, BorderClasses(g),
                         {call.problem, call.args},
                         reinterpret_cast<std::int32_t*>(static_cast<char*>(packed) + w_.packed_bytes()));
  }

  /// x needs no head start if it has just been written, as a copy or by the kernel that a dependent launch overlaps.
  /// The filter may be asked for even that early, because L2 is where all writes meet: nothing in it goes stale.
  [[nodiscard]] HeadStart head_start(const Call& call, bool is_dependent) const {
    HeadStart start;
    const Geometry g = geometry_of(call.problem);
    const bool skips_inputs = call.problem.pass == Pass::forward && (g.r < g.rows.stride || g.s < g.columns.stride);
    if (!skips_inputs && !is_dependent && x_.packed_bytes() == 0) start.add(call.problem.x, call.args.x);
    start.add(w_.desc(), call.args.w);
    return start;
  }

  /// Queues the input's repacking, if it needs one.
  Result<OperandAddresses> prepare(const Call& call) const {
    CONVOY_TRY(
        x_.copy(repack_, call.args.x, call.args.workspace, call.problem.x.quantization, multiprocessors_, call.stream));
    const PixelRows w = w_.rows(call.args.w, call.args.w);
    return OperandAddresses{
        x_.rows(call.args.x, call.args.workspace),
        w,
        {has_border_sums_ ? reinterpret_cast<const std::int32_t*>(w.data + w_.packed_bytes()) : nullptr,
         static_cast<int>(call.problem.y.shape.c()), classes_, call.problem.x.quantization.zero_point, lowered_by_,
         BorderClasses(geometry_of(call.problem))}};
  }

 private:
  [[nodiscard]] PackedOperand filter_of(const Problem& problem) const {
    TensorDesc w = as_tensor(frames_as_rows(problem.w));
    if (transposes_filter_) return PackedOperand(w);
    if (pads_filter_) return {w, 1, round_up(channels_, kPaddedRowBytes / int{sizeof(T)}), true};
    if (problem.pass != Pass::backward_data) return {w, 1, channels_, has_border_sums_};
    std::swap(w.shape[0], w.shape[1]);
    std::swap(w.strides[0], w.strides[1]);
    return {w, groups_, channels_};
  }

  InputReading reading_;
  int multiprocessors_, lowered_by_;
  std::int64_t groups_, real_channels_, channels_;
  bool has_border_sums_, transposes_filter_, pads_filter_;
  PackedOperand x_, w_;
  int classes_;
  std::int64_t border_sums_;
  Repack<T> repack_;
  void (*border_kernel_)(Geometry, BorderClasses, FilterAccessor, std::int32_t*);
};

/// What the dense kernels' plans share.
template <class T>
class DenseKernel : public Kernel {
 public:
  [[nodiscard]] MemoryNeeds memory() const override { return operands_.memory(); }
  Status pack_filter(const Call& call, void* packed) const final { return operands_.pack_filter(call, packed); }

 protected:
  DenseKernel(const Request& request, const Operands<T>& operands)
      : operands_(operands), is_dependent_(request.options.dependent_launch && request.device.has_dependent_launch) {}

  [[nodiscard]] bool is_dependent() const { return is_dependent_; }

  [[nodiscard]] HeadStart head_start(const Call& call) const { return operands_.head_start(call, is_dependent_); }

  Operands<T> operands_;

 private:
  bool is_dependent_;
};

CONVOY_END_PER_FILE
