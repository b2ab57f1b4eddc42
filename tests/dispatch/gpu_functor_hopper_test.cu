#include "tests/dispatch/functor_check.cuh"

namespace convoy::test {
namespace {

TEST_F(Functors, RunInTheGeneralHopperKernels) {
  if (!gpu().kernels(DataType::fp16).backend().describe(0)->has_wgmma) GTEST_SKIP() << "needs Hopper";
  int takers = 0;
  check_functor<family::BasicHopperDense<false>>(dense_case(), takers);
  EXPECT_GE(takers, 2);
}

}  // namespace
}  // namespace convoy::test
