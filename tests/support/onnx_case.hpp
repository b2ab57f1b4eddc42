// Reads ONNX's convolution test cases, written out as text: lines of "attribute values...", and for each tensor a line
// "tensor name dtype rank extents..." followed by its values.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "convoy/core/status.hpp"
#include "tests/support/array.hpp"

namespace convoy::test {

struct OnnxTensor {
  DataType type = DataType::fp32;
  Array array;  ///< Padded to four axes with trailing ones.
};

struct OnnxCase {
  std::map<std::string, std::vector<std::string>> attributes;
  std::map<std::string, OnnxTensor> tensors;

  [[nodiscard]] std::int64_t number(const std::string& attribute, std::size_t index) const {
    return std::stoll(attributes.at(attribute).at(index));
  }

  [[nodiscard]] double scalar(const std::string& tensor, double absent) const {
    return tensors.count(tensor) > 0 ? tensors.at(tensor).array.values.at(0) : absent;
  }
};

Result<OnnxCase> read_onnx_case(const std::filesystem::path& path);

}  // namespace convoy::test
