#include "tests/dispatch/functor_check.cuh"

namespace convoy::test {
namespace {

TEST_F(Functors, RunInTheDepthwiseAndGroupedKernels) {
  Case depthwise = Case({2, 8, 20, 21}, {16, 1, 3, 3}).as(DataType::fp16, NHWC);
  depthwise.movement.dilation = {2, 3};
  int takers = 0;
  check_functor<Families<family::Depthwise, family::Grouped>>(depthwise, takers);
  EXPECT_GE(takers, 2);
}

TEST_F(Functors, SeeTheirCoordinatesUnderAReversedDepthwiseFilter) {
  Case depthwise = Case({2, 8, 9, 10}, {8, 1, 3, 3}, 1, 1).as(DataType::fp16, NHWC);
  depthwise.movement.flip = true;
  int takers = 0;
  check_functor<Families<family::Depthwise, family::Grouped>>(depthwise, takers);
  EXPECT_GE(takers, 4);
}

}  // namespace
}  // namespace convoy::test
