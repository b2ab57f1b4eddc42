#include <cmath>

#include "tests/support/harness.hpp"
#include "tests/support/small_gpu.hpp"

namespace convoy::test {
namespace {

constexpr const char* kLean = "gemm_wgmma_lean";
constexpr const char* kWhole = "gemm_wgmma_lean_128";
constexpr const char* kSplit = "gemm_wgmma_lean_split_96";
constexpr const char* kPlanes = "gemm_wgmma_lean_planes_128";
constexpr const char* kLanes = "gemm_wgmma_lean_lanes_128";
constexpr const char* kRagged = "gemm_wgmma_lean_ragged_128";
constexpr std::array kActivations{Activation::identity, Activation::clamp, Activation::leaky_relu,
                                  Activation::silu,     Activation::gelu,  Activation::hard_swish,
                                  Activation::sigmoid};

class LeanGemm : public OnHopper {
 protected:
  /// In the type under test, which for FP32 means TF32.
  static Case typed(const Case& geometry) {
    Case c = geometry.as(GetParam(), NHWC);
    if (GetParam() == DataType::fp32) c.math = Math::tf32;
    return c;
  }

  /// A random case with operands and an epilogue that the kernel takes. The channels are multiples of 16.
  static Case drawn(int seed, std::int64_t most_side) {
    CaseLimits limits;
    limits.groups = 1;
    limits.rows = limits.columns = most_side;
    limits.taps = 3;
    limits.stride = seed % 2 == 0 ? 1 : 3;
    limits.odd_filter_types = false;
    const Case geometry = random_case(seed, GetParam(), limits);
    Case c(geometry.x_extents, geometry.w_extents);
    c.seed = geometry.seed;
    c.movement = geometry.movement;
    c.x_extents[1] = c.w_extents[1] = 16 * (1 + seed * 5 % 17);
    c.w_extents[0] = 16 * (1 + seed * 7 % 13);
    c = typed(seed % 4 == 0 ? c.backward_data() : c);
    if (seed % 3 == 0) c.x.gaps = c.y.gaps = {0, 16, 0, 0};
    if (is_integer(GetParam()) && seed % 4 == 1) c.x.type = c.y.type = DataType::uint8;
    if (is_integer(GetParam())) c.y.quantization = {4, c.y.type == DataType::uint8 ? 100 : 0};
    if (is_integer(GetParam()) && seed % 8 == 1) c.x.quantization.zero_point = 121;
    if (is_integer(GetParam()) && seed % 8 == 2) c.x.quantization.zero_point = -7;
    c.epilogue.bias = c.epilogue.scale = DataType::fp32;
    c.epilogue.activation = kActivations[seed % 7];
    c.epilogue.slope = std::array{0.25F, 2.0F, -0.5F, 1.0F, 0.0F}[seed / 3 % 5];
    if (seed % 14 == 1) {
      c.epilogue.lower = 0;
      c.epilogue.upper = HUGE_VALF;
    }
    if (seed % 5 == 1) c.epilogue.residual_before = c.y;
    if (seed % 5 == 2) c.epilogue.residual_after = c.y;
    if (seed % 5 == 3) c.epilogue.in_place = InPlace::residual_before;
    if (seed % 5 == 4) c.epilogue.beta = -0.5F;
    return c;
  }

  /// For the kernels that write planes, which load no addend.
  static Case drawn_without_addends(int seed) {
    Case c = drawn(seed, seed % 2 == 0 ? 7 : 20);
    c.epilogue.residual_before = c.epilogue.residual_after = std::nullopt;
    c.epilogue.in_place = InPlace::no;
    c.epilogue.beta = 0;
    return c;
  }
};

INSTANTIATE_TEST_SUITE_P(, LeanGemm, ::testing::Values(DataType::fp16, DataType::bf16, DataType::int8, DataType::fp32),
                         [](const auto& type) { return to_string(type.param); });

class LeanFp8 : public LeanGemm {};

INSTANTIATE_TEST_SUITE_P(, LeanFp8, ::testing::Values(DataType::e4m3),
                         [](const auto& type) { return to_string(type.param); });

TEST_P(LeanFp8, RandomCases) {
  SmallGpu small(SmallGpu::Age::same);
  Takers takers;
  const int cases = scaled_count(60);
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    Case c = drawn(seed, 14);
    c.y.quantization.scale = seed % 3 == 0 ? 1 : 2;
    c.epilogue.amax = c.scales_are_in_memory = seed % 4 < 2;
    check_case(seed % 2 == 0 ? gpu() : small, c, takers, kLean);
  }
  EXPECT_GT(takers[kWhole], cases * 3 / 4);
}

TEST_P(LeanGemm, RandomCases) {
  Takers takers;
  const int cases = scaled_count(60);
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) check_case(gpu(), drawn(seed, 9), takers, kLean);
  EXPECT_GT(takers[kWhole], cases * 3 / 4);
  EXPECT_GT(takers[kSplit], cases / 4);
}

