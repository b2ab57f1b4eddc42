// A user's activation with state and coordinates. It makes every kernel compile again, so the families are spread over
// several files.
#pragma once

#include "convoy/all_families.cuh"
#include "tests/support/instance.hpp"

namespace convoy::test {

struct AddCoordinates {
  float gain;

  __device__ float operator()(float value, Coordinates at) const {
    return gain * value + static_cast<float>(at.n + 2 * at.c + 3 * at.h + 5 * at.w);
  }
};

/// Runs each kernel of the families that takes the case, and counts the tuned ones in `takers`.
template <class Chosen>
void check_functor(const Case& c, int& takers) {
  Instance instance(gpu(), c, Data::small_integers);
  const Problem& p = instance.problem();
  const Tensor<const __half, NHWC> x{static_cast<const __half*>(instance.arguments().x), p.x.shape};
  const Filter<const __half, KRSC> w{static_cast<const __half*>(instance.arguments().w), p.w.shape};
  const Tensor<__half, NHWC> y{static_cast<__half*>(instance.arguments().y), p.y.shape};
  const Kernels& compiled = detail::gpu::candidates<Pass::forward, detail::PartFor<Families<Chosen>, NHWC, NHWC>,
                                                    AddCoordinates, detail::Operand<__half>>();
  for (const std::string& name :
       compiled.names(detail::forward_problem(x, w, y, p.conv, Epilogue{}.activation(AddCoordinates{})))) {
    for (const float gain : {1.0F, 2.0F}) {
      instance.reset_output();
      const Status status = conv2d<Families<Chosen>>(x, w, y, p.conv, Epilogue{}.activation(AddCoordinates{gain}),
                                                     gpu().stream(), instance.options(name));
      if (status.code() == StatusCode::unsupported) continue;
      ASSERT_TRUE(is_ok(status));
      Array want = instance.expected();
      for_each_index(want.extents, [&](const Index& at) {
        want[at] = gain * want[at] + static_cast<double>(at[0] + 2 * at[1] + 3 * at[2] + 5 * at[3]);
      });
      EXPECT_TRUE(instance.output().read_output().values == want.values) << name;
      takers += gain == 1 && name != "direct" ? 1 : 0;
    }
  }
}

inline Case dense_case() { return Case({3, 32, 9, 21}, {72, 32, 3, 3}, 1, 1).as(DataType::fp16, NHWC); }

using Functors = OnGpu;

}  // namespace convoy::test
