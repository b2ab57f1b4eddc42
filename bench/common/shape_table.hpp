// The tables of convolution shapes in bench/shapes. docs/performance.md gives their format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "convoy/core/problem.hpp"
#include "convoy/core/status.hpp"

namespace convoy::dev {

struct Layer {
  std::string name;
  AnyShape x, w;
  AnyConv conv;
  std::int64_t count = 1;  ///< How often it occurs in its network.

  [[nodiscard]] AnyShape y() const { return conv.output_shape(x, w); }

  /// With packed operands of one type, and the filter layout that usually goes with `layout`. That is a 2-D
  /// one, which a 3-D layer takes in its own rank.
  [[nodiscard]] Problem problem(Pass pass, DataType type, Layout layout) const;
};

Result<std::vector<Layer>> parse_shape_table(std::string_view content);
Result<std::vector<Layer>> read_shape_table(const std::string& path);

/// One layer, written as in "c=64,h=56,k=64,r=3,pad=1". The keys are a table's columns, and stride, pad and dilation
/// for all sides. w defaults to h, s to r, the padding to 0 and the rest, but for c, h and k, to 1.
/// With d the layer is 3-D, and t defaults to r.
Result<Layer> parse_shape(std::string_view words);

}  // namespace convoy::dev
