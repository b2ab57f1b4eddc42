#include "bench/networks/cudnn_network.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "bench/gpu/replay.hpp"
#include "bench/networks/finish.hpp"
#include "convoy/cudnn/descriptor.hpp"

namespace convoy::bench {
namespace {

using networks::Layer;
using networks::Placed;

constexpr std::size_t kWorkspaceBytes = std::size_t{2} << 30;
constexpr double kTolerance = 0.01;  // It rules out only a wrong result, such as a slope that is ignored.

/// The heads' 255 channels become 256, for which their tensors have room: cuDNN is far slower on an odd number.
std::int64_t output_channels(const Layer& layer) { return detail::round_up(layer.filter_shape.k(), 8); }

bool is_packed(const TensorDesc& desc) { return desc.strides.w() == desc.shape.c(); }

std::string key_of(const Problem& p, const networks::Processor& gpu) {
  return detail::text(gpu.name(), ", cuDNN ", cudnnGetVersion(), ", ", detail::summary_of(p), ", pitches ",
                      p.x.strides.w(), " ", p.y.strides.w(), p.epilogue.residual_after ? ", residual" : "");
}

/// FP16 NHWC on the GPU, with zeros wherever `padded` is larger than `from`.
networks::Memory upload_padded(networks::Processor& gpu, const TensorDesc& from, const std::vector<float>& values,
                               const Shape2d& padded) {
  TensorDesc to(DataType::fp16, NHWC, padded);
  std::vector<char> bytes(to.span_bytes());
  to.shape = from.shape;
  CpuContext cpu;
  check(convert(from, values.data(), to, bytes.data(), cpu));
  networks::Memory memory = gpu.allocate(bytes.size());
  gpu.copy(memory.get(), bytes.data(), bytes.size());
  return memory;
}

}  // namespace

double seconds_alone(networks::Processor& gpu, const networks::Work& work) {
  constexpr int kCalls = 20;
  const networks::Work graph = gpu.record([&] {
    for (int call = 0; call < kCalls; ++call) work();
  });
  double best = HUGE_VAL;
  for (int round = 0; round < 5; ++round) best = std::min(best, gpu.seconds(graph));
  return best / kCalls;
}

std::string CudnnNetwork::Way::name() const {
  return detail::text("c", input_channels, packs_input ? " packed" : "", is_fused ? " fused " : " unfused ",
                      engine.name);
}

CudnnNetwork::CudnnNetwork(const networks::Model& model, networks::Processor& gpu, const networks::Engine& engine,
                           std::string memory_file)
    : gpu_(gpu), engine_(engine), memory_file_(std::move(memory_file)), workspace_(gpu.allocate(kWorkspaceBytes)) {
  std::int64_t largest = 0;
  for (const Shape2d& shape : model.tensors) largest = std::max(largest, shape.elements());
  packed_input_ = gpu.allocate(2 * static_cast<std::size_t>(largest));
  sums_ = gpu.allocate(2 * static_cast<std::size_t>(largest));
  check(detail::cudnn::check(cudnnSetStream(cudnn_handle(), gpu.stream()), "cudnnSetStream"));

  std::vector<std::string> keys;
  std::map<std::string, Search> searches;
  for (std::size_t index = 0; index < model.layers.size(); ++index) {
    const Layer& layer = model.layers[index];
    const std::string& key = keys.emplace_back(key_of(engine.plan(index).problem(), gpu));
    if (layer.operation != networks::Operation::convolution || searches.count(key) != 0) continue;
    const std::string known = remembered_engine(memory_file_, key);
    searches[key] = {&layer, ways_for(layer, known), known.empty()};
  }
  build_ways(searches);

  std::map<std::string, Way> chosen;
  for (const auto& [key, search] : searches) chosen[key] = choose(key, search);
  for (std::size_t index = 0; index < model.layers.size(); ++index) {
    const Layer& layer = model.layers[index];
    if (layer.operation == networks::Operation::convolution) {
      const Way& way = chosen.at(keys[index]);
      steps_.push_back({way.name(), bind(layer, way, operands_of(layer, way.input_channels))});
    } else {
      steps_.push_back({"", [&engine, index] { engine.run_layer(index); }});
    }
  }
}

/// All at once, since cuDNN compiles each fused engine, which takes most of a second.
void CudnnNetwork::build_ways(std::map<std::string, Search>& searches) {
  std::vector<Engine> engines;
  for (const auto& [key, search] : searches) {
    for (const Way& way : search.ways) engines.push_back(way.engine);
  }
  const std::vector<std::optional<BuiltEngine>> built = build_all(engines);
  auto next = built.begin();
  for (auto& [key, search] : searches) {
    for (Way& way : search.ways) way.built = next++->value_or(BuiltEngine{});
  }
}

void CudnnNetwork::poison(const networks::View& view) const {
  const auto [desc, data] = engine_.place(view);
  const auto u = [](std::int64_t value) { return static_cast<std::size_t>(value); };
  check(cudaMemset2DAsync(data, 2 * u(desc.strides.w()), 0xff, 2 * u(desc.shape.c()),
                          u(desc.shape.elements() / desc.shape.c()), gpu_.stream()));
}

Problem CudnnNetwork::problem_of(const Layer& layer, const Way& way) const {
  TensorDesc x = engine_.place(layer.x).desc;
  TensorDesc y = engine_.place(layer.y).desc;
  if (way.packs_input || way.input_channels != x.shape.c()) {
    x = {x.type, NHWC, {x.shape.n(), way.input_channels, x.shape.h(), x.shape.w()}};
  }
  y.shape[1] = output_channels(layer);
  const FilterDesc w(x.type, KRSC, {y.shape.c(), x.shape.c(), layer.filter_shape.r(), layer.filter_shape.s()});
  if (!way.is_fused) return Problem::forward(x, w, {y.type, NHWC, y.shape}, layer.conv);
  Problem problem = Problem::forward(x, w, y, layer.conv, layer.epilogue.bias({nullptr, x.type, y.shape.c()}).desc());
  if (layer.residual_after) problem.epilogue.residual_after = engine_.place(*layer.residual_after).desc;
  return problem;
}

std::vector<CudnnNetwork::Way> CudnnNetwork::ways_for(const Layer& layer, const std::string& only) const {
  const TensorDesc x = engine_.place(layer.x).desc;
  std::vector<std::pair<std::int64_t, bool>> inputs{{x.shape.c(), false}};
  if (!is_packed(x)) inputs.emplace_back(x.shape.c(), true);
  if (x.shape.c() < 4) inputs.insert(inputs.end(), {{4, false}, {8, false}});
  std::vector<Way> ways;
  for (const auto& [channels, packs] : inputs) {
    for (const bool is_fused : {true, false}) {
      Way way{channels, packs, is_fused, {}, {}};
      if (!only.empty() && only.rfind(way.name(), 0) != 0) continue;
      const Problem problem = problem_of(layer, way);
      cudnnHandle_t handle = cudnn_handle();
      std::vector<Engine> engines = is_fused ? fused_engines(handle, problem) : graph_engines(handle, problem, false);
      if (!is_fused && is_packed(problem.x)) {
        for (Engine& engine : legacy_engines(problem, false)) engines.push_back(std::move(engine));
      }
      for (const Engine& engine : engines) {
        way.engine = engine;
        if (only.empty() || only == way.name()) ways.push_back(way);
      }
    }
  }
  return ways;
}

CudnnNetwork::Operands CudnnNetwork::operands_of(const Layer& layer, std::int64_t input_channels) const {
  const Shape2d& x = layer.x.shape;
  const Shape2d& w = layer.filter_shape;
  const std::int64_t k = output_channels(layer);
  Operands operands{nullptr,
                    upload_padded(gpu_, {DataType::fp32, NCHW, w}, layer.filter, {k, input_channels, w.r(), w.s()}),
                    upload_padded(gpu_, {DataType::fp32, NHWC, {1, w.k(), 1, 1}}, layer.bias, {1, k, 1, 1})};
  if (input_channels != x.c()) {
    operands.x =
        upload_padded(gpu_, {DataType::fp32, NHWC, x}, engine_.read(layer.x), {x.n(), input_channels, x.h(), x.w()});
  }
  return operands;
}

networks::Work CudnnNetwork::bind(const Layer& layer, const Way& way, const Operands& operands) const {
  const Placed x = engine_.place(layer.x);
  const Placed y = engine_.place(layer.y);
  const auto i = [](std::int64_t value) { return static_cast<int>(value); };
  const auto pixels = [](const Placed& p) { return p.desc.shape.elements() / p.desc.shape.c(); };
  const int channels = i(output_channels(layer));
  Arguments args;
  args.x = operands.x ? operands.x.get() : x.data;
  if (way.packs_input) args.x = packed_input_.get();
  args.w = operands.w.get();
  args.y = way.is_fused || y.desc.strides.w() == channels ? y.data : sums_.get();
  args.bias = operands.bias.get();
  if (layer.residual_after) args.residual_after = engine_.place(*layer.residual_after).data;
  args.workspace = workspace_.get();
  const int c = i(x.desc.shape.c());
  const Finish pack{x.data, nullptr, nullptr, packed_input_.get(), pixels(x), c, i(x.desc.strides.w()), c, 1};
  const Finish finish{args.y,
                      args.bias,
                      args.residual_after,
                      y.data,
                      pixels(y),
                      channels,
                      channels,
                      i(y.desc.strides.w()),
                      layer.epilogue.desc().negative_slope};
  return [way, operands, args, pack, finish, stream = gpu_.stream()] {
    if (way.packs_input) launch(pack, stream);
    way.built.run(cudnn_handle(), args);
    if (!way.is_fused) launch(finish, stream);
  };
}

/// The way has no engine if none gives the right result.
CudnnNetwork::Way CudnnNetwork::fastest_of(const std::vector<Way>& ways, const Layer& layer) const {
  const std::vector<float> expected = engine_.read(layer.y);

  std::map<std::int64_t, Operands> operands;
  std::multimap<double, std::size_t> by_time;
  const auto work_of = [&](const Way& way) { return bind(layer, way, operands.at(way.input_channels)); };
  for (std::size_t index = 0; index < ways.size(); ++index) {
    const Way& way = ways[index];
    if (!way.built.run || way.built.workspace_bytes > kWorkspaceBytes) continue;
    if (operands.count(way.input_channels) == 0) operands[way.input_channels] = operands_of(layer, way.input_channels);
    try {
      // A lone launch, which includes the host's time, tells which ways are worth a graph.
      const networks::Work work = work_of(way);
      const double rough = std::min({gpu_.seconds(work), gpu_.seconds(work), gpu_.seconds(work)});
      if (by_time.empty() || rough < 1.5 * by_time.begin()->first + 100e-6)
        by_time.emplace(seconds_alone(gpu_, work), index);
    } catch (const std::runtime_error&) {
      check(cudaStreamSynchronize(gpu_.stream()));  // A refusal is routine, a broken context is not.
    }
  }
  for (const auto& [seconds, index] : by_time) {
    poison(layer.y);
    work_of(ways[index])();
    const double error = networks::relative_error(engine_.read(layer.y), expected);
    if (error <= kTolerance) return ways[index];
    std::fprintf(stderr, "%s: %s is left out for an error of %.2g\n", layer.name.c_str(), ways[index].name().c_str(),
                 error);
  }
  return {};
}

CudnnNetwork::Way CudnnNetwork::choose(const std::string& key, const Search& search) const {
  const Layer& layer = *search.layer;
  Way way = fastest_of(search.ways, layer);
  if (search.is_full) {
    if (!way.built.run) throw std::runtime_error("cuDNN has no way to run " + layer.name);
    std::fprintf(stderr, "%s: the fastest of %zu ways is %s\n", layer.name.c_str(), search.ways.size(),
                 way.name().c_str());
    remember_engine(memory_file_, key, way.name());
  }
  if (way.built.run) return way;
  engine_.run();  // Mends what the remembered way may have written.
  std::map<std::string, Search> again{{key, {&layer, ways_for(layer, ""), true}}};
  build_ways(again);
  return choose(key, again[key]);
}

}  // namespace convoy::bench
