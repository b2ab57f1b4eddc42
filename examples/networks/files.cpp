#include "files.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include <convoy/core/convert.hpp>

#include "decode_picture.hpp"

namespace networks {
namespace {

using nlohmann::json;
using std::to_string;

[[noreturn]] void refuse(const std::string& why) { throw std::runtime_error(why); }

/// Returns parse(content), and puts the path before any complaint.
template <class Parse>
auto parse_file(const std::string& path, Parse parse) try {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) refuse("cannot read it: " + error.message());
  if (size == 0) refuse("it is empty");
  std::string content(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(content.data(), static_cast<std::streamsize>(size))) {
    refuse("cannot read it");
  }
  return parse(content);
} catch (const json::exception& error) {
  refuse(path + ": its JSON is damaged: " + error.what());
} catch (const std::runtime_error& error) {
  refuse(path + ": " + error.what());
}

template <class T>
std::vector<float> floats_of(std::string_view bytes) {
  std::vector<T> stored(bytes.size() / sizeof(T));
  std::memcpy(stored.data(), bytes.data(), bytes.size());
  std::vector<float> values(stored.size());
  std::transform(stored.begin(), stored.end(), values.begin(), [](T value) { return convoy::to_float(value); });
  return values;
}

Weight parse_weight(const std::string& name, const json& entry, std::string_view bytes) {
  const std::string type = entry.at("dtype");
  if (type != "F32" && type != "F16" && type != "BF16") refuse(name + " is " + type + ", not F32, F16 or BF16");
  Weight weight{entry.at("shape"), {}};
  double expected_bytes = type == "F32" ? 4 : 2;
  for (const std::int64_t extent : weight.shape)
    expected_bytes *= static_cast<double>(std::max<std::int64_t>(extent, 0));
  if (bytes.empty() || expected_bytes != static_cast<double>(bytes.size())) {
    refuse(name + " has " + to_string(bytes.size()) + " bytes, which do not fit its shape " + entry.at("shape").dump());
  }
  if (type == "F32") weight.values = floats_of<float>(bytes);
  if (type == "F16") weight.values = floats_of<convoy::Half>(bytes);
  if (type == "BF16") weight.values = floats_of<convoy::BFloat16>(bytes);
  if (!std::all_of(weight.values.begin(), weight.values.end(), [](float value) { return std::isfinite(value); })) {
    refuse(name + " holds an infinity or a NaN");
  }
  return weight;
}

/// Eight bytes give the length of a JSON header, which gives each tensor's place in the bytes after it.
Weights parse_safetensors(std::string_view content) {
  if (content.substr(0, 23) == "version https://git-lfs") refuse("it is a Git LFS pointer; download the file itself");
  std::uint64_t header_bytes = 0;
  const auto need = [&](std::uint64_t data_bytes) {
    const std::uint64_t after_length = content.size() - std::min<std::size_t>(content.size(), 8);
    if (content.size() > 8 && header_bytes <= after_length && data_bytes <= after_length - header_bytes) return;
    refuse("it is cut short at " + to_string(content.size()) + " bytes; download it again");
  };
  need(0);
  if (content[8] != '{') refuse("it is not a safetensors file");
  std::memcpy(&header_bytes, content.data(), 8);
  need(0);
  const json header = json::parse(content.substr(8, header_bytes));
  Weights weights;
  std::uint64_t data_bytes = 0;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const std::uint64_t begin = entry.at("data_offsets").at(0);
    const std::uint64_t end = entry.at("data_offsets").at(1);
    if (begin > end) refuse(name + " ends before it begins");
    need(end);
    data_bytes = std::max(data_bytes, end);
    if (name.find("num_batches_tracked") != std::string::npos) continue;
    weights[name] = parse_weight(name, entry, content.substr(8 + header_bytes + begin, end - begin));
  }
  if (8 + header_bytes + data_bytes != content.size()) refuse("it is longer than its header says; download it again");
  return weights;
}

Picture parse_picture(std::string_view content) {
  convoy::Result<Picture> picture = decode_picture<Picture>(content);
  if (!picture.ok()) refuse(picture.status().message());
  return std::move(*picture);
}

std::vector<std::string> parse_labels(std::string_view content) {
  if (content.find('\0') != std::string_view::npos) refuse("it is not UTF-8 text");
  if (content.substr(0, 3) == "\xef\xbb\xbf") content.remove_prefix(3);
  const char* const blanks = " \t\r\n\x1a";
  std::vector<std::string> labels;
  for (std::size_t at = 0; (at = content.find_first_not_of(blanks, at)) != std::string_view::npos;) {
    if (labels.empty() && content[at] == '{') {
      const json names = json::parse(content).value("id2label", json::object());
      for (std::size_t id = 0; id < names.size(); ++id) labels.push_back(names.at(to_string(id)));
      break;
    }
    const std::string_view line = content.substr(at, content.find_first_of("\r\n", at) - at);
    labels.emplace_back(line.substr(0, line.find_last_not_of(blanks) + 1));
    at += line.size();
  }
  return labels;
}

}  // namespace

Weights read_safetensors(const std::string& path) { return parse_file(path, parse_safetensors); }

Picture read_picture(const std::string& path) { return parse_file(path, parse_picture); }

std::vector<std::string> read_labels(const std::string& path, std::size_t classes) {
  return parse_file(path, [&](std::string_view content) {
    std::vector<std::string> labels = parse_labels(content);
    if (labels.size() != classes) refuse("it has " + to_string(labels.size()) + " labels, not " + to_string(classes));
    return labels;
  });
}

}  // namespace networks
