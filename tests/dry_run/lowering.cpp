// What must hold of 3-D and fused problems on GPUs that are only described.
#include <string_view>

#include "bench/common/kernels.hpp"
#include "tests/dry_run/paper_gpu.hpp"
#include "tests/support/case.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/instance.hpp"

namespace convoy::test {
namespace {

bool runs_on_a_general_kernel(const Plan& plan) { return std::string_view(plan.algorithm()).rfind("direct", 0) == 0; }

TEST(DryRunIn3d, EveryLayerOfANetworkRunsOnTunedKernelsWithinTheWorkspaceBound) {
  for (const char* table : {"video_vae_3d", "unet_3d", "patch_embed_3d", "field_cases_3d"}) {
    const auto layers = dev::read_shape_table(detail::text(CONVOY_SOURCE_DIR "/bench/shapes/", table, ".csv"));
    ASSERT_TRUE(is_ok(layers.status()));
    for (const dev::Layer& layer : *layers) {
      for (const Pass pass : {Pass::forward, Pass::backward_data, Pass::backward_filter}) {
        for (const Layout layout : {NHWC, NCHW}) {
          const Problem problem = layer.problem(pass, DataType::bf16, layout);
          SCOPED_TRACE(detail::text(layer.name, " ", pass, " ", layout));
          const Result<Plan> plan = PaperGpu(hopper()).dry_run(problem);
          ASSERT_TRUE(is_ok(plan.status()));
          EXPECT_FALSE(runs_on_a_general_kernel(*plan)) << plan->explain();
          EXPECT_LE(plan->workspace_bytes(), detail::workspace_bound(problem)) << plan->algorithm();
        }
      }
    }
  }
}

TEST(DryRunIn3d, AlignedChannelsLastNeedsNoWorkspace) {
  for (const char* table : {"video_vae_3d", "unet_3d"}) {
    const auto layers = dev::read_shape_table(detail::text(CONVOY_SOURCE_DIR "/bench/shapes/", table, ".csv"));
    for (const dev::Layer& layer : *layers) {
      Options options;
      options.filter_is_prepared = true;
      for (const Pass pass : {Pass::forward, Pass::backward_data}) {
        const Problem problem = layer.problem(pass, DataType::bf16, NHWC);
        if (problem.x.shape.c() % 8 != 0) continue;
        const Result<Plan> plan = PaperGpu(hopper()).dry_run(problem, options);
        ASSERT_TRUE(is_ok(plan.status()));
        if (dev::is_compiled_for_hopper()) {
          EXPECT_EQ(plan->workspace_bytes(), 0) << plan->explain();
        }
      }
    }
  }
}

TEST(DryRunIn3d, AnEmptyBatchZeroesTheFilterGradientWithNoWorkspace) {
  const dev::Layer layer{"", Shape3d{0, 8, 6, 6, 6}, Shape3d{8, 8, 3, 3, 3}, Conv3d{}};
  Options options;
  options.workspace_limit = 0;
  const Problem problem = layer.problem(Pass::backward_filter, DataType::fp16, NHWC);
  EXPECT_TRUE(is_ok(PaperGpu(hopper()).dry_run(problem, options).status()));
}

TEST(DryRunWithFusions, ALayerThatHasATunedKernelKeepsOne) {
  const auto layers = dev::read_shape_table(CONVOY_SOURCE_DIR "/bench/shapes/census.csv");
  ASSERT_TRUE(is_ok(layers.status()));
  const PaperGpu gpu(hopper());
  for (const dev::Layer& layer : *layers) {
    const Problem plain = layer.problem(Pass::forward, DataType::bf16, NHWC);
    if (runs_on_a_general_kernel(*gpu.dry_run(plain))) continue;
    Problem with_prologue = plain, reflected = plain;
    with_prologue.prologue = Prologue{}.silu().desc();
    reflected.conv = Conv2d(plain.conv).padding_mode(PaddingMode::reflect);
    for (const Problem& fused : {with_prologue, reflected}) {
      const Result<Plan> plan = gpu.dry_run(fused);
      ASSERT_TRUE(is_ok(plan.status())) << layer.name;
      EXPECT_FALSE(runs_on_a_general_kernel(*plan)) << plan->explain();
    }
  }
}

TEST(DryRun, AStridedDataGradientIsTransposedToPlanesOnlyWhereItMayBe) {
  const dev::Layer layer{"", Shape2d{64, 256, 56, 56}, Shape2d{512, 256, 1, 1}, Conv2d{}.stride(2)};
  const auto transposes = [](const Problem& problem, std::size_t workspace_limit) {
    Options options;
    options.workspace_limit = workspace_limit;
    const Result<Plan> plan = PaperGpu(hopper()).dry_run(problem, options);
    EXPECT_TRUE(is_ok(plan.status()));
    EXPECT_FALSE(runs_on_a_general_kernel(*plan)) << plan->explain();
    return plan->explain().find("transposes them") != std::string::npos;
  };
  Problem problem = layer.problem(Pass::backward_data, DataType::fp16, NCHW);
  EXPECT_TRUE(transposes(problem, SIZE_MAX));
  EXPECT_FALSE(transposes(problem, problem.y.span_bytes() - 1));
  problem.epilogue.beta = 1;
  EXPECT_FALSE(transposes(problem, SIZE_MAX));
}

double estimated_seconds(const dev::Layer& layer, Pass pass, Layout layout) {
  const Problem problem = layer.problem(pass, DataType::bf16, layout);
  const PaperGpu gpu(hopper());
  EXPECT_TRUE(is_ok(gpu.dry_run(problem).status()));
  const Kernels kernels = gpu.kernels(problem.x.type);
  return detail::rank_candidates(kernels.candidates(problem), {problem, hopper(), {}}, kernels.passes(problem.x.type))
      .front()
      .estimate.seconds;
}

TEST(Estimates, TheDataGradientOfAFilterThatSpansAnAxisCostsAboutAsMuchAsTheLayer) {
  for (const dev::Layer& layer : {dev::Layer{"bands", Shape2d{32, 32, 80, 400}, Shape2d{256, 32, 80, 3}, {}},
                                  dev::Layer{"whole", Shape2d{128, 512, 7, 7}, Shape2d{4096, 512, 7, 7}, {}}}) {
    EXPECT_LT(estimated_seconds(layer, Pass::backward_data, NHWC), 3 * estimated_seconds(layer, Pass::forward, NHWC))
        << layer.name;
  }
}

// A gradient penalty's second derivative has this form. In NCHW, x and the filter are both repacked.
TEST(Estimates, AFewLongSumsAreSplitInEitherLayout) {
  const dev::Layer layer{"", Shape2d{64, 16, 256, 256}, Shape2d{64, 16, 256, 256}, Conv2d{}.padding(1)};
  EXPECT_LT(estimated_seconds(layer, Pass::forward, NCHW), 3 * estimated_seconds(layer, Pass::forward, NHWC));
}

TEST(DryRunIn3d, RandomFusions) {
  for (int seed = 0; seed < scaled_count(200); ++seed) {
    const Case plain = random_case(seed, seed % 7 == 6 ? DataType::e4m3 : kOperandTypes[seed % kOperandTypes.size()]);
    const Case c = with_random_fusions(seed % 3 == 0 ? in_random_rank(plain) : plain);
    const Problem problem = Instance(cpu(), c, Data::small_integers).problem();
    const PaperGpu gpu(described_gpus()[seed / 4 % described_gpus().size()]);
    Options options;
    if (seed % 5 == 0) options.workspace_limit = 0;
    ASSERT_TRUE(is_ok(gpu.dry_run(problem, options).status())) << c;
  }
}

}  // namespace
}  // namespace convoy::test
