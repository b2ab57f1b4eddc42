// The counts that plans give, and that they add up over a network.
#include "tests/support/case.hpp"

namespace convoy::test {
namespace {

Plan plan_of(Machine& machine, const dev::Layer& l, DataType type, Math math, const std::string& algorithm = "") {
  Options options;
  options.math = math;
  options.algorithm = algorithm;
  const Result<Plan> plan =
      make_plan(Problem::forward({type, NHWC, l.x}, {type, KRSC, l.w}, {type, NHWC, l.y()}, l.conv),
                machine.kernels(type), options);
  EXPECT_TRUE(is_ok(plan.status()));
  return *plan;
}

class PlanCounts : public OnEachMachine {
 protected:
  static Counts of_yolo(DataType type, Math math) {
    const auto layers = dev::read_shape_table(CONVOY_SOURCE_DIR "/bench/shapes/yolov3_416.csv");
    Counts total;
    for (const dev::Layer& l : *layers)
      total += static_cast<double>(l.count) * plan_of(machine(), l, type, math).counts();
    return total;
  }
};

CONVOY_ON_EACH_MACHINE(PlanCounts);

TEST_P(PlanCounts, YoloV3HasTheSameNominalOperationsInEveryPrecision) {
  const double bytes_in_int8 = of_yolo(DataType::int8, Math::standard).bytes();
  for (const DataType type : kOperandTypes) {
    for (const Math math : {Math::strict, Math::standard, Math::tf32, Math::fp16_accumulate}) {
      const Counts total = of_yolo(type, math);
      EXPECT_EQ(total.nominal_operations(), 65'864'075'264.0);
      EXPECT_EQ(total.bytes(), size_of(type) * bytes_in_int8);
      EXPECT_DOUBLE_EQ(total.intensity() * total.bytes(), total.nominal_operations());
    }
  }
}

TEST_P(PlanCounts, StrictFp32ExecutesAtLeastTheNominalOperationsOnOrdinaryCores) {
  const Counts total = of_yolo(DataType::fp32, Math::strict);
  EXPECT_GE(total.executed_operations(Unit::ordinary_cores), total.nominal_operations());
  EXPECT_EQ(total.executed_operations(Unit::tensor_cores), 0);
}

using GpuCounts = OnGpu;

TEST_F(GpuCounts, ExecutedOperationsShowSavingsExtraProductsAndPadding) {
  const auto share_on = [](Unit unit, const std::string& algorithm, std::int64_t outputs) {
    const dev::Layer layer{"", {4, 64, 16, 16}, {outputs, 64, 3, 3}, Conv2d{}.padding(1)};
    const Plan plan = plan_of(gpu(), layer, DataType::fp32, Math::winograd, algorithm);
    EXPECT_NE(plan.explain().find(detail::text("executed on ", unit)), std::string::npos);
    return plan.counts().executed_operations(unit) / plan.counts().nominal_operations();
  };
  EXPECT_DOUBLE_EQ(share_on(Unit::ordinary_cores, "gemm_fma_64x64", 64), 1);
  EXPECT_DOUBLE_EQ(share_on(Unit::ordinary_cores, "gemm_fma_64x64", 32), 2);
  EXPECT_DOUBLE_EQ(share_on(Unit::ordinary_cores, "winograd_fma", 64), 16.0 / 36);
  if (!has_tensor_cores(DataType::fp32)) return;
  EXPECT_DOUBLE_EQ(share_on(Unit::tensor_cores, "gemm_3xtf32_64x64", 64), 3);
  EXPECT_DOUBLE_EQ(share_on(Unit::tensor_cores, "winograd_3xtf32", 64), 3 * 16.0 / 36);
}

}  // namespace
}  // namespace convoy::test
