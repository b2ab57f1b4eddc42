#include "bench/gpu/settings.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iomanip>
#include <map>
#include <sstream>

#include "bench/common/csv.hpp"

namespace convoy::bench {

const char* const kUsage =
    R"(usage: convoy_bench --all | --shapes FILE | --shape LAYER [options] [Google Benchmark's options]
  --all             every table, in the passes, types and layouts of bench/all_runs.txt
  --shapes FILE     a table of layers, such as bench/shapes/stems.csv
  --shape LAYER     one layer, such as n=8,c=64,h=56,w=56,k=64,r=3,s=3,stride=1,pad=1,dilation=1,groups=1
  --batch N         replaces the table's batch size
  --pass P          forward (default), backward_data or backward_filter
                    cmn, cmn_calls, fused, convert or block
  --dtype T         fp32, tf32, fp16 (default), bf16, int8 or fp8, which is E4M3 in and out
  --layout L        nchw, nhwc (default), vect4 or vect32
  --csv OUT         appends a row for each layer
  --charts FOLDER   draws each run's speed-up by layer and its roofline, as SVG, from the rows in --csv
  --redraw          only draws, and needs no GPU
  --list            only prints the layers, and needs no GPU
  --engines FILE    remembers cuDNN's fastest engine for each layer, which saves the search next time
  --cudnn on|off    whether cuDNN is measured too (default on)
  --search-seconds N  ends cuDNN's search on a layer after about N seconds (default 10), and marks the row if it did
  --sweep OUT       also times each candidate's configurations, and appends each time beside its estimate
  --algorithm NAME  forces one of convoy's algorithms
  --epilogue E      none (default), bias_relu, bias_leaky, bias_silu, bias_gelu or residual (with bias and ReLU)
                    or a fusion: statistics, norm_silu (a prologue), reflect, or upsample (from half the table's size)
  --math M          standard (default), fp16_accumulate, or strict, which also bars cuDNN's Winograd and FFT engines
  --errors on|off   whether both sides' normwise errors are printed (default off)
  --runs FILE       each line holds the options of one run, added to those of the command line
)";

namespace {

using detail::invalid;

struct Option {
  std::string Run::* field;
  std::vector<std::string> choices;  ///< Empty if any text will do.
};

Status apply_all(Run& run, const std::vector<std::string>& words, std::string* runs_file) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::size_t equals = words[i].find('=');
    const std::string name = words[i].substr(0, equals);
    if (equals == std::string::npos && i + 1 == words.size()) return invalid(name, " is not an option with a value");
    const std::string value = equals == std::string::npos ? words[++i] : words[i].substr(equals + 1);
    if (name == "--runs" && runs_file != nullptr) {
      *runs_file = value;
    } else {
      CONVOY_TRY(set_option(run, name, value));
    }
  }
  return {};
}

/// Reflects the padding, or else upsamples each frame from half its size.
void resample(Problem& problem, bool upsamples) {
  AnyShape x = problem.x.shape;
  const Conv3d conv(problem.conv);
  const AnyConv changed = upsamples ? conv.upsample(1, 2, 2) : conv.padding_mode(PaddingMode::reflect);
  problem.conv = x.rank() == 3 ? changed : Conv2d(changed);
  for (int axis = x.axes() - 2; axis < x.axes() && upsamples; ++axis) x[axis] /= 2;
  problem.x = {problem.x.type, problem.x.layout, x};
}

Status check_complete(const Run& run) {
  if (run.shapes.empty() == run.shape.empty()) return invalid("give one of --all, --shapes and --shape");
  if (!run.shape.empty() && run.pass.rfind("cmn", 0) == 0)
    return invalid("--pass ", run.pass, " needs a table of images");
  if (!run.sweep.empty() && !run.is_convolution()) return invalid("--pass ", run.pass, " has no candidates to --sweep");
  if (!run.charts.empty() && run.csv.empty()) return invalid("--charts draws the rows of a file; name it with --csv");
  return {};
}

