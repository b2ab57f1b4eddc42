#include "tests/dry_run/drawn_problem.hpp"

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

void draw_geometry(Dice& dice, Shape2d& x, Shape2d& w, Conv2d& conv) {
  const std::int64_t groups = dice.one_in(2) ? dice.positive(9) : 1;
  const std::int64_t inputs = dice.one_in(2) ? dice.pick({1, 1, 1, 3, 4}) : dice.positive(9);
  const std::int64_t outputs = groups > 1 && dice.one_in(2) ? inputs : dice.positive(9);
  x = {dice.one_in(64) ? 0 : dice.positive(7), saturating_mul(groups, inputs), 0, 0};
  w = {saturating_mul(groups, outputs), inputs, 0, 0};
  std::array<ConvAxis, 2> axes;
  const auto draw_axis = [&](ConvAxis& axis, std::int64_t& taps) {
    taps = dice.one_in(4) ? dice.positive(5) : dice.pick({3, 3, 1, 1, 5, 7});
    axis.stride = dice.one_in(3) ? dice.positive(2) : 1;
    axis.dilation = dice.one_in(6) ? dice.positive(4) : 1;
    axis.pad_before = dice.one_in(4) ? dice.positive(3) - 1 : axis.window(taps) / 2;
    axis.pad_after = dice.one_in(6) ? dice.positive(3) - 1 : axis.pad_before;
  };
  draw_axis(axes[0], w[2]);
  axes[1] = axes[0];
  w[3] = w[2];
  if (dice.one_in(3)) draw_axis(axes[1], w[3]);
  for (int i = 0; i < 2; ++i) {
    const ConvAxis& axis = axes[static_cast<std::size_t>(i)];
    x[i + 2] = std::max(dice.positive(9), axis.window(w[i + 2]) - axis.padded(0));
  }
  conv = Conv2d{}
             .stride(axes[0].stride, axes[1].stride)
             .dilation(axes[0].dilation, axes[1].dilation)
             .padding_before(axes[0].pad_before, axes[1].pad_before)
             .padding_after(axes[0].pad_after, axes[1].pad_after)
             .groups(groups)
             .flip_filter(dice.one_in(8));
  if (dice.one_in(16)) conv = conv.padding(dice.pick({Padding::same_upper, Padding::same_lower}));
}

/// Gives each axis its own extreme stride, dilation, padding, filter and extent. Limits that hold for each axis alone
/// say nothing of their products, so one field is extreme on both.
void draw_extreme_axes(Dice& dice, Shape2d& x, Shape2d& w, Conv2d& conv) {
  const int favourite = dice.below(6);
  const auto extreme = [&](int field, std::int64_t usual) {
    if (field != favourite && !dice.one_in(8)) return usual;
    const std::int64_t power = std::int64_t{1} << dice.pick({7, 8, 12, 15, 16, 16, 20, 24, 28, 31});
    return dice.pick({power, power - 1, power - 2, power + 2, power / 4 * 3, std::int64_t{46341}});
  };
  std::array<ConvAxis, 2> axes;
  for (int i = 0; i < 2; ++i) {
    ConvAxis& axis = axes[static_cast<std::size_t>(i)];
    w[i + 2] = extreme(0, dice.pick({1, 2, 3}));
    axis.stride = extreme(1, dice.pick({1, 2}));
    axis.dilation = extreme(2, 1);
    axis.pad_before = extreme(3, dice.below(2));
    axis.pad_after = dice.one_in(2) ? extreme(3, 0) : axis.pad_before;
    const std::int64_t more = saturating_mul(axis.stride, extreme(4, dice.pick({1, 1, 2, 9})) - 1);
    x[i + 2] = std::max(extreme(5, dice.positive(4)), saturating_add(axis.window(w[i + 2]), more) - axis.padded(0));
  }
  conv = conv.stride(axes[0].stride, axes[1].stride)
             .dilation(axes[0].dilation, axes[1].dilation)
             .padding_before(axes[0].pad_before, axes[1].pad_before)
             .padding_after(axes[0].pad_after, axes[1].pad_after);
}

