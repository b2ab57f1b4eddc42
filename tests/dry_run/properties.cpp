// What must hold of planning and launching for every problem, on GPUs that are only described.
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "bench/common/kernels.hpp"
#include "tests/dry_run/drawn_problem.hpp"
#include "tests/dry_run/paper_gpu.hpp"
#include "tests/dry_run/runtime.hpp"
#include "tests/support/case.hpp"
#include "tests/support/devices.hpp"

namespace convoy::test {
namespace {

constexpr std::array kPasses{Pass::forward, Pass::backward_data, Pass::backward_filter};

std::vector<dev::Layer> layers_of(const std::string& path) {
  const Result<std::vector<dev::Layer>> layers = dev::read_shape_table(path);
  EXPECT_TRUE(is_ok(layers.status()));
  return *layers;
}

std::vector<dev::Layer> layers_of_networks() {
  std::vector<dev::Layer> all;
  for (const char* table : {"stems", "resnet50", "yolov3_416", "dense_unfitted", "grouped", "depthwise_nets"}) {
    const auto layers = layers_of(detail::text(CONVOY_SOURCE_DIR "/bench/shapes/", table, ".csv"));
    all.insert(all.end(), layers.begin(), layers.end());
  }
  return all;
}

/// Calls visit(pass, type, layout) for each combination that has tuned kernels.
template <class Visit>
void for_each_combination(Visit visit) {
  for (const Pass pass : kPasses) {
    for (const DataType type : kOperandTypes) {
      if (is_integer(type) && pass != Pass::forward) continue;
      for (const Layout layout : {NHWC, NCHW}) visit(pass, type, layout);
    }
  }
}

std::vector<detail::Candidate> ranking_on_hopper(const Problem& problem, const Options& options = {}) {
  const PaperGpu gpu(hopper());
  return detail::rank_candidates(gpu.kernels(problem.x.type).candidates(problem), {problem, hopper(), options});
}

detail::Candidate best_on_hopper(const Problem& problem) { return ranking_on_hopper(problem).front(); }

/// Counts a kernel that gave way to one with less workspace.
double least_seconds_on_hopper(const Problem& problem) {
  double least = HUGE_VAL;
  for (const detail::Candidate& one : ranking_on_hopper(problem)) {
    if (one.estimate.kernel) least = std::min(least, one.estimate.seconds);
  }
  return least;
}

TEST(DryRun, TheStandInNoticesALaunchThatTheGpuWouldRefuse) {
  if (!dev::is_compiled_for_hopper()) GTEST_SKIP() << kNotForHopper;
  const Problem problem =
      dev::Layer{"", {8, 64, 56, 56}, {64, 64, 3, 3}, {}}.problem(Pass::forward, DataType::fp16, NHWC);
  const PaperGpu gpu(hopper());
  const Result<Plan> for_hopper = gpu.dry_run(problem);
  ASSERT_TRUE(is_ok(for_hopper.status()));
  runtime_record().device = turing();
  EXPECT_TRUE(is_refusal(run_on_made_up_addresses(*for_hopper, {}), {"shared memory", "65536"}));
}

TEST(DryRun, RandomProblemsOfEverySize) {
  const int cases = scaled_count(8000);
  int plans = 0;
  for (int seed = 0; seed < cases; ++seed) {
    Random random(static_cast<std::uint64_t>(seed));
    Bytes bytes(256);
    for (unsigned char& byte : bytes) byte = static_cast<unsigned char>(random());
    const DrawnProblem drawn = draw_problem(bytes.data(), bytes.size());
    const Result<int> ran = check_every_algorithm(drawn, Runs::abridged);
    ASSERT_TRUE(is_ok(ran.status())) << "seed " << seed << ": " << to_string(drawn);
    plans += *ran;
  }
  EXPECT_GT(plans, 2 * cases) << "too few problems are valid, or reach a tuned kernel";
}

/// Each row takes its turn of the types and layouts, in every pass.
void check_table(const std::string& path) {
  std::size_t turn = 0;
  for (const dev::Layer& layer : layers_of(path)) {
    ++turn;
    for (const Pass pass : kPasses) {
      const DataType type = kOperandTypes[turn % (pass == Pass::backward_filter ? 3 : 4)];
      const Layout layout = std::array{NHWC, NCHW, NHWC, layer.x.rank() == 2 ? NCHW_VECT_C4 : NCHW, NHWC}[turn % 5];
      const DrawnProblem drawn{layer.problem(pass, type, layout), {}, 0};
      if (pass != Pass::backward_filter && !detail::check_length_of_sums(drawn.problem).ok()) continue;
      const Result<int> ran = check_every_algorithm(drawn);
      ASSERT_TRUE(is_ok(ran.status())) << layer.name << ": " << to_string(drawn);
      ASSERT_GT(*ran, 0) << layer.name << " is refused: " << to_string(drawn);
    }
  }
}

TEST(DryRun, FieldCasesAndLargeTensors) {
  check_table(CONVOY_SOURCE_DIR "/bench/shapes/field_cases.csv");
  check_table(CONVOY_SOURCE_DIR "/bench/shapes/field_cases_3d.csv");
  check_table(CONVOY_SOURCE_DIR "/bench/shapes/large_tensors.csv");
  check_table(CONVOY_SOURCE_DIR "/tests/conformance/over_two_billion_3d.csv");
}

// convoy_conformance runs this table on a GPU, which proves nothing of a family that declines it.
TEST(DryRun, TunedFamiliesTakeTensorsOverTwoBillionElements) {
  const std::string path = CONVOY_SOURCE_DIR "/tests/conformance/over_two_billion.csv";
  check_table(path);
  if (!dev::is_compiled_for_hopper()) GTEST_SKIP() << kNotForHopper;
  std::string takers;
  Options options;
  options.math = Math::standard | Math::winograd;
  for (const dev::Layer& layer : layers_of(path)) {
    ASSERT_GT(layer.x.elements(), std::int64_t{1} << 31) << layer.name;
    for_each_combination([&](Pass pass, DataType type, Layout layout) {
      for (const detail::Candidate& one : ranking_on_hopper(layer.problem(pass, type, layout), options)) {
        if (one.refusal.ok()) takers += detail::text(" ", pass, ":", one.name());
      }
    });
  }
  for (const char* family :
       {"forward:few_channel", "forward:gemm_wgmma", "forward:gemm_mma", "forward:winograd", "forward:grouped",
        "forward:depthwise_sliding", "forward:depthwise_tiled", "forward:depthwise_banded", "backward_data:gemm_wgmma",
        "backward_data:gemm_mma", "backward_data:grouped", "backward_data:depthwise",
        "backward_filter:gradient_few_channel", "backward_filter:gradient_wgmma", "backward_filter:gradient_mma",
        "backward_filter:grouped", "backward_filter:depthwise"}) {
    EXPECT_NE(takers.find(family), std::string::npos) << family;
  }
}

TEST(DryRun, OutsideTables) {
  const char* folder = std::getenv("CONVOY_CONFORMANCE_DIR");
  if (folder == nullptr) GTEST_SKIP() << "set CONVOY_CONFORMANCE_DIR to a folder with tables of shapes";
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder)) {
    if (file.path().extension() == ".csv") check_table(file.path());
  }
}

