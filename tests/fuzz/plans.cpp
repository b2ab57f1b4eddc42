// Any problem is refused, or is planned and launched within CUDA's limits by every algorithm that accepts it.
#include <cstdio>
#include <cstdlib>

#include "bench/common/kernels.hpp"
#include "convoy/api/plan.hpp"
#include "tests/dry_run/drawn_problem.hpp"
#include "tests/fuzz/fuzzer.hpp"

int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace convoy;
  const test::DrawnProblem drawn = test::draw_problem(bytes, size);
  if (std::getenv("CONVOY_LOG") != nullptr) std::fprintf(stderr, "%s\n", test::to_string(drawn).c_str());
  const Status on_gpu = test::check_every_algorithm(drawn, test::Runs::abridged).status();
  test::abort_unless(on_gpu.ok(), on_gpu.message());
  const Result<Plan> on_cpu = make_plan(drawn.problem, dev::all_cpu_kernels(), drawn.options);
  test::abort_unless(on_cpu.ok() == detail::check_problem(drawn.problem).ok(), on_cpu.status().message());
  return 0;
}
