// convoy_bench's command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "convoy/core/data_type.hpp"
#include "convoy/core/layout.hpp"
#include "convoy/core/status.hpp"

namespace convoy::bench {

extern const char* const kUsage;

/// One table in one pass, type and layout.
struct Run {
  std::string shapes;
  std::optional<std::int64_t> batch;
  std::string pass = "forward";
  std::string dtype = "fp16";
  std::string layout = "nhwc";
  std::string csv;
  std::string engines;
  std::string algorithm;
  std::string epilogue = "none";
  std::string cudnn = "on";

  [[nodiscard]] std::string table() const;
  [[nodiscard]] DataType type() const;
  [[nodiscard]] Layout tensor_layout() const;
  [[nodiscard]] FilterLayout filter_layout() const;
};

/// One run, or with --runs one for each line of that file.
Result<std::vector<Run>> parse_runs(const std::vector<std::string>& arguments);

}  // namespace convoy::bench
