#include <cmath>
#include <vector>

#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

/// Cases that differ only in values which the one-call form leaves out of a plan's key.
std::vector<Case> with_other_scalars(Case c) {
  c.math = Math::tf32;
  c.epilogue.alpha = 2;
  c.epilogue.activation = Activation::clamp;
  c.epilogue.lower = 0;
  c.epilogue.upper = HUGE_VALF;
  std::vector<Case> cases{c};
  c.epilogue.alpha = 0.5F;
  c.epilogue.lower = -2;
  c.epilogue.upper = 6;
  cases.push_back(c);
  if (!is_integer(c.y.type)) return cases;
  for (const float scale : {0.25F, 0x1p-110F, 0x1p110F}) {
    c.y.quantization = {scale, 3};
    c.epilogue.alpha = scale / 2;
    c.epilogue.lower = -20 * scale;
    c.epilogue.upper = 20 * scale;
    cases.push_back(c);
  }
  return cases;
}

class CachedScalars : public ::testing::TestWithParam<DataType> {};

INSTANTIATE_TEST_SUITE_P(, CachedScalars, ::testing::ValuesIn(kOperandTypes),
                         [](const auto& type) { return to_string(type.param); });

TEST_P(CachedScalars, EveryKernelTakesEachCallsOwnBoundsAndScales) {
  require(gpu());
  if (IsSkipped() || HasFailure()) return;
  const Kernels& kernels = gpu().kernels(GetParam());
  Case grouped({1, 64, 9, 8}, {64, 16, 3, 3}, 1, 1);
  grouped.movement.groups = 4;
  Case depthwise({1, 64, 9, 8}, {64, 1, 3, 3}, 1, 1);
  depthwise.movement.groups = 64;
  for (const Case& shape :
       {Case({1, 64, 9, 8}, {32, 64, 3, 3}, 1, 1), Case({1, 3, 9, 8}, {32, 3, 3, 3}), grouped, depthwise}) {
    Takers takers;
    for (const Case& c : with_other_scalars(shape.as(GetParam(), NHWC))) {
      Instance instance(gpu(), c, Data::small_integers);
      for (const std::string& name : kernels.names(instance.problem())) {
        instance.reset_output();
        const Status status = gpu().run_once(instance.problem(), instance.arguments(), instance.options(name));
        if (status.code() == StatusCode::unsupported) continue;
        ASSERT_TRUE(is_ok(status));
        EXPECT_TRUE(instance.output_is_right()) << name << ": " << c;
        ++takers[name];
      }
    }
    EXPECT_GT(takers.size(), 1U) << shape;
  }
}

}  // namespace
}  // namespace convoy::test
