#include "tests/dry_run/drawn_problem.hpp"

#include <array>
#include <initializer_list>

#include "tests/dry_run/paper_gpu.hpp"
#include "tests/support/devices.hpp"

namespace convoy::test {
namespace {

using detail::saturating_add;
using detail::saturating_mul;

class Dice {
 public:
  Dice(const std::uint8_t* bytes, std::size_t size) : next_(bytes), end_(bytes + size) {}

  int below(int count) { return next_ == end_ ? 0 : *next_++ % count; }
  bool one_in(int count) { return below(count) == count - 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }

  /// Mostly up to 2^usual_bits. Limits lie at powers of two, so those and their neighbours come often.
  std::int64_t positive(int usual_bits) {
    const int bits = one_in(32) ? below(pick({18, 34, 34, 63})) : below(usual_bits + 1);
    const std::int64_t power = std::int64_t{1} << bits;
    const std::int64_t less = one_in(2) ? pick({1, -1, 2, 8, -8, -16}) : (power >> 3) * below(4);
    return less < power ? power - less : 1;
  }

 private:
  const std::uint8_t* next_;
  const std::uint8_t* end_;
};

/// A forward convolution in 3-D, whose outer axes stay trivial if its rank is lower.
struct DrawnGeometry {
  int rank;
  std::int64_t groups = 1;
  Shape3d x{1, 1, 1, 1, 1}, w{1, 1, 1, 1, 1};
  std::array<ConvAxis, 3> axes{ConvAxis{}, ConvAxis{}, ConvAxis{}};

  [[nodiscard]] int first_axis() const { return 3 - rank; }
  ConvAxis& axis(int along) { return axes[static_cast<std::size_t>(along)]; }

