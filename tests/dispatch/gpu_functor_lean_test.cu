#include "tests/dispatch/functor_check.cuh"

namespace convoy::test {
namespace {

TEST_F(Functors, RunInTheLeanKernels) {
  if (!gpu().kernels(DataType::fp16).backend().describe(0)->has_wgmma) GTEST_SKIP() << "needs Hopper";
  int takers = 0;
  check_functor<family::BasicLeanDense<false>>(dense_case(), takers);
  EXPECT_GE(takers, 2);
}

}  // namespace
}  // namespace convoy::test
