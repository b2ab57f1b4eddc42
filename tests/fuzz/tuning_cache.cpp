// Any text is refused with a reason, or gives winners that survive being written and read again.
#include "convoy/dispatch/tuning/format.hpp"
#include "tests/fuzz/fuzzer.hpp"

namespace {

void check(std::string_view content) {
  using namespace convoy;
  const Result<detail::Winners> winners = detail::parse_winners(content);
  test::abort_unless(winners.ok() == winners.status().message().empty(), "a refusal has no reason");
  const Result<detail::Winners> again = detail::parse_winners(detail::format_winners(*winners));
  test::abort_unless(again.ok() && *again == *winners, "saving changes the winners: " + again.status().message());
}

}  // namespace

int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  const std::string content(bytes, bytes + size);
  check(content);
  check(convoy::detail::format_winners({{content, "kernel"}, {"key", content}}));  // No mutation finds a checksum.
  return 0;
}
