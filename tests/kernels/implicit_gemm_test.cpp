#include <cmath>

#include "tests/support/harness.hpp"
#include "tests/support/small_gpu.hpp"

namespace convoy::test {
namespace {

class ImplicitGemm : public ::testing::TestWithParam<DataType> {
 protected:
  void SetUp() override { require(gpu()); }

  static bool is_hopper() { return gpu().kernels(GetParam()).backend().describe(0)->has_wgmma; }

  /// FP32 may use TF32, so that every kernel takes part.
  static Takers takers_of(Case c) {
    Takers takers;
    c.math = Math::tf32;
    if (!HasFailure()) check_case(gpu(), c, takers, "gemm");
    return takers;
  }

  static void check(const Case& c) {
    if (HasFailure()) return;
    Takers takers = takers_of(c);
    EXPECT_FALSE(takers.empty()) << c;
    const bool has_short_strides = c.transposed || std::max(c.movement.stride[0], c.movement.stride[1]) <= 8;
    EXPECT_EQ(takers["gemm_wgmma_128"], is_hopper() && has_short_strides ? 1 : 0) << c;
  }

  static CaseLimits wide_limits() {
    CaseLimits limits;
    limits.most_inputs = 80;
    limits.most_outputs = 150;
    limits.groups = 1;
    limits.rows = 14;
    limits.columns = 20;
    limits.taps = 3;
    limits.odd_filter_types = false;
    return limits;
  }

