// One source, compiled twice for the same GPU: once plainly, and once with per-thread streams and fast math.
#pragma once

#include "convoy/api/plan.hpp"

namespace convoy::test {

/// Each call passes a null stream. They multiply one number by another.
struct Flagged {
  const Kernels* kernels;
  Status (*call)(const float* x, const float* w, float* y);
  Status (*run)(const Plan& plan, const Arguments& args);
};

Flagged plain_file();
Flagged flagged_file();

}  // namespace convoy::test
