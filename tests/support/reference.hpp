// Convolution in double precision, built from whole-array steps: pad, flip, then add one shifted plane for each tap.
#pragma once

#include <array>
#include <cstdint>

#include "tests/support/array.hpp"

namespace convoy::test {

/// Each pair is height, width.
struct Movement {
  std::array<std::int64_t, 2> stride{1, 1};
  std::array<std::int64_t, 2> dilation{1, 1};
  std::array<std::int64_t, 2> pad_before{0, 0};
  std::array<std::int64_t, 2> pad_after{0, 0};
  std::int64_t groups = 1;
  bool flip = false;
};

Array convolve(const Array& x, const Array& w, const Movement& movement);

}  // namespace convoy::test
