// convoy_latency_bench: what the host spends on making a plan and on running it, for each layer of some tables.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <map>

#include "bench/common/kernels.hpp"
#include "bench/common/shape_table.hpp"
#include "bench/gpu/replay.hpp"
#include "bench/statistics.hpp"
#include "convoy/api/plan.hpp"

#if defined(CONVOY_USE_CUDNN)
#include "bench/gpu/cudnn_engines.hpp"
#include "convoy/cudnn/graph.hpp"
#endif

namespace convoy::bench {
namespace {

constexpr int kRounds = 7;
constexpr int kLaunches = 16;  // So few that the stream's queue never fills, which would make the host wait.

__global__ void empty_kernel() {}

template <class Work>
double host_microseconds(int calls, Work work) {
  std::vector<double> times;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) work();
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
                    calls);
    check(cudaStreamSynchronize(stream()));
  }
  return median(times);
}

Problem problem_of(const dev::Layer& layer, Pass pass) {
  Problem problem = layer.problem(pass, DataType::fp16, NHWC);
  if (pass == Pass::forward) problem.epilogue = Epilogue{}.bias({nullptr, DataType::fp32, layer.w.k()}).relu().desc();
  return problem;
}

/// Of a forward plan, beyond that of launching an empty kernel.
double extra_run_microseconds(const Plan& plan) {
  const Problem& p = plan.problem();
  std::vector<std::shared_ptr<char>> kept;
  const auto memory = [&](std::size_t bytes) { return kept.emplace_back(allocate(bytes + 1)).get(); };
  const std::size_t prepared_bytes = plan.prepared_filter_bytes();
  const auto prepared = plan.prepare_filter(memory(p.w.span_bytes()), memory(prepared_bytes), prepared_bytes, stream());
  check(prepared.status());
  Arguments args;
  args.x = memory(p.x.span_bytes());
  args.y = memory(p.y.span_bytes());
  args.bias = memory(sizeof(float) * static_cast<std::size_t>(p.y.shape.c()));
  args.prepared_filter = *prepared;
  args.workspace_bytes = plan.workspace_bytes();
  args.workspace = memory(args.workspace_bytes);
  return host_microseconds(kLaunches, [&] { check(plan.run(args, stream())); }) -
         host_microseconds(kLaunches, [] { empty_kernel<<<1, 1, 0, stream()>>>(); });
}

template <class Work>
double microseconds_once(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

#if defined(CONVOY_USE_CUDNN)
/// Plans as frameworks do without a search: it asks the fast heuristic, and takes the first engine that builds.
bool plan_with_cudnn(const Problem& problem) {
  namespace cudnn = detail::cudnn;
  cudnnHandle_t handle = cudnn_handle();
  const auto engines = cudnn::list_engines(handle, {cudnn::operation(problem)}, {CUDNN_HEUR_MODE_A});
  return std::any_of(engines.begin(), engines.end(), [&](const cudnn::EngineConfig& engine) {
    return cudnn::ExecutionPlan::make(handle, engine).ok();
  });
}
#endif

/// Both libraries first plan each layer as it is, which loads their kernels. They are then timed, once, on that layer
/// with two more rows, so that no cache of plans can answer.
void print_new_shapes(const std::vector<dev::Layer>& layers) {
  const Kernels& kernels = dev::all_gpu_kernels(DataType::fp16);
  std::map<std::string, std::vector<double>> times;
  for (const int more_rows : {0, 2}) {
    times.clear();
    for (dev::Layer layer : layers) {
      layer.x[2] += more_rows;
      const Problem problem = layer.problem(Pass::forward, DataType::fp16, NHWC);
      times["convoy"].push_back(microseconds_once([&] { check(make_plan(problem, kernels).status()); }));
#if defined(CONVOY_USE_CUDNN)
      bool has_plan = false;
      const double microseconds = microseconds_once([&] { has_plan = plan_with_cudnn(problem); });
      if (has_plan) times["cuDNN"].push_back(microseconds);
#endif
    }
  }
  std::printf("\n%-44s %6s %11s %8s %8s\n", "a forward plan for a new shape", "layers", "median", "least", "worst");
  for (const auto& [library, all] : times) {
    const auto [least, worst] = std::minmax_element(all.begin(), all.end());
    std::printf("%-44s %6zu %11.1f %8.1f %8.1f\n", library.c_str(), all.size(), median(all), *least, *worst);
  }
}

struct Figures {
  std::vector<double> plan, run;
};

void print(const std::vector<double>& times) {
  if (times.empty()) return;
  std::printf(" %11.1f %8.1f", median(times), *std::max_element(times.begin(), times.end()));
}

void run(const std::vector<std::string>& tables) {
  std::map<std::string, Figures> by_kernel;
  std::vector<dev::Layer> all_layers;
  for (const std::string& table : tables) {
    const auto layers = dev::read_shape_table(table);
    check(layers.status());
    all_layers.insert(all_layers.end(), layers->begin(), layers->end());
    for (const dev::Layer& layer : *layers) {
      for (const Pass pass : {Pass::forward, Pass::backward_data, Pass::backward_filter}) {
        const Problem problem = problem_of(layer, pass);
        Options options;
        options.filter_is_prepared = pass == Pass::forward;
        const Kernels& kernels = dev::all_gpu_kernels(DataType::fp16);
        const Result<Plan> plan = make_plan(problem, kernels, options);  // Loads the kernel.
        check(plan.status());
        Figures& figures = by_kernel[detail::text(pass, " ", plan->algorithm())];
        figures.plan.push_back(host_microseconds(2, [&] { check(make_plan(problem, kernels, options).status()); }));
        if (pass == Pass::forward) figures.run.push_back(extra_run_microseconds(*plan));
      }
    }
  }
  std::printf("In FP16 NHWC, in us. A bare launch takes %.1f, and run is what Plan::run takes beyond that.\n",
              host_microseconds(kLaunches, [] { empty_kernel<<<1, 1, 0, stream()>>>(); }));
  std::printf("%-44s %6s %11s %8s %11s %8s\n", "pass and kernel", "layers", "plan median", "worst", "run median",
              "worst");
  for (const auto& [name, figures] : by_kernel) {
    std::printf("%-44s %6zu", name.c_str(), figures.plan.size());
    print(figures.plan);
    print(figures.run);
    std::printf("\n");
  }
  print_new_shapes(all_layers);
}

}  // namespace
}  // namespace convoy::bench

int main(int argc, char** argv) try {
  if (argc < 2 || argv[1][0] == '-')
    throw std::runtime_error("give tables of shapes, such as bench/shapes/resnet50.csv");
  convoy::bench::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "convoy_latency_bench: %s\n", error.what());
  return 1;
}
