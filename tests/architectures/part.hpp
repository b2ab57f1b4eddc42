// What a file that was compiled for one architecture shows of its copy of convoy.
#pragma once

#include "convoy/api/one_call.hpp"

namespace convoy::test {

struct Part {
  const Kernels* kernels;
  Context* default_context;
  Status (*convolve)(const Problem& problem, const Arguments& args, Stream stream);
};

extern "C" const Part* convoy_part_for_75();
extern "C" const Part* convoy_part_for_80();

}  // namespace convoy::test
