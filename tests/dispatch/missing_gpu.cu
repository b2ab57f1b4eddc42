// What a program hears where it has no GPU to run on. It is built for sm_75 alone, as a program of its own.
#include <cstdlib>

#include <gtest/gtest.h>

#include "convoy/convoy.hpp"

namespace {

convoy::Status plan() {
  const convoy::Tensor<float, convoy::NCHW> x{nullptr, {1, 1, 1, 1}};
  return convoy::plan_conv2d<convoy::Families<>>(x, convoy::Filter<float, convoy::KCRS>{nullptr, {1, 1, 1, 1}}, x)
      .status();
}

void hide_gpus_and_exit_with_the_code() {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  const convoy::Status status = plan();
  std::fputs(status.message().c_str(), stderr);
  std::exit(static_cast<int>(status.code()));
}

// In a child process, because CUDA reads the variable only once.
TEST(MissingGpuDeathTest, NoDriverOrNoGpuSaysWhichAndPointsToTheCpu) {
  EXPECT_EXIT(hide_gpus_and_exit_with_the_code(),
              ::testing::ExitedWithCode(static_cast<int>(convoy::StatusCode::no_device)),
              "there is no (NVIDIA driver|GPU).*CpuContext");
}

TEST(MissingGpu, NoKernelImageNamesTheFlagThatMendsIt) {
  int major = 0;
  if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) != cudaSuccess || major == 7) {
    GTEST_SKIP() << "needs a GPU that cannot run sm_75";
  }
  const convoy::Status status = plan();
  EXPECT_EQ(status.code(), convoy::StatusCode::no_kernel_image);
  EXPECT_NE(status.message().find("-gencode arch=compute_" + std::to_string(major)), std::string::npos)
      << status.message();
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
}

}  // namespace
