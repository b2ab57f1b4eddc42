// A program that is right, but for the mistake that the macro MISTAKE_<name> puts in.
#if defined(MISTAKE_windows_macros)          // This one is no mistake: <windows.h> defines them.
#define min(a, b) (((a) < (b)) ? (a) : (b))  // NOLINT(readability-identifier-naming)
#define max(a, b) (((a) > (b)) ? (a) : (b))  // NOLINT(readability-identifier-naming)
#define small char                           // NOLINT(readability-identifier-naming)
#endif

#if defined(MISTAKE_no_family) || defined(MISTAKE_plain_sm_90)
#include <convoy/gpu_calls.hpp>
#else
#include <convoy/convoy.hpp>
#endif

#if defined(MISTAKE_functor)
struct WithoutCoordinates {
  float operator()(float value) const { return value; }
};
#endif

int main() {
  [[maybe_unused]] const convoy::Tensor<float, convoy::NCHW> x{nullptr, {1, 1, 1, 1}};
  [[maybe_unused]] const convoy::Filter<float, convoy::KCRS> w{nullptr, {1, 1, 1, 1}};
#if defined(MISTAKE_functor)
  convoy::CpuContext cpu;
  static_cast<void>(convoy::conv2d(x, w, x, {}, convoy::Epilogue{}.activation(WithoutCoordinates{}), cpu));
#elif defined(MISTAKE_gpu_call) || defined(MISTAKE_unlisted_type) || defined(MISTAKE_no_family)
  static_cast<void>(convoy::conv2d(x, w, x));
#elif defined(MISTAKE_gpu_conversion)
  static_cast<void>(convoy::convert(x, x));
#elif defined(MISTAKE_windows_macros)
  const small macros_are_back = max(0, min(0, 1));
  return macros_are_back;
#endif
}
