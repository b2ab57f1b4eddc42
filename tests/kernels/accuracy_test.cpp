// Holds every algorithm to its math mode's bound on the normwise error, and to its rule on non-finite values.
#include <cfloat>
#include <cmath>

#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

enum class Spread : std::uint8_t { around_zero, positive, many_magnitudes, very_sparse };

Array draw(Random& random, const Index& extents, Spread spread, DataType type) {
  Array array(extents);
  for (double& value : array.values) {
    value = std::uniform_real_distribution<double>(spread == Spread::positive ? 0 : -1, 1)(random);
    if (spread == Spread::many_magnitudes) value = std::ldexp(value, static_cast<int>(uniform(random, -20, 20)));
    if (spread == Spread::very_sparse && uniform(random, 0, 15) != 0) value = 0;
    value = round_to(type, value);
  }
  return array;
}

double distance(const Array& a, const Array& b) {
  double squares = 0;
  for (std::size_t i = 0; i < a.values.size(); ++i) squares += std::pow(a.values[i] - b.values[i], 2);
  return std::sqrt(squares);
}

using Outputs = std::map<std::string, Array>;

/// Of every algorithm that takes the case.
Outputs outputs_of(const Case& c, const Given& given) {
  Instance instance(gpu(), c, Data::random, given);
  Outputs outputs;
  for (const std::string& name : gpu().kernels(c.x.type).names(instance.problem())) {
    instance.reset_output();
    const Status status = gpu().run_once(instance.problem(), instance.arguments(), instance.options(name));
    if (status.code() == StatusCode::unsupported) continue;
    EXPECT_TRUE(is_ok(status)) << name;
    outputs[name] = instance.output().read_output();
  }
  return outputs;
}

/// The yardstick of the math modes: one FP32 accumulator for each output. The case has no stride or dilation.
Array sequential_sums(const Case& c, const Array& x, const Array& w) {
  Array y(c.y_extents());
  for_each_index(y.extents, [&](const Index& at) {
    float sum = 0;
    for_each_index({1, w.extents[2], w.extents[3], w.extents[1]}, [&](const Index& tap) {
      const Index from{at[0], tap[3], at[2] + tap[1] - c.movement.pad_before[0],
                       at[3] + tap[2] - c.movement.pad_before[1]};
      if (from[2] < 0 || from[2] >= x.extents[2] || from[3] < 0 || from[3] >= x.extents[3]) return;
      sum = std::fma(static_cast<float>(x[from]), static_cast<float>(w[{at[1], tap[3], tap[1], tap[2]}]), sum);
    });
    y[at] = sum;
  });
  return y;
}

/// Each algorithm's error and the yardstick's, over the norm of the exact output. The output is FP32, so that its
/// rounding hides nothing.
std::map<std::string, double> errors_of(Case c, Spread spread) {
  c.y.type = DataType::fp32;
  Random random(7);
  Given given;
  const Array& x = given.x.emplace(draw(random, c.x_extents, spread, c.x.type));
  const Array& w = given.w.emplace(draw(random, c.w_extents, spread, c.x.type));
  const Array exact = convolve(x, w, c.movement);
  std::map<std::string, double> errors;
  Outputs outputs = outputs_of(c, given);
  outputs["sequential"] = sequential_sums(c, x, w);
  for (const auto& [name, y] : outputs) errors[name] = distance(y, exact) / distance(Array(y.extents), exact);
  for (const auto& [name, error] : errors) {
    std::cout << name << ", " << to_string(c.x.type) << ", math " << static_cast<int>(c.math) << ", " << c.products()
              << " products, spread " << static_cast<int>(spread) << ": " << error << ", "
              << error / errors["sequential"] << " times the direct sum's\n";
  }
  return errors;
}

Case in_mode(const Case& shape, DataType type, Math math) {
  Case c = shape.as(type, NCHW);
  c.math = math;
  return c;
}

using Accuracy = OnGpu;

TEST_F(Accuracy, ShortAndLongSumsOfEverySpread) {
  for (const Case& c : {Case({2, 2, 40, 40}, {32, 2, 3, 4}), Case({1, 3, 64, 64}, {32, 3, 11, 11}),
                        Case({1, 4, 48, 48}, {32, 4, 33, 33}), Case({1, 24, 40, 40}, {64, 24, 1, 1}),
                        Case({64, 8, 3, 3}, {64, 8, 3, 3}, 1, 1), Case({4, 64, 14, 14}, {64, 64, 3, 3}, 1, 1),
                        Case({1, 512, 8, 8}, {64, 512, 3, 3})}) {
    for (const Spread spread : {Spread::around_zero, Spread::positive, Spread::many_magnitudes}) {
      const auto errors = errors_of(in_mode(c, DataType::fp32, Math::winograd), spread);
      EXPECT_GT(errors.size(), 2U);
      for (const auto& [name, error] : errors) EXPECT_LE(error, 5 * errors.at("sequential")) << name << " on " << c;
    }
  }
}

