// A convolution as plain values, and the addresses that one run of it needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "convoy/core/conv.hpp"
#include "convoy/core/descriptor.hpp"
#include "convoy/core/element.hpp"
#include "convoy/core/epilogue.hpp"
#include "convoy/core/filter_gradient.hpp"
#include "convoy/core/prologue.hpp"

namespace convoy {

/// Which of a convolution's tensors is computed from the others.
enum class Pass : std::uint8_t {
  forward,
  backward_data,    ///< Also the transposed convolution. x is still the tensor read (dy), and y the one written (dx).
  backward_filter,  ///< x and y (dy) are read, and w (dw) is written.
};

constexpr const char* to_string(Pass pass) {
  if (pass == Pass::forward) return "forward";
  return pass == Pass::backward_data ? "backward_data" : "backward_filter";
}

struct Problem {
  Pass pass = Pass::forward;
  TensorDesc x;
  FilterDesc w;
  TensorDesc y;
  AnyConv conv;
  EpilogueDesc epilogue;               ///< Not for backward_filter.
  FilterGradientDesc filter_gradient;  ///< Only for backward_filter.
  PrologueDesc prologue;               ///< Only for forward.

  static Problem forward(const TensorDesc& x, const FilterDesc& w, const TensorDesc& y, const AnyConv& conv = {},
                         EpilogueDesc epilogue = {}, const PrologueDesc& prologue = {}) {
    return {Pass::forward, x, w, y, conv, std::move(epilogue), {}, prologue};
  }

  static Problem backward_data(const TensorDesc& dy, const FilterDesc& w, const TensorDesc& dx,
                               const AnyConv& conv = {}, EpilogueDesc epilogue = {}) {
    return {Pass::backward_data, dy, w, dx, conv, std::move(epilogue), {}, {}};
  }

  static Problem backward_filter(const TensorDesc& x, const TensorDesc& dy, const FilterDesc& dw,
                                 const AnyConv& conv = {}, const FilterGradientDesc& gradient = {}) {
    return {Pass::backward_filter, x, dw, dy, conv, {}, gradient, {}};
  }

  /// Whether there is nothing to write. An empty batch still zeroes a filter gradient.
  [[nodiscard]] bool writes_nothing() const {
    if (pass != Pass::backward_filter) return y.empty();
    return w.empty() && (!filter_gradient.bias || w.shape.k() == 0);
  }
};

/// A filter in one plan's private order, from Plan::prepare_filter. It points into the caller's buffer.
class PreparedFilter {
 public:
  [[nodiscard]] const void* data() const { return data_; }
  [[nodiscard]] bool empty() const { return plan_ == nullptr; }

 private:
  friend class Plan;

  const void* data_ = nullptr;
  std::shared_ptr<const void> plan_;  ///< Owning the plan keeps any later one from taking its address.
};

/// Set the fields by name: later releases add to them.
struct Arguments : EpiloguePointers {
  const void* x = nullptr;
  const void* w = nullptr;
  PreparedFilter prepared_filter;  ///< Takes the place of w.
  const void* filter_zero_points = nullptr;
  const void* input_scale = nullptr;  ///< These two are the prologue's.
  const void* input_shift = nullptr;
  void* y = nullptr;
  void* workspace = nullptr;  ///< Aligned to 16 bytes.
  std::size_t workspace_bytes = 0;

  // A filter gradient takes these, with x and the workspace.
  const void* dy = nullptr;
  void* dw = nullptr;
  void* dbias = nullptr;

  Arguments() = default;
  explicit Arguments(const EpiloguePointers& epilogue) : EpiloguePointers(epilogue) {}
};

namespace detail {

/// A problem's extents and geometry under their usual letters, for kernels. c and k count all groups. In every pass the
/// letters are those of the forward convolution. In 3-D it describes one frame.
struct Geometry {
  std::int64_t n, c, h, w;
  std::int64_t k, r, s;
  std::int64_t p, q;
  std::int64_t groups;
  ConvAxis rows, columns;
};

/// One spatial axis of a problem, in the forward convolution's terms. An axis that its rank lacks has one pixel.
struct SpatialAxis {
  ConvAxis conv;
  Resampling resampling;
  std::int64_t inputs = 1;  ///< Before upsampling.
  std::int64_t taps = 1;
  std::int64_t outputs = 1;  ///< Before the shuffle.

  [[nodiscard]] std::int64_t upsampled() const { return saturating_mul(inputs, resampling.upsampling); }
  [[nodiscard]] bool is_padded() const { return conv.pad_before != 0 || conv.pad_after != 0; }
  [[nodiscard]] bool repeats_pixels() const { return is_padded() && resampling.padding_mode != PaddingMode::zeros; }

  /// Whether each output reads the input at its own position, and no other.
  [[nodiscard]] bool is_pointwise() const {
    return taps == 1 && inputs == outputs && !is_padded() && resampling.is_none() && (conv.stride == 1 || inputs == 1);
  }

