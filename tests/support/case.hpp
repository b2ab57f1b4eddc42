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
  bool statistics = false;
  bool amax = false;
};

struct PrologueCase {
  std::optional<DataType> scale, shift;
  bool is_shared = false;                        ///< All images have the same scales and shifts.
  Activation activation = Activation::identity;  ///< It has the epilogue's parameters.
  std::optional<float> quantized;                ///< The scale of its E4M3 result.
};

/// The outermost axis of a 3-D case.
struct Depth {
  std::int64_t frames = 1, taps = 1;
  std::int64_t stride = 1, dilation = 1;
  std::int64_t pad_before = 0, pad_after = 0, output_padding = 0;
};

/// In 3-D, the extents, the storage and the arrays are those of 2-D tensors with their frames one below the other.
struct Case {
  bool transposed = false;  ///< x is still the tensor read.
  Index x_extents{1, 1, 1, 1};
  Index w_extents{1, 1, 1, 1};
  Movement movement;
  int rank = 2;
  Depth depth;
  std::array<Resampling, 3> resampling{};
  PrologueCase prologue;
  Storage x, w, y;
  bool channel_zero_points = false;   ///< For the filter.
  bool scales_are_in_memory = false;  ///< Those of all FP8 tensors.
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

  /// Makes a 2-D case one frame of a 3-D one.
  void set_depth(const Depth& given);

  /// Whether it is 2-D, with nothing between x and the filter and no shuffle.
  [[nodiscard]] bool is_plain() const;

  /// The descriptor of a buffer with so many frames, in the case's rank.
  template <class Desc>
  [[nodiscard]] Desc in_rank(Desc desc, std::int64_t frames) const {
    if (rank == 2) return desc;
    const std::int64_t rows = desc.shape[2] / frames;
    const AnyShape shape = desc.shape, strides = desc.strides;
    desc.layout = with_rank(desc.layout, rank);
    desc.shape = AnyShape{shape[0], shape[1], frames, rows, shape[3]}.with_rank(rank);
    desc.strides = AnyShape{strides[0], strides[1], rows * strides[2], strides[2], strides[3]}.with_rank(rank);
    return desc;
  }

  [[nodiscard]] AnyConv conv() const;
  [[nodiscard]] Shape3d y_shape() const;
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

/// Gives a 2-D case a random depth, or now and then takes its height away.
Case in_random_rank(Case c);

/// Adds any of a prologue, upsampling, padding modes, a shuffle and statistics to a forward case.
Case with_random_fusions(Case c);

inline constexpr std::array kOperandTypes{DataType::fp32, DataType::fp16, DataType::bf16, DataType::int8};
inline constexpr std::array kLayouts{NCHW, NHWC, NCHW_VECT_C4, NCHW_VECT_C32};

/// `usual`, times the number in CONVOY_TEST_EFFORT: below 1 under a sanitizer, above it for a long run.
int scaled_count(int usual);

}  // namespace convoy::test