// The matrix of one image fills the workspace, and only the first image of dy starts where TMA could read it.
TEST(DryRun, APartOfTheBatchIsOnlyAsAlignedAsItsImages) {
  const dev::Layer layer{"", {3, 3, 300, 300}, {64, 3, 7, 7}, Conv2d{}.padding(3)};
  Problem problem = layer.problem(Pass::backward_data, DataType::fp16, NHWC);
  problem.x.strides[0] += 1;
  Options options;
  options.algorithm = "few_channel_unfolded";
  EXPECT_TRUE(is_ok(PaperGpu(hopper()).dry_run(problem, options).status()));
}

TEST(Estimates, EveryLayerOfANetworkHasATunedKernel) {
  for (const dev::Layer& layer : layers_of_networks()) {
    for_each_combination([&](Pass pass, DataType type, Layout layout) {
      const auto ranking = ranking_on_hopper(layer.problem(pass, type, layout));
      const auto is_tuned = [](const detail::Candidate& c) {
        return c.refusal.ok() && c.role() == detail::Role::tuned;
      };
      EXPECT_TRUE(std::any_of(ranking.begin(), ranking.end(), is_tuned))
          << detail::text(layer.name, " ", pass, " ", type, " ", layout);
    });
  }
}

TEST(Estimates, ANarrowerTypeTakesAtMostATenthLonger) {
  if (!dev::is_compiled_for_hopper()) GTEST_SKIP() << kNotForHopper;
  for (const dev::Layer& layer : layers_of_networks()) {
    for_each_combination([&](Pass pass, DataType type, Layout layout) {
      const auto seconds = [&](DataType of) {
        return best_on_hopper(layer.problem(pass, of, layout)).estimate.seconds;
      };
      const double ratio = seconds(type) / seconds(is_integer(type) ? DataType::fp16 : DataType::fp32);
      EXPECT_LE(ratio, 1.1) << detail::text(layer.name, " ", pass, " ", type, " ", layout);
    });
  }
}

