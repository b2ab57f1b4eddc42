// The classifier's inputs. A file that is missing, cut short or of another kind is refused with its path and the cause.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace networks {

struct Weight {
  std::vector<std::int64_t> shape;
  std::vector<float> values;
};

using Weights = std::map<std::string, Weight>;

/// The F32, F16 and BF16 tensors of a safetensors file. Batch norm's step counters are left out.
Weights read_safetensors(const std::string& path);

struct Picture {
  int height = 0, width = 0;
  std::vector<std::uint8_t> rgb;
};

/// Any format that GraphicsMagick knows. It is turned upright, if the file says how it was taken.
Picture read_picture(const std::string& path);

/// A name on each line, or a Hugging Face config.json that has id2label.
std::vector<std::string> read_labels(const std::string& path, std::size_t classes);

}  // namespace networks
