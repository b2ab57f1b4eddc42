// The halo kernel in each of its tile configurations, and depth in the other Hopper kernels.
#include "tests/support/harness.hpp"
#include "tests/support/small_gpu.hpp"

namespace convoy::test {
namespace {

constexpr const char* kHalo = "gemm_wgmma_halo";

class HaloGemm : public OnHopper {
 protected:
  static bool is_16_bit() { return size_of(GetParam()) == 2; }

  /// Random geometry, in 3-D for odd seeds, with operands and an epilogue that the kernel takes.
  static Case drawn(int seed) {
    CaseLimits limits;
    limits.groups = 1;
    limits.rows = seed % 2 == 0 ? 14 : 5;
    limits.columns = 22;
    limits.taps = 4;
    limits.stride = seed % 3 == 0 ? 3 : 1;
    const Case geometry = random_case(seed, GetParam(), limits);
    Case c(geometry.x_extents, geometry.w_extents);
    c.seed = geometry.seed;
    c.movement = geometry.movement;
    c.movement.groups = seed % 7 == 3 ? 2 : 1;
    c.w_extents[1] = c.movement.groups > 1 ? 32 : std::array{16, 32, 48, 96, 20, 160, 64}[seed * 3 % 7];
    c.x_extents[1] = c.movement.groups * c.w_extents[1];
    c.w_extents[0] = c.movement.groups * std::array{32, 3, 96, 48, 136, 21, 64, 16}[seed / 2 % 8];
    c = c.as(GetParam(), seed % 5 == 4 ? NCHW : NHWC);
    if (seed % 2 == 1) c = in_random_rank(c);
    if (seed % 6 == 2) c.x.gaps = c.y.gaps = {0, 16, 0, 0};
    if (is_integer(GetParam())) c.y.quantization.scale = 4;
    if (is_fp8(GetParam())) {
      c.y.type =
          std::array{DataType::e4m3, DataType::bf16, DataType::fp32, DataType::fp16, DataType::e5m2}[seed / 2 % 5];
      c.y.quantization.scale = is_fp8(c.y.type) ? 2 : 1;
      c.epilogue.amax = c.scales_are_in_memory = seed % 3 != 1;
    }
    c.epilogue.bias = c.epilogue.scale = DataType::fp32;
    c.epilogue.activation = static_cast<Activation>(seed / 2 % 7);
    if (seed % 9 == 1) c.epilogue.residual_before = c.y;
    if (seed % 9 == 2) c.epilogue.residual_after = c.y;
    if (seed % 9 == 3) c.epilogue.in_place = InPlace::residual_before;
    if (seed % 9 == 4) c.epilogue.beta = -0.5F;
    return c;
  }

  /// With one multiprocessor, a block has many tiles and goes round its pipelines.
  static Machine& machine_for(int seed) {
    static SmallGpu small(SmallGpu::Age::same);
    return seed / 4 % 2 == 0 ? gpu() : small;
  }

  template <class Make>
  static void check_random(int usual, const char* algorithm, Make make) {
    const int cases = scaled_count(usual);
    int taken = 0;
    for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
      const Case c = make(drawn(seed));
      Takers takers;
      check_case(machine_for(seed), c, takers, algorithm);
      taken += takers.empty() ? 0 : 1;
      if (algorithm == kHalo) check_configurations(machine_for(seed), c, algorithm);
    }
    EXPECT_GE(taken, cases / 2);
  }
};

INSTANTIATE_TEST_SUITE_P(, HaloGemm,
                         ::testing::Values(DataType::fp16, DataType::bf16, DataType::int8, DataType::e4m3,
                                           DataType::e5m2),
                         [](const auto& type) { return to_string(type.param); });

TEST_P(HaloGemm, Forward) {
  check_random(64, kHalo, [](const Case& c) { return c; });
}

TEST_P(HaloGemm, DataGradients) {
  check_random(48, kHalo, [](const Case& c) { return c.backward_data(); });
}

/// This machine has no passes, so the kernel has to do it all.
TEST_P(HaloGemm, FusionsInTheLoaderAndTheEpilogue) {
  SmallGpu machine(SmallGpu::Age::same);
  const int cases = scaled_count(64);
  int taken = 0;
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    Case c = drawn(seed);
    for (int axis = 3 - c.rank; axis < 3 && seed % 4 != 0; ++axis)
      c.resampling.at(axis).padding_mode = static_cast<PaddingMode>((seed / 4 + axis) % 4);
    c.epilogue.statistics = is_16_bit() && seed % 3 != 1;
    if (is_16_bit() && seed % 5 < 3)
      c.prologue = {DataType::fp32, seed % 3 == 0 ? c.x.type : DataType::fp32, seed % 8 == 1,
                    static_cast<Activation>(seed % 7), std::nullopt};
    Takers takers;
    check_case(machine, c, takers, kHalo);
    taken += check_configurations(machine, c, kHalo) > 0 ? 1 : 0;
  }
  EXPECT_GE(taken, cases / 3);
}

TEST_P(HaloGemm, EveryShapeOfTileOnManyBlocks) {
  Case c = Case({3, 80, 40, 150}, {264, 80, 1, 3}, 1, 1).as(GetParam(), NHWC);
  if (is_integer(GetParam())) c.y.quantization.scale = 4;
  c.epilogue.statistics = is_16_bit();
  EXPECT_GE(check_configurations(gpu(), c, kHalo), 10);
}

TEST_P(HaloGemm, RowsOfTapsWithOneMmaEach) {
  const std::int64_t channels = 32 / size_of(GetParam());
  Case c = Case({2, channels, 30, 41}, {136, channels, 3, 3}, 1, 1).as(GetParam(), NHWC);
  if (size_of(GetParam()) == 1) c.y.quantization.scale = 4;
  EXPECT_GE(check_configurations(machine_for(0), c, kHalo) + check_configurations(machine_for(4), c, kHalo), 20);
}

TEST_P(HaloGemm, TheLeanKernelHasDepthToo) {
  if (GetParam() == DataType::e5m2) GTEST_SKIP() << "it has no E5M2";
  SmallGpu without_passes(SmallGpu::Age::same);
  Takers takers;
  for (int seed = 1; seed < 2 * scaled_count(40) + 8 && !HasFailure(); seed += 2) {
    Case c = drawn(seed);
    if (is_fp8(GetParam())) c.y.type = GetParam();
    check_case(seed % 4 == 1 ? gpu() : without_passes, seed % 8 > 4 ? c.backward_data() : c, takers, "gemm_wgmma_lean");
  }
  EXPECT_FALSE(takers.empty());
}

}  // namespace
}  // namespace convoy::test