TEST_P(LeanGemm, Fp32NeedsThePermissionForTf32) {
  Takers takers;
  check_case(gpu(), Case({2, 64, 9, 9}, {64, 64, 1, 1}).as(GetParam(), NHWC), takers, "gemm_wgmma");
  EXPECT_EQ(takers[kWhole], GetParam() == DataType::fp32 ? 0 : 1);
}

// One block then takes all the tiles, so the pipeline laps, the filter may stay and one consumer leads.
TEST_P(LeanGemm, RandomCasesOnOneMultiprocessor) {
  SmallGpu small(SmallGpu::Age::same);
  Takers takers;
  const int cases = scaled_count(40);
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) check_case(small, drawn(seed, 24), takers, kLean);
  EXPECT_GT(takers[kWhole], cases * 3 / 4);
}

TEST_P(LeanGemm, PlainMatricesWithEveryArrangementOfConsumers) {
  SmallGpu small(SmallGpu::Age::same);
  for (Case c : {Case({2, 64, 30, 31}, {48, 64, 1, 1}), Case({1, 128, 40, 33}, {128, 128, 1, 1}),
                 Case({1, 1024, 9, 9}, {272, 1024, 1, 1})}) {
    for (const InPlace residual : {InPlace::no, InPlace::residual_after}) {
      c.epilogue.in_place = residual;
      Takers takers;
      check_case(gpu(), typed(c), takers, kLean);
      check_case(small, typed(c.backward_data()), takers, kLean);
      EXPECT_EQ(takers[kWhole], 2) << c;
    }
  }
}

// These include two blocks on a multiprocessor, and a filter padded with rows that hold NaN.
TEST_P(LeanGemm, EveryConfigurationOnUnevenChannels) {
  SmallGpu small(SmallGpu::Age::same);
  Case c = typed(Case({2, 80, 20, 24}, {144, 80, 1, 2}));
  c.epilogue.bias = DataType::fp32;
  c.epilogue.in_place = InPlace::residual_after;
  if (is_integer(GetParam())) c.x.quantization.zero_point = 5;
  EXPECT_GT(check_configurations(small, c, "gemm_wgmma"), 40);
  c = typed(Case({1, 80, 16, 24}, {48, 80, 1, 1})).as(GetParam(), is_integer(GetParam()) ? NCHW_VECT_C32 : NCHW);
  EXPECT_GT(check_configurations(small, c, "gemm_wgmma"), 10);
}

// On one multiprocessor, each of these counts of pixels is best cut into tiles of another width.
TEST_P(LeanGemm, EveryWidthAndEveryLengthOfTheLastKBlock) {
  SmallGpu small(SmallGpu::Age::same);
  int channels = 0;
  for (const std::int64_t pixels : {70, 105, 281, 310, 345, 410}) {
    channels += detail::kFullAlignment / size_of(GetParam()) * 3;
    Case c = typed(Case({1, channels, 1, pixels}, {48, channels, 1, pixels % 2 + 1}));
    c.epilogue.in_place = InPlace::residual_after;
    EXPECT_GT(check_configurations(small, c, kLean), 4);
    EXPECT_GT(check_configurations(small, c.backward_data(), kLean), 4);
  }
}

TEST_P(LeanGemm, EveryLengthOfTheLastKBlockOfPlanes) {
  if (size_of(GetParam()) != 2) GTEST_SKIP() << "only 16-bit planes have short k-blocks";
  SmallGpu small(SmallGpu::Age::same);
  for (const std::int64_t channels : {8, 24, 48, 72, 96, 168}) {
    const Case c = Case({3, channels, 10, 36}, {80, channels, 1, 1}).as(GetParam(), NCHW);
    EXPECT_GT(check_configurations(small, c, "gemm_wgmma_lean_planes"), 4) << c;
    EXPECT_GT(check_configurations(small, c.backward_data(), "gemm_wgmma_lean_planes"), 4) << c;
  }
}

// These include blocks that share their loads in pairs, with one tile each and with several.
TEST_P(LeanGemm, EveryConfigurationOnManyBlocks) {
  for (Case c : {Case({2, 80, 9, 31}, {240, 80, 2, 2}), Case({3, 32, 64, 77}, {256, 32, 1, 1})}) {
    c.epilogue.in_place = InPlace::residual_before;
    EXPECT_GT(check_configurations(gpu(), typed(c), "gemm_wgmma_lean_128"), 3);
  }
}

