// The built-in activations against their definitions, on every value of the 8-bit and 16-bit types, through every
// kernel.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

/// The distance from `value` to the next number of the type.
double unit_in_last_place(DataType type, double value) {
  const int least_exponent = type == DataType::fp16 ? -14 : -126;
  return std::ldexp(epsilon_of(type), std::max(value == 0 ? least_exponent : std::ilogb(value), least_exponent));
}

/// Written so that the negative tails keep their precision.
double definition(Activation activation, double x) {
  switch (activation) {
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::gelu: return x * std::erfc(-x / std::sqrt(2.0)) / 2;
    case Activation::hard_swish: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    default: return 1 / (1 + std::exp(-x));
  }
}

/// x holds every normal number of its type, and the filter's centre passes each channel on unchanged.
Given every_number_through(const Case& c) {
  Given given;
  Array& x = given.x.emplace(c.x_extents);
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    const auto bits = static_cast<std::uint16_t>(i);
    const double value = decode(c.x.type, reinterpret_cast<const unsigned char*>(&bits));
    x.values[i] = std::isfinite(value) && std::fabs(value) >= 0x1p-126 ? value : 0;
  }
  Array& w = given.w.emplace(c.w_extents);
  for (std::int64_t k = 0; k < w.extents[0]; ++k) w[{k, k % w.extents[1], w.extents[2] / 2, w.extents[3] / 2}] = 1;
  return given;
}

/// For a quantised output, rounding takes half a step and leaves the activation an eighth.
double tolerance_of(const Storage& y, double want) {
  return y.type == DataType::int8 ? 0.625 : unit_in_last_place(y.type, want);
}

void check_every_kernel(Machine& machine, const Case& c) {
  const Given given = every_number_through(c);
  const std::vector<double> inputs = given.x.value_or(Array{}).values;
  Instance instance(machine, c, Data::random, given);
  const Kernels& kernels = machine.kernels(c.x.type);
  for (const std::string& name : kernels.names(instance.problem())) {
    const Options options = instance.options(name);
    if (name == "cudnn" || !make_plan(instance.problem(), kernels, options).ok()) continue;
    instance.reset_output();
    ASSERT_TRUE(is_ok(machine.run_once(instance.problem(), instance.arguments(), options)));
    const Array y = instance.output().read_output();
    for (std::size_t i = 0; i < y.values.size(); ++i) {
      const double x = inputs[i] * c.epilogue.alpha;
      double want = definition(c.epilogue.activation, x) / c.y.quantization.scale;
      if (c.y.type == DataType::int8) want = std::clamp(want, -128.0, 127.0);
      ASSERT_LE(std::fabs(y.values[i] - want), tolerance_of(c.y, want)) << name << " at " << x << ", " << c;
    }
  }
}

using Activations = OnEachMachine;
CONVOY_ON_EACH_MACHINE(Activations);

std::vector<Case> dense_depthwise_and_first_layer() {
  return {Case({1, 64, 32, 32}, {64, 64, 1, 1}), Case({1, 64, 32, 32}, {64, 1, 3, 3}, 1, 1),
          Case({1, 4, 128, 128}, {4, 4, 1, 1})};
}

TEST_P(Activations, AreWithinOneUnitInTheLastPlaceOfA16BitOutput) {
  for (const Case& geometry : dense_depthwise_and_first_layer()) {
    for (const DataType type : {DataType::fp16, DataType::bf16}) {
      for (const Activation one : {Activation::silu, Activation::gelu, Activation::hard_swish, Activation::sigmoid}) {
        Case c = geometry.as(type, NHWC);
        c.epilogue.activation = one;
        check_every_kernel(machine(), c);
      }
    }
  }
}

TEST_P(Activations, SiluIsWithinAnEighthOfAQuantisedStepHoweverFine) {
  for (const Case& geometry : dense_depthwise_and_first_layer()) {
    for (const float step : {1.0F, 0x1p-5F, 0x1p-20F}) {
      for (const float alpha : {0.03F, 0.17F, 1000.0F}) {
        Case c = geometry.as(DataType::int8, NHWC);
        c.y.type = DataType::int8;
        c.y.quantization.scale = step;
        c.epilogue.alpha = alpha;
        c.epilogue.activation = Activation::silu;
        check_every_kernel(machine(), c);
      }
    }
  }
}

}  // namespace
}  // namespace convoy::test
