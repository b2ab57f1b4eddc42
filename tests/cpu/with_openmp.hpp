// The one file of the tests that is compiled with OpenMP.
#pragma once

#include "convoy/api/cpu_context.hpp"

namespace convoy::test {

bool other_file_has_openmp();
CpuContext context_from_openmp_file();

}  // namespace convoy::test
