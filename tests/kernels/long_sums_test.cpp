// Sums of any length keep the promised error and never wrap, in every candidate and under any workspace limit.
#include <algorithm>
#include <climits>
#include <cstdint>

#include "bench/common/kernels.hpp"
#include "tests/conformance/checker.hpp"
#include "tests/kernels/every_candidate.hpp"
#include "tests/support/case.hpp"

namespace convoy::test {
namespace {

using conformance::Data;

/// Constant data errs the most, and NHWC reaches the most kernels without a workspace.
struct Setting {
  Data data;
  Layout layout;
  std::size_t workspace_limit;
};

constexpr Setting kWithWorkspace[] = {{Data::constant, NHWC, SIZE_MAX}, {Data::positive, NCHW, SIZE_MAX}};
constexpr Setting kWithNone[] = {{Data::constant, NHWC, 0}, {Data::positive, NHWC, 0}};

class LongSums : public OnEachMachine {
 protected:
  /// Each of `takers` has to be part of the name of an algorithm that ran on the GPU.
  static void check(Pass pass, const std::vector<dev::Layer>& layers, const Setting (&settings)[2],
                    const std::vector<std::string>& takers) {
    const auto place =
        on_gpu() ? std::move(*conformance::make_gpu_place()) : conformance::make_cpu_place(dev::all_cpu_kernels());
    conformance::Tally tally;
    for (const Setting& setting : settings) {
      conformance::Scope scope;
      scope.passes = {pass};
      scope.layouts = {setting.layout};
      scope.data = setting.data;
      scope.workspace_limit = setting.workspace_limit;
      conformance::Checker checker(*place, scope);
      for (const dev::Layer& layer : layers) checker.check(layer, tally);
      for (const std::string& fault : tally.faults)
        ADD_FAILURE() << fault << ", on " << to_string(setting.data) << " data";
      tally.faults.clear();
    }
    EXPECT_EQ(tally.passed_over, std::vector<std::string>{});
    std::string names;
    for (const auto& [name, cases] : tally.cases) names += name + "; ";
    for (const std::string& taker : on_gpu() ? takers : std::vector<std::string>{"cpu_direct"}) {
      EXPECT_NE(names.find(taker), std::string::npos) << taker << " is not among " << names;
    }
  }