// A GeForce card's TF32 rate is its FP32 rate, so three products on its tensor cores lose to one on the ordinary ones.
TEST(Estimates, CompensatedProductsWinOnlyWhereTensorCoresAreFaster) {
  const dev::Layer grouped{"", {32, 512, 28, 28}, {512, 32, 3, 3}, Conv2d{}.padding(1).groups(16)};
  const dev::Layer dense{"", {32, 256, 28, 28}, {256, 256, 3, 3}, Conv2d{}.padding(1)};
  for (const Problem& problem : {grouped.problem(Pass::forward, DataType::fp32, NHWC),
                                 grouped.problem(Pass::backward_filter, DataType::fp32, NHWC),
                                 dense.problem(Pass::backward_filter, DataType::fp32, NHWC)}) {
    for (const auto& [device, winner] : {std::pair{ampere_geforce(), "fma"}, std::pair{hopper(), "3xtf32"}}) {
      const Result<Plan> plan = PaperGpu(device).dry_run(problem);
      ASSERT_TRUE(is_ok(plan.status()));
      EXPECT_NE(std::string(plan->algorithm()).find(winner), std::string::npos)
          << plan->algorithm() << " on " << device.name;
    }
  }
}

TEST(Estimates, AFilterGradientOfAnyLengthHasATunedKernelInAnyWorkspace) {
  const Conv2d padded = Conv2d{}.padding(1);
  for (const dev::Layer& layer : {dev::Layer{"wide", {64, 1024, 256, 256}, {1024, 1024, 3, 3}, padded},
                                  dev::Layer{"long", {4096, 64, 512, 512}, {64, 64, 3, 3}, padded},
                                  dev::Layer{"grouped", {1024, 64, 512, 512}, {64, 4, 3, 3}, padded.groups(16)}}) {
    for (const DataType type : {DataType::fp16, DataType::fp32}) {
      for (const std::size_t limit : {SIZE_MAX, std::size_t{0}}) {
        Options options;
        options.workspace_limit = limit;
        int tuned = 0;
        for (const detail::Candidate& one :
             ranking_on_hopper(layer.problem(Pass::backward_filter, type, NHWC), options)) {
          if (!one.refusal.ok() || one.role() != detail::Role::tuned) continue;
          ++tuned;
          EXPECT_LE(one.estimate.memory().scratch, std::min<std::size_t>(limit, 64'000'000)) << one.name();
        }
        EXPECT_GT(tuned, 0) << detail::text(layer.name, " ", type, " ", limit);
      }
    }
  }
}

TEST(Estimates, TimeAndWorkspaceGrowNoFasterThanTheWork) {
  if (!dev::is_compiled_for_hopper()) GTEST_SKIP() << kNotForHopper;
  for (const dev::Layer& usual : layers_of_networks()) {
    dev::Layer tenfold = usual;
    tenfold.x[0] *= 10;
    for_each_combination([&](Pass pass, DataType type, Layout layout) {
      const Problem problem = tenfold.problem(pass, type, layout);
      const detail::Candidate before = best_on_hopper(usual.problem(pass, type, layout));
      const detail::Candidate after = best_on_hopper(problem);
      SCOPED_TRACE(detail::text(usual.name, " ", pass, " ", type, " ", layout, " ", before.name(), " ", after.name()));
      EXPECT_LE(least_seconds_on_hopper(problem), 10 * before.estimate.seconds);
      const std::size_t operands = problem.x.span_bytes() + problem.y.span_bytes() + problem.w.span_bytes();
      const std::size_t forward_bound = type == DataType::fp32 ? 2 * operands : operands;
      EXPECT_LE(after.estimate.memory().workspace(pass == Pass::forward),
                pass == Pass::forward ? forward_bound : operands + 64'000'000);
    });
  }
}

}  // namespace
}  // namespace convoy::test
