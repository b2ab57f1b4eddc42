// Selection for GPUs that are only described, so this runs without one.
#include "bench/common/kernels.hpp"
#include "bench/common/shape_table.hpp"
#include "convoy/dispatch/selection.hpp"
#include "tests/support/case.hpp"
#include "tests/support/devices.hpp"

namespace convoy::test {
namespace {

Problem problem_of(const dev::Layer& l, DataType type, Layout layout = NHWC) {
  return Problem::forward({type, layout, l.x}, {type, KRSC, l.w}, {type, layout, l.y()}, l.conv);
}

std::vector<detail::Candidate> ranking(const Problem& problem, const Device& device, const Options& options = {}) {
  return detail::rank_candidates(dev::all_gpu_kernels(problem.x.type).candidates(problem), {problem, device, options});
}

std::string choice(const Problem& problem, const Device& device, const Options& options = {}) {
  return ranking(problem, device, options).front().name();
}

std::vector<dev::Layer> stems() { return *dev::read_shape_table(CONVOY_SOURCE_DIR "/bench/shapes/stems.csv"); }

TEST(Selection, FirstLayersUseTensorCoresWhereTheDeviceHasThem) {
  for (const dev::Layer& layer : stems()) {
    for (const Layout layout : {NHWC, NCHW, NCHW_VECT_C4}) {
      for (const DataType type : {DataType::fp16, DataType::bf16, DataType::int8}) {
        EXPECT_EQ(choice(problem_of(layer, type, layout), hopper()), "few_channel_mma") << layer.name;
      }
      EXPECT_EQ(choice(problem_of(layer, DataType::fp32, layout), hopper()).rfind("few_channel", 0), 0U) << layer.name;
    }
    EXPECT_NE(choice(problem_of(layer, DataType::fp32), volta()).find("_fma"), std::string::npos) << layer.name;
  }
}

TEST(Selection, Fp32UsesWhatItsMathModePermits) {
  const Problem problem = problem_of(stems().at(2), DataType::fp32);
  const auto choice_in = [&](Math math) {
    Options options;
    options.math = math;
    return choice(problem, hopper(), options);
  };
  EXPECT_EQ(choice_in(Math::strict), "few_channel_fma");
  EXPECT_EQ(choice_in(Math::standard), "few_channel_3xtf32");
  EXPECT_EQ(choice_in(Math::fp16_accumulate), "few_channel_3xtf32");
  EXPECT_EQ(choice_in(Math::fp16_accumulate | Math::tf32), "few_channel_mma");
}

TEST(Selection, APreparedFilterKeepsTheTunedKernelWithoutWorkspace) {
  const Problem problem = problem_of(stems().at(0), DataType::fp16);
  Options options;
  options.workspace_limit = 0;
  EXPECT_EQ(choice(problem, hopper(), options), "direct");
  options.filter_is_prepared = true;
  EXPECT_EQ(choice(problem, hopper(), options), "few_channel_mma");
}

TEST(Selection, DenseLayersUseTheBestKernelThatTheDeviceHas) {
  const auto starts_with = [](const std::string& name, const char* prefix) { return name.rfind(prefix, 0) == 0; };
  Options strict;
  strict.math = Math::strict;
  Options winograd;
  winograd.math = Math::winograd;
  const auto layers = dev::read_shape_table(CONVOY_SOURCE_DIR "/bench/shapes/resnet50.csv");
  for (dev::Layer layer : *layers) {
    if (layer.x.c() <= 4) continue;
    layer.x[0] = 64;
    const Problem half = problem_of(layer, DataType::fp16);
    const detail::Candidate best = ranking(half, hopper()).front();
    EXPECT_PRED2(starts_with, best.name(), dev::is_compiled_for_hopper() ? "gemm_wgmma" : "gemm_mma");
    EXPECT_EQ(best.estimate.memory().workspace(false), 0U) << "aligned NHWC needs none";
    EXPECT_PRED2(starts_with, choice(problem_of(layer, DataType::fp32), hopper(), strict), "gemm_fma");
    EXPECT_PRED2(starts_with, choice(problem_of(layer, DataType::fp32), volta()), "gemm_fma");
    EXPECT_PRED2(starts_with, choice(problem_of(layer, DataType::fp32), volta(), winograd),
                 layer.w.r() == 3 && layer.x.h() == layer.y().h() ? "winograd_fma" : "gemm_fma");
  }
}

TEST(Selection, ASmallDataGradientInFp16IsNoSlowerThanInFp32WithoutWarpgroups) {
  Device device = hopper();
  device.has_wgmma = false;
  const dev::Layer layer{"", {1, 512, 7, 7}, {512, 512, 3, 3}, Conv2d{}.padding(1)};
  const auto seconds = [&](DataType type) {
    return ranking(layer.problem(Pass::backward_data, type, NHWC), device).front().estimate.seconds;
  };
  EXPECT_LE(seconds(DataType::fp16), seconds(DataType::fp32));
}

TEST(Selection, Fp16SumsAreChosenOnlyWhereTheyAreFaster) {
  Device geforce = hopper();
  geforce.has_wgmma = false;
  geforce.tensor_fp16_sums_rate = 4 * geforce.fp32_rate;
  geforce.tensor_fp16_rate = geforce.tensor_fp16_sums_rate / 2;
  Device data_centre = geforce;
  data_centre.tensor_fp16_rate = data_centre.tensor_fp16_sums_rate;
  const Problem problem = problem_of({"", {64, 256, 28, 28}, {256, 256, 3, 3}, {}}, DataType::fp16);
  const auto sums_in_fp16 = [&](const Device& device, Math math) {
    Options options;
    options.math = math;
    return choice(problem, device, options).find("fp16_sums") != std::string::npos;
  };
  EXPECT_TRUE(sums_in_fp16(geforce, Math::fp16_accumulate));
  EXPECT_FALSE(sums_in_fp16(geforce, Math::standard));
  EXPECT_FALSE(sums_in_fp16(data_centre, Math::fp16_accumulate));
  EXPECT_FALSE(sums_in_fp16(hopper(), Math::fp16_accumulate));
}

TEST(Selection, GroupedLayersHaveATunedKernelAndAModestWorkspaceInEveryPass) {
  const auto layers = dev::read_shape_table(CONVOY_SOURCE_DIR "/bench/shapes/grouped.csv");
  for (const dev::Layer& layer : *layers) {
    for (const DataType type : kOperandTypes) {
      for (const Layout layout : {NHWC, NCHW}) {
        const Problem f = problem_of(layer, type, layout);
        std::vector<Problem> passes{f, Problem::backward_data(f.y, f.w, f.x, f.conv)};
        if (!is_integer(type)) passes.push_back(Problem::backward_filter(f.x, f.y, f.w, f.conv));
        for (const Problem& problem : passes) {
          const detail::Candidate best = ranking(problem, hopper()).front();
          EXPECT_EQ(best.role(), detail::Role::tuned) << layer.name << ' ' << to_string(problem.pass);
          EXPECT_LE(best.estimate.memory().workspace(false),
                    f.x.span_bytes() + f.y.span_bytes() + f.w.span_bytes() + 64'000'000);
        }
      }
    }
  }
}

TEST(Selection, EveryRefusalHasAReasonAndTheGeneralKernelNeverRefuses) {
  constexpr std::int64_t kHuge = (std::int64_t{1} << 32) + 15;
  for (const dev::Layer& layer :
       std::vector<dev::Layer>{{"wide", {1, 1, 1, kHuge}, {1, 1, 1, 3}, {}},
                               {"deep", {1, kHuge, 1, 1}, {1, kHuge, 1, 1}, {}},
                               {"many outputs", {1, 1, 1, 1}, {kHuge, 1, 1, 1}, {}},
                               {"long stride", {1, 3, 8, 8}, {1, 3, 1, 1}, Conv2d{}.stride(kHuge)}}) {
    for (const DataType type : kOperandTypes) {
      for (const detail::Candidate& candidate : ranking(problem_of(layer, type), hopper())) {
        const bool is_general = candidate.role() == detail::Role::general;
        EXPECT_EQ(candidate.refusal.ok(), is_general) << layer.name << ' ' << candidate.name();
        EXPECT_EQ(candidate.refusal.message().empty(), is_general);
      }
    }
  }
}

}  // namespace
}  // namespace convoy::test
