#include "tests/support/reference.hpp"

#include <algorithm>

namespace convoy::test {
namespace {

Array padded(const Array& x, const Movement& m) {
  const auto [n, c, h, w] = x.extents;
  Array result({n, c, m.pad_before[0] + h + m.pad_after[0], m.pad_before[1] + w + m.pad_after[1]});
  for_each_index(x.extents, [&](const Index& at) {
    result[{at[0], at[1], at[2] + m.pad_before[0], at[3] + m.pad_before[1]}] = x[at];
  });
  return result;
}

Array flipped(Array w) {
  const std::int64_t taps = w.extents[2] * w.extents[3];
  for (auto plane = w.values.begin(); plane != w.values.end(); plane += taps) std::reverse(plane, plane + taps);
  return w;
}

/// Slides the window until it would leave the input.
std::int64_t count_positions(std::int64_t input, std::int64_t taps, std::int64_t stride, std::int64_t dilation) {
  std::int64_t count = 0;
  for (std::int64_t last_tap = (taps - 1) * dilation; last_tap < input; last_tap += stride) ++count;
  return count;
}

}  // namespace

Array convolve(const Array& x, const Array& w, const Movement& m) {
  const Array input = padded(x, m);
  const Array filter = m.flip ? flipped(w) : w;
  const std::int64_t rows = count_positions(input.extents[2], w.extents[2], m.stride[0], m.dilation[0]);
  const std::int64_t columns = count_positions(input.extents[3], w.extents[3], m.stride[1], m.dilation[1]);
  Array y({x.extents[0], w.extents[0], rows, columns});
  for (std::int64_t n = 0; n < x.extents[0]; ++n) {
    for_each_index(w.extents, [&](const Index& tap) {
      const std::int64_t group = tap[0] * m.groups / w.extents[0];
      const double* from = &input[{n, group * w.extents[1] + tap[1], tap[2] * m.dilation[0], tap[3] * m.dilation[1]}];
      double* to = &y[{n, tap[0], 0, 0}];
      const double weight = filter[tap];
      for (std::int64_t p = 0; p < rows; ++p) {
        const double* row = from + p * m.stride[0] * input.extents[3];
        for (std::int64_t q = 0; q < columns; ++q) *to++ += weight * row[q * m.stride[1]];
      }
    });
  }
  return y;
}

Array convolve_transposed(const Array& x, const Array& w, const Movement& m) {
  const Array filter = m.flip ? flipped(w) : w;
  Index whole{x.extents[0], w.extents[1] * m.groups, 0, 0};
  Index cropped = whole;
  for (std::size_t i = 0; i < 2; ++i) {
    whole[i + 2] =
        (x.extents[i + 2] - 1) * m.stride[i] + (w.extents[i + 2] - 1) * m.dilation[i] + 1 + m.output_padding[i];
    cropped[i + 2] = whole[i + 2] - m.pad_before[i] - m.pad_after[i];
  }
  Array spread(whole);
  for_each_index(w.extents, [&](const Index& tap) {
    const std::int64_t channel = tap[0] * m.groups / w.extents[0] * w.extents[1] + tap[1];
    for_each_index({x.extents[0], 1, x.extents[2], x.extents[3]}, [&](const Index& at) {
      spread[{at[0], channel, at[2] * m.stride[0] + tap[2] * m.dilation[0],
              at[3] * m.stride[1] + tap[3] * m.dilation[1]}] += filter[tap] * x[{at[0], tap[0], at[2], at[3]}];
    });
  });
  Array y(cropped);
  for_each_index(cropped, [&](const Index& at) {
    y[at] = spread[{at[0], at[1], at[2] + m.pad_before[0], at[3] + m.pad_before[1]}];
  });
  return y;
}

Array filter_gradient(const Array& x, const Array& dy, const Index& w_extents, const Movement& m) {
  const Array input = padded(x, m);
  Array dw(w_extents);
  for_each_index(w_extents, [&](const Index& tap) {
    const std::int64_t channel = tap[0] * m.groups / w_extents[0] * w_extents[1] + tap[1];
    double& sum = dw[tap];
    for_each_index({dy.extents[0], 1, dy.extents[2], dy.extents[3]}, [&](const Index& at) {
      sum += dy[{at[0], tap[0], at[2], at[3]}] * input[{at[0], channel, at[2] * m.stride[0] + tap[2] * m.dilation[0],
                                                        at[3] * m.stride[1] + tap[3] * m.dilation[1]}];
    });
  });
  return m.flip ? flipped(dw) : dw;
}

}  // namespace convoy::test
