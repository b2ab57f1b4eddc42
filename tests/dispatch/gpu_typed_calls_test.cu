// The typed calls as a CUDA program writes them.
#include "convoy/all_families.cuh"
#include "convoy/convoy.hpp"
#include "tests/support/instance.hpp"

namespace convoy::test {
namespace {

struct AddCoordinates {
  float gain;

  __device__ float operator()(float value, Coordinates at) const {
    return gain * value + static_cast<float>(at.n + 2 * at.c + 3 * at.h + 5 * at.w);
  }
};

void check_functor(const Case& c, int& takers) {
  Instance instance(gpu(), c, Data::small_integers);
  const Problem& p = instance.problem();
  const Tensor<const __half, NHWC> x{static_cast<const __half*>(instance.arguments().x), p.x.shape};
  const Filter<const __half, KRSC> w{static_cast<const __half*>(instance.arguments().w), p.w.shape};
  const Tensor<__half, NHWC> y{static_cast<__half*>(instance.arguments().y), p.y.shape};
  const Kernels& compiled =
      detail::gpu::candidates<Pass::forward, family::All::Nhwc, AddCoordinates, detail::Operand<__half>>();
  for (const std::string& name :
       compiled.names(detail::forward_problem(x, w, y, p.conv, Epilogue{}.activation(AddCoordinates{})))) {
    for (const float gain : {1.0F, 2.0F}) {
      instance.reset_output();
      const Status status =
          conv2d(x, w, y, p.conv, Epilogue{}.activation(AddCoordinates{gain}), gpu().stream(), instance.options(name));
      if (status.code() == StatusCode::unsupported) continue;
      ASSERT_TRUE(is_ok(status));
      Array want = instance.expected();
      for_each_index(want.extents, [&](const Index& at) {
        want[at] = gain * want[at] + static_cast<double>(at[0] + 2 * at[1] + 3 * at[2] + 5 * at[3]);
      });
      EXPECT_TRUE(instance.output().read_output().values == want.values) << name;
      takers += gain == 1 ? 1 : 0;
    }
  }
}

using TypedGpuCalls = OnGpu;

TEST_F(TypedGpuCalls, EveryKernelRunsAFunctorWithItsStateAndTheCoordinates) {
  int takers = 0;
  check_functor(Case({2, 3, 20, 21}, {40, 3, 3, 3}).as(DataType::fp16, NHWC), takers);
  EXPECT_GE(takers, 3);
  takers = 0;
  Case depthwise = Case({2, 8, 20, 21}, {16, 1, 3, 3}).as(DataType::fp16, NHWC);
  depthwise.movement.dilation = {2, 3};
  check_functor(depthwise, takers);
  EXPECT_GE(takers, 3);
  takers = 0;
  check_functor(Case({3, 32, 9, 21}, {72, 32, 3, 3}, 1, 1).as(DataType::fp16, NHWC), takers);
  EXPECT_GE(takers, 4);
}

TEST(Families, NarrowTheCandidatesButKeepTheGeneralKernel) {
  const Problem problem = Problem::forward({DataType::fp16, NHWC, {}}, {DataType::fp16, KRSC, {}}, {});
  EXPECT_EQ(gpu_kernels<__half>(Families<>{}).names(problem), std::vector<std::string>{"direct"});
}

TEST(Families, LeaveOutOtherLayoutsKernelsOnlyWhereBothTensorsAreNhwc) {
  using Chosen = Families<Families<family::SmallDense>>;
  static_assert(std::is_same_v<detail::PartFor<Chosen, NCHW, NHWC>, Chosen>);
  static_assert(std::is_same_v<detail::PartFor<Chosen, NHWC, NCHW>, Chosen>);
  const Problem problem = Problem::forward({DataType::fp16, NHWC, {}}, {DataType::fp16, KRSC, {}}, {});
  EXPECT_EQ(gpu_kernels<__half>(detail::PartFor<Chosen, NHWC, NHWC>{}).names(problem),
            (std::vector<std::string>{"gemm_small_matrix_32x16", "gemm_small_32x16", "direct"}));
}

}  // namespace
}  // namespace convoy::test