  /// The filter gradient's tuned kernels, none of which needs a workspace for aligned NHWC.
  static std::vector<std::string> gradient_kernels() {
    std::vector<std::string> names{"gradient_fma", "grouped_fma"};
    if (!on_gpu() || !has_tensor_cores(DataType::fp32)) return names;
    names.insert(names.end(), {"gradient_mma", "gradient_3xtf32", "gradient_few_channel_mma",
                               "gradient_few_channel_3xtf32", "grouped_mma", "grouped_3xtf32"});
    if (machine().kernels(DataType::fp16).backend().describe(0)->has_wgmma) {
      names.insert(names.end(), {"gradient_wgmma_192", "gradient_wgmma_3xtf32"});
    }
    return names;
  }
};

CONVOY_ON_EACH_MACHINE(LongSums);

/// Without a workspace one block has all the pixels, which is dozens of runs of its second level of accumulators.
std::vector<dev::Layer> layers_of_many_pixels(bool on_gpu) {
  if (!on_gpu) return {{"one_weight", {1, 1, 1, 300'000}, {1, 1, 1, 1}, {}}};
  const Conv2d padded = Conv2d{}.padding(1);
  const std::int64_t n = scaled_count(4);
  return {{"pointwise", {n, 72, 248, 256}, {40, 72, 1, 1}, {}},
          {"dense", {n, 16, 250, 255}, {8, 16, 3, 3}, padded},
          {"first", {2 * n, 3, 250, 255}, {16, 3, 3, 3}, padded},
          {"grouped", {2 * n, 16, 250, 255}, {16, 4, 3, 3}, padded.groups(4)},
          {"depthwise", {4 * n, 16, 248, 256}, {16, 1, 3, 3}, padded.groups(16)}};
}

TEST_P(LongSums, FilterGradientsAndTheirBiases) {
  std::vector<std::string> takers = gradient_kernels();
  takers.emplace_back("depthwise");
  check(Pass::backward_filter, layers_of_many_pixels(on_gpu()), kWithWorkspace, takers);
}

TEST_P(LongSums, FilterGradientsWithNoWorkspace) {
  check(Pass::backward_filter, layers_of_many_pixels(on_gpu()), kWithNone, gradient_kernels());
}

/// Some lengths lie just under the point at which a kernel has to split or decline, where its error is greatest. The
/// longest pass INT32.
std::vector<dev::Layer> layers_of_many_weights(Pass pass, bool on_gpu) {
  const Conv2d padded = Conv2d{}.padding(1);
  const auto dense = [&](std::int64_t inputs, std::int64_t outputs, std::int64_t side) -> dev::Layer {
    const auto [c, k] = pass == Pass::forward ? std::pair{inputs, outputs} : std::pair{outputs, inputs};
    return {detail::text("dense_", inputs), {1, c, side, side}, {k, c, 3, 3}, padded};
  };
  if (!on_gpu) return {dense(16'384, 1, 3)};
  return {dense(48, 64, 8),
          dense(352, 64, 8),
          dense(1792, 64, 8),
          dense(16'384, 32, 4),
          {"first", {1, 4, 40, 40}, {16, 4, 33, 33}, {}},
          {"grouped", {1, 256, 6, 6}, {256, 128, 5, 5}, Conv2d{}.padding(2).groups(2)},
          {"depthwise", {1, 16, 40, 40}, {16, 1, 31, 31}, Conv2d{}.padding(15).groups(16)},
          {"depthwise_row", {1, 16, 1, 8192}, {16, 1, 1, 4001}, Conv2d{}.groups(16)}};
}

TEST_P(LongSums, Forward) {
  const std::vector<dev::Layer> layers = layers_of_many_weights(Pass::forward, on_gpu());
  check(Pass::forward, layers, kWithWorkspace, {"gemm_", "grouped"});
  check(Pass::forward, layers, kWithNone, {"gemm_"});
}

TEST_P(LongSums, DataGradients) {
  const std::vector<dev::Layer> layers = layers_of_many_weights(Pass::backward_data, on_gpu());
  check(Pass::backward_data, layers, kWithWorkspace, {"gemm_", "grouped"});
  check(Pass::backward_data, layers, kWithNone, {"direct"});
}

/// 1,354 channels of 7 x 7 UINT8 inputs of 255, under weights of 127 and of -127.
template <class Y>
void expect_outputs_of_a_sum_past_int32(Machine& machine, float scale, Y expected_positive, Y expected_negative) {
  const Shape2d x{1, 1354, 7, 7};
  const auto count = static_cast<std::size_t>(x.elements());
  std::vector<std::int8_t> weights(2 * count, 127);
  std::fill_n(weights.begin() + x.elements(), count, -127);
  Problem problem = Problem::forward({DataType::uint8, NHWC, x}, {DataType::int8, KRSC, {2, 1354, 7, 7}},
                                     {data_type_of<Y>, NHWC, {1, 2, 1, 1}});
  problem.y.quantization.scale = scale;
  for (const auto& [name, y] :
       run_every_candidate<Y>(machine, problem, std::vector<std::uint8_t>(count, 255), weights)) {
    EXPECT_EQ(y, (std::vector<Y>{expected_positive, expected_negative})) << name;
  }
}

TEST_P(LongSums, AnIntegerSumPastInt32IsRightOrSaturates) {
  constexpr float kSum = 255.0 * 127 * 1354 * 49;
  expect_outputs_of_a_sum_past_int32<float>(machine(), 1, kSum, -kSum);
  expect_outputs_of_a_sum_past_int32<std::int8_t>(machine(), 5e7F, 43, -43);
  expect_outputs_of_a_sum_past_int32<std::int32_t>(machine(), 1, INT_MAX, INT_MIN);
}

}  // namespace
}  // namespace convoy::test
