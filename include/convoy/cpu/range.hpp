// Ranges of indices, and rectangles of pixels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/conv.hpp"
#include "convoy/core/integer_math.hpp"

namespace convoy::detail::cpu {

struct Range {
  std::int64_t begin, end;

  [[nodiscard]] std::int64_t size() const { return end - begin; }

  /// One of `parts` whose sizes differ by at most 1.
  [[nodiscard]] Range part(std::int64_t index, std::int64_t parts) const {
    const auto start = [&](std::int64_t i) { return begin + (size() / parts * i) + (size() % parts * i / parts); };
    return {start(index), start(index + 1)};
  }

  /// The indices i below `count` for which start + i * step lies in this range. There may be none.
  [[nodiscard]] Range hits(std::int64_t start, std::int64_t step, std::int64_t count) const {
    const auto below = [&](std::int64_t limit) {
      return start < limit ? std::min(step == 1 ? limit - start : ceil_div(limit - start, step), count) : 0;
    };
    return {below(begin), below(end)};
  }
};

/// A rectangle of output pixels in one image.
struct Block {
  std::int64_t n, row, column, rows, columns;
};

/// What an output reads through a tap. It may lie in the padding.
constexpr std::int64_t input_of(const ConvAxis& axis, std::int64_t output, std::int64_t tap) {
  return (output * axis.stride) - axis.pad_before + (tap * axis.dilation);
}

/// The size of the equal parts, of at most `most`, that `total` falls into.
constexpr std::int64_t even_part(std::int64_t total, std::int64_t most) {
  return ceil_div(total, ceil_div(total, most));
}

}  // namespace convoy::detail::cpu
