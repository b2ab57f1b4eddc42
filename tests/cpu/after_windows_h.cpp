// Every CPU pass, in a program that includes <windows.h> first. .ci/mingw builds it.
#if defined(_WIN32)
#include <windows.h>
// MinGW's headers leave these out of C++, and Microsoft's do not.
#define small char
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#endif

#include <convoy/convoy.hpp>

int main() {
  using convoy::Pass;
  const convoy::Kernels all = convoy::cpu_kernels<float, std::int8_t>()
                                  .with(convoy::cpu_kernels<Pass::backward_data, float>())
                                  .with(convoy::cpu_kernels<Pass::backward_filter, convoy::Half>());
  const convoy::TensorDesc image(convoy::DataType::fp32, convoy::NHWC, {1, 8, 4, 4});
  const convoy::FilterDesc filter(convoy::DataType::fp32, convoy::KRSC, {8, 8, 1, 1});
  return convoy::make_plan(convoy::Problem::forward(image, filter, image), all).ok() ? 0 : 1;
}