// A tile holds part of one image or many, and a block has one tile or many. `small` has no pass to fall back on.
TEST_P(LeanGemm, StatisticsOfImagesThatShareTiles) {
  if (size_of(GetParam()) != 2) GTEST_SKIP() << "only 16-bit outputs have statistics here";
  SmallGpu small(SmallGpu::Age::same);
  for (Case c : {Case({37, 32, 3, 5}, {80, 32, 1, 1}), Case({5, 16, 13, 16}, {64, 16, 3, 3}, 1, 1),
                 Case({3, 16, 41, 29}, {40, 16, 1, 2}), Case({2, 8, 250, 201}, {72, 8, 1, 1})}) {
    c.epilogue.statistics = true;
    c.epilogue.bias = DataType::fp32;
    c.epilogue.activation = Activation::clamp;
    Takers takers;
    check_case(small, typed(c), takers, kLean);
    EXPECT_EQ(takers[kWhole], 1) << c;
    EXPECT_GT(check_configurations(c.x_extents[2] > 100 ? gpu() : small, typed(c), "gemm_wgmma_lean_1"), 3);
  }
}

// Without joined pixels, the kernel would decline an output whose channels are no multiple of 16.
TEST_P(LeanGemm, BytesInUnalignedPixels) {
  if (!is_integer(GetParam())) GTEST_SKIP() << "only integers can join their pixels";
  for (int seed = 0; seed < 10; ++seed) {
    Case c = drawn(4 * seed + 1 + seed % 2, 1);
    c.x_extents = {2, std::array{24, 20, 104, 16, 6}[seed % 5], 6, 14};
    c.w_extents = {std::array{72, 12, 40, 10}[seed % 4], c.x_extents[1], 1, 1};
    c.movement = {};
    c.x.gaps = c.y.gaps = {};
    if (c.epilogue.residual_before) c.epilogue.residual_before = c.y;
    if (c.epilogue.residual_after) c.epilogue.residual_after = c.y;
    Takers takers;
    check_case(gpu(), c, takers, kLean);
    EXPECT_EQ(takers[kWhole], 1) << c;
  }
}

// A tile holds part of one image, or many small ones.
TEST_P(LeanGemm, ABiasForEachImageBesideAWholeResidual) {
  int seed = 0;
  for (const Case& geometry : {Case({21, 32, 4, 5}, {80, 32, 3, 3}, 1, 1), Case({3, 256, 16, 24}, {64, 256, 1, 1})}) {
    for (const bool is_before : {true, false}) {
      Case c = typed(geometry);
      Storage per_image = c.y;
      per_image.type = std::array{DataType::fp32, DataType::fp16, DataType::int8, DataType::bf16}[seed++];
      per_image.broadcast_axis = kPixelAxes;
      c.epilogue.activation = Activation::leaky_relu;
      (is_before ? c.epilogue.residual_before : c.epilogue.residual_after) = per_image;
      Takers takers;
      check_case(gpu(), c.as(GetParam(), NCHW), takers, "gemm_wgmma");
      (is_before ? c.epilogue.residual_after : c.epilogue.residual_before) = c.y;
      check_case(gpu(), c, takers, "gemm_wgmma");
      EXPECT_EQ(takers[kWhole], 1) << c;
      EXPECT_EQ(takers["gemm_wgmma_96"], 2) << c;
    }
  }
}

TEST_P(LeanGemm, PlanesOfWholeAndPartBoxes) {
  if (GetParam() == DataType::fp32) GTEST_SKIP() << "TF32 has no kernel for planes";
  SmallGpu small(SmallGpu::Age::same);
  Case padded({3, 80, 11, 16}, {160, 80, 3, 2}, 1, 1);
  padded.movement.pad_after = {1, 0};
  std::vector<Layout> layouts{NCHW};
  if (is_integer(GetParam())) layouts.insert(layouts.end(), {NCHW_VECT_C4, NCHW_VECT_C32});
  int seed = 0;
  for (Case c : {Case({5, 72, 4, 4}, {32, 72, 1, 1}), Case({3, 136, 14, 24}, {224, 136, 1, 1}), padded,
                 Case({2, 64, 32, 32}, {64, 64, 1, 1}), Case({2, 64, 16, 48}, {96, 64, 3, 3}, 2, 1)}) {
    c.epilogue.bias = DataType::fp32;
    c.epilogue.activation = kActivations[seed++ % 7];
    for (const Layout layout : layouts) {
      Case planar = c.as(GetParam(), layout);
      if (is_integer(GetParam()) && seed % 2 == 0) planar.x.type = planar.y.type = DataType::uint8;
      Case from_pixels = planar;
      from_pixels.x.layout = NHWC;
      Case to_nchw = planar;
      to_nchw.y.layout = NCHW;
      Takers takers;
      for (const Case& one : {planar, from_pixels, to_nchw}) {
        check_case(gpu(), one, takers, "gemm_wgmma_l");  // The lanes kernel reads these too.
        check_case(small, one, takers, "gemm_wgmma_l");
      }
      EXPECT_EQ(takers[kPlanes], layout == NCHW ? 6 : 2) << planar;
      EXPECT_EQ(takers[kLanes], layout == NCHW ? 0 : 4) << planar;
    }
    Case with_krsc = c.backward_data().as(GetParam(), NCHW);
    with_krsc.w.filter_layout = KRSC;
    Takers takers;
    check_case(gpu(), with_krsc, takers, kLean);
    check_case(small, with_krsc, takers, kLean);
    EXPECT_EQ(takers[kPlanes], c.movement.stride[0] == 1 ? 2 : 0) << c;
  }
}

