#include "bench/gpu/settings.hpp"

#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <map>
#include <sstream>

#include "dev/csv.hpp"

namespace convoy::bench {

const char* const kUsage = R"(usage: convoy_bench --shapes FILE [options] [Google Benchmark's options]
  --shapes FILE     a table of layers, such as bench/shapes/stems.csv
  --batch N         replaces the table's batch size
  --pass P          forward (default), backward_data or backward_filter
                    cmn, cmn_calls, fused or convert (see docs/preprocessing.md)
  --dtype T         fp32, tf32, fp16 (default), bf16 or int8
  --layout L        nchw, nhwc (default), vect4 or vect32
  --csv OUT         appends a row for each layer
  --engines FILE    remembers cuDNN's fastest engine for each layer, which saves the search next time
  --cudnn on|off    whether cuDNN is measured too (default on)
  --algorithm NAME  forces one of convoy's algorithms
  --epilogue E      none (default), bias_relu, bias_silu or residual (with bias and ReLU); for convoy alone
  --runs FILE       each line holds the options of one run, added to those of the command line
)";

namespace {

using detail::invalid;

struct Option {
  std::string Run::* field;
  std::vector<std::string> choices;  ///< Empty if any text will do.
};

Status apply(Run& run, const std::string& name, const std::string& value) {
  static const std::map<std::string, Option> kOptions{
      {"--shapes", {&Run::shapes, {}}},
      {"--pass", {&Run::pass, {"forward", "backward_data", "backward_filter", "cmn", "cmn_calls", "fused", "convert"}}},
      {"--dtype", {&Run::dtype, {"fp32", "tf32", "fp16", "bf16", "int8"}}},
      {"--layout", {&Run::layout, {"nchw", "nhwc", "vect4", "vect32"}}},
      {"--csv", {&Run::csv, {}}},
      {"--engines", {&Run::engines, {}}},
      {"--cudnn", {&Run::cudnn, {"on", "off"}}},
      {"--algorithm", {&Run::algorithm, {}}},
      {"--epilogue", {&Run::epilogue, {"none", "bias_relu", "bias_silu", "residual"}}}};
  if (name == "--batch") {
    run.batch = dev::parse_integer(value);
    return run.batch.value_or(0) > 0 ? Status{} : invalid("--batch is \"", value, "\"; give a whole number above 0");
  }
  const auto option = kOptions.find(name);
  if (option == kOptions.end()) return invalid("there is no option ", name);
  const auto& [field, choices] = option->second;
  run.*field = value;
  if (choices.empty() || std::find(choices.begin(), choices.end(), value) != choices.end()) return {};
  std::string list;
  for (const std::string& choice : choices) list += " " + choice;
  return invalid(name, " is \"", value, "\"; give one of:", list);
}

Status apply_all(Run& run, const std::vector<std::string>& words, std::string* runs_file) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::size_t equals = words[i].find('=');
    const std::string name = words[i].substr(0, equals);
    if (equals == std::string::npos && i + 1 == words.size()) return invalid(name, " is not an option with a value");
    const std::string value = equals == std::string::npos ? words[++i] : words[i].substr(equals + 1);
    if (name == "--runs" && runs_file != nullptr) {
      *runs_file = value;
    } else {
      CONVOY_TRY(apply(run, name, value));
    }
  }
  return run.shapes.empty() && (runs_file == nullptr || runs_file->empty()) ? invalid("--shapes is missing") : Status{};
}

}  // namespace

std::string Run::table() const { return std::filesystem::path(shapes).stem().string(); }

DataType Run::type() const {
  if (dtype == "fp16") return DataType::fp16;
  if (dtype == "bf16") return DataType::bf16;
  return dtype == "int8" ? DataType::int8 : DataType::fp32;
}

Layout Run::tensor_layout() const {
  if (layout == "vect4") return NCHW_VECT_C4;
  if (layout == "vect32") return NCHW_VECT_C32;
  return layout == "nhwc" ? NHWC : NCHW;
}

FilterLayout Run::filter_layout() const {
  if (layout == "vect4") return KCRS_VECT_C4;
  if (layout == "vect32") return KCRS_VECT_C32;
  return layout == "nhwc" ? KRSC : KCRS;
}

Result<std::vector<Run>> parse_runs(const std::vector<std::string>& arguments) {
  Run common;
  std::string runs_file;
  CONVOY_TRY(apply_all(common, arguments, &runs_file));
  if (runs_file.empty()) return std::vector<Run>{common};

  const Result<std::string> content = dev::read_file(runs_file);
  CONVOY_TRY(content.status());
  std::vector<Run> runs;
  std::istringstream lines(*content);
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    std::istringstream stream(line);
    std::vector<std::string> words;
    for (std::string word; stream >> std::quoted(word) && word.rfind('#', 0) != 0;) words.push_back(word);
    if (words.empty()) continue;
    const Status status = apply_all(runs.emplace_back(common), words, nullptr);
    if (!status.ok()) return invalid(runs_file, ": line ", number, ": ", status.message());
  }
  if (runs.empty()) return invalid(runs_file, " lists no run");
  return runs;
}

}  // namespace convoy::bench