  [[nodiscard]] Conv3d conv() const {
    const auto& [d, h, across] = axes;
    return Conv3d{}
        .stride(d.stride, h.stride, across.stride)
        .dilation(d.dilation, h.dilation, across.dilation)
        .padding_before(d.pad_before, h.pad_before, across.pad_before)
        .padding_after(d.pad_after, h.pad_after, across.pad_after)
        .groups(groups);
  }
};

DrawnGeometry draw_geometry(Dice& dice) {
  DrawnGeometry g{dice.pick({2, 2, 2, 2, 3, 3, 3, 1})};
  g.groups = dice.one_in(2) ? dice.positive(9) : 1;
  const std::int64_t inputs = dice.one_in(2) ? dice.pick({1, 1, 1, 3, 4}) : dice.positive(9);
  const std::int64_t outputs = g.groups > 1 && dice.one_in(2) ? inputs : dice.positive(9);
  g.x = {dice.one_in(64) ? 0 : dice.positive(7), saturating_mul(g.groups, inputs), 1, 1, 1};
  g.w = {saturating_mul(g.groups, outputs), inputs, 1, 1, 1};
  ConvAxis axis;
  std::int64_t taps = 1;
  for (int along = g.first_axis(); along <= kWidth; ++along) {
    if (along == g.first_axis() || dice.one_in(3)) {
      taps = dice.one_in(4) ? dice.positive(5) : dice.pick({3, 3, 1, 1, 5, 7});
      axis.stride = dice.one_in(3) ? dice.positive(2) : 1;
      axis.dilation = dice.one_in(6) ? dice.positive(4) : 1;
      axis.pad_before = dice.one_in(4) ? dice.positive(3) - 1 : axis.window(taps) / 2;
      axis.pad_after = dice.one_in(6) ? dice.positive(3) - 1 : axis.pad_before;
    }
    g.axis(along) = axis;
    g.w[along + 2] = taps;
    g.x[along + 2] = std::max(dice.positive(along == kDepth ? 5 : 9), axis.window(taps) - axis.padded(0));
  }
  return g;
}

/// Gives each axis its own extreme stride, dilation, padding, filter and extent. Limits that hold for each axis alone
/// say nothing of their products, so one field is extreme on all. The largest values overflow any such product that a
/// planner forms before it has checked its limits.
void draw_extreme_axes(Dice& dice, DrawnGeometry& g) {
  const int favourite = dice.below(6);
  const auto extreme = [&](int field, std::int64_t usual) {
    if (field != favourite && !dice.one_in(8)) return usual;
    const std::int64_t power = std::int64_t{1} << dice.pick({7, 8, 12, 15, 16, 16, 20, 24, 28, 31, 40, 58});
    return dice.pick({power, power - 1, power - 2, power + 2, power / 4 * 3, std::int64_t{46341}});
  };
  for (int along = g.first_axis(); along <= kWidth; ++along) {
    ConvAxis& axis = g.axis(along);
    const std::int64_t taps = g.w[along + 2] = extreme(0, dice.pick({1, 2, 3}));
    axis.stride = extreme(1, dice.pick({1, 2}));
    axis.dilation = extreme(2, 1);
    axis.pad_before = extreme(3, dice.below(2));
    axis.pad_after = dice.one_in(2) ? extreme(3, 0) : axis.pad_before;
    const std::int64_t more = saturating_mul(axis.stride, extreme(4, dice.pick({1, 1, 2, 9})) - 1);
    g.x[along + 2] = std::max(extreme(5, dice.positive(4)), saturating_add(axis.window(taps), more) - axis.padded(0));
  }
}

/// Makes one of the batch, the groups, and a group's inputs or outputs so large that 32 bits cannot hold its bytes.
void draw_extreme_counts(Dice& dice, DrawnGeometry& g) {
  const std::int64_t count = (std::int64_t{1} << (20 + dice.below(14))) - dice.pick({0, 0, 1, 8, 64});
  std::int64_t outputs = g.w.k() / g.groups;
  *dice.pick({&g.x[0], &g.groups, &g.w[1], &outputs}) = count;
  g.x[1] = saturating_mul(g.groups, g.w.c());
  g.w[0] = saturating_mul(g.groups, outputs);
}

Conv3d with_resampling(Dice& dice, Conv3d conv, DrawnGeometry& g) {
  const auto factor = [&](int along) { return along < g.first_axis() ? 1 : dice.positive(2); };
  if (dice.one_in(2)) {
    const std::array factors{factor(kDepth), factor(kHeight), factor(kWidth)};
    conv = conv.upsample(factors[0], factors[1], factors[2]);
  }
  if (dice.one_in(4)) {
    const std::array factors{factor(kDepth), factor(kHeight), factor(kWidth)};
    conv = conv.pixel_shuffle(factors[0], factors[1], factors[2]);
    for (const std::int64_t by : factors) g.w[0] = saturating_mul(g.w[0], by);
  }
  return conv.padding_mode(
      dice.pick({PaddingMode::zeros, PaddingMode::reflect, PaddingMode::replicate, PaddingMode::circular}));
}

/// Makes some arrays slices of larger ones, some broadcast, and some aligned only to their element or only in their
/// first image.
template <class Desc>
Desc roughen(Dice& dice, Desc desc) {
  if (!dice.one_in(3)) return desc;
  AnyShape whole = desc.shape;
  const int sliced = dice.below(whole.axes());
  whole[sliced] = saturating_add(whole[sliced], dice.one_in(4) ? dice.positive(33) : dice.positive(6));
  desc.strides = Desc(desc.type, desc.layout, whole).strides;
  if (dice.one_in(4)) desc.strides[0] = saturating_add(desc.strides[0], dice.positive(3));
  if (dice.one_in(8)) desc.strides[dice.below(whole.axes())] = 0;
  if (dice.one_in(3)) desc.alignment = std::max(size_of(desc.type), dice.pick({1, 4, 8}));
  return desc;
}

Layout draw_layout(Dice& dice, int rank) {
  if (rank != 2) return with_rank(dice.pick({NHWC, NHWC, NCHW}), rank);
  return dice.pick({NHWC, NHWC, NHWC, NCHW, NCHW, NCHW_VECT_C4, NCHW_VECT_C32});
}

TensorDesc draw_tensor(Dice& dice, DataType type, Layout usual, const AnyShape& shape) {
  TensorDesc desc = roughen(dice, TensorDesc(type, dice.one_in(6) ? draw_layout(dice, shape.rank()) : usual, shape));
  if (is_integer(type) && dice.one_in(2)) desc.quantization = {dice.pick({0.5F, 1e-40F, 3e38F}), dice.below(100)};
  return desc;
}

EpilogueDesc draw_epilogue(Dice& dice, const Problem& problem) {
  const TensorDesc& y = problem.y;
  const std::int64_t k = detail::summed_channels(problem);
  Epilogue e = Epilogue{}.beta(dice.one_in(6) ? 1 : 0);
  if (dice.one_in(2)) e = e.bias({nullptr, dice.pick({DataType::fp32, DataType::fp16}), k});
  if (dice.one_in(4)) e = e.scale({nullptr, DataType::fp32, k});
  EpilogueDesc desc = dice.pick({e, e.relu(), e.leaky_relu(0.1F), e.silu()}).desc();
  for (auto* residual : {&desc.residual_before, &desc.residual_after}) {
    if (dice.one_in(4)) *residual = draw_tensor(dice, dice.one_in(4) ? DataType::fp32 : y.type, y.layout, y.shape);
  }
  return desc;
}

/// Adds a prologue, statistics or both, where the types take them.
void draw_norms(Dice& dice, Problem& problem) {
  const AnyShape& x = problem.x.shape;
  const AnyShape& y = problem.y.shape;
  if (!is_quantized(problem.x.type) && !dice.one_in(3)) {
    const std::int64_t count = dice.pick({x.c(), saturating_mul(x.n(), x.c())});
    problem.prologue = Prologue{}.scale({nullptr, DataType::fp32, count}).silu().desc();
  }
  if (!is_fp8(problem.y.type) && dice.one_in(2)) problem.epilogue.statistics = saturating_mul(y.n(), y.c());
}

/// Puts any value at all in one field.
void corrupt(Dice& dice, Problem& problem) {
  ArrayDesc& array = *dice.pick<ArrayDesc*>({&problem.x, &problem.w, &problem.y});
  const auto value = dice.pick<std::int64_t>({0, -1, INT64_MIN, INT64_MAX, dice.positive(62)});
  const int axis = dice.below(array.shape.axes());
  const Conv3d conv = problem.conv;
  switch (dice.below(4)) {
    case 0: array.shape[axis] = value; break;
    case 1: array.strides[axis] = value; break;
    case 2: array.alignment = static_cast<int>(value); break;
    default:
      problem.conv = detail::conv_in_rank(
          dice.pick({conv.stride(value), conv.dilation(value), conv.padding(value), conv.groups(value),
                     conv.output_padding(value), conv.upsample(value), conv.pixel_shuffle(value)}),
          problem.x.shape.rank());
  }
}

}  // namespace

std::string to_string(const DrawnProblem& drawn) {
  return detail::tuning_key({drawn.problem, described_gpus()[drawn.device], drawn.options});
}

DrawnProblem draw_problem(const std::uint8_t* bytes, std::size_t size) {
  Dice dice(bytes, size);
  DrawnProblem drawn{{}, {}, dice.one_in(2) ? dice.below(255) % described_gpus().size() : 0};
  Problem& problem = drawn.problem;
  problem.pass = dice.pick({Pass::forward, Pass::backward_data, Pass::backward_filter, Pass::forward});
  const bool is_filter_gradient = problem.pass == Pass::backward_filter;
  const DataType type =
      dice.pick({DataType::fp16, DataType::fp32,
                 is_filter_gradient ? DataType::bf16 : dice.pick({DataType::int8, DataType::int8, DataType::e4m3})});
  const DataType result = dice.one_in(4) ? DataType::fp32 : type;
  DrawnGeometry g = draw_geometry(dice);
  if (dice.one_in(4)) draw_extreme_axes(dice, g);
  if (dice.one_in(16)) draw_extreme_counts(dice, g);
  Conv3d conv = g.conv().flip_filter(dice.one_in(8));
  if (dice.one_in(16)) conv = conv.padding(dice.pick({Padding::same_upper, Padding::same_lower}));
  if (problem.pass == Pass::forward && dice.one_in(6)) conv = with_resampling(dice, conv, g);
  problem.conv = detail::conv_in_rank(conv, g.rank);
  const Layout layout = draw_layout(dice, g.rank);
  const AnyShape w = g.w.with_rank(g.rank);
  AnyShape x = g.x.with_rank(g.rank);
  AnyShape y = problem.conv.output_shape(x, w);
  if (problem.pass == Pass::backward_data) std::swap(x, y);
  problem.x = draw_tensor(dice, type, layout, x);
  problem.y = draw_tensor(dice, is_filter_gradient ? type : result, layout, y);
  const FilterLayout filter_layout = with_rank(dice.pick({KRSC, KRSC, KCRS, RSCK}), g.rank);
  problem.w = roughen(dice, FilterDesc(is_filter_gradient ? result : type, filter_layout, w));
  if (!is_filter_gradient) {
    if (dice.one_in(2)) problem.epilogue = draw_epilogue(dice, problem);
    if (problem.pass == Pass::forward && dice.one_in(4)) draw_norms(dice, problem);
    drawn.options.filter_is_prepared = dice.one_in(2);
  } else if (dice.one_in(2)) {
    problem.filter_gradient = {1, dice.one_in(2), ChannelValuesDesc{DataType::fp32, w.k()}};
  }
  drawn.options.math = dice.pick({Math::standard, Math::winograd, Math::strict, Math::tf32 | Math::fp16_accumulate});
  drawn.options.dependent_launch = dice.one_in(4);
  if (dice.one_in(4)) drawn.options.workspace_limit = static_cast<std::size_t>(dice.positive(26) - 1);
  if (dice.one_in(16)) corrupt(dice, problem);
  return drawn;
}

Result<int> check_every_algorithm(const DrawnProblem& drawn, Runs runs) {
  const auto& [problem, options, device] = drawn;
  if (!detail::check_problem(problem).ok()) return 0;
  const PaperGpu gpu(described_gpus()[device], runs);
  const Result<Plan> chosen = gpu.dry_run(problem, options);
  CONVOY_TRY(chosen.status());
  int ran = 1;
  for (const std::string& name : gpu.kernels(problem.x.type).names(problem)) {
    if (name == chosen->algorithm()) continue;
    Options forced = options;
    forced.algorithm = name;
    const Status status = gpu.dry_run(problem, forced).status();
    if (status.code() != StatusCode::unsupported) CONVOY_TRY(status);
    ran += status.ok() ? 1 : 0;
  }
  return ran;
}

}  // namespace convoy::test
