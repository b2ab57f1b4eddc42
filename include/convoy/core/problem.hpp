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
  Conv2d conv;
  EpilogueDesc epilogue;               ///< Not for backward_filter.
  FilterGradientDesc filter_gradient;  ///< Only for backward_filter.

  static Problem forward(const TensorDesc& x, const FilterDesc& w, const TensorDesc& y, const Conv2d& conv = {},
                         EpilogueDesc epilogue = {}) {
    return {Pass::forward, x, w, y, conv, std::move(epilogue), {}};
  }

  static Problem backward_data(const TensorDesc& dy, const FilterDesc& w, const TensorDesc& dx, const Conv2d& conv = {},
                               EpilogueDesc epilogue = {}) {
    return {Pass::backward_data, dy, w, dx, conv, std::move(epilogue), {}};
  }

  static Problem backward_filter(const TensorDesc& x, const TensorDesc& dy, const FilterDesc& dw,
                                 const Conv2d& conv = {}, const FilterGradientDesc& gradient = {}) {
    return {Pass::backward_filter, x, dw, dy, conv, {}, gradient};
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
/// letters are those of the forward convolution.
struct Geometry {
  std::int64_t n, c, h, w;
  std::int64_t k, r, s;
  std::int64_t p, q;
  std::int64_t groups;
  ConvAxis rows, columns;
};

inline Geometry geometry_of(const Problem& problem) {
  const bool transposed = problem.pass == Pass::backward_data;
  const Shape2d& x = (transposed ? problem.y : problem.x).shape;
  const Shape2d& w = problem.w.shape;
  const Shape2d& y = (transposed ? problem.x : problem.y).shape;
  const Conv2d& conv = problem.conv;
  return {x.n(),
          x.c(),
          x.h(),
          x.w(),
          w.k(),
          w.r(),
          w.s(),
          y.h(),
          y.w(),
          conv.group_count(),
          conv.axis(0, x, w),
          conv.axis(1, x, w)};
}

/// Whether y is just the sum, converted to its type.
inline bool has_no_epilogue(const Problem& problem) {
  const EpilogueDesc& e = problem.epilogue;
  return e.alpha == 1 && e.beta == 0 && !e.scale && !e.bias && !e.residual_before && !e.residual_after &&
         e.activation == Activation::identity && problem.x.quantization.scale == 1 &&
         problem.y.quantization.scale == 1 && problem.y.quantization.zero_point == 0;
}

}  // namespace detail
}  // namespace convoy