// Most of these sums have one product, so a direct sum errs by half a unit in the last place at most.
TEST_F(Accuracy, VerySparseDataCostsAtMostEightTimesADirectSumsError) {
  for (const Case& c : {Case({4, 3, 64, 64}, {32, 3, 5, 5}), Case({4, 64, 40, 40}, {64, 64, 1, 1}),
                        Case({16, 16, 14, 14}, {64, 16, 3, 3}, 1, 1)}) {
    const auto errors = errors_of(c, Spread::very_sparse);
    EXPECT_GT(errors.size(), 2U);
    for (const auto& [name, error] : errors) EXPECT_LE(error, 8 * errors.at("sequential")) << name << " on " << c;
  }
}

TEST_F(Accuracy, TinyInputsLoseOnlyTheirBitsBelowTheSmallestNormalFloat) {
  const Case c({2, 32, 9, 9}, {32, 32, 3, 3});
  Random random(5);
  Given given;
  Array& x = given.x.emplace(draw(random, c.x_extents, Spread::positive, c.x.type));
  for (double& value : x.values) value = round_to(DataType::fp32, std::ldexp(value, -112));
  const Array exact = convolve(x, given.w.emplace(c.w_extents, 0x1p100), c.movement);
  for (const auto& [name, y] : outputs_of(c, given)) {
    for (std::size_t i = 0; i < y.values.size(); ++i)
      ASSERT_NEAR(y.values[i], exact.values[i], c.products() * FLT_MIN * 0x1p100 + 1e-5 * exact.values[i]) << name;
  }
}

TEST_F(Accuracy, TheLargestFloatsGiveFiniteOutputsByDefault) {
  for (const Case& c : {Case({64, 8, 14, 14}, {8, 8, 3, 3}, 1, 1), Case({2, 3, 20, 20}, {32, 3, 3, 3}, 1, 1)}) {
    for (const int share : {1, 20}) {
      Random random(9);
      Given given;
      Array& x = given.x.emplace(draw(random, c.x_extents, Spread::positive, c.x.type));
      for (double& value : x.values) {
        if (uniform(random, 1, share) == 1) value = share == 1 ? double{1e38F} : double{-FLT_MAX};
      }
      const Array exact = convolve(x, given.w.emplace(c.w_extents, double{1e-3F}), c.movement);
      const Outputs outputs = outputs_of(c, given);
      EXPECT_GT(outputs.size(), 1U);
      for (const auto& [name, y] : outputs)
        EXPECT_LE(distance(y, exact), 1e-5 * distance(Array(y.extents), exact)) << name << " on " << c;
    }
  }
}

TEST_F(Accuracy, Tf32AndFp16SumsCostUnderOneStepOfFp16HoweverLongTheSum) {
  for (const Case& shape : {Case({2, 32, 20, 20}, {64, 32, 1, 1}), Case({1, 1024, 8, 8}, {64, 1024, 3, 3})}) {
    for (const Case& c :
         {in_mode(shape, DataType::fp32, Math::tf32), in_mode(shape, DataType::fp16, Math::fp16_accumulate)}) {
      for (const Spread spread : {Spread::around_zero, Spread::positive}) {
        for (const auto& [name, error] : errors_of(c, spread)) {
          EXPECT_LE(error, epsilon_of(DataType::fp16)) << name << " on " << c;
        }
      }
    }
  }
}

TEST_F(Accuracy, Fp16SumsRunOnlyWithPermission) {
  const Case shape({2, 72, 9, 8}, {136, 72, 3, 3}, 1, 1);
  for (const Math math : {Math::strict, Math::standard, Math::fp16_accumulate}) {
    Takers takers;
    check_case(gpu(), in_mode(shape, DataType::fp16, math), takers, "gemm");
    int with_fp16_sums = 0;
    for (const auto& [name, cases] : takers) with_fp16_sums += name.find("fp16_sums") != std::string::npos ? cases : 0;
    EXPECT_EQ(with_fp16_sums > 0, math == Math::fp16_accumulate);
  }
}

TEST_F(Accuracy, ANonFiniteInputNeverTurnsFiniteAndStaysInItsImage) {
  const Case shape({5, 16, 9, 7}, {32, 16, 3, 3}, 1, 1);
  for (const Case& c : {in_mode(shape, DataType::fp32, Math::winograd), in_mode(shape, DataType::fp32, Math::tf32),
                        in_mode(shape, DataType::fp16, Math::fp16_accumulate)}) {
    Random random(3);
    Given given;
    const Array& w = given.w.emplace(draw(random, c.w_extents, Spread::around_zero, c.x.type));
    Array& x = given.x.emplace(draw(random, c.x_extents, Spread::around_zero, c.x.type));
    x[{0, 15, 8, 6}] = NAN;
    x[{2, 3, 4, 3}] = HUGE_VAL;
    x[{4, 0, 0, 0}] = -HUGE_VAL;
    const Array exact = convolve(x, w, c.movement);
    for (const auto& output : outputs_of(c, given)) {
      int wrong = 0;
      for_each_index(exact.extents, [&](const Index& at) {
        const bool is_free = at[0] % 2 == 0 && std::isfinite(exact[at]);
        wrong += !is_free && std::isfinite(output.second[at]) != std::isfinite(exact[at]) ? 1 : 0;
      });
      EXPECT_EQ(wrong, 0) << output.first << " on " << c;
    }
  }
}

}  // namespace
}  // namespace convoy::test
