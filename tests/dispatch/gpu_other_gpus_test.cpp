// Selection on GPUs that the cost models were not fitted to.
#include <algorithm>
#include <map>

#include <gtest/gtest.h>

#include "bench/common/kernels.hpp"
#include "bench/common/shape_table.hpp"
#include "convoy/dispatch/selection.hpp"
#include "tests/support/specified_gpus.hpp"

namespace convoy::test {
namespace {

std::vector<dev::Layer> table(const std::string& name) {
  const auto layers = dev::read_shape_table(CONVOY_SOURCE_DIR "/bench/shapes/" + name + ".csv");
  EXPECT_TRUE(layers.ok()) << layers.status().message();
  return *layers;
}

std::vector<detail::Candidate> ranking(const Problem& problem, const Device& device) {
  return detail::rank_candidates(dev::all_gpu_kernels(problem.x.type).candidates(problem), {problem, device, {}});
}

/// Ordinary cores multiply four 8-bit pairs in one instruction, and a compensated FP32 product takes three in TF32.
double least_seconds(const Problem& problem, const Device& device, Unit unit) {
  const DataType type = problem.x.type;
  const double rate = unit == Unit::tensor_cores ? device.tensor_rate(type) / (type == DataType::fp32 ? 3 : 1)
                                                 : device.fp32_rate * (is_integer(type) ? 4 : 1);
  return std::max(nominal_bytes(problem) / device.bytes_per_second, nominal_operations(problem) / rate);
}

std::vector<Problem> census_in_every_form() {
  std::vector<Problem> problems;
  for (const dev::Layer& layer : table("census")) {
    for (const Pass pass : {Pass::forward, Pass::backward_data, Pass::backward_filter}) {
      problems.push_back(layer.problem(pass, DataType::fp16, NHWC));
      problems.push_back(layer.problem(pass, DataType::fp32, NCHW));
    }
    problems.push_back(layer.problem(Pass::forward, DataType::int8, NHWC));
  }
  return problems;
}

TEST(OtherGpus, NoEstimateBeatsTheRoofline) {
  std::map<std::string, std::pair<double, std::string>> worst;  // Each kernel's least share of the roofline, and where.
  for (const Problem& problem : census_in_every_form()) {
    for (const SpecifiedGpu& gpu : specified_gpus()) {
      const Device device = gpu.device();
      for (const detail::Candidate& candidate : ranking(problem, device)) {
        if (!candidate.refusal.ok()) break;
        const double share = candidate.estimate.seconds / least_seconds(problem, device, candidate.estimate.unit);
        auto& [least, where] = worst.try_emplace(candidate.name(), HUGE_VAL, "").first->second;
        if (share >= least) continue;
        least = share;
        where = detail::text(device.name, ", ", detail::summary_of(problem));
      }
    }
  }
  EXPECT_GT(worst.size(), 10U);
  for (const auto& [name, found] : worst) EXPECT_GE(found.first, 1) << name << " on " << found.second;
}

TEST(OtherGpus, LargeLayersAvoidTheSmallKernel) {
  for (const SpecifiedGpu& gpu : specified_gpus()) {
    std::string taken;
    for (dev::Layer layer : table("resnet50")) {
      layer.x[0] = 64;
      for (const DataType type : {DataType::fp16, DataType::int8}) {
        const std::string name = ranking(layer.problem(Pass::forward, type, NHWC), gpu.device()).front().name();
        if (name.rfind("gemm_small", 0) == 0) taken += detail::text(" ", layer.name, " in ", type);
      }
    }
    EXPECT_EQ(taken, "") << gpu.attributes.name;
  }
}

}  // namespace
}  // namespace convoy::test