/// A table that the working directory does not have is looked for beside the file.
Result<std::vector<Run>> read_runs(const std::string& path, const Run& common) {
  Result<std::string> content = dev::read_file(path);
  CONVOY_TRY(content.status());
  if (content->find('\0') != std::string::npos) return invalid(path, " is not UTF-8 text");
  if (content->rfind("\xef\xbb\xbf", 0) == 0) content->erase(0, 3);
  if (content->find('\n') == std::string::npos) std::replace(content->begin(), content->end(), '\r', '\n');
  std::vector<Run> runs;
  std::istringstream lines(*content);
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    std::istringstream stream(line);
    std::vector<std::string> words;
    for (std::string word; stream >> std::quoted(word) && word.rfind('#', 0) != 0;) words.push_back(word);
    if (words.empty()) continue;
    Run& run = runs.emplace_back(common);
    Status status = apply_all(run, words, nullptr);
    if (status.ok()) status = check_complete(run);
    if (!status.ok()) return invalid(path, ": line ", number, ": ", status.message());
    const std::filesystem::path beside = std::filesystem::path(path).parent_path() / run.shapes;
    if (run.shape.empty() && !std::filesystem::exists(run.shapes) && exists(beside)) run.shapes = beside.string();
  }
  if (runs.empty()) return invalid(path, " lists no run");
  return runs;
}

}  // namespace

