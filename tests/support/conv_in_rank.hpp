// The tests build every Conv in 3-D, and then give it the rank of its problem.
#pragma once

#include "convoy/core/conv.hpp"

namespace convoy::test {

/// Keeps the innermost axes.
inline AnyConv conv_in_rank(const AnyConv& conv, int rank) {
  if (rank == 1) return Conv1d(conv);
  if (rank == 2) return Conv2d(conv);
  return Conv3d(conv);
}

}  // namespace convoy::test
