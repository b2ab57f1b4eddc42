// Any text is refused with a reason, or gives layers that are valid, though they may be over a limit.
#include "bench/common/shape_table.hpp"

#include "convoy/core/check_problem.hpp"
#include "tests/fuzz/fuzzer.hpp"

namespace {

void check(const convoy::dev::Layer& layer) {
  using namespace convoy;
  const Problem problem = layer.problem(Pass::forward, DataType::fp16, NHWC);
  const Status valid = detail::check_problem(problem);
  test::abort_unless(valid.ok() || valid.message() == detail::check_length_of_sums(problem).message(), valid.message());
  test::abort_unless(!layer.name.empty() && layer.count >= 1, "a layer has no name, or never occurs");
}

}  // namespace

int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace convoy;
  const std::string content(bytes, bytes + size);
  const Result<std::vector<dev::Layer>> layers = dev::parse_shape_table(content);
  test::abort_unless(layers->empty() != layers.status().message().empty(), "neither layers nor a reason");
  for (const dev::Layer& layer : *layers) check(layer);
  if (const Result<dev::Layer> layer = dev::parse_shape(content); layer.ok()) check(*layer);
  return 0;
}