Status set_option(Run& run, const std::string& name, const std::string& value) {
  static const std::map<std::string, Option> kOptions{
      {"--shapes", {&Run::shapes, {}}},
      {"--shape", {&Run::shape, {}}},
      {"--charts", {&Run::charts, {}}},
      {"--pass",
       {&Run::pass, {"forward", "backward_data", "backward_filter", "cmn", "cmn_calls", "fused", "convert", "block"}}},
      {"--dtype", {&Run::dtype, {"fp32", "tf32", "fp16", "bf16", "int8", "fp8"}}},
      {"--layout", {&Run::layout, {"nchw", "nhwc", "vect4", "vect32"}}},
      {"--csv", {&Run::csv, {}}},
      {"--sweep", {&Run::sweep, {}}},
      {"--engines", {&Run::engines, {}}},
      {"--cudnn", {&Run::cudnn, {"on", "off"}}},
      {"--math", {&Run::math, {"standard", "strict", "fp16_accumulate"}}},
      {"--errors", {&Run::errors, {"on", "off"}}},
      {"--algorithm", {&Run::algorithm, {}}},
      {"--epilogue",
       {&Run::epilogue,
        {"none", "bias_relu", "bias_leaky", "bias_silu", "bias_gelu", "residual", "statistics", "norm_silu", "reflect",
         "upsample"}}}};
  if (name == "--batch" || name == "--search-seconds") {
    const std::int64_t number = dev::parse_integer(value).value_or(0);
    if (number <= 0) return invalid(name, " is \"", value, "\"; give a whole number above 0");
    (name == "--batch" ? run.batch.emplace() : run.search_seconds) = number;
    return {};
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

Problem Run::fused_problem_of(const dev::Layer& layer) const {
  Problem problem = problem_of(layer);
  if (problem.pass == Pass::backward_filter) return problem;
  Epilogue fused;
  if (epilogue == "residual" || epilogue.rfind("bias", 0) == 0) {
    fused = fused.bias({nullptr, DataType::fp32, problem.y.shape.c()});
    fused = fused.leaky_relu(epilogue == "bias_leaky" ? 0.1F : 0);
    if (epilogue == "bias_silu") fused = fused.silu();
    if (epilogue == "bias_gelu") fused = fused.gelu();
  }
  // Without a scale, all of an INT8 result would saturate, and the check would see only signs.
  if (is_integer(type())) {
    const auto products = static_cast<float>(layer.w.c() * layer.w.t() * layer.w.r() * layer.w.s());
    fused = fused.alpha(1 / (200 * std::sqrt(products)));
  }
  problem.epilogue = fused.desc();
  if (epilogue == "residual") problem.epilogue.residual_before = problem.y;
  if (epilogue == "statistics") problem.epilogue.statistics = problem.y.shape.n() * problem.y.shape.c();
  if (epilogue == "norm_silu") {
    const ChannelValues values{nullptr, DataType::fp32, layer.x.n() * layer.x.c()};
    problem.prologue = Prologue{}.scale(values).shift(values).silu().desc();
  }
  if (epilogue == "reflect" || epilogue == "upsample") resample(problem, epilogue == "upsample");
  return problem;
}

Options Run::options() const {
  Options result;
  result.math = math_mode();
  result.algorithm = algorithm;
  result.filter_is_prepared = pass == "forward" || pass == "block";  // In training the filter changes with every step.
  return result;
}

std::string Run::table() const { return shapes.empty() ? shape : std::filesystem::path(shapes).stem().string(); }

std::string Run::title() const {
  return detail::text(table(), batch ? detail::text(" n", *batch) : "", " ", pass, " ", dtype, " ", layout,
                      epilogue == "none" ? "" : " " + epilogue, math == "standard" ? "" : " " + math,
                      algorithm.empty() ? "" : " " + algorithm);
}

Result<std::vector<dev::Layer>> Run::layers() const {
  Result<std::vector<dev::Layer>> all = std::vector<dev::Layer>{};
  if (shapes.empty()) {
    const Result<dev::Layer> one = dev::parse_shape(shape);
    if (!one.ok()) return invalid("--shape: ", one.status().message());
    all->push_back(*one);
  } else {
    all = dev::read_shape_table(shapes);
  }
  for (dev::Layer& layer : *all) layer.x[0] = batch.value_or(layer.x.n());
  return all;
}

DataType Run::type() const {
  if (dtype == "fp16") return DataType::fp16;
  if (dtype == "bf16") return DataType::bf16;
  if (dtype == "fp8") return DataType::e4m3;
  return dtype == "int8" ? DataType::int8 : DataType::fp32;
}

Math Run::math_mode() const {
  if (dtype == "tf32") return Math::tf32;
  if (math == "strict") return Math::strict;
  return math == "fp16_accumulate" ? Math::fp16_accumulate : Math::standard;
}

Layout Run::tensor_layout() const {
  if (layout == "vect4") return NCHW_VECT_C4;
  if (layout == "vect32") return NCHW_VECT_C32;
  return layout == "nhwc" ? NHWC : NCHW;
}

Problem Run::problem_of(const dev::Layer& layer) const {
  const Pass gradient = pass == "backward_data" ? Pass::backward_data : Pass::backward_filter;
  return layer.problem(pass.rfind("backward", 0) == 0 ? gradient : Pass::forward, type(), tensor_layout());
}

Result<Settings> parse_settings(const std::vector<std::string>& arguments) {
  Settings settings;
  std::string runs_file;
  std::vector<std::string> words;
  for (const std::string& word : arguments) {
    if (word == "--all") {
      runs_file = CONVOY_SOURCE_DIR "/bench/all_runs.txt";
    } else if (word == "--list" || word == "--redraw") {
      settings.task = word == "--list" ? Task::list : Task::redraw;
    } else {
      words.push_back(word);
    }
  }
  const bool wants_all = !runs_file.empty();
  Run common;
  CONVOY_TRY(apply_all(common, words, &runs_file));
  if (settings.task == Task::redraw && common.charts.empty()) return invalid("--redraw needs --charts and --csv");
  for (const std::string& word : words) {
    const std::string name = word.substr(0, word.find('='));
    for (const char* fixed : {"--shapes", "--shape", "--runs", "--batch", "--pass", "--dtype", "--layout"}) {
      if (wants_all && name == fixed) return invalid("--all sets ", name, " itself; leave one of them out");
    }
  }
  if (runs_file.empty()) CONVOY_TRY(check_complete(common));
  const auto runs = runs_file.empty() ? std::vector<Run>{common} : read_runs(runs_file, common);
  CONVOY_TRY(runs.status());
  settings.runs = *runs;
  return settings;
}

}  // namespace convoy::bench