/// Makes some arrays slices of larger ones, some broadcast, and some aligned only to their element.
template <class Desc>
Desc roughen(Dice& dice, Desc desc) {
  if (!dice.one_in(3)) return desc;
  Shape2d whole = desc.shape;
  const int sliced = dice.below(Shape2d::kAxes);
  whole[sliced] = saturating_add(whole[sliced], dice.one_in(4) ? dice.positive(33) : dice.positive(6));
  desc.strides = Desc(desc.type, desc.layout, whole).strides;
  if (dice.one_in(8)) desc.strides[dice.below(Shape2d::kAxes)] = 0;
  if (dice.one_in(3)) desc.alignment = std::max(size_of(desc.type), dice.pick({1, 4, 8}));
  return desc;
}

Layout draw_layout(Dice& dice) { return dice.pick({NHWC, NHWC, NHWC, NCHW, NCHW, NCHW_VECT_C4, NCHW_VECT_C32}); }

TensorDesc draw_tensor(Dice& dice, DataType type, Layout usual, const Shape2d& shape) {
  TensorDesc desc = roughen(dice, TensorDesc(type, dice.one_in(6) ? draw_layout(dice) : usual, shape));
  if (is_integer(type) && dice.one_in(2)) desc.quantization = {dice.pick({0.5F, 1e-40F, 3e38F}), dice.below(100)};
  return desc;
}

EpilogueDesc draw_epilogue(Dice& dice, const TensorDesc& y) {
  Epilogue e = Epilogue{}.beta(dice.one_in(6) ? 1 : 0);
  if (dice.one_in(2)) e = e.bias({nullptr, dice.pick({DataType::fp32, DataType::fp16}), y.shape.c()});
  if (dice.one_in(4)) e = e.scale({nullptr, DataType::fp32, y.shape.c()});
  EpilogueDesc desc = dice.pick({e, e.relu(), e.leaky_relu(0.1F), e.silu()}).desc();
  for (auto* residual : {&desc.residual_before, &desc.residual_after}) {
    if (dice.one_in(4)) *residual = draw_tensor(dice, dice.one_in(4) ? DataType::fp32 : y.type, y.layout, y.shape);
  }
  return desc;
}

/// Puts any value at all in one field.
void corrupt(Dice& dice, Problem& problem) {
  ArrayDesc& array = *dice.pick<ArrayDesc*>({&problem.x, &problem.w, &problem.y});
  const auto value = dice.pick<std::int64_t>({0, -1, INT64_MIN, INT64_MAX, dice.positive(62)});
  const int axis = dice.below(Shape2d::kAxes);
  const Conv2d& conv = problem.conv;
  switch (dice.below(4)) {
    case 0: array.shape[axis] = value; break;
    case 1: array.strides[axis] = value; break;
    case 2: array.alignment = static_cast<int>(value); break;
    default:
      problem.conv = dice.pick({conv.stride(value), conv.dilation(value), conv.padding(value), conv.groups(value),
                                conv.output_padding(value)});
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
  const Layout layout = draw_layout(dice);
  Shape2d x;
  Shape2d w;
  Conv2d conv;
  draw_geometry(dice, x, w, conv);
  if (dice.one_in(4)) draw_extreme_axes(dice, x, w, conv);
  problem.conv = conv;
  Shape2d y = problem.conv.output_shape(x, w);
  if (problem.pass == Pass::backward_data) std::swap(x, y);
  problem.x = draw_tensor(dice, type, layout, x);
  problem.y = draw_tensor(dice, is_filter_gradient ? type : result, layout, y);
  problem.w = roughen(dice, FilterDesc(is_filter_gradient ? result : type, dice.pick({KRSC, KRSC, KCRS, RSCK}), w));
  if (!is_filter_gradient) {
    if (dice.one_in(2)) problem.epilogue = draw_epilogue(dice, problem.y);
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

Result<int> check_every_algorithm(const DrawnProblem& drawn) {
  const auto& [problem, options, device] = drawn;
  if (!detail::check_problem(problem).ok()) return 0;
  const PaperGpu gpu(described_gpus()[device]);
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
