// The tables of convolution shapes in bench/shapes. docs/benchmarks.md gives their format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "convoy/core/conv.hpp"
#include "convoy/core/status.hpp"

namespace convoy::dev {

struct Layer {
  std::string name;
  Shape2d x, w;
  Conv2d conv;
  std::int64_t count = 1;  ///< How often it occurs in its network.

  [[nodiscard]] Shape2d y() const { return conv.output_shape(x, w); }
};

Result<std::vector<Layer>> parse_shape_table(std::string_view content);
Result<std::vector<Layer>> read_shape_table(const std::string& path);

}  // namespace convoy::dev
