// convoy_bench's command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/common/shape_table.hpp"
#include "convoy/core/data_type.hpp"
#include "convoy/core/layout.hpp"
#include "convoy/core/options.hpp"
#include "convoy/core/status.hpp"

namespace convoy::bench {

extern const char* const kUsage;

/// One table in one pass, type and layout.
struct Run {
  std::string shapes;
  std::string shape;  ///< A single layer, in place of a table.
  std::optional<std::int64_t> batch;
  std::string pass = "forward";
  std::string dtype = "fp16";
  std::string layout = "nhwc";
  std::string csv;
  std::string sweep;
  std::string charts;
  std::string engines;
  std::int64_t search_seconds = 10;
  std::string algorithm;
  std::string epilogue = "none";
  std::string cudnn = "on";
  std::string math = "standard";
  std::string errors = "off";

  [[nodiscard]] std::string table() const;

  /// As in "resnet50 n64 forward fp16 nhwc".
  [[nodiscard]] std::string title() const;

  /// At the run's batch size.
  Result<std::vector<dev::Layer>> layers() const;

  [[nodiscard]] bool is_convolution() const { return pass == "forward" || pass.rfind("backward", 0) == 0; }

  /// With no epilogue. Any pass that is no gradient counts as forward.
  [[nodiscard]] Problem problem_of(const dev::Layer& layer) const;

  [[nodiscard]] Problem fused_problem_of(const dev::Layer& layer) const;
  [[nodiscard]] Options options() const;

  [[nodiscard]] DataType type() const;
  [[nodiscard]] Math math_mode() const;
  [[nodiscard]] Layout tensor_layout() const;
};

/// `name` is as on the command line, with its dashes.
Status set_option(Run& run, const std::string& name, const std::string& value);

enum class Task : std::uint8_t { measure, list, redraw };

struct Settings {
  Task task = Task::measure;
  std::vector<Run> runs;  ///< One, or one for each line of the file that --runs or --all names.
};

Result<Settings> parse_settings(const std::vector<std::string>& arguments);

}  // namespace convoy::bench
