// convoy_yolov3_bench: the YOLOv3 example in FP16, beside the same on cuDNN. docs/performance.md gives the method.
#include <cstdio>
#include <exception>

#include "bench/networks/cudnn_network.hpp"
#include "bench/statistics.hpp"
#include "examples/networks/command_line.hpp"
#include "examples/networks/yolov3_model.hpp"

namespace convoy::bench {
namespace {

using networks::Work;

const char* const kUsage = R"(usage: convoy_yolov3_bench [options]
  --batch N       default 1
  --engines FILE  remembers cuDNN's fastest way for each layer, which saves the search next time
)";

constexpr int kReplays = 101;
constexpr double kTolerance = 5e-3;

struct Side {
  const char* name;
  const networks::Engine& tensors;
  std::function<void(std::size_t)> run_layer;
  Work graph;
  std::vector<double> times;
};

void print_layers(const networks::Model& model, networks::Processor& gpu, const std::vector<Side>& sides,
                  const CudnnNetwork& cudnn) {
  std::printf("Each layer alone, in us:\n%-9s %9s %9s %9s  %-22s %-22s %s\n", "layer", "cuDNN", "convoy", "tuned",
              "convoy's kernel", "tuned", "cuDNN's way");
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    std::printf("%-9s", model.layers[i].name.c_str());
    for (const Side& side : sides) std::printf(" %9.1f", 1e6 * seconds_alone(gpu, [&] { side.run_layer(i); }));
    std::printf("  %-22s %-22s %s\n", sides[1].tensors.plan(i).algorithm(), sides[2].tensors.plan(i).algorithm(),
                cudnn.way_of(i).c_str());
  }
}

void run(const networks::CommandLine& line) {
  if (!line.arguments().empty()) throw std::runtime_error("it takes only options; see --help");
  const int batch = line.number("--batch", 1, 256);
  const auto gpu = networks::make_gpu();
  const networks::Model model = networks::yolov3(batch, 416);
  Options options;
  options.dependent_launch = true;
  networks::Engine plain(model, *gpu, DataType::fp16, options);
  options.tune = true;
  TuningCache cache;
  options.tuning_cache = &cache;
  networks::Engine tuned(model, *gpu, DataType::fp16, options);
  for (networks::Engine* engine : {&plain, &tuned}) engine->set_input(networks::seeded_input(model));
  plain.run();
  const std::vector<float> expected = plain.read_outputs();
  const CudnnNetwork cudnn(model, *gpu, plain, line.text("--engines"));
  for (const networks::Layer& layer : model.layers) cudnn.poison(layer.y);

  std::vector<Side> sides{{"cuDNN", plain, [&](std::size_t i) { cudnn.run_layer(i); }, {}, {}},
                          {"convoy", plain, [&](std::size_t i) { plain.run_layer(i); }, {}, {}},
                          {"convoy, tuned", tuned, [&](std::size_t i) { tuned.run_layer(i); }, {}, {}}};
  for (Side& side : sides) {
    side.graph = gpu->record([&] {
      for (std::size_t i = 0; i < model.layers.size(); ++i) side.run_layer(i);
    });
    side.graph();
    const double error = networks::relative_error(side.tensors.read_outputs(), expected);
    if (!(error <= kTolerance)) throw std::runtime_error(detail::text(side.name, " is WRONG: its error is ", error));
  }
  for (int replay = 0; replay < kReplays; ++replay) {
    for (Side& side : sides) {
      side.graph();  // The timed replay then starts with no wait for the host.
      side.times.push_back(gpu->seconds(side.graph));
    }
  }
  print_layers(model, *gpu, sides, cudnn);
  std::printf("\nYOLOv3 at 416 in FP16, batch %d, on %s with cuDNN %zu:\n", batch, gpu->name().c_str(),
              cudnnGetVersion());
  for (const Side& side : sides) {
    std::printf("%-14s %9.1f us %6.2fx  (spread %.3f)\n", side.name, median(side.times) * 1e6,
                median(sides[0].times) / median(side.times), spread(side.times));
  }
}

}  // namespace
}  // namespace convoy::bench

int main(int argc, char** argv) try {
  convoy::bench::run(networks::CommandLine(argc, argv, convoy::bench::kUsage));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "convoy_yolov3_bench: %s\n", error.what());
  return 1;
}
