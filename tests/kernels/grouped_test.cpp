#include <cmath>
#include <limits>

#include "tests/support/adjoint.hpp"
#include "tests/support/gradient_harness.hpp"
#include "tests/support/small_gpu.hpp"

namespace convoy::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Case layer(std::int64_t batch, std::int64_t groups, std::int64_t inputs, std::int64_t outputs, std::int64_t extent,
           std::int64_t taps = 3, std::int64_t stride = 1, std::int64_t dilation = 1) {
  Case c({batch, groups * inputs, extent, extent}, {groups * outputs, inputs, taps, taps}, stride, taps / 2 * dilation);
  c.movement.dilation = {dilation, dilation};
  return c;
}

/// Any geometry, or every other time the 3 x 3 that networks have, with channels that are small, odd or aligned.
Case random_grouped_case(int seed, DataType type) {
  CaseLimits limits;
  limits.odd_filter_types = false;
  limits.rows = limits.columns = 10;
  Case c = random_case(seed, type, limits);
  Random random(seed);
  const auto channels = [&] { return pick(random, {uniform(random, 2, 9), uniform(random, 2, 64), 4L, 8L, 16L, 32L}); };
  const std::int64_t inputs = channels();
  const std::int64_t outputs = pick(random, {inputs, channels()});
  const std::int64_t groups = uniform(random, 2, 1 + 96 / std::max(inputs, outputs));
  if (seed % 2 == 0) {
    const Case common = layer(c.x_extents[0], groups, inputs, outputs, 1, 3, pick(random, {1, 1, 2}));
    c.movement = common.movement;
    c.w_extents = common.w_extents;
    c.x_extents[2] = uniform(random, 1, 18);
    c.x_extents[3] = uniform(random, 1, 18);
  }
  c.movement.groups = groups;
  c.x_extents[1] = groups * inputs;
  c.w_extents[0] = groups * outputs;
  c.w_extents[1] = inputs;
  return c;
}

Array ones(const Index& extents) {
  Array array(extents);
  std::fill(array.values.begin(), array.values.end(), 1);
  return array;
}

/// Only FP32 has kernels for the ordinary cores, so BF16 is left to the dense family before Ampere.
bool has_kernels(DataType type) { return type == DataType::fp32 || has_tensor_cores(type); }

/// Each pass must be taken by a kernel of the family.
void check(const Case& c, Machine& machine = gpu()) {
  if (::testing::Test::HasFailure()) return;
  std::array<Takers, 3> takers;
  check_case(machine, c, takers[0], "grouped");
  check_case(machine, c.backward_data(), takers[1], "grouped");
  if (!is_integer(c.x.type)) check_gradient(machine, random_gradient_of(c), takers[2], "grouped");
  for (std::size_t pass = 0; pass < (is_integer(c.x.type) ? 2 : 3); ++pass) {
    EXPECT_FALSE(takers[pass].empty()) << "no kernel took pass " << pass << " of " << c;
  }
}

void check_in_each_type(Case c) {
  c.math = Math::tf32;
  for (const DataType type : {DataType::fp16, DataType::fp32, DataType::int8}) check(c.as(type, NHWC));
}

class Grouped : public OnGpu {};

/// On a small GPU each block has many tiles, and on an older one its threads copy them.
class RandomGrouped : public ::testing::TestWithParam<DataType> {
 protected:
  void SetUp() override { require(gpu()); }

  static void check_on(Machine& machine, int first_seed) {
    if (!has_kernels(GetParam())) GTEST_SKIP() << "this GPU, as compiled for, has no tensor cores for the type";
    for (int i = 0; i < scaled_count(24); ++i) check(random_grouped_case(first_seed + i, GetParam()), machine);
  }
};

TEST_P(RandomGrouped, OnThisGpu) { check_on(gpu(), 0); }

TEST_P(RandomGrouped, OnASmallGpu) {
  SmallGpu small(SmallGpu::Age::same);
  check_on(small, 1'000'000);
}

TEST_P(RandomGrouped, OnASmallAndOlderGpu) {
  SmallGpu small(SmallGpu::Age::older);
  check_on(small, 2'000'000);
}

INSTANTIATE_TEST_SUITE_P(, RandomGrouped, ::testing::ValuesIn(kOperandTypes),
                         [](const auto& type) { return std::string(to_string(type.param)); });

TEST_F(Grouped, ThePassesAreAdjoint) {
  for (int seed = 0; seed < scaled_count(30) && !HasFailure(); ++seed) {
    const Case drawn = random_grouped_case(seed, DataType::fp32);
    Case c(drawn.x_extents, drawn.w_extents);
    c.movement = drawn.movement;
    check_adjoint_identity(gpu(), c.as(DataType::fp32, seed % 3 == 0 ? NCHW : NHWC));
  }
}

TEST_F(Grouped, LopsidedGroups) {
  check_in_each_type(layer(2, 9, 64, 2, 6));
  check_in_each_type(layer(2, 9, 2, 64, 6));
  check_in_each_type(layer(1, 3, 80, 80, 9, 1));
  check_in_each_type(layer(1, 2, 128, 1, 5));
}

TEST_F(Grouped, OneGroupWithFewOutputs) {
  for (const DataType type : kOperandTypes) {
    for (const Layout layout : {NHWC, NCHW}) {
      for (const Case& c : {layer(2, 1, 64, 3, 13).as(type, layout), layer(1, 1, 21, 16, 9, 5, 2).as(type, layout),
                            layer(2, 1, 3, 64, 22, 7, 2).as(type, layout).backward_data()}) {
        Takers takers;
        check_case(gpu(), c, takers, "grouped");
        EXPECT_NE(takers.empty(), has_kernels(type)) << c;
      }
    }
  }
}