// Planes and addresses that allow units of 4, 2 and 1 pixels, and tiles that hold many images or part of one.
TEST_P(LeanGemm, RandomCasesWithRaggedPlanes) {
  if (GetParam() == DataType::fp32) GTEST_SKIP() << "TF32 has no kernel for planes";
  SmallGpu small(SmallGpu::Age::same);
  Takers takers;
  const int cases = scaled_count(90);
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    Case c = drawn_without_addends(seed);
    c.x.layout = seed % 7 == 0 ? NHWC : NCHW;
    c.y.layout = NCHW;
    if (seed % 3 != 0) {
      const std::int64_t channels = c.x_extents[1] - seed % 11;
      c.x_extents = {1 + seed % 5, channels, std::array{2, 6, 7, 14}[seed / 2 % 4], seed % 5 == 0 ? 7 : 10};
      c.w_extents = {c.transposed ? channels : 3 + seed, c.transposed ? 8 + seed : channels, 1, 1};
      c.movement = {};
      c.x.offset = seed % 7 == 1 ? 2 : 0;
    }
    check_case(seed % 4 < 2 ? small : gpu(), c, takers, kLean);
  }
  EXPECT_GT(takers[kRagged], cases / 2);
}

// On one multiprocessor the pipeline laps, and the filter may stay.
TEST_P(LeanGemm, EveryConfigurationOnRaggedPlanes) {
  if (GetParam() == DataType::fp32) GTEST_SKIP() << "TF32 has no kernel for planes";
  SmallGpu small(SmallGpu::Age::same);
  for (const Case& geometry : {Case({7, 136, 14, 14}, {144, 136, 1, 1}), Case({9, 72, 9, 10}, {40, 72, 1, 1})}) {
    const Case c = geometry.as(GetParam(), NCHW);
    EXPECT_GT(check_configurations(small, c, "gemm_wgmma_lean_ragged"), 8) << c;
    EXPECT_GT(check_configurations(small, c.backward_data(), "gemm_wgmma_lean_ragged"), 8) << c;
  }
}

// Planes of any size, so that one tile holds many images and rows are aligned only to their lanes.
TEST_P(LeanGemm, RandomCasesWithLanes) {
  if (!is_integer(GetParam())) GTEST_SKIP() << "only bytes have a kernel for lanes";
  SmallGpu small(SmallGpu::Age::same);
  Takers takers;
  const int cases = scaled_count(60);
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    Case c = drawn_without_addends(seed);
    c.x.layout = std::array{NCHW_VECT_C4, NCHW_VECT_C32, NHWC}[seed / 2 % 3];
    c.y.layout = seed % 5 < 3 ? NCHW_VECT_C4 : NCHW_VECT_C32;
    c.x.gaps = c.y.gaps = {};
    std::int64_t& outputs = c.w_extents[c.transposed ? 1 : 0];
    outputs = c.y.layout == NCHW_VECT_C4 ? outputs - 4 * (seed % 4) : detail::round_up(outputs, 32);
    check_case(seed % 3 == 0 ? small : gpu(), c, takers, kLean);
  }
  EXPECT_GT(takers[kLanes], cases / 2);
}

// Each run adds to the output of the one before, so one that started too early would lose a term.
TEST_P(LeanGemm, DependentLaunchesWaitForEachOther) {
  Case c = typed(Case({1, 1024, 8, 8}, {64, 1024, 1, 1}));
  c.epilogue.alpha = 1 / 16.0F;
  c.epilogue.beta = 1;
  Instance instance(gpu(), c, Data::small_integers);
  const auto chain = [&](const char* algorithm, bool is_dependent) {
    Options options = instance.options(algorithm);
    options.dependent_launch = is_dependent;
    const Result<Plan> plan = make_plan(instance.problem(), gpu().kernels(GetParam()), options);
    instance.reset_output();
    EXPECT_TRUE(is_ok(gpu().captured([&] {
      for (int i = 0; i < 20; ++i) CONVOY_TRY(plan->run(instance.arguments(), gpu().stream()));
      return Status{};
    })));
    return instance.output().raw();
  };
  for (const char* algorithm : {kWhole, kSplit}) EXPECT_TRUE(chain(algorithm, true) == chain(algorithm, false));
}

}  // namespace
}  // namespace convoy::test
