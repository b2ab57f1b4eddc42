// The default math mode's bound: no algorithm's normwise error is over 5 times that of a direct FP32 sum.
#include <cmath>

#include "tests/support/instance.hpp"

namespace convoy::test {
namespace {

enum class Spread : std::uint8_t { around_zero, positive, many_magnitudes };

Array draw(Random& random, const Index& extents, Spread spread) {
  Array array(extents);
  for (double& value : array.values) {
    value = std::uniform_real_distribution<double>(spread == Spread::positive ? 0 : -1, 1)(random);
    if (spread == Spread::many_magnitudes) value = std::ldexp(value, static_cast<int>(uniform(random, -20, 20)));
    value = round_to(DataType::fp32, value);
  }
  return array;
}

double distance(const Array& a, const Array& b) {
  double squares = 0;
  for (std::size_t i = 0; i < a.values.size(); ++i) squares += std::pow(a.values[i] - b.values[i], 2);
  return std::sqrt(squares);
}

class Accuracy : public OnGpu {
 protected:
  /// Returns how many algorithms besides the direct sum were held to the bound.
  static int check(const Case& c, Spread spread) {
    Random random(7);
    Given given;
    const Array& x = given.x.emplace(draw(random, c.x_extents, spread));
    const Array& w = given.w.emplace(draw(random, c.w_extents, spread));
    const Array exact = convolve(x, w, c.movement);
    Instance instance(gpu(), c, Data::random, given);
    std::map<std::string, double> errors;
    for (const std::string& name : gpu().kernels(DataType::fp32).names(instance.problem())) {
      instance.reset_output();
      const Status status = gpu().run_once(instance.problem(), instance.arguments(), instance.options(name));
      if (status.code() != StatusCode::unsupported) errors[name] = distance(instance.output().read_output(), exact);
    }
    for (const auto& [name, error] : errors) {
      EXPECT_LE(error, 5 * errors["direct"]) << name << " on " << c;
      std::cout << name << ' ' << to_string(instance.problem().w.shape) << " spread " << static_cast<int>(spread)
                << ": " << error / errors["direct"] << " times the direct sum's error\n";
    }
    return static_cast<int>(errors.size()) - 1;
  }
};

TEST_F(Accuracy, ShortAndLongSumsOfEverySpread) {
  for (const Case& c : {Case({2, 2, 40, 40}, {32, 2, 3, 4}), Case({1, 3, 64, 64}, {32, 3, 11, 11}),
                        Case({1, 4, 48, 48}, {32, 4, 33, 33}), Case({1, 512, 8, 8}, {64, 512, 3, 3})}) {
    for (const Spread spread : {Spread::around_zero, Spread::positive, Spread::many_magnitudes}) {
      EXPECT_GT(check(c, spread), 0);
    }
  }
}

}  // namespace
}  // namespace convoy::test