TEST_F(Grouped, NarrowDenseLayers) {
  check_in_each_type(layer(3, 1, 24, 24, 19, 1));
  check_in_each_type(layer(2, 1, 32, 32, 21, 3, 2));
  check_in_each_type(layer(2, 1, 12, 24, 10, 2));
}

TEST_F(Grouped, FiltersThatDoNotFitInSharedMemory) {
  check_in_each_type(layer(1, 2, 64, 16, 7, 11));
  check_in_each_type(layer(1, 4, 4, 4, 12, 31));
}

TEST_F(Grouped, LargeDilationsAndStrides) {
  check_in_each_type(layer(1, 4, 8, 8, 40, 3, 1, 12));
  check_in_each_type(layer(2, 4, 4, 8, 20, 3, 1, 36));
  check_in_each_type(layer(2, 4, 4, 4, 41, 3, 4, 6));
  check_in_each_type(layer(1, 2, 8, 4, 70, 32, 16));
  check_in_each_type(layer(2, 4, 8, 8, 30, 1, 7));
}

// Every phase of a stride has tiles of its own. Their count once overflowed, or ran to hundreds of millions.
TEST_F(Grouped, DataGradientsWhoseStridesAreFarLongerThanTheImage) {
  for (const auto& [down, across] : {std::pair{65534, 32770}, {46341, 46341}, {65534, 4123}}) {
    Case c = layer(2, 4, 4, 8, 9).as(DataType::fp16, NHWC);
    c.movement.stride = {down, across};
    for (const auto& [name, cases] : check_case(gpu(), c.backward_data())) EXPECT_NE(name.rfind("grouped", 0), 0U);
  }
}

TEST_F(Grouped, OneDimension) {
  Case c({3, 64, 1, 700}, {64, 4, 1, 41});
  c.movement.stride = {1, 4};
  c.movement.pad_before = c.movement.pad_after = {0, 20};
  check_in_each_type(c);
}

TEST_F(Grouped, MoreSlabsThanMultiprocessors) { check(layer(1, 9'000, 2, 2, 2).as(DataType::fp16, NHWC)); }

TEST_F(Grouped, ManyLapsOfThePipeline) {
  for (const auto age : {SmallGpu::Age::same, SmallGpu::Age::older}) {
    SmallGpu small(age);
    for (const Math math : {Math::strict, Math::standard}) {
      Case c = layer(9, 8, 2, 2, 37).as(DataType::fp16, NHWC);
      c.math = math;
      check(c, small);
    }
  }
}

TEST_F(Grouped, StrictModeKeepsNonFiniteInputsInTheirGroupAndWindow) {
  for (const DataType type : {DataType::fp16, DataType::bf16, DataType::fp32, DataType::e4m3}) {
    Case forward = layer(2, 8, 3, 5, 9, 3, type == DataType::bf16 ? 2 : 1).as(type, NHWC);
    forward.math = Math::strict;
    for (const Case& c : {forward, forward.backward_data()}) {
      Given given;
      Array& x = given.x.emplace(ones(c.x_extents));
      if (type != DataType::e4m3) x[{0, 4, 2, 2}] = kInfinity;
      x[{1, 17, 4, 0}] = std::nan("");
      Instance instance(gpu(), c, Data::small_integers, given);
      Takers takers;
      check_instance(gpu(), instance, takers, "grouped");
      EXPECT_NE(takers.empty(), has_kernels(type));
    }
  }
}

/// The filter gradient of operands that are all ones, but for an infinity in x or in dy.
Array gradient_with_infinity(const Case& c, bool is_in_x, const Index& at) {
  Buffer x(gpu(), Buffer::Kind::tensor, c.x, c.x_extents);
  Buffer dy(gpu(), Buffer::Kind::tensor, c.y, c.y_extents());
  const Buffer dw(gpu(), Buffer::Kind::filter, c.w, c.w_extents);
  Array inputs = ones(c.x_extents);
  Array gradients = ones(c.y_extents());
  (is_in_x ? inputs : gradients)[at] = kInfinity;
  x.write(inputs);
  dy.write(gradients);
  Arguments args;
  args.x = x.data();
  args.dy = dy.data();
  args.dw = dw.data();
  Options options;
  options.math = c.math;
  options.algorithm = "grouped_mma";
  EXPECT_TRUE(
      is_ok(gpu().run_once(Problem::backward_filter(x.tensor(), dy.tensor(), dw.filter(), c.conv()), args, options)));
  return dw.read_output();
}

TEST_F(Grouped, AnInfiniteGradientReachesItsOwnFilterAlone) {
  const Array dw = gradient_with_infinity(layer(3, 8, 4, 4, 7).as(DataType::fp16, NHWC), false, {2, 5, 3, 3});
  for_each_index(dw.extents, [&](const Index& at) { EXPECT_EQ(std::isfinite(dw[at]), at[0] != 5); });
}

TEST_F(Grouped, StrictModeKeepsAnInfiniteInputFromTheTapsThatNeverMeetIt) {
  for (const std::int64_t extent : {7, 23, 37}) {
    Case c = layer(2, 8, 4, 4, extent).as(DataType::fp16, NHWC);
    c.math = Math::strict;
    const Array dw = gradient_with_infinity(c, true, {1, 6, extent - 1, extent - 1});
    for_each_index(dw.extents, [&](const Index& at) {
      const bool meets_it = at[0] / 4 == 1 && at[1] == 2 && at[2] > 0 && at[3] > 0;
      EXPECT_EQ(std::isfinite(dw[at]), !meets_it) << extent;
    });
  }
}

}  // namespace
}  // namespace convoy::test
