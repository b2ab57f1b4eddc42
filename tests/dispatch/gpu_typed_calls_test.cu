// The typed calls as a CUDA program writes them.
#include "tests/dispatch/functor_check.cuh"

namespace convoy::test {
namespace {

TEST_F(Functors, RunInTheFirstLayersAndThePortableKernels) {
  using Chosen = Families<family::FewChannel, family::SmallDense, family::BasicPortableDense<true>, family::Cudnn>;
  for (const Case& c : {Case({2, 3, 20, 21}, {40, 3, 3, 3}).as(DataType::fp16, NHWC), dense_case()}) {
    int takers = 0;
    check_functor<Chosen>(c, takers);
    EXPECT_GE(takers, 2);
  }
}

TEST(Families, NarrowTheCandidatesButKeepTheGeneralKernel) {
  const Problem problem = Problem::forward({DataType::fp16, NHWC, {}}, {DataType::fp16, KRSC, {}}, {});
  EXPECT_EQ(gpu_kernels<__half>(Families<>{}).names(problem),
            (std::vector<std::string>{"direct_by_definition", "direct"}));
}

TEST(Families, LeaveOutOtherLayoutsKernelsOnlyWhereBothTensorsAreNhwc) {
  using Chosen = Families<Families<family::SmallDense>>;
  static_assert(std::is_same_v<detail::PartFor<Chosen, NCHW, NHWC>, Chosen>);
  static_assert(std::is_same_v<detail::PartFor<Chosen, NHWC, NCHW>, Chosen>);
  const Problem problem = Problem::forward({DataType::fp16, NHWC, {}}, {DataType::fp16, KRSC, {}}, {});
  EXPECT_EQ(
      gpu_kernels<__half>(detail::PartFor<Chosen, NHWC, NHWC>{}).names(problem),
      (std::vector<std::string>{"gemm_small_matrix_32x16", "gemm_small_32x16", "direct_by_definition", "direct"}));
}

TEST(Families, LeaveOutTheKernelsWithDepthOnlyFromCallsOfLowerRank) {
  using Chosen = Families<family::Depthwise>;
  using Without = Families<family::BasicDepthwise<false, true>>;
  static_assert(std::is_same_v<detail::PartFor<Chosen, NCDHW, NCDHW>, Chosen>);
  static_assert(std::is_same_v<detail::PartFor<Chosen, NCHW, NCHW>, Without>);
  static_assert(std::is_same_v<detail::PartFor<Chosen, NCW, NCW>, Without>);
}

}  // namespace
}  // namespace convoy::test
