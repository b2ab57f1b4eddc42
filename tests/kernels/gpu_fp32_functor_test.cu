// A user's activation in Winograd's epilogue, and in the kernel that finishes a split reduction.
#include "convoy/all_families.cuh"
#include "convoy/convoy.hpp"
#include "tests/support/instance.hpp"

namespace convoy::test {
namespace {

struct AddCoordinates {
  __device__ float operator()(float value, Coordinates at) const {
    return value + static_cast<float>(at.n + 2 * at.c + 3 * at.h + 5 * at.w);
  }
};

/// One kernel of each family, because each is compiled again for the functor.
struct ScalarKernels {
  template <Pass P, class T, class Functor>
  static void add_to(Kernels::Algorithms& list) {
    namespace gemm = detail::gpu::dense;
    namespace winograd = detail::gpu::winograd;
    detail::add_methods<gemm::PortableMethod<gemm::PortableTile<gemm::ScalarMma<T>, 64, 64>, Functor, P>>(list);
    detail::add_methods<winograd::Winograd<winograd::ScalarMma, Functor>>(list);
  }
};

using Fp32Functor = OnGpu;

TEST_F(Fp32Functor, SeesEveryOutputOnceWithItsCoordinates) {
  for (Case c : {Case({2, 8, 95, 97}, {5, 8, 3, 3}, 1, 1), Case({2, 256, 5, 7}, {60, 256, 3, 3}, 1, 1)}) {
    c.math = Math::winograd;
    Instance instance(gpu(), c.as(DataType::fp32, NCHW), Data::small_integers);
    const Problem& p = instance.problem();
    const Tensor<const float, NCHW> x{static_cast<const float*>(instance.arguments().x), p.x.shape};
    const Filter<const float, KCRS> w{static_cast<const float*>(instance.arguments().w), p.w.shape};
    const Tensor<float, NCHW> y{static_cast<float*>(instance.arguments().y), p.y.shape};
    Array want = instance.expected();
    for_each_index(want.extents, [&](const Index& at) {
      want[at] += static_cast<double>(at[0] + 2 * at[1] + 3 * at[2] + 5 * at[3]);
    });
    for (const char* name : {"gemm_fma_64x64", "winograd_fma"}) {
      instance.reset_output();
      ASSERT_TRUE(is_ok(conv2d<Families<ScalarKernels>>(x, w, y, p.conv, Epilogue{}.activation(AddCoordinates{}),
                                                        gpu().stream(), instance.options(name))));
      EXPECT_TRUE(instance.output().read_output().values == want.values) << name << " on " << c;
    }
  }
}

}  // namespace
}  // namespace convoy::test
