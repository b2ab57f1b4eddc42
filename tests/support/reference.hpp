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
  std::array<std::int64_t, 2> output_padding{0, 0};
  std::int64_t groups = 1;
  bool flip = false;
};

Array convolve(const Array& x, const Array& w, const Movement& movement);

/// Spreads each plane of x, once for each tap, over an output with its padding, and crops that.
Array convolve_transposed(const Array& x, const Array& w, const Movement& movement);

/// The gradient of convolve(x, w) with respect to a filter of these extents.
Array filter_gradient(const Array& x, const Array& dy, const Index& w_extents, const Movement& movement);

}  // namespace convoy::test
