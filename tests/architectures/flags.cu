#include "convoy/gpu_calls.hpp"
#include "tests/architectures/flags.hpp"

namespace convoy::test {

#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM)
Flagged flagged_file() {
#else
Flagged plain_file() {
#endif
  const auto call = [](const float* x, const float* w, float* y) {
    const Shape2d one{1, 1, 1, 1};
    return conv2d<Families<>>(Tensor<const float, NCHW>{x, one}, Filter<const float, KCRS>{w, one},
                              Tensor<float, NCHW>{y, one});
  };
  return {&gpu_kernels<float>(Families<>{}), call,
          [](const Plan& plan, const Arguments& args) { return plan.run(args); }};
}

}  // namespace convoy::test
