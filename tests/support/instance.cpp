#include "tests/support/instance.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/support/volume.hpp"

namespace convoy::test {
namespace {

Array real_values(Array stored, const Quantization& quantization) {
  for (double& value : stored.values) value = quantization.scale * (value - quantization.zero_point);
  return stored;
}

double stored_as(const Storage& storage, double real) {
  const double steps = real / storage.quantization.scale;
  if (!is_integer(storage.type)) return round_to(storage.type, steps);
  return round_to(storage.type, (std::isnan(real) ? 0 : std::nearbyint(steps)) + storage.quantization.zero_point);
}

double root_mean_square(const Array& array) {
  double sum = 0;
  for (const double value : array.values) sum += std::isfinite(value) ? value * value : 0;
  return array.values.empty() ? 0 : std::sqrt(sum / static_cast<double>(array.values.size()));
}

double activate(Activation activation, const EpilogueCase& e, double v) {
  if (std::isnan(v)) return v;
  switch (activation) {
    case Activation::clamp: return std::clamp<double>(v, e.lower, e.upper);
    case Activation::leaky_relu: return v >= 0 ? v : e.slope * v;
    case Activation::silu: return v / (1 + std::exp(-v));
    case Activation::gelu: return v * std::erfc(-v / std::sqrt(2.0)) / 2;
    case Activation::hard_swish: return v * std::clamp(v + 3, 0.0, 6.0) / 6;
    case Activation::sigmoid: return (1 + std::tanh(v / 2)) / 2;
    default: return v;
  }
}

bool is_piecewise_linear(Activation a) {
  return a == Activation::identity || a == Activation::clamp || a == Activation::leaky_relu;
}

/// For an Epilogue or a Prologue.
template <class Built>
Built activated(const Built& built, Activation activation, const EpilogueCase& e) {
  const std::array all{built,
                       built.clamp(e.lower, e.upper),
                       built.leaky_relu(e.slope),
                       built.silu(),
                       built.gelu(),
                       built.hard_swish(),
                       built.sigmoid()};
  return all.at(static_cast<std::size_t>(activation));
}

std::string text_of(const Index& at) { return to_string(Shape2d{at[0], at[1], at[2], at[3]}); }

}  // namespace

Instance::Instance(Machine& machine, const Case& c, Data data, const Given& given)
    : machine_(&machine),
      case_(c),
      data_(data),
      random_(c.seed),
      x_(machine, Buffer::Kind::tensor, c.x, c.x_extents),
      w_(machine, Buffer::Kind::filter, c.w, c.w_extents),
      y_(machine, Buffer::Kind::tensor, c.y, c.y_extents()) {
  const Array x =
      through_prologue(real_values(x_.write(given.x ? *given.x : draw(c.x, c.x_extents)), c.x.quantization));
  const Index channels{1, c.transposed ? c.y_extents()[1] : c.w_extents[0], 1, 1};
  Array w = real_values(w_.write(given.w ? *given.w : draw(c.w, c.w_extents)), c.w.quantization);
  if (c.channel_zero_points) {
    zero_points_ = make_values(c.w.type, channels, given.filter_zero_points, false);
    for_each_index(w.extents, [&](const Index& at) { w[at] -= zero_points_.real[{0, at[0], 0, 0}]; });
  }
  double typical_sum = std::sqrt(c.products()) * root_mean_square(x) * root_mean_square(w);

  // Random bytes would saturate an 8-bit output, or overflow FP16, and so hide every mistake.
  EpilogueCase& e = case_.epilogue;
  if (data == Data::random && is_integer(c.x.type) && size_of(c.y.type) < 4 && !given.x && typical_sum > 0) {
    e.alpha *= static_cast<float>(20 / typical_sum);
  }
  typical_sum *= std::fabs(e.alpha);

  scale_ = make_values(e.scale, channels, given.scale, true);
  bias_ = make_values(e.bias, channels, given.bias, false);
  if (e.beta != 0 || e.in_place != InPlace::no) old_output_ = draw(c.y, c.y_extents());
  residual_before_ = make_residual(e.residual_before, e.in_place == InPlace::residual_before);
  residual_after_ = make_residual(e.residual_after, e.in_place == InPlace::residual_after);

  if (e.statistics)
    statistics_.emplace(machine, Buffer::Kind::tensor, Storage{}, Index{c.x_extents[0], c.y_extents()[1], 1, 2});

  if (e.amax) amax_.emplace(machine, Buffer::Kind::tensor, Storage{}, Index{1, 1, 1, 1});

  const Array sums = convolve(x, w, c);
  expected_ = Array(c.y_extents());
  EXPECT_EQ(sums.values.size(), expected_.values.size());
  if (c.is_plain()) {
    EXPECT_EQ(sums.extents, expected_.extents);
  }
  for_each_index(expected_.extents, [&](const Index& at) {
    const Index summed = before_shuffle(at, c);
    const double real = finish(sums[summed], summed[1], at);
    if (std::isnan(real) || std::fabs(real) > expected_amax_) expected_amax_ = std::fabs(real);
    expected_[at] = stored_as(c.y, real);
  });
  magnitude_ = typical_sum * (e.scale ? root_mean_square(scale_.real) : 1) + root_mean_square(bias_.real) +
               root_mean_square(residual_before_.real) + root_mean_square(residual_after_.real);
  if (old_output_) magnitude_ += std::fabs(e.beta) * root_mean_square(real_values(*old_output_, c.y.quantization));
  if (!is_piecewise_linear(e.activation)) magnitude_ += 1;
  magnitude_ /= c.y.quantization.scale;
  describe();
  reset_output();
}

Array Instance::draw(const Storage& storage, const Index& extents) {
  Array array(extents);
  const std::int64_t centre =
      storage.type == DataType::uint8 && storage.quantization.zero_point == 0 ? 3 : storage.quantization.zero_point;
  for (double& value : array.values) {
    if (data_ == Data::small_integers) {
      value = static_cast<double>(centre + uniform(random_, -3, 3));
    } else if (is_integer(storage.type)) {
      value = static_cast<double>(uniform(random_, 0, 255) - (storage.type == DataType::uint8 ? 0 : 128));
    } else {
      value = std::uniform_real_distribution<double>(-1, 1)(random_);
    }
    value = round_to(storage.type, value);
  }
  return array;
}

Instance::Operand Instance::make_values(std::optional<DataType> type, const Index& extents,
                                        const std::optional<Array>& given, bool is_scale) {
  if (!type) return {};
  Storage storage;
  storage.type = *type;
  storage.offset = case_.w.offset;
  Operand operand{Buffer(*machine_, Buffer::Kind::tensor, storage, extents), given ? *given : draw(storage, extents)};
  if (is_scale && !given && data_ == Data::small_integers) {
    for (double& value : operand.real.values) value = pick(random_, {0.5, 1.0, 2.0, -1.0});
  }
  operand.buffer->write(operand.real);
  return operand;
}

Array Instance::through_prologue(Array x) {
  const PrologueCase& p = case_.prologue;
  const Index extents{p.is_shared ? 1 : x.extents[0], x.extents[1], 1, 1};
  input_scale_ = make_values(p.scale, extents, {}, true);
  input_shift_ = make_values(p.shift, extents, {}, false);
  if (!p.scale && !p.shift && !p.quantized && p.activation == Activation::identity) return x;
  for_each_index(x.extents, [&](const Index& at) {
    const Index channel{p.is_shared ? 0 : at[0], at[1], 0, 0};
    const double affine =
        x[at] * (p.scale ? input_scale_.real[channel] : 1) + (p.shift ? input_shift_.real[channel] : 0);
    const double value = activate(p.activation, case_.epilogue, affine);
    x[at] = p.quantized ? *p.quantized * round_to(DataType::e4m3, value / *p.quantized) : round_to(case_.x.type, value);
  });
  return x;
}

Instance::Operand Instance::make_residual(const std::optional<Storage>& storage, bool in_place) {
  if (in_place) return {y_, real_values(old_output_.value_or(Array{}), case_.y.quantization)};
  if (!storage) return {};
  Buffer buffer(*machine_, Buffer::Kind::tensor, *storage, case_.y_extents());
  const Array stored = buffer.write(draw(*storage, case_.y_extents()));
  return {buffer, real_values(stored, storage->quantization)};
}

double Instance::finish(double sum, std::int64_t filter, const Index& at) const {
  const EpilogueCase& e = case_.epilogue;
  const Quantization& y = case_.y.quantization;
  const Index channel{0, filter, 0, 0};
  double value = e.alpha * sum;
  if (scale_.buffer) value *= scale_.real[channel];
  if (bias_.buffer) value += bias_.real[channel];
  if (residual_before_.buffer) value += residual_before_.real[at];
  value = activate(e.activation, e, value);
  if (residual_after_.buffer) value += residual_after_.real[at];
  if (old_output_) value += e.beta * y.scale * ((*old_output_)[at] - y.zero_point);
  return value;
}

void Instance::describe() {
  const EpilogueCase& e = case_.epilogue;
  const std::int64_t k = case_.transposed ? case_.y_extents()[1] : case_.w_extents[0];
  Epilogue built = Epilogue{}.alpha(e.alpha).beta(e.beta);
  if (e.scale) built = built.scale({scale_.data(), *e.scale, k});
  if (e.bias) built = built.bias({bias_.data(), *e.bias, k});
  if (statistics_)
    built = built.statistics(static_cast<Moments*>(statistics_->data()), case_.x_extents[0] * case_.y_extents()[1]);
  if (amax_) built = built.amax(static_cast<float*>(amax_->data()));
  built = activated(built, e.activation, e);

  const PrologueCase& p = case_.prologue;
  const std::int64_t input_values = (p.is_shared ? 1 : case_.x_extents[0]) * case_.x_extents[1];
  Prologue prologue = activated(Prologue{}, p.activation, e);
  if (p.scale) prologue = prologue.scale({input_scale_.data(), *p.scale, input_values});
  if (p.shift) prologue = prologue.shift({input_shift_.data(), *p.shift, input_values});
  if (p.quantized) prologue = prologue.quantized(*p.quantized);

  const auto like_y = [&](const Buffer& buffer) { return case_.in_rank(buffer.tensor(), case_.y_shape().d()); };
  problem_ =
      Problem::forward(case_.in_rank(x_.tensor(), case_.depth.frames), case_.in_rank(w_.filter(), case_.depth.taps),
                       like_y(y_), case_.conv(), built.desc(), prologue.desc());
  if (case_.transposed) problem_.pass = Pass::backward_data;
  if (zero_points_.buffer) problem_.w.channel_zero_points = k;
  if (residual_before_.buffer) problem_.epilogue.residual_before = like_y(*residual_before_.buffer);
  if (residual_after_.buffer) problem_.epilogue.residual_after = like_y(*residual_after_.buffer);
  detail::for_each_tensor(problem_, [&](TensorDesc& t) {
    if (is_fp8(t.type)) place_scale(t.quantization);
  });
  if (problem_.prologue.quantization) place_scale(*problem_.prologue.quantization);
  arguments_ = Arguments(built.pointers());
  arguments_.input_scale = input_scale_.data();
  arguments_.input_shift = input_shift_.data();
  arguments_.x = x_.data();
  arguments_.w = w_.data();
  arguments_.y = y_.data();
  arguments_.filter_zero_points = zero_points_.data();
  arguments_.residual_before = residual_before_.data();
  arguments_.residual_after = residual_after_.data();
}

/// Both factors differ from 1, so that neither can be forgotten.
void Instance::place_scale(Quantization& quantization) {
  if (!case_.scales_are_in_memory) return;
  Buffer& memory = scales_.emplace_back(*machine_, Buffer::Kind::tensor, Storage{}, Index{1, 1, 1, 1});
  memory.write(Array({1, 1, 1, 1}, quantization.scale / 8));
  quantization = {8, 0, static_cast<const float*>(memory.data())};
}

Options Instance::options(const std::string& algorithm) const {
  Options options;
  options.math = case_.math;
  options.algorithm = algorithm;
  return options;
}

void Instance::reset_output() {
  if (statistics_) statistics_->poison();
  if (amax_) amax_->poison();
  if (old_output_) {
    y_.write(*old_output_);
  } else {
    y_.poison();
  }
}

/// The arithmetic's error, in root mean square. An FP32 sum's grows with the root of its length.
double Instance::relative_error() const {
  double relative = epsilon_of(DataType::fp32) * (4 + std::sqrt(case_.products()));
  if (case_.x.type == DataType::fp32 && allows(case_.math, Math::tf32)) relative = epsilon_of(DataType::fp16);
  // FP16 sums are short, and FP32 adds them up.
  if (case_.x.type == DataType::fp16 && allows(case_.math, Math::fp16_accumulate))
    relative += epsilon_of(DataType::fp16);
  // Tensor cores keep 14 bits of each short sum of FP8 products.
  if (is_fp8(case_.w.type)) relative += 0x1p-12;
  // Where the prologue's FP32 result lies near a tie, it may round the other way. That is rare.
  if (!problem_.prologue.is_none() && !is_fp8(case_.w.type)) relative += epsilon_of(case_.x.type) / 16;
  // A folded filter's weights are rounded to its type.
  if (detail::features_of(problem_).has(detail::Feature::upsampling) && case_.math != Math::strict &&
      !is_fp8(case_.w.type))
    relative += epsilon_of(case_.x.type) / 2;
  return relative;
}

::testing::AssertionResult Instance::statistics_are_right(const Buffer& statistics, const Array& stored) const {
  const Array found = statistics.read_output(), y = real_values(stored, case_.y.quantization);
  const auto pixels = static_cast<std::size_t>(y.extents[2] * y.extents[3]);
  for (std::size_t plane = 0; 2 * plane < found.values.size(); ++plane) {
    double mean = 0, variance = 0;
    for (std::size_t i = 0; i < pixels; ++i) mean += y.values[plane * pixels + i] / pixels;
    for (std::size_t i = 0; i < pixels; ++i) variance += std::pow(y.values[plane * pixels + i] - mean, 2) / pixels;
    const double found_mean = found.values[2 * plane], found_variance = found.values[2 * plane + 1];
    const double unit = epsilon_of(DataType::fp32);
    if (variance < std::numeric_limits<float>::min()) variance = round_to(DataType::fp32, variance);  // It underflows.
    if (std::fabs(found_mean - mean) <= unit * (std::fabs(mean) + std::sqrt(variance)) &&
        std::fabs(found_variance - variance) <= 2 * unit * variance + std::pow(1e-12 * mean, 2)) {
      continue;
    }
    return ::testing::AssertionFailure() << "plane " << plane << " has mean " << found_mean << " and variance "
                                         << found_variance << ", not " << mean << " and " << variance;
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult Instance::output_is_right() const {
  const Array actual = y_.read_output();
  const DataType type = case_.y.type;
  const EpilogueCase& e = case_.epilogue;
  const bool exact_sum = type == DataType::int32 && detail::has_no_epilogue(problem_);
  const bool exact = exact_sum || (data_ == Data::small_integers && is_piecewise_linear(e.activation) &&
                                   is_piecewise_linear(case_.prologue.activation));

  const double arithmetic = exact ? 0 : relative_error() * magnitude_;
  // Both sides are rounded, so an error however small can become one whole step, but only for a few outputs.
  const double output_step = is_integer(type) ? 1 : epsilon_of(type) * magnitude_;
  const double step = exact ? 0 : output_step;

  double squares = 0;
  ::testing::AssertionResult result = ::testing::AssertionSuccess();
  for_each_index(actual.extents, [&](const Index& at) {
    const double want = expected_[at];
    const double got = actual[at];
    if (!result || got == want || (std::isnan(got) && std::isnan(want))) return;
    const double error = std::fabs(got - want);
    squares += error * error;
    if (std::isfinite(error) && !exact && error <= 20 * arithmetic + step + epsilon_of(type) * std::fabs(want)) return;
    result = ::testing::AssertionFailure() << "y" << text_of(at) << " is " << got << ", not " << want;
  });
  const auto count = static_cast<double>(actual.values.size());
  const double allowed = (arithmetic + step / 2) * (std::sqrt(count) + 8);
  if (result && std::sqrt(squares) > allowed) {
    return ::testing::AssertionFailure() << "the error's norm is " << std::sqrt(squares) << ", over " << allowed;
  }
  if (result && amax_) {
    const double found = amax_->read_output().values[0];
    const double bound = 20 * arithmetic * case_.y.quantization.scale;
    if (std::isnan(expected_amax_) ? !std::isnan(found) : !(std::fabs(found - expected_amax_) <= bound))
      return ::testing::AssertionFailure() << "amax is " << found << ", not " << expected_amax_;
  }
  return result && statistics_ ? statistics_are_right(*statistics_, actual) : result;
}

}  // namespace convoy::test
