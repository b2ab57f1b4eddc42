#include "tests/cpu/with_openmp.hpp"

bool convoy::test::other_file_has_openmp() {
#if defined(_OPENMP)
  return true;
#else
  return false;
#endif
}

convoy::CpuContext convoy::test::context_from_openmp_file() { return {}; }
