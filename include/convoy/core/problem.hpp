// A convolution as plain values, and the addresses that one run of it needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "convoy/core/conv.hpp"
#include "convoy/core/descriptor.hpp"
#include "convoy/core/epilogue.hpp"

namespace convoy {

/// Which of a convolution's tensors is computed from the others.
enum class Pass : std::uint8_t { forward };

struct Problem {
  Pass pass = Pass::forward;
  TensorDesc x;
  FilterDesc w;
  TensorDesc y;
  Conv2d conv;
  EpilogueDesc epilogue;

  static Problem forward(const TensorDesc& x, const FilterDesc& w, const TensorDesc& y, const Conv2d& conv = {},
                         EpilogueDesc epilogue = {}) {
    return {Pass::forward, x, w, y, conv, std::move(epilogue)};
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
  std::shared_ptr<const void> plan_;  ///< Owned, so that no later plan can take its address.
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

  Arguments() = default;
  explicit Arguments(const EpiloguePointers& epilogue) : EpiloguePointers(epilogue) {}
};

namespace detail {

/// A problem's extents and geometry under their usual letters, for kernels. c and k count all groups.
struct Geometry {
  std::int64_t n, c, h, w;
  std::int64_t k, r, s;
  std::int64_t p, q;
  std::int64_t groups;
  ConvAxis rows, columns;
};

inline Geometry geometry_of(const Problem& problem) {
  const Shape2d& x = problem.x.shape;
  const Shape2d& w = problem.w.shape;
  const Shape2d& y = problem.y.shape;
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
