// A convolution to be tested, in the tests' own terms.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>

#include "bench/common/shape_table.hpp"
#include "convoy/core/conv.hpp"
#include "convoy/core/epilogue.hpp"
#include "convoy/core/options.hpp"
#include "tests/support/buffer.hpp"
#include "tests/support/reference.hpp"

namespace convoy::test {

enum class InPlace : std::uint8_t { no, residual_before, residual_after };

struct EpilogueCase {
  float alpha = 1;
  float beta = 0;
  std::optional<DataType> scale, bias;
  std::optional<Storage> residual_before, residual_after;
  InPlace in_place = InPlace::no;  ///< That residual is the output, whatever is set above.
  Activation activation = Activation::identity;
  float slope = 0.25F;
  float lower = -2;
  float upper = 6;
};

struct Case {
  bool transposed = false;  ///< x is still the tensor read.
  Index x_extents{1, 1, 1, 1};
  Index w_extents{1, 1, 1, 1};
  Movement movement;
  Storage x, w, y;
  bool channel_zero_points = false;  ///< For the filter.
  EpilogueCase epilogue;
  Math math = Math::standard;
  std::uint64_t seed = 1;

  Case() = default;
  Case(const Index& input, const Index& filter, std::int64_t stride = 1, std::int64_t padding = 0);
  explicit Case(const dev::Layer& layer);

  /// One type and layout for all three operands, with the filter layout that usually goes with it.
  [[nodiscard]] Case as(DataType type, Layout layout) const;

  /// The gradient of this forward case with respect to its input: the transposed case whose y has x's extents.
  [[nodiscard]] Case backward_data() const;

  /// How many products make up one output, at most.
  [[nodiscard]] double products() const;

  [[nodiscard]] Conv2d conv() const;
  [[nodiscard]] Index y_extents() const;
};

std::ostream& operator<<(std::ostream& out, const Case& c);

/// The ranges that random_case() draws from.
struct CaseLimits {
  std::int64_t batch = 3;
  std::int64_t least_inputs = 1, most_inputs = 9;  ///< Channels in a group.
  std::int64_t most_outputs = 9;                   ///< Channels in a group.
  std::int64_t groups = 3;
  std::int64_t rows = 12, columns = 12;  ///< Of the output.
  std::int64_t taps = 5, stride = 4, dilation = 3;
  bool odd_filter_types = true;  ///< UINT8 filters and filter zero points, which only general kernels take.
};

/// Draws geometry, layouts, gaps, alignments, quantisation and an epilogue. About half of the cases are packed and
/// aligned, so that they reach a kernel's vector paths.
Case random_case(std::uint64_t seed, DataType type, const CaseLimits& limits = {});

inline constexpr std::array kOperandTypes{DataType::fp32, DataType::fp16, DataType::bf16, DataType::int8};
inline constexpr std::array kLayouts{NCHW, NHWC, NCHW_VECT_C4, NCHW_VECT_C32};

/// `usual`, times the number in CONVOY_TEST_EFFORT: below 1 under a sanitizer, above it for a long run.
int scaled_count(int usual);

}  // namespace convoy::test
