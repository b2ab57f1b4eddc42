// Compiled once for each architecture. CONVOY_PART names its function.
#include "convoy/convoy.hpp"
#include "tests/architectures/part.hpp"

namespace convoy::test {
namespace {

const Kernels& kernels() { return gpu_kernels<__half>(Families<family::FewChannel>{}); }

Status convolve(const Problem& problem, const Arguments& args, Stream stream) {
  return run_once(problem, args, kernels(), stream);
}

}  // namespace

extern "C" const Part* CONVOY_PART() {
  static const Part part{&kernels(), &detail::default_context(), convolve};
  return &part;
}

}  // namespace convoy::test
