// YOLOv3 in one CUDA graph: 75 convolutions and two upsamplings, with no kernel for an activation, a shortcut, a route
// or a change of layout.
#include <cstdio>
#include <exception>

#include "command_line.hpp"
#include "engine.hpp"
#include "yolov3_model.hpp"

namespace {

using namespace networks;
using convoy::DataType;

const char* const kUsage = R"(usage: convoy_yolov3 [options]
  --precision P  all (default), fp32, fp16 or int8
  --device D     auto (default), gpu or cpu
  --batch N      default 1
  --size N       the input's height and width, a multiple of 32 (default 416)
  --tuning FILE  times each layer's kernels and keeps the winners in FILE
)";

struct Precision {
  DataType type;
  double tolerance;  ///< For the heads, by norm: the rounding of 75 layers.
};

void print_row(const std::string& name, const std::string& shape, const char* kernel, double seconds,
               const convoy::Counts& counts, double floor_seconds) {
  std::printf("%-9s %-27s %-24s %9.1f %13.3f %14.3f %8.0f%%\n", name.c_str(), shape.c_str(), kernel, seconds * 1e6,
              counts.nominal_operations() * 1e-9, counts.executed_operations() * 1e-9, 100 * floor_seconds / seconds);
}

std::string shape_of(const Layer& layer) {
  const auto of = [](const convoy::Shape2d& s) { return std::to_string(s.c()) + "x" + std::to_string(s.h()); };
  const std::string taps = std::to_string(layer.filter_shape.r());
  return of(layer.x.shape) + " > " + of(layer.y.shape) + (layer.filter.empty() ? "" : ", " + taps + "x" + taps) +
         (layer.residual_after ? " +" : "");
}

/// Each layer is timed alone, so its filter stays in the cache as it would not in the whole network.
void print_layers(const Model& model, const Engine& engine, Processor& processor, int repeats) {
  std::printf("%-9s %-27s %-24s %9s %13s %14s %9s\n", "layer", "channels x size", "kernel", "us", "nominal GOP",
              "executed GOP", "of floor");
  convoy::Counts total;
  double total_seconds = 0;
  double total_floor = 0;
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const Work repeated = processor.record([&] {
      for (int repeat = 0; repeat < repeats; ++repeat) engine.run_layer(i);
    });
    const double seconds = median_seconds(processor, repeated, 1 + repeats / 8) / repeats;
    const convoy::Plan& plan = engine.plan(i);
    print_row(model.layers[i].name, shape_of(model.layers[i]), plan.algorithm(), seconds, plan.counts(),
              plan.roofline_seconds());
    total += plan.counts();
    total_seconds += seconds;
    total_floor += plan.roofline_seconds();
  }
  print_row("sum", "", "", total_seconds, total, total_floor);
}

bool run(const CommandLine& line) {
  if (!line.arguments().empty()) throw std::runtime_error("it takes only options; see --help");
  const std::string wanted = line.one_of("--precision", {"all", "fp32", "fp16", "int8"});
  const auto processor = make_processor(line.one_of("--device", {"auto", "gpu", "cpu"}));
  const Model model = yolov3(line.number("--batch", 1, 256), line.number("--size", 416, 2048));
  const std::vector<float> input = seeded_input(model);

  convoy::TuningCache cache;
  convoy::Options options;
  options.dependent_launch = true;
  const std::string tuning = line.text("--tuning");
  if (!tuning.empty()) {
    if (const convoy::Status loaded = cache.load(tuning); !loaded.ok())
      std::fprintf(stderr, "%s\n", loaded.message().c_str());
    options.tune = true;
    options.tuning_cache = &cache;
  }

  // The reference is the CPU's FP32 result, which also gives INT8 its scales.
  const auto cpu = make_cpu();
  Engine reference(model, *cpu, DataType::fp32);
  reference.set_input(input);
  reference.run();
  const std::vector<float> expected = reference.read_outputs();
  std::vector<Range> ranges;
  reference.widen(ranges);

  bool all_are_right = true;
  for (const auto [type, tolerance] :
       {Precision{DataType::fp32, 1e-5}, {DataType::fp16, 5e-3}, {DataType::int8, 0.15}}) {
    if (wanted != "all" && wanted != to_string(type)) continue;
    Engine engine(model, *processor, type, options, ranges);
    engine.set_input(input);
    const Work network = processor->record([&] { engine.run(); });
    const bool on_gpu = processor->stream() != nullptr;
    const int repeats = on_gpu ? 32 : 1;
    const double seconds = median_seconds(*processor, network, repeats);
    const double error = relative_error(engine.read_outputs(), expected);
    print_layers(model, engine, *processor, repeats);
    std::printf("YOLOv3 in %s on %s: %.1f us, ", to_string(type), processor->name().c_str(), seconds * 1e6);
    if (type == DataType::fp32 && !on_gpu) {
      std::printf("which is the reference\n\n");
    } else {
      std::printf("error %.1e%s\n\n", error, error <= tolerance ? "" : ", which is WRONG");
    }
    all_are_right = all_are_right && error <= tolerance;
  }
  if (!tuning.empty()) check(cache.save(tuning));
  return all_are_right;
}

}  // namespace

int main(int argc, char** argv) try {
  return run(CommandLine(argc, argv, kUsage)) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "convoy_yolov3: %s\n", error.what());
  return 1;
}
