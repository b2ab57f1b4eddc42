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

class LongSums : public OnEachMachine {
 protected:
  /// Returns the passes and names of the algorithms that ran, on one line.
  static std::string check(std::vector<Pass> passes, const std::vector<dev::Layer>& layers, std::size_t limit) {
    const auto place =
        on_gpu() ? std::move(*conformance::make_gpu_place()) : conformance::make_cpu_place(dev::all_cpu_kernels());
    conformance::Scope scope;
    scope.passes = std::move(passes);
    scope.layouts = {NHWC, NCHW};
    scope.workspace_limit = limit;
    std::string takers;
    for (const Data data : {Data::positive, Data::constant}) {
      scope.data = data;
      conformance::Checker checker(*place, scope);
      conformance::Tally tally;
      for (const dev::Layer& layer : layers) checker.check(layer, tally);
      for (const std::string& fault : tally.faults)
        ADD_FAILURE() << fault << " (" << to_string(data) << ", limit " << limit << ")";
      EXPECT_EQ(tally.passed_over, std::vector<std::string>{});
      for (const auto& [name, cases] : tally.cases) takers += name + "; ";
    }
    return takers;
  }

  static void expect_among(const std::string& takers, const std::vector<std::string>& names) {
    for (const std::string& name : names) EXPECT_NE(takers.find(name), std::string::npos) << name << " in " << takers;
  }
};

CONVOY_ON_EACH_MACHINE(LongSums);

/// The GPU's layers have a million pixels and more, which is many runs of the second level of accumulators.
std::vector<dev::Layer> layers_of_many_pixels(bool on_gpu) {
  if (!on_gpu) return {{"one_weight", {1, 1, 1, 300'000}, {1, 1, 1, 1}, {}}};
  const Conv2d padded = Conv2d{}.padding(1);
  const std::int64_t n = scaled_count(4);
  return {{"pointwise", {n, 72, 504, 512}, {24, 72, 1, 1}, {}},
          {"dense", {n, 16, 500, 510}, {8, 16, 3, 3}, padded},
          {"first", {2 * n, 3, 500, 510}, {16, 3, 3, 3}, padded},
          {"grouped", {2 * n, 16, 500, 510}, {16, 4, 3, 3}, padded.groups(4)},
          {"depthwise", {4 * n, 16, 504, 512}, {16, 1, 3, 3}, padded.groups(16)},
          {"one_weight", {1, 1, 1, n * 5'000'000}, {1, 1, 1, 1}, {}}};
}

TEST_P(LongSums, FilterGradientsAndTheirBiases) {
  for (const std::size_t limit : {SIZE_MAX, std::size_t{0}}) {
    const std::string takers = check({Pass::backward_filter}, layers_of_many_pixels(on_gpu()), limit);
    if (!on_gpu()) continue;
    expect_among(takers, {"gradient_fma", "grouped_fma"});
    if (limit > 0) expect_among(takers, {"depthwise"});
    if (!has_tensor_cores(DataType::fp32)) continue;
    expect_among(takers, {"gradient_mma", "gradient_3xtf32", "gradient_few_channel_mma", "gradient_few_channel_3xtf32",
                          "grouped_mma", "grouped_3xtf32"});
    if (machine().kernels(DataType::fp16).backend().describe(0)->has_wgmma) {
      expect_among(takers, {"gradient_wgmma_192", "gradient_wgmma_3xtf32"});
    }
  }
}

/// Each layer has as many outputs as inputs where it can, so that its data gradient's sums are long too. Some lengths
/// lie just under the point at which a kernel has to split or decline, where its error is greatest.
std::vector<dev::Layer> layers_of_many_weights(bool on_gpu) {
  std::vector<dev::Layer> layers{{"deep", {1, 140'000, 1, 1}, {1, 140'000, 1, 1}, {}},
                                 {"wide", {1, 1, 1, 1}, {140'000, 1, 1, 1}, {}}};
  if (!on_gpu) return layers;
  const Conv2d padded = Conv2d{}.padding(1);
  for (const std::int64_t channels : {48, 352, 1792}) {
    layers.push_back({detail::text("dense_", channels), {1, channels, 8, 8}, {channels, channels, 3, 3}, padded});
  }
  layers.insert(layers.end(), {{"deep_3x3", {1, 16'384, 6, 6}, {32, 16'384, 3, 3}, padded},
                               {"wide_3x3", {1, 32, 6, 6}, {16'384, 32, 3, 3}, padded},
                               {"first", {1, 4, 80, 80}, {16, 4, 65, 65}, {}},
                               {"grouped", {1, 256, 12, 12}, {256, 128, 5, 5}, Conv2d{}.padding(2).groups(2)},
                               {"grouped_11x11", {1, 256, 12, 12}, {256, 128, 11, 11}, Conv2d{}.padding(5).groups(2)},
                               {"depthwise", {1, 16, 64, 64}, {16, 1, 31, 31}, Conv2d{}.padding(15).groups(16)},
                               {"depthwise_row", {1, 16, 1, 8192}, {16, 1, 1, 4001}, Conv2d{}.groups(16)}});
  return layers;
}

TEST_P(LongSums, ForwardAndDataGradients) {
  for (const std::size_t limit : {SIZE_MAX, std::size_t{0}}) {
    const std::string takers = check({Pass::forward, Pass::backward_data}, layers_of_many_weights(on_gpu()), limit);
    if (on_gpu() && limit > 0) {
      expect_among(takers, {"forward gemm_", "backward_data gemm_", "forward grouped", "backward_data grouped"});
    }
  }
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
