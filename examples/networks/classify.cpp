// Classifies photographs with a trained ResNet.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <numeric>

#include "command_line.hpp"
#include "engine.hpp"
#include "resnet_model.hpp"

namespace {

using namespace networks;
using convoy::DataType;

const char* const kUsage = R"(usage: convoy_classify MODEL.safetensors PHOTO... [options]
  --precision P      fp32 (default), fp16, fp16-accumulate or int8
  --device D         auto (default), gpu or cpu
  --labels FILE      the classes' names: one on each line, or a config.json with id2label
  --calibrate PHOTO  sets INT8's scales; give it several times (default: the photographs themselves)
  --print WHAT       top5 (default), or logits: a line of them for each photograph
)";

std::vector<Range> calibrate(const Model& model, Processor& processor, const std::vector<std::string>& photographs) {
  Engine engine(model, processor, DataType::fp32);
  std::vector<Range> ranges;
  for (const std::string& path : photographs) {
    engine.set_input(resnet_input(read_picture(path)));
    engine.run();
    engine.widen(ranges);
  }
  return ranges;
}

void print_top_five(const std::vector<float>& logits, const std::vector<std::string>& labels) {
  std::vector<std::size_t> classes(logits.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::stable_sort(classes.begin(), classes.end(), [&](std::size_t a, std::size_t b) { return logits[a] > logits[b]; });
  const double highest = logits[classes[0]];
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  classes.resize(std::min<std::size_t>(5, classes.size()));
  for (const std::size_t id : classes) {
    std::printf("  %5.1f%%  %3zu  %s\n", 100 * std::exp(logits[id] - highest) / total, id,
                labels.empty() ? "" : labels[id].c_str());
  }
}

void run(const CommandLine& line) {
  const std::vector<std::string> files = line.arguments();
  if (files.size() < 2) throw std::runtime_error("give a model and a photograph; see --help");
  const std::vector<std::string> photographs(files.begin() + 1, files.end());
  const std::string precision = line.one_of("--precision", {"fp32", "fp16", "fp16-accumulate", "int8"});
  const bool prints_logits = line.one_of("--print", {"top5", "logits"}) == "logits";
  const Model model = resnet(read_safetensors(files[0]));
  const auto classes = static_cast<std::size_t>(model.outputs[0].shape.c());
  std::vector<std::string> labels;
  if (!line.all("--labels").empty()) labels = read_labels(line.text("--labels"), classes);
  const auto processor = make_processor(line.one_of("--device", {"auto", "gpu", "cpu"}));

  DataType type = precision == "fp32" ? DataType::fp32 : DataType::fp16;
  convoy::Options options;
  if (precision == "fp16-accumulate") options.math = convoy::Math::fp16_accumulate;
  std::vector<Range> ranges;
  if (precision == "int8") {
    type = DataType::int8;
    ranges = calibrate(model, *processor, line.all("--calibrate").empty() ? photographs : line.all("--calibrate"));
  }
  Engine engine(model, *processor, type, options, ranges);
  const Work network = processor->record([&] { engine.run(); });

  for (const std::string& path : photographs) {
    engine.set_input(resnet_input(read_picture(path)));
    const double seconds = processor->seconds(network);
    const std::vector<float> logits = engine.read_outputs();
    if (!std::all_of(logits.begin(), logits.end(), [](float logit) { return std::isfinite(logit); })) {
      throw std::runtime_error(path + ": the network overflowed; try --precision fp32");
    }
    if (prints_logits) {
      for (const float logit : logits) std::printf("%.9g ", logit);
      std::printf("\n");
    } else {
      std::printf("%s: %.2f ms in %s on %s\n", path.c_str(), seconds * 1e3, precision.c_str(),
                  processor->name().c_str());
      print_top_five(logits, labels);
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  run(CommandLine(argc, argv, kUsage));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "convoy_classify: %s\n", error.what());
  return 1;
}
