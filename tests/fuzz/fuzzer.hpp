// What libFuzzer calls, and how a target tells it of a fault.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv);
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size);
// NOLINTEND(readability-identifier-naming)

namespace convoy::test {

inline void abort_unless(bool holds, const std::string& otherwise) {
  if (holds) return;
  std::fprintf(stderr, "fault: %s\n", otherwise.c_str());
  std::abort();
}

}  // namespace convoy::test
