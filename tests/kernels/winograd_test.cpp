#include <cmath>

#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

class Winograd : public OnGpu {
 protected:
  static void check(Case c) {
    c.math = Math::winograd;
    Takers takers;
    check_case(gpu(), c, takers, "winograd");
    EXPECT_EQ(takers["winograd_fma"], 1) << c;
  }

  static Result<Plan> plan_for(const Instance& instance, const Options& options) {
    return make_plan(instance.problem(), gpu().kernels(DataType::fp32), options);
  }
};

TEST_F(Winograd, RandomLayoutsPaddingsAndEpiloguesInBothDirections) {
  CaseLimits limits;
  limits.groups = 1;
  for (int seed = 0; seed < scaled_count(60) && !HasFailure(); ++seed) {
    Random random(static_cast<std::uint64_t>(seed));
    Case c = random_case(seed, DataType::fp32, limits);
    c.x_extents = {uniform(random, 2, 3), uniform(random, 8, 40), uniform(random, 11, 16), uniform(random, 11, 22)};
    c.w_extents = {uniform(random, 8, 80), c.x_extents[1], 3, 3};
    c.movement.stride = c.movement.dilation = {1, 1};
    check(seed % 3 == 0 ? c.backward_data() : c);
  }
}

TEST_F(Winograd, EveryActivationWithBothResidualsAndTheOldOutput) {
  for (int activation = 0; activation < static_cast<int>(Activation::functor); ++activation) {
    // 140 blocks or more, so that the reduction is not split.
    Case c = Case({2, 8, 96, 94 + activation % 2}, {5, 8, 3, 3}, 1, 1).as(DataType::fp32, activation < 4 ? NCHW : NHWC);
    c.epilogue.activation = static_cast<Activation>(activation);
    c.epilogue.bias = c.epilogue.scale = DataType::fp32;
    c.epilogue.residual_before = c.epilogue.residual_after = c.y;
    c.epilogue.residual_after->layout = NHWC;
    c.epilogue.beta = 0.5F;
    check(c);
  }
}

TEST_F(Winograd, FewTilesSplitTheReductionWithinTheWorkspaceLimit) {
  for (const Layout layout : kLayouts) {
    Case c = Case({1, 250, 7, 9}, {64, 250, 3, 3}, 1, 1).as(DataType::fp32, layout);
    c.math = Math::winograd;
    c.epilogue.in_place = InPlace::residual_before;
    check(c);
    const Instance instance(gpu(), c, Data::random);
    Options options = instance.options("winograd_fma");
    options.filter_is_prepared = true;
    const Problem& p = instance.problem();
    const std::size_t workspace = plan_for(instance, options)->workspace_bytes();
    EXPECT_GT(workspace, 0U);
    EXPECT_LE(workspace, 2 * (p.x.span_bytes() + p.w.span_bytes() + p.y.span_bytes()));
    options.workspace_limit = 0;
    EXPECT_TRUE(is_ok(plan_for(instance, options).status()));
  }
}

TEST_F(Winograd, NeedsItsOwnPermission) {
  Case c({1, 64, 16, 16}, {64, 64, 3, 3}, 1, 1);
  for (const Math math : {Math::strict, Math::standard, Math::tf32 | Math::fp16_accumulate}) {
    c.math = math;
    const Instance instance(gpu(), c, Data::random);
    EXPECT_TRUE(is_refusal(plan_for(instance, instance.options("winograd_fma")).status(), {"Math::winograd"},
                           StatusCode::unsupported));
  }
}

}  // namespace
}  // namespace convoy::test
