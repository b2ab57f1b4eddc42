#include "tests/support/onnx_case.hpp"

#include <fstream>
#include <iterator>
#include <sstream>

namespace convoy::test {

Result<OnnxCase> read_onnx_case(const std::filesystem::path& path) {
  const std::map<std::string, DataType> types{
      {"float32", DataType::fp32}, {"uint8", DataType::uint8}, {"int8", DataType::int8}, {"int32", DataType::int32}};
  std::ifstream file(path);
  OnnxCase result;
  for (std::string word; file >> word;) {
    if (word != "tensor") {
      std::string rest;
      std::getline(file, rest);
      std::istringstream values(rest);
      result.attributes[word].assign(std::istream_iterator<std::string>(values), {});
      continue;
    }
    std::string name;
    std::string type;
    std::size_t rank = 0;
    Index extents{1, 1, 1, 1};
    file >> name >> type >> rank;
    if (types.count(type) == 0 || rank > extents.size()) return detail::invalid(path.string(), ": bad tensor ", name);
    for (std::size_t axis = 0; axis < rank; ++axis) file >> extents[axis];
    OnnxTensor& tensor = result.tensors[name] = {types.at(type), Array(extents)};
    for (double& value : tensor.array.values) {
      if (!(file >> value)) return detail::invalid(path.string(), ": tensor ", name, " is cut short");
      value = round_to(tensor.type, value);
    }
  }
  if (result.attributes.count("op") == 0) return detail::invalid(path.string(), ": there is no op");
  return result;
}

}  // namespace convoy::test