  static void check_as(const Case& c, Layout layout = NHWC) { check(c.as(GetParam(), layout)); }
};

INSTANTIATE_TEST_SUITE_P(, ImplicitGemm, ::testing::ValuesIn(kOperandTypes),
                         [](const auto& type) { return to_string(type.param); });

TEST_P(ImplicitGemm, RandomCases) {
  for (int seed = 0; seed < scaled_count(40); ++seed) check(random_case(seed, GetParam(), wide_limits()));
}

TEST_P(ImplicitGemm, RandomCasesInMultiplesOf32Channels) {
  CaseLimits limits = wide_limits();
  limits.most_outputs = 50;
  limits.rows = limits.columns = 7;
  int small = 0;
  int planes = 0;
  for (int seed = 0; seed < scaled_count(30); ++seed) {
    Case c = random_case(seed, GetParam(), limits);
    c.x_extents[1] = c.w_extents[1] = 32 * (1 + seed % 5);
    if (seed % 2 == 0) c.x.layout = NCHW;
    Takers takers = takers_of(c);
    small += takers["gemm_small_32x16"];
    planes += takers["gemm_small_planes_32x32"];
  }
  const bool has_small_kernels = GetParam() != DataType::fp32 && has_tensor_cores(GetParam());
  EXPECT_EQ(small > 0, has_small_kernels);
  EXPECT_EQ(planes > 0, has_small_kernels);
}

// Some of these have zero points or lanes that leave them to the general kernel.
TEST_P(ImplicitGemm, RandomGroupsAndDataGradients) {
  CaseLimits limits = wide_limits();
  limits.least_inputs = 16;
  limits.most_outputs = 80;
  limits.rows = limits.columns = 6;
  limits.taps = 4;
  int taken = 0;
  const int cases = scaled_count(60);
  for (int seed = 0; seed < cases; ++seed) {
    limits.groups = seed % 3 == 0 ? 1 : 3;
    const Case c = random_case(seed, GetParam(), limits);
    taken += takers_of(seed % 3 == 1 ? c : c.backward_data()).empty() ? 0 : 1;
  }
  EXPECT_GE(taken, cases / 5);
}

TEST_P(ImplicitGemm, AlignedGroupsAndDataGradients) {
  Case dilated({1, 32, 15, 14}, {48, 32, 3, 2}, 4, 2);
  dilated.movement.dilation = {2, 3};
  for (const Case& c : {Case({2, 80, 8, 8}, {144, 80, 1, 1}), Case({2, 64, 9, 10}, {32, 64, 1, 1}, 2),
                        Case({2, 64, 10, 9}, {96, 64, 3, 3}, 2, 1), Case({3, 80, 12, 22}, {32, 80, 3, 3}, 2, 1),
                        Case({1, 3, 21, 20}, {32, 3, 7, 7}, 2, 3), Case({1, 192, 7, 8}, {384, 64, 3, 3}, 1, 1),
                        Case({2, 192, 4, 4}, {144, 96, 1, 1}), Case({1, 128, 5, 5}, {512, 128, 3, 3}, 1, 1), dilated}) {
    for (const Layout layout : {NHWC, NCHW}) {
      check_as(c.backward_data(), layout);
      if (c.movement.groups > 1) check_as(c, layout);
    }
  }
}

TEST_P(ImplicitGemm, EverySplitOfADeepReduction) {
  if (!is_hopper()) GTEST_SKIP() << "it needs Hopper";
  for (const Layout layout : {NHWC, NCHW}) {
    for (const Case& geometry : {Case({2, 256, 11, 13}, {80, 256, 2, 2}), Case({2, 1024, 10, 16}, {72, 1024, 1, 1})}) {
      Case c = geometry.as(GetParam(), layout);
      c.math = Math::tf32;
      c.epilogue.bias = DataType::fp32;
      EXPECT_GE(check_configurations(gpu(), c, "gemm_wgmma_1"), 8) << c;
    }
  }
}

TEST_P(ImplicitGemm, OneAlignedAddend) {
  for (int kind = 0; kind < 4; ++kind) {
    const std::int64_t rows = kind == 0 ? 400 : 5;  // The first goes round both buffers.
    Case c = Case({1, 16, rows, 100}, {80, 16, 1, 1}).as(GetParam(), NHWC);
    Storage z = c.y;
    z.gaps = {0, 16, 0, 0};
    if (is_integer(z.type)) z.quantization = {0.5, 7};
    if (is_integer(z.type) && kind == 1) z.type = DataType::uint8;
    c.epilogue.activation = Activation::leaky_relu;
    if (kind == 0) c.epilogue.residual_before = z;
    if (kind == 1) c.epilogue.residual_after = z;
    if (kind == 2) c.epilogue.in_place = InPlace::residual_before;
    if (kind == 3) c.epilogue.beta = -0.5F;
    check(c);
  }
}

TEST_P(ImplicitGemm, AlignedNhwcToEveryOutputTypeWithBiasAndActivation) {
  for (const DataType output : {DataType::fp32, DataType::fp16, DataType::bf16, DataType::int8, DataType::uint8}) {
    Case c = Case({3, 32, 9, 11}, {144, 32, 3, 1}, 1, 1).as(GetParam(), NHWC);
    c.y.type = output;
    c.y.gaps = {0, 16, 0, 0};
    if (output == DataType::uint8) c.y.quantization = {2, 101};
    c.epilogue.bias = c.epilogue.scale = DataType::fp32;
    c.epilogue.activation = size_of(output) == 2 ? Activation::clamp : Activation::leaky_relu;
    check(c);
  }
}

// Hopper leaves ReLU to the conversion to 16 bits, unless something is added after it.
TEST_P(ImplicitGemm, ReluKeepsNanAndComesBetweenTheResiduals) {
  for (const InPlace residual : {InPlace::no, InPlace::residual_before, InPlace::residual_after}) {
    for (const Layout layout : {NHWC, NCHW}) {
      Case c = Case({2, 16, 8, 8}, {72, 16, 1, 1}).as(GetParam(), layout);
      c.math = Math::tf32;
      c.epilogue.bias = DataType::fp32;
      c.epilogue.in_place = residual;
      c.epilogue.activation = Activation::clamp;
      c.epilogue.lower = 0;
      c.epilogue.upper = HUGE_VALF;
      check(c);
      if (size_of(GetParam()) != 2) continue;
      Given given;
      given.x.emplace(c.x_extents, 1)[{1, 3, 2, 5}] = NAN;
      Instance instance(gpu(), c, Data::small_integers, given);
      Takers takers;
      check_instance(gpu(), instance, takers, "gemm");
      EXPECT_FALSE(takers.empty());
    }
  }
}

TEST_P(ImplicitGemm, EveryLayoutOnPlanesOfEveryAlignment) {
  for (const std::int64_t width : {7, 14, 28, 56}) {
    for (const Layout layout : kLayouts) check_as(Case({3, 72, 3, width}, {96, 72, 1, 1}), layout);
    check_as(Case({2, 16, 5, width}, {16, 16, 1, 1}, 2), NCHW);
  }
}

TEST_P(ImplicitGemm, MoreTilesThanMultiprocessors) {
  for (const Layout layout : {NHWC, NCHW}) check_as(Case({1, 16, 120, 120}, {130, 16, 1, 1}), layout);
  SmallGpu small(SmallGpu::Age::same);
  const Case strided({2, 64, 30, 32}, {80, 64, 3, 3}, 2, 1);
  for (Case c : {Case({3, 32, 25, 32}, {72, 32, 3, 3}, 1, 1), strided, strided.backward_data()}) {
    c.math = Math::tf32;
    Takers takers;
    for (const Layout layout : {NHWC, NCHW}) check_case(small, c.as(GetParam(), layout), takers, "gemm");
    EXPECT_FALSE(takers.empty());
  }
}

// Where few channels make a patch of the input, or the whole filter, worth keeping in shared memory.
TEST_P(ImplicitGemm, NarrowLayersWithManyTiles) {
  Case plain({2, 16, 150, 201}, {16, 16, 3, 3}, 1, 1);
  plain.epilogue.in_place = InPlace::residual_after;
  Case dilated({3, 32, 29, 20}, {80, 32, 2, 3}, 1, 1);
  dilated.movement.dilation = {3, 2};
  dilated.movement.flip = true;
  check_as(plain);
  for (const Layout layout : kLayouts) check_as(dilated, layout);
  check_as(dilated.backward_data());
  dilated.epilogue.activation = Activation::silu;
  check_as(dilated);
}

TEST_P(ImplicitGemm, FewPixelsAndALongReduction) {
  Case with_residual({1, 256, 7, 7}, {96, 256, 3, 3}, 1, 1);
  with_residual.epilogue.in_place = InPlace::residual_before;
  for (const Layout layout : kLayouts) check_as(with_residual, layout);
  check_as(Case({1, 1024, 5, 3}, {255, 1024, 1, 1}));
  check_as(Case({2, 1024, 9, 8}, {40, 1024, 1, 1}), NCHW);
  check_as(Case({1, 2048, 1, 1}, {10, 2048, 1, 1}));
}

// Each run adds to the output of the one before, so one that started too early would lose a term.
TEST_P(ImplicitGemm, DependentLaunchesWaitForEachOther) {
  Case c = Case({1, 256, 8, 8}, {64, 256, 1, 1}).as(GetParam(), NHWC);
  c.math = Math::tf32;
  c.y.type = DataType::fp32;
  c.epilogue.beta = 1;
  Instance instance(gpu(), c, Data::small_integers);
  const auto chain = [&](const std::string& algorithm, bool is_dependent) {
    Options options = instance.options(algorithm);
    options.dependent_launch = is_dependent;
    options.workspace_limit = 0;
    const Result<Plan> plan = make_plan(instance.problem(), gpu().kernels(GetParam()), options);
    if (!plan.ok()) return Bytes{};
    instance.reset_output();
    EXPECT_TRUE(is_ok(gpu().captured([&] {
      for (int i = 0; i < 20; ++i) CONVOY_TRY(plan->run(instance.arguments(), gpu().stream()));
      return Status{};
    })));
    return instance.output().raw();
  };
  ASSERT_FALSE(chain("", false).empty());
  for (const char* algorithm : {"", "gemm_wgmma_64", "gemm_wgmma_192", "gemm_small_matrix_32x16"}) {
    EXPECT_TRUE(chain(algorithm, true) == chain(algorithm, false)) << algorithm;
  }
}

TEST_P(ImplicitGemm, UnusualGeometry) {
  Case uneven({2, 64, 17, 23}, {64, 64, 3, 5}, 2);
  uneven.movement.pad_before = {0, 7};
  uneven.movement.pad_after = {4, 1};
  uneven.movement.dilation = {3, 2};
  uneven.movement.flip = true;
  Case slice({2, 48, 6, 5}, {16, 48, 1, 1});
  slice.x.gaps = slice.w.gaps = {0, 16, 0, 0};
  for (const Case& c : {uneven, slice, Case({2, 45, 1, 700}, {9, 45, 1, 9}, 3),
                        Case({2, 16, 40, 40}, {32, 16, 2, 2}, 13), Case({1, 16, 3, 3}, {16, 16, 1, 1}, 1, 4)}) {
    check_as(c);
  }
}

}  // namespace
}  // namespace convoy::test