  /// The input at a position of the upsampled axis, which may lie in the padding. It is -1 where that is zeros.
  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t source(std::int64_t position) const {
    const std::int64_t extent = inputs * resampling.upsampling;
    if (position < 0 || position >= extent) {
      const PaddingMode mode = resampling.padding_mode;
      if (mode == PaddingMode::zeros) return -1;
      if (mode == PaddingMode::replicate || extent == 1) return position < 0 ? 0 : inputs - 1;
      const std::int64_t period = mode == PaddingMode::circular ? extent : 2 * extent - 2;
      position = (position % period + period) % period;
      if (position >= extent) position = period - position;
    }
    return resampling.upsampling == 1 ? position : position / resampling.upsampling;
  }

  /// The input that an output reads through a tap, or -1.
  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t source(std::int64_t output, std::int64_t tap) const {
    return source(output * conv.stride - conv.pad_before + tap * conv.dilation);
  }
};

/// `along` is kDepth, kHeight or kWidth.
inline SpatialAxis spatial_axis(const Problem& problem, int along) {
  const bool transposed = problem.pass == Pass::backward_data;
  const AnyShape& x = (transposed ? problem.y : problem.x).shape;
  const AnyShape& y = (transposed ? problem.x : problem.y).shape;
  const int index = along + x.rank() - 3;
  if (index < 0) return {};
  const Resampling& resampling = problem.conv.resampling(along);
  return {problem.conv.axis(index, x, problem.w.shape), resampling, x[index + 2], problem.w.shape[index + 2],
          resampling.shuffle > 1 ? y[index + 2] / resampling.shuffle : y[index + 2]};
}

inline Geometry geometry_of(const Problem& problem) {
  const AnyShape& x = (problem.pass == Pass::backward_data ? problem.y : problem.x).shape;
  const SpatialAxis rows = spatial_axis(problem, kHeight), columns = spatial_axis(problem, kWidth);
  return {x.n(),     x.c(),        rows.inputs,  columns.inputs,  problem.w.shape.k(),
          rows.taps, columns.taps, rows.outputs, columns.outputs, problem.conv.group_count(),
          rows.conv, columns.conv};
}

/// A Conv with this movement, and the groups and the flip of `like`.
inline Conv3d conv_of(const ConvAxis& depth, const ConvAxis& rows, const ConvAxis& columns, const AnyConv& like) {
  return Conv3d{}
      .stride(depth.stride, rows.stride, columns.stride)
      .dilation(depth.dilation, rows.dilation, columns.dilation)
      .padding_before(depth.pad_before, rows.pad_before, columns.pad_before)
      .padding_after(depth.pad_after, rows.pad_after, columns.pad_after)
      .output_padding(depth.output_padding, rows.output_padding, columns.output_padding)
      .groups(like.group_count())
      .flip_filter(like.flips_filter());
}

inline Conv2d conv_of(const ConvAxis& rows, const ConvAxis& columns, const AnyConv& like) {
  return conv_in_rank(conv_of({}, rows, columns, like), 2);
}

/// Whether this is a data gradient in which neighbouring elements of y belong to different phases of the stride.
inline bool writes_phases_to_planes(const Problem& problem) {
  return problem.pass == Pass::backward_data && problem.y.strides.w() == 1 &&
         spatial_axis(problem, kWidth).conv.stride > 1;
}

/// How many values a scale or a bias has. A pixel shuffle comes after them, and leaves y with fewer channels.
inline std::int64_t summed_channels(const Problem& problem) {
  return problem.pass == Pass::forward ? problem.w.shape.k() : problem.y.shape.c();
}

/// Calls visit(desc) on y and on the residuals, which have y's extents. `AnyProblem` may be const.
template <class AnyProblem, class Visit>
void for_each_output_sized(AnyProblem& problem, Visit visit) {
  visit(problem.y);
  if (problem.epilogue.residual_before) visit(*problem.epilogue.residual_before);
  if (problem.epilogue.residual_after) visit(*problem.epilogue.residual_after);
}

/// Calls visit(desc) on every tensor but the filter.
template <class AnyProblem, class Visit>
void for_each_tensor(AnyProblem& problem, Visit visit) {
  visit(problem.x);
  for_each_output_sized(problem, visit);
}

// These two describe the elements that are multiplied: x's own, unless the prologue quantises them.
inline DataType convolved_type(const Problem& problem) {
  return problem.prologue.quantization ? DataType::e4m3 : problem.x.type;
}

inline Quantization convolved_quantization(const Problem& problem) {
  return problem.prologue.quantization.value_or(problem.x.quantization);
}

/// Whether y is just the sum, converted to its type.
inline bool has_no_epilogue(const Problem& problem) {
  const EpilogueDesc& e = problem.epilogue;
  const Quantization x = convolved_quantization(problem);
  return e.alpha == 1 && e.beta == 0 && !e.scale && !e.bias && !e.residual_before && !e.residual_after &&
         e.activation == Activation::identity && !e.amax && x.scale == 1 && x.scale_data == nullptr &&
         problem.y.quantization.is_none();
}

}  // namespace detail
}  // namespace convoy
